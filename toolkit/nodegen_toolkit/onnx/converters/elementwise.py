"""Element-wise ops, in the forms that no `onnx` key maps and ONNX's function bodies get wrong."""

import math
from functools import reduce

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import (
    BOOL,
    FLOAT,
    INT,
    NARROW,
    DTypeLike,
    dtype_max,
    dtype_min,
    is_real,
    working_dtype,
)
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import fitted, reshape
from nodegen_toolkit.onnx.converters.integers import is_above, is_below, truncated_sum
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of

_FRACTION_BITS, _FLOAT64_BIAS = 52, 1023
_POWER_BIAS, _POWER_NAN = 127, 255
_CARRIES = {"up": (1 << _FRACTION_BITS) - 1, "nearest": 1 << (_FRACTION_BITS - 1), "down": 0}
"""What to add to a float64's bits for its exponent to round in each way."""


def erf(g: GraphBuilder, op: Operator) -> Outputs:
    """Erf of integers, which opsets before 13 allow. ONNX's reference truncates a float32."""
    if op[0].dtype not in INT:
        return None
    return cast(g, cast(g, g.erf(cast(g, op[0], "float64")), "float32"), op[0].dtype)


def mod(g: GraphBuilder, op: Operator) -> Outputs:
    return (g.fmod if op.choice("fmod", 0, 1) else g.remainder)(op[0], op[1])


def bit_shift(g: GraphBuilder, op: Operator) -> Outputs:
    is_left = op.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return (g.bitwise_left_shift if is_left else g.bitwise_right_shift)(op[0], op[1])


def is_inf(g: GraphBuilder, op: Operator) -> Outputs:
    negative, positive = op.attr("detect_negative"), op.attr("detect_positive")
    x = cast(g, op[0], working_dtype(op[0].dtype))
    if negative and positive:
        return g.isinf(x)
    if negative or positive:
        return g.eq(x, math.inf if positive else -math.inf)
    return g.splat(op[0].shape, 0, "bool")


def clip(g: GraphBuilder, op: Operator) -> Outputs:
    """The spec's `onnx` key takes floats with constant bounds. This takes the other forms."""
    result, low, high = op[0], op.get("min"), op.get("max")
    if result.dtype in FLOAT and all(op.is_constant(bound) for bound in (low, high) if bound):
        return None
    if low:
        result = g.maximum(result, reshape(g, low, ()))
    return g.minimum(result, reshape(g, high, ())) if high else result


def shrink(g: GraphBuilder, op: Operator) -> Outputs:
    x, limit, bias = op[0], op.attr("lambd"), op.attr("bias")
    if x.dtype in FLOAT:
        is_low, is_high = g.lt(x, -limit), g.gt(x, limit)
        raised, lowered = g.add(x, bias), g.sub(x, bias)
    else:
        require(math.isfinite(bias), "a finite bias for integers")
        is_low, is_high = is_below(g, x, -limit), is_above(g, x, limit)
        raised, lowered = truncated_sum(g, x, bias), truncated_sum(g, x, -bias)
    return g.where(is_low, raised, g.where(is_high, lowered, 0))


def prelu(g: GraphBuilder, op: Operator) -> Outputs:
    return g.prelu(op[0], fitted(op[1], op[0].shape, "a slope"))


def _check_gate(g: GraphBuilder, op: Operator) -> Outputs:
    """Check that both inputs have one shape, and leave the op to ONNX's function body."""
    require(op[0].shape == op[1].shape, "two inputs of one shape")
    return None


def power(g: GraphBuilder, op: Operator) -> Outputs:
    """Pow, whose base and exponent may be of different types."""
    base, exponent = op[0], op[1]
    if exponent.dtype == base.dtype or _is_held(op, exponent, base.dtype):
        result = _power_in(g, base, exponent, base.dtype)
    elif base.dtype in FLOAT:
        result = _float_power(g, base, exponent)
    elif exponent.dtype in FLOAT:
        result = _integer_to_float(g, base, exponent)
    else:
        result = _integer_to_integer(g, base, exponent)
    return cast(g, result, base.dtype)


def _is_held(op: Operator, value: Value, dtype: DTypeLike) -> bool:
    """Whether a value is a constant that another type holds exactly."""
    if not op.is_constant(value):
        return False
    array = op.array(value)
    with np.errstate(all="ignore"):
        return bool(array.astype(dtype).tolist() == array.tolist())


def _power_in(g: GraphBuilder, base: Value, exponent: Value, dtype: DTypeLike) -> Value:
    return g.pow(cast(g, base, dtype), cast(g, exponent, dtype))


def _float_power(g: GraphBuilder, base: Value, exponent: Value) -> Value:
    if exponent.dtype in FLOAT or exponent.dtype.itemsize < 8:
        fits = exponent.dtype.itemsize <= (4 if exponent.dtype in FLOAT else 2)
        is_single = fits and base.dtype.itemsize <= 4
        return _power_in(g, base, exponent, "float32" if is_single else "float64")
    # No float holds 64 bits, and the last one decides the sign. A float64 holds each part.
    low = g.fmod(exponent, 2**53)
    high = g.sub(exponent, low)
    return g.mul(_power_in(g, base, low, "float64"), _power_in(g, base, high, "float64"))


def _integer_to_float(g: GraphBuilder, base: Value, exponent: Value) -> Value:
    exponent = cast(g, exponent, "float64")
    rough = cast(g, _power_in(g, base, exponent, "float64"), base.dtype)
    if base.dtype.itemsize < 8:
        return rough
    # Any other whole exponent gives 0, 1 or -1, or overflows.
    is_whole = g.eq(exponent, g.clip(g.floor(exponent), 0, 64))
    return g.where(is_whole, _power_in(g, base, g.where(is_whole, exponent, 0), base.dtype), rough)


def _integer_to_integer(g: GraphBuilder, base: Value, exponent: Value) -> Value:
    if exponent.dtype == "uint64":
        # Powers that wrap at 64 bits repeat with this period, so the exponent can fit an int64.
        period = 2**62
        reduced = g.add(g.remainder(exponent, period), period)
        exponent = g.where(g.lt(exponent, period), exponent, reduced)
    return _power_in(g, base, exponent, "int64")


def cast_to(g: GraphBuilder, op: Operator) -> Outputs:
    """Cast and CastLike, with ONNX's rules for the 8-bit floats."""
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


CONVERTERS: dict[str, Converter] = {
    "BitCast": bit_cast,
    "BitShift": bit_shift,
    "Cast": cast_to,
    "CastLike": cast_to,
    "Clip": clip,
    "Erf": erf,
    "GeGLU": _check_gate,
    "Identity": lambda g, op: op[0],
    "IsInf": is_inf,
    "IsNaN": lambda g, op: g.isnan(cast(g, op[0], "float32")) if op[0].dtype in NARROW else None,
    "Max": lambda g, op: reduce(g.maximum, op.values),
    "Mean": lambda g, op: g.div(reduce(g.add, op.values), len(op.inputs)),
    "Min": lambda g, op: reduce(g.minimum, op.values),
    "Mod": mod,
    "PRelu": prelu,
    "Pow": power,
    "Shrink": shrink,
    "Sum": lambda g, op: reduce(g.add, op.values),
    "SwiGLU": _check_gate,
    "Swish": lambda g, op: g.silu(op[0]) if op.attr("alpha") == 1 else None,
}
