"""Ops on the bits of a tensor, and the block formats of GGUF that hold 32 numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.opdef import BOOL, NARROW, require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import slice_axis
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of

_BLOCK = 32
_BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}
_BYTES |= {"iq4_nl": 18, "mxfp4": 17}
_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12)
_CODEBOOKS = {
    "iq4_nl": (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
    "mxfp4": (*_E2M1, *(-each for each in _E2M1)),
}


def bit_shift(g: GraphBuilder, op: Operator) -> Outputs:
    is_left = op.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return (g.bitwise_left_shift if is_left else g.bitwise_right_shift)(op[0], op[1])


def bit_cast(g: GraphBuilder, op: Operator) -> Outputs:
    dtype = dtype_of(op.attr("to"))
    if op[0].dtype in NARROW and not op[0].dtype.name.startswith("float8"):
        raise ModelError("a type of fewer than 8 bits is not supported")
    x = cast(g, op[0], "uint8") if op[0].dtype in BOOL else op[0]
    # A bool is only ever 0 or 1, so any other byte becomes true.
    return cast(g, g.bitcast(x, "uint8" if dtype in BOOL else dtype), dtype)


def dequantize_packed(g: GraphBuilder, op: Operator) -> Outputs:
    shape, dtype = op.attr("shape"), dtype_of(op.attr("output_dtype"))
    format = op.choice("format", *(f"gguf:{name}" for name in _BYTES)).removeprefix("gguf:")
    require(len(shape) > 0 and shape[-1] % _BLOCK == 0, f"rows of whole blocks of {_BLOCK}")
    count, width = math.prod(shape) // _BLOCK, _BYTES[format]
    require(op[0].shape == (count * width,), f"{count * width} bytes")
    blocks = g.reshape(op[0], [count, width])

    def field(start: int, end: int) -> Value:
        return slice_axis(g, blocks, 1, start, end)

    def half(start: int) -> Value:
        low, high = (cast(g, field(at, at + 1), "uint16") for at in (start, start + 1))
        bits = g.bitwise_or(low, g.bitwise_left_shift(high, 8))
        return cast(g, g.bitcast(bits, "float16"), "float32")

    def look_up(table: Any, codes: Value, dtype: str) -> Value:
        return g.gather(op.constant(table, dtype), cast(g, codes, "int32"))

    if format.startswith("q8"):
        steps = g.bitcast(field(width - _BLOCK, width), "int8")
    else:
        pairs = field(width - 16, width)
        codes = g.concat([g.bitwise_and(pairs, 15), g.bitwise_right_shift(pairs, 4)], 1)
        if format.startswith("q5"):
            flags = g.reshape(field(width - 20, width - 16), [count, 4, 1])
            flags = g.bitwise_and(g.bitwise_right_shift(flags, op.constant(range(8), "uint8")), 1)
            codes = g.add(codes, g.mul(g.reshape(flags, codes.shape), 16))
        centred = np.arange(32) - {"q4_0": 8, "q5_0": 16}.get(format, 0)
        steps = look_up(_CODEBOOKS.get(format, centred), codes, "int8")
    powers = 2.0 ** np.arange(-128, 128)
    scale = look_up(powers, field(0, 1), "float32") if format == "mxfp4" else half(0)
    result = g.dequantize(steps, scale, 0)
    if format in ("q4_1", "q5_1"):
        result = g.add(result, half(2))
    return cast(g, g.reshape(result, shape), dtype)


CONVERTERS: dict[str, Converter] = {
    "BitCast": bit_cast,
    "BitShift": bit_shift,
    "DequantizePacked": dequantize_packed,
}
