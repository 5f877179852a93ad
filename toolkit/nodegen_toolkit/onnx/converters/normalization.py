"""Normalizations, and the forms of the softmaxes that are not ours."""

import math
from collections.abc import Sequence
from functools import reduce

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, DType
from nodegen_standard.functions import axis_index
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import axes_of, fitted, reshape, root
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def softmax(g: GraphBuilder, op: Operator) -> Outputs:
    x = op[0]
    if op.version >= 13:
        return None
    # The older opsets work on all axes from `axis` on.
    axis = axis_index(op.attr("axis"), x.ndim)
    rows = reshape(g, x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshape(g, (g.softmax if op.type == "Softmax" else g.log_softmax)(rows), x.shape)


def moments(g: GraphBuilder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the distances from it, and the variance."""
    mean = g.mean(x, axes, keepdims=True)
    rough = g.sub(x, mean)
    # The mean's rounding error can be as large as the distances, but is what they average to.
    centred = g.sub(rough, g.mean(rough, axes, keepdims=True))
    return mean, centred, g.mean(g.mul(centred, centred), axes, keepdims=True)


def _stashed(g: GraphBuilder, op: Operator) -> Value:
    """The input in the type to work in, which `stash_type` may raise but does not lower."""
    return cast(g, op[0], "float64") if _stash_type(op) == "float64" else op[0]


def _stash_type(op: Operator) -> DType:
    dtype = dtype_of(op.attr("stash_type", 1))
    require(dtype in FLOAT, "a stash_type that is a float")
    return dtype


def batch_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x = op[0]
    if not op.attr("spatial", 1) or x.ndim == 1:
        # Each element of a sample is a channel.
        x = g.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    scale, bias, mean, variance = (reshape(g, cast(g, v, x.dtype), [v.size]) for v in op.values[1:])
    momentum, running = op.attr("momentum"), []
    if op.attr("training_mode"):
        batch_mean, x, batch_variance = moments(g, x, [0, *range(2, x.ndim)])
        for old, new in ((op[3], batch_mean), (op[4], batch_variance)):
            share = cast(g, g.mul(g.reshape(new, old.shape), 1 - momentum), old.dtype)
            running.append(g.add(g.mul(old, momentum), share))
        mean, variance = g.splat(mean.shape, 0, x.dtype), g.reshape(batch_variance, [-1])
    result = g.batch_normalization(x, scale, bias, mean, variance, 1, op.attr("epsilon"))
    return reshape(g, result, op[0].shape), *running


def layer_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis, epsilon = _stashed(g, op), axis_index(op.attr("axis"), op[0].ndim), op.attr("epsilon")
    tail = x.shape[axis:]
    given = (fitted(v, x.shape, "a scale or bias") for v in (op[1], op.get(2)) if v)
    factors = [cast(g, each, x.dtype) for each in given]
    if all(each.ndim <= len(tail) for each in factors):
        scale, *bias = (v if v.shape == tail else g.broadcast(v, tail) for v in factors)
        result = g.layer_normalization(x, scale, bias[0] if bias else None, axis, epsilon)
    else:
        scale, *bias = factors
        plain = g.layer_normalization(x, g.splat(tail, 1, x.dtype), None, axis, epsilon)
        result = reduce(g.add, bias, g.mul(plain, scale))
    result = cast(g, result, op[0].dtype)
    if not op.wants(1) and not op.wants(2):
        return result
    mean, _, variance = moments(g, x, range(axis, x.ndim))
    return result, *(cast(g, v, _stash_type(op)) for v in (mean, g.rsqrt(g.add(variance, epsilon))))


def root_mean_square(g: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return g.sqrt(g.add(g.mean(g.mul(x, x), axes, keepdims=True), epsilon))


def rms_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x, scale = _stashed(g, op), fitted(op[1], op[0].shape, "a scale")
    axes = range(axis_index(op.attr("axis"), x.ndim), x.ndim)
    size = root_mean_square(g, x, axes, op.attr("epsilon"))
    result = g.mul(cast(g, g.div(x, size), scale.dtype), scale)
    # Only SimplifiedLayerNormalization has a second output.
    return (result, cast(g, g.reciprocal(size), _stash_type(op))) if op.wants(1) else result


def mean_variance_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x = op[0]
    _, centred, variance = moments(g, x, axes_of(op.attr("axes") or range(x.ndim), x.ndim))
    # Until opset 29 epsilon is fixed.
    return g.div(centred, g.add(root(g, variance), op.attr("epsilon", 1e-9)))


def group_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x = _stashed(g, op)
    batch, channels, *spatial = x.shape
    groups = op.attr("num_groups")
    require(groups > 0 and channels % groups == 0, "groups of equally many channels")
    rows = g.reshape(x, (batch, groups, channels // groups * math.prod(spatial)))
    ones = g.splat(rows.shape[2:], 1, x.dtype)
    result = g.layer_normalization(rows, ones, None, -1, op.attr("epsilon"))
    # Until opset 21 a group has one scale and one bias.
    if op.version >= 21:
        result = g.reshape(result, x.shape)
    column = [result.shape[1]] + [1] * (result.ndim - 2)
    scale, bias = (g.reshape(cast(g, op[index], x.dtype), column) for index in (1, 2))
    return cast(g, reshape(g, g.add(g.mul(result, scale), bias), x.shape), op[0].dtype)


def lp_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x, axes = op[0], [op.attr("axis")]
    if op.choice("p", 2, 1) == 1:
        norm = g.sum(g.abs(x), axes, keepdims=True)
    else:
        norm = root(g, g.sum(g.mul(x, x), axes, keepdims=True))
    # For a norm of zero, this makes both the result and its gradient zero.
    return g.div(x, g.where(g.eq(norm, 0), math.inf, norm))


def lrn(g: GraphBuilder, op: Operator) -> Outputs:
    x, (size, alpha, beta, bias) = op[0], map(op.attr, ("size", "alpha", "beta", "bias"))
    if size % 2:
        return g.local_response_norm(x, size // 2, alpha, beta, bias)
    # An even window reaches one channel further forwards than backwards.
    squares = g.reshape(g.mul(x, x), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    mean = g.reshape(g.avg_pool(squares, (size, 1), pads=(size // 2 - 1, 0, size // 2, 0)), x.shape)
    return g.mul(x, g.pow(g.add(g.mul(mean, alpha), bias), -beta))


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "LRN": lrn,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": softmax,
    "LpNormalization": lp_normalization,
    "MeanVarianceNormalization": mean_variance_normalization,
    "RMSNormalization": rms_normalization,
    "SimplifiedLayerNormalization": rms_normalization,
    "Softmax": softmax,
}
