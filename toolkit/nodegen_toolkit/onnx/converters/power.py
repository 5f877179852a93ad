"""Pow, whose base and exponent may be of different types."""

from __future__ import annotations

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.tensor import FLOAT, DTypeLike
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def power(g: GraphBuilder, op: Operator) -> Outputs:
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


CONVERTERS: dict[str, Converter] = {"Pow": power}
