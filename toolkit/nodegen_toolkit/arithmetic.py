"""What Python's operators build when they are applied to values."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Function, GraphError, Module, Value
from nodegen_standard.rewrites.subscripts import subscript


def applied(method: str, *operands: Any) -> Value:
    """The result of the standard op that has this builder `method`."""
    result: Value = getattr(_builder_of(operands), method)(*operands)
    return result


def indexed(value: Value, key: Any) -> Value:
    """`value[key]`, as in NumPy. A value of integers picks rows."""
    g = _builder_of([value, key])
    if isinstance(key, Value):
        return g.gather(value, key)
    for part in key if isinstance(key, tuple) else [key]:
        is_integer = hasattr(type(part), "__index__") and not isinstance(part, bool | np.ndarray)
        if not (is_integer or isinstance(part, slice | EllipsisType | None)):
            kinds = "integers, slices, None and ..., or by one value of integers"
            raise GraphError(f"a value is indexed by {kinds}, found {part!r}")
    return subscript(g, value, key)


def _builder_of(operands: Sequence[Any]) -> GraphBuilder:
    """A builder for the function of some values. Constants and placeholders have only a module."""
    owners = [each.node.parent for each in operands if isinstance(each, Value)]
    functions = [each for each in owners if isinstance(each, Function)]
    if not functions and isinstance(owners[0], Module):
        functions = [*owners[0].functions.values()]
        if len(functions) > 1:
            names = ", ".join(repr(each.name) for each in functions)
            raise GraphError(
                f"the result could belong to any of {names}, so call a builder's method"
            )
    if not functions:
        raise GraphError("the operands belong to no function")
    return GraphBuilder(functions[0])
