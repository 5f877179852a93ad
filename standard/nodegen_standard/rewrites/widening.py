"""Converts the short integers of a formula over whole tensors to 64 bits, and back."""

from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.tensor import DTypeLike


def widened(g: BaseGraphBuilder, value: Value) -> Value:
    """Integers of fewer than 64 bits as int64. Any other value is returned as it is."""
    is_short = value.dtype.kind in "iu" and value.dtype.itemsize < 8
    return _converted(g, value, "int64") if is_short else value


def narrowed(g: BaseGraphBuilder, value: Value, like: Value) -> Value:
    """A value that was worked out from `widened` ones, in the element type of `like` again."""
    return value if value.dtype == like.dtype else _converted(g, value, like.dtype)


def _converted(g: BaseGraphBuilder, value: Value, dtype: DTypeLike) -> Value:
    # A pack may have given the name of this op to its own.
    converted: Value = g.function.builder("nodegen_ops").convert_to(value, dtype)
    return converted
