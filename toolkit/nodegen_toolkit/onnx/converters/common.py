"""What converters of several families share."""

from __future__ import annotations

from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.opdef import FLOAT, DTypeLike, as_dtype
from nodegen_runtime.standard import axis_index


def cast(g: GraphBuilder, value: Value, dtype: DTypeLike) -> Value:
    return value if value.dtype == as_dtype(dtype) else g.convert_to(value, dtype)


def widened(g: GraphBuilder, value: Value) -> Value:
    """A 16-bit float as float32, so that a chain of ops rounds once."""
    is_narrow = value.dtype in FLOAT and value.dtype.itemsize < 4
    return g.convert_to(value, "float32") if is_narrow else value


def reshape(g: GraphBuilder, value: Value, shape: Sequence[int]) -> Value:
    return value if value.shape == tuple(shape) else g.reshape(value, shape)


def slice_axis(g: GraphBuilder, value: Value, axis: int, start: int, end: int) -> Value:
    starts, ends = [0] * value.ndim, list(value.shape)
    starts[axis], ends[axis] = start, end
    return g.slice(value, starts, ends)


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    """Distinct axes, counted from the front."""
    found = [axis_index(axis, rank) for axis in axes]
    if len(set(found)) != len(found):
        raise ModelError(f"the axes {list(axes)} repeat")
    return found
