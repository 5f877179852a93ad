"""Normalizations, and the forms of the softmaxes that are not ours."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.opdef import require
from nodegen_runtime.standard import axis_index
from nodegen_toolkit.onnx.converters.common import cast, reshape, widened
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def softmax(g: GraphBuilder, op: Operator) -> Outputs:
    x = op[0]
    if op.version >= 13:
        if op.type != "Softmax" or x.dtype != "float16":
            return None
        # ONNX defines it by steps that each round to float16, where our kernel rounds once.
        axes = [op.attr("axis")]
        powers = g.exp(g.sub(x, g.amax(x, axes, keepdims=True)))
        return g.div(powers, g.sum(powers, axes, keepdims=True))
    # The older opsets work on all axes from `axis` on.
    axis = axis_index(op.attr("axis"), x.ndim)
    rows = reshape(g, x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshape(g, (g.softmax if op.type == "Softmax" else g.log_softmax)(rows), x.shape)


def _moments(g: GraphBuilder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = g.mean(x, axes, keepdims=True)
    centred = g.sub(x, mean)
    return mean, g.mean(g.mul(centred, centred), axes, keepdims=True)


def batch_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x = widened(g, op[0])
    if not op.attr("spatial", 1) or x.ndim == 1:
        # Each element of a sample is a channel.
        x = g.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    scale, bias, mean, variance = (reshape(g, cast(g, v, x.dtype), [v.size]) for v in op.values[1:])
    momentum, running = op.attr("momentum"), []
    if op.attr("training_mode"):
        batch = [g.reshape(v, [-1]) for v in _moments(g, x, [0, *range(2, x.ndim)])]
        for old, new in zip((mean, variance), batch, strict=True):
            blend = g.add(g.mul(old, momentum), g.mul(new, 1 - momentum))
            running.append(cast(g, blend, op[3].dtype))
        mean, variance = batch
    result = g.batch_normalization(x, scale, bias, mean, variance, 1, op.attr("epsilon"))
    return cast(g, reshape(g, result, op[0].shape), op[0].dtype), *running


def layer_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis = widened(g, op[0]), axis_index(op.attr("axis"), op[0].ndim)
    tail = x.shape[axis:]
    given = [value for value in (op[1], op.get(2)) if value]
    if op.attr("stash_type") != 1 or any(value.ndim > len(tail) for value in given):
        return None
    scale, *bias = (widened(g, v if v.shape == tail else g.broadcast(v, tail)) for v in given)
    epsilon = op.attr("epsilon")
    result = g.layer_normalization(x, scale, bias[0] if bias else None, axis, epsilon)
    if not op.wants(1) and not op.wants(2):
        return cast(g, result, op[0].dtype)
    mean, variance = _moments(g, cast(g, x, "float32"), range(axis, x.ndim))
    return cast(g, result, op[0].dtype), mean, g.rsqrt(g.add(variance, epsilon))


def group_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    """Instance normalization has one group per channel."""
    if op.attr("stash_type", 1) != 1:
        return None
    x = widened(g, op[0])
    batch, channels, *spatial = x.shape
    groups = op.attr("num_groups", channels)
    require(groups > 0 and channels % groups == 0, "groups of equally many channels")
    rows = g.reshape(x, (batch, groups, channels // groups * math.prod(spatial)))
    ones = g.splat(rows.shape[2:], 1, x.dtype)
    result = g.layer_normalization(rows, ones, None, -1, op.attr("epsilon"))
    # Until opset 21 a group has one scale and one bias.
    if op.type == "InstanceNormalization" or op.version >= 21:
        result = g.reshape(result, x.shape)
    column = [result.shape[1]] + [1] * (result.ndim - 2)
    scale, bias = (g.reshape(cast(g, op[index], x.dtype), column) for index in (1, 2))
    return cast(g, reshape(g, g.add(g.mul(result, scale), bias), x.shape), op[0].dtype)


def lp_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    x, axes = widened(g, op[0]), [op.attr("axis")]
    if op.choice("p", 2, 1) == 1:
        norm = g.sum(g.abs(x), axes, keepdims=True)
    else:
        norm = g.sqrt(g.sum(g.mul(x, x), axes, keepdims=True))
    return cast(g, g.div(x, g.where(g.eq(norm, 0), 1, norm)), op[0].dtype)


def lrn(g: GraphBuilder, op: Operator) -> Outputs:
    size, alpha, beta, bias = map(op.attr, ("size", "alpha", "beta", "bias"))
    if size % 2:
        return g.local_response_norm(op[0], size // 2, alpha, beta, bias)
    # An even window reaches one channel further forwards than backwards.
    x = widened(g, op[0])
    squares = g.reshape(g.mul(x, x), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    mean = g.reshape(g.avg_pool(squares, (size, 1), pads=(size // 2 - 1, 0, size // 2, 0)), x.shape)
    return cast(g, g.mul(x, g.pow(g.add(g.mul(mean, alpha), bias), -beta)), op[0].dtype)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "InstanceNormalization": group_normalization,
    "LRN": lrn,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": softmax,
    "LpNormalization": lp_normalization,
    "Softmax": softmax,
}
