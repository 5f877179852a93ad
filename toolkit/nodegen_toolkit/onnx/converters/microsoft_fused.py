"""The ops of the domain `com.microsoft` in which onnxruntime's optimizers join a few plain ones.

Those that map straight to one of ours are in specs/transformer.yaml.
"""

from collections.abc import Callable, Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import fitted
from nodegen_toolkit.onnx.converters.linalg import as_matrices, gemm, without_vector_axes
from nodegen_toolkit.onnx.converters.normalization import moments, root_mean_square
from nodegen_toolkit.onnx.converters.windows import conv
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "": (lambda g, x: x, 0),
    "Clip": (GraphBuilder.clip, 2),
    "Elu": (GraphBuilder.elu, 1),
    "HardSigmoid": (GraphBuilder.hardsigmoid, 2),
    "LeakyRelu": (GraphBuilder.leaky_relu, 1),
    "Relu": (GraphBuilder.relu, 0),
    "Selu": (GraphBuilder.selu, 2),
    "Sigmoid": (GraphBuilder.sigmoid, 0),
    "Softplus": (GraphBuilder.softplus, 0),
    "Tanh": (GraphBuilder.tanh, 0),
}
"""Each with its number of parameters."""


def _activated(g: GraphBuilder, op: Operator, x: Value, parameters: Sequence[float]) -> Value:
    name = op.choice("activation", *_ACTIVATIONS)
    function, count = _ACTIVATIONS[name]
    require(len(parameters) == count, f"{count} parameters for the activation {name!r}")
    return function(g, x, *parameters)


def fused_conv(g: GraphBuilder, op: Operator) -> Outputs:
    result = conv(g, op)
    if addend := op.get(3):
        require(addend.shape == result.shape, "a Z of the result's shape")
        result = g.add(result, addend)
    return _activated(g, op, result, op.attr("activation_params", []))


def fused_gemm(g: GraphBuilder, op: Operator) -> Outputs:
    names = ("alpha", "gamma" if op.attr("activation") == "Selu" else "beta")
    given = [op.attr(f"activation_{name}") for name in names]
    return _activated(g, op, gemm(g, op), [each for each in given if each is not None])


def fused_matmul(g: GraphBuilder, op: Operator) -> Outputs:
    operands, flips = [], []
    for x, side in ((op[0], "A"), (op[1], "B")):
        if op.attr(f"transBatch{side}"):
            require(op[0].ndim == op[1].ndim > 2, "operands of one rank above 2 for transBatch")
            x = g.transpose(x, [*range(1, x.ndim - 1), 0, x.ndim - 1])
        operands.append(x)
        flips.append(bool(op.attr(f"trans{side}")) and x.ndim > 1)
    (lhs, rhs), (flip_lhs, flip_rhs), alpha = operands, flips, op.attr("alpha", 1.0)
    product = g.matmul(*as_matrices(g, lhs, rhs), flip_lhs, flip_rhs)
    return without_vector_axes(g, product if alpha == 1 else g.mul(product, alpha), lhs, rhs)


def _with_skip(g: GraphBuilder, op: Operator, bias: Value | None) -> Value:
    x = op[0]
    require(x.ndim > 0 and op[2].shape == x.shape[-1:], "a gamma for each element of a row")
    biased = g.add(x, fitted(bias, x.shape[-1:], "a bias")) if bias else x
    return g.add(biased, fitted(op[1], x.shape, "a skip"))


def skip_layer_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    total, epsilon = _with_skip(g, op, op.get(4)), op.attr("epsilon", 1e-12)
    mean, _, variance = moments(g, total, [-1])
    result = g.layer_normalization(total, op[2], op.get(3), -1, epsilon)
    return result, mean, g.rsqrt(g.add(variance, epsilon)), total


def skip_rms_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    total = _with_skip(g, op, op.get(3))
    size = root_mean_square(g, total, [-1], op.attr("epsilon", 1e-12))
    mean = g.splat(size.shape, 0, size.dtype)
    return g.mul(g.div(total, size), op[2]), mean, g.reciprocal(size), total


def embed_layer_normalization(g: GraphBuilder, op: Operator) -> Outputs:
    op.ignore("mask_index_type")  # It only guides onnxruntime's shape inference.
    words, mask, positions = op[0], op.get(7), op.get(8)
    require(words.ndim == op[2].ndim == op[3].ndim == 2, "ids and embeddings of rank 2")
    batch, length = words.shape
    places = fitted(positions, words.shape, "position_ids") if positions else g.arange(length)
    total = g.add(g.gather(op[2], words), g.gather(op[3], places))
    if op.get(1) or op.get(4):
        require(op[1].shape == words.shape and op[4].ndim == 2, "a segment for each word")
        total = g.add(total, g.gather(op[4], op[1]))
    counts = g.splat([batch], 0, "int32")
    if mask:
        require(mask.shape == words.shape, "a mask of the shape of input_ids")
        counts = g.sum(cast(g, g.eq(mask, 1), "int32"), [1])
    return g.layer_normalization(total, op[5], op[6], -1, op.attr("epsilon", 1e-12)), counts, total


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.EmbedLayerNormalization": embed_layer_normalization,
    "com.microsoft.FusedConv": fused_conv,
    "com.microsoft.FusedGemm": fused_gemm,
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.SkipLayerNormalization": skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip_rms_normalization,
}
