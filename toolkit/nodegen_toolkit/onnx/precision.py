"""An op of several steps works on 16-bit floats in a wider type, and rounds once at its end.

An op that is one of ours sees to that itself. So does one that only moves data, or for which the
16-bit type is part of the meaning, such as Cast and QuantizeLinear.
"""

from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.tensor import FLOAT, DType, as_dtype, is_half
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.operator import Operator

_NORMS = {"GlobalLpPool", "LpNormalization", "LpPool", "ReduceL2"}
"""A power of a bfloat16 can leave float32's range, though the norm is well inside."""
_CHAINS = {
    "AffineGrid",
    "Attention",
    "BatchNormalization",
    "DFT",
    "DeformConv",
    "EmbedLayerNormalization",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "GRU",
    "Gemm",
    "GroupNormalization",
    "GroupQueryAttention",
    "LRN",
    "LSTM",
    "LayerNormalization",
    "LogCumSumExp",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "Mean",
    "MeanVarianceNormalization",
    "MultiHeadAttention",
    "RMSNormalization",
    "RNN",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceSumSquare",
    "STFT",
    "Shrink",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
    "Sum",
}
"""The other ops whose converters chain arithmetic."""
_FLOAT32_OUTPUTS = {"SkipLayerNormalization": (1, 2), "SkipSimplifiedLayerNormalization": (1, 2)}
"""The statistics that ops without a schema give in float32, whatever their inputs are."""
BODY_TYPE = as_dtype("float32")
"""For ONNX's function bodies. Each op that only moves floats has a converter instead."""


def converter_type(op: Operator) -> DType | None:
    """What the standard converter gets in place of 16-bit floats. None leaves them as they are."""
    if op.type in _NORMS:
        return as_dtype("float64")
    return as_dtype("float32") if op.type in _CHAINS else None


def widen(g: GraphBuilder, op: Operator, dtype: DType) -> list[Value | None]:
    """The inputs, with 16-bit floats as `dtype`."""
    inputs = [op.get(index) for index in range(len(op.inputs))]
    return [cast(g, each, dtype) if each and is_half(each.dtype) else each for each in inputs]


def narrow(g: GraphBuilder, op: Operator, results: Sequence[Value | None]) -> list[Value | None]:
    """Round the results for widened inputs to the types that the inputs of `op` call for."""
    rounded = list(results)
    for index, result in enumerate(results):
        source = _type_source(op, index)
        if result and result.dtype in FLOAT and source and is_half(source.dtype):
            rounded[index] = cast(g, result, source.dtype)
    return rounded


def _type_source(op: Operator, output: int) -> Value | None:
    """The input whose element type an output has."""
    if op.schema is None:
        if output in _FLOAT32_OUTPUTS.get(op.type, ()):
            return None
        return next((each for each in op.inputs if each and is_half(each.dtype)), None)
    if output >= len(op.schema.outputs):
        return None
    variable = op.schema.outputs[output].type_str
    alike = [index for index, each in enumerate(op.schema.inputs) if each.type_str == variable]
    if not alike:
        return None
    # An output that follows an absent input, as LinearAttention's state may, follows the first.
    return next(filter(None, map(op.get, alike)), op.get(0))
