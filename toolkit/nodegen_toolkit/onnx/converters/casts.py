"""Ops that change the element type, with ONNX's rules for the 8-bit floats."""

from __future__ import annotations

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.tensor import BOOL, FLOAT, NARROW, dtype_max, dtype_min, is_real
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of

_FRACTION_BITS, _FLOAT64_BIAS = 52, 1023
_POWER_BIAS, _POWER_NAN = 127, 255
_CARRIES = {"up": (1 << _FRACTION_BITS) - 1, "nearest": 1 << (_FRACTION_BITS - 1), "down": 0}
"""What to add to a float64's bits for its exponent to round in each way."""


def cast_to(g: GraphBuilder, op: Operator) -> Outputs:
    x, dtype = op[0], op[1].dtype if op.type == "CastLike" else dtype_of(op.attr("to"))
    saturates, rounding = bool(op.attr("saturate", 1)), op.choice("round_mode", *_CARRIES)
    if dtype in NARROW and not is_real(dtype) and is_real(x.dtype):
        # ONNX's own cases keep the low bits of the whole number, where ConvertTo would saturate.
        x = cast(g, x, "int64")
    if x.dtype == dtype or not dtype.name.startswith("float8"):
        return cast(g, x, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(g, x, rounding, saturates)
    if saturates:
        x = g.clip(
            x if x.dtype in FLOAT else cast(g, x, "float32"), dtype_min(dtype), dtype_max(dtype)
        )
    return cast(g, x, dtype)


def _power_of_two(g: GraphBuilder, x: Value, rounding: str, saturates: bool) -> Value:
    size = g.abs(cast(g, x, "float64"))
    bits = g.add(g.bitcast(size, "uint64"), _CARRIES[rounding])
    exponent = cast(g, g.bitwise_right_shift(bits, _FRACTION_BITS), "int32")
    code = g.add(exponent, _POWER_BIAS - _FLOAT64_BIAS)
    limited = g.minimum(g.maximum(code, 0), _POWER_NAN - 1)
    if saturates:
        is_nan = g.isnan(size)
    else:
        # A number outside the range is NaN even if it would round into it.
        is_nan = g.ne(size, g.clip(size, 2.0**-_POWER_BIAS, 2.0**_POWER_BIAS))
    return g.bitcast(cast(g, g.where(is_nan, _POWER_NAN, limited), "uint8"), "float8_e8m0fnu")


def bit_cast(g: GraphBuilder, op: Operator) -> Outputs:
    dtype = dtype_of(op.attr("to"))
    if op[0].dtype in NARROW and not op[0].dtype.name.startswith("float8"):
        raise ModelError("a type of fewer than 8 bits is not supported")
    x = cast(g, op[0], "uint8") if op[0].dtype in BOOL else op[0]
    # A bool is only ever 0 or 1, so any other byte becomes true.
    return cast(g, g.bitcast(x, "uint8" if dtype in BOOL else dtype), dtype)


CONVERTERS: dict[str, Converter] = {"BitCast": bit_cast, "Cast": cast_to, "CastLike": cast_to}
