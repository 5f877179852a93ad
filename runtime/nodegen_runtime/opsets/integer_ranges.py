"""Bounds the integers in a formula, to tell which steps can overflow their type."""

import operator
from collections.abc import Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from nodegen_runtime.tensor import DType, dtype_max, dtype_min

Range: TypeAlias = tuple[int, int]
"""The least and the greatest value."""

_INTEGERS = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
_INT64 = np.dtype(np.int64)
_AT_CORNERS: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "bitwise_not": operator.invert,
    "maximum": max,
    "minimum": min,
}
"""The primitives that are least and greatest at the ends of their operands' ranges."""


def range_of(dtype: DType) -> Range:
    return int(dtype_min(dtype)), int(dtype_max(dtype))


def holds(dtype: DType, *ranges: Range) -> bool:
    """Whether an integer type has all the values of some ranges."""
    least, greatest = range_of(dtype)
    return all(least <= low and high <= greatest for low, high in ranges)


def holding(*ranges: Range) -> DType:
    """The smallest integer type that has all the values of some ranges, or else int64."""
    return next((dtype for dtype in _INTEGERS if holds(dtype, *ranges)), _INT64)


def result_range(primitive: str, operands: Sequence[Range]) -> Range:
    """A range for the result of a primitive on integers, if nothing wraps around."""
    (low, high), (last_low, last_high) = operands[0], operands[-1]
    size = max(-low, high)
    if primitive in _AT_CORNERS:
        ends = [_AT_CORNERS[primitive](*corner) for corner in product(*operands)]
        return min(ends), max(ends)
    if primitive == "abs":
        return 0, size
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
