"""Interval arithmetic: the least and the greatest value that a primitive can give."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from nodegen_runtime.tensor import DType, dtype_max, dtype_min

Range: TypeAlias = tuple[Any, Any]
"""The least and the greatest value, as Python's integers or floats."""

_INTEGERS = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
_MONOTONIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "bitwise_not": operator.invert,
    "maximum": max,
    "minimum": min,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
    "trunc": math.trunc,
}
"""The primitives that are least and greatest at the ends of their operands' ranges."""


@cache
def range_of(dtype: DType) -> Range:
    """The range of an integer type, or of bools."""
    return int(dtype_min(dtype)), int(dtype_max(dtype))


def holds(dtype: DType, *ranges: Range) -> bool:
    """Whether an integer type has all the values of some ranges."""
    least, greatest = range_of(dtype)
    return all(least <= low and high <= greatest for low, high in ranges)


def holding(*ranges: Range) -> DType:
    """The smallest integer type that has all the values of some ranges, or else int64."""
    return next((dtype for dtype in _INTEGERS if holds(dtype, *ranges)), np.dtype(np.int64))


def float_range(primitive: str, operands: Sequence[Range]) -> Range | None:
    """A range for a primitive of finite floats, if one is known. Leave out a condition."""
    (low, high), (last_low, last_high) = operands[0], operands[-1]
    if primitive in _MONOTONIC:
        return _at_corners(_MONOTONIC[primitive], operands)
    if primitive == "abs":
        return max(low, -high, 0), max(-low, high)
    if primitive in ("where", "choose"):
        return min(low, last_low), max(high, last_high)
    return _at_corners(operator.truediv, operands) if primitive == "div" and last_low > 0 else None


def integer_range(primitive: str, operands: Sequence[Range]) -> Range:
    """A range for a primitive of integers, if nothing wraps around. Leave out a condition."""
    (low, high), (last_low, last_high) = operands[0], operands[-1]
    size = max(-low, high)
    if primitive != "div" and (found := float_range(primitive, operands)):
        return found
    if primitive == "floor_div" and last_low > 0:
        return _at_corners(operator.floordiv, operands)
    if primitive == "remainder" and last_low > 0:
        return 0, last_high - 1
    if primitive in ("div", "floor_div") and last_low < 0:
        return -size, size
    if primitive in ("pow", "left_shift"):
        # A larger count is past 64 bits as well.
        count = min(max(last_high, 0), 64)
        largest = max(size, 1) ** count if primitive == "pow" else size << count
        return -largest if low < 0 else 0, largest
    if primitive == "bitwise_and" and max(low, last_low) >= 0:
        return 0, min(end for start, end in operands if start >= 0)
    if primitive.startswith("bitwise"):
        bits = max(max(end, ~end).bit_length() for each in operands for end in each)
        return -(1 << bits) if min(low, last_low) < 0 else 0, (1 << bits) - 1
    # The others give nothing that is further from zero than an operand.
    return min(low, last_low, 0), max(high, last_high, 0)


def _at_corners(function: Callable[..., Any], operands: Sequence[Range]) -> Range:
    ends = [function(*corner) for corner in product(*operands)]
    return min(ends), max(ends)
