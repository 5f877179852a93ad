"""Changes a value's element type in a graph that a tool builds."""

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.tensor import DTypeLike, as_dtype


def cast(g: GraphBuilder, value: Value, dtype: DTypeLike) -> Value:
    """The value in that element type. It adds no node if the value has that type already."""
    return value if value.dtype == as_dtype(dtype) else g.convert_to(value, dtype)
