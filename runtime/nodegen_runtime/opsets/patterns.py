"""The tests that generated rewrite rules are made of."""

from typing import Any, TypeVar

import numpy as np

from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.tensor import is_real

N = TypeVar("N", bound=Node)


def either_order(first: Value, second: Value) -> tuple[tuple[Value, Value], ...]:
    """The two inputs of a commutative op both ways round, or once if they are the same."""
    return ((first, second),) if first is second else ((first, second), (second, first))


def made_by(value: Value, cls: type[N]) -> tuple[N, ...]:
    """A tuple of the value's node if that is of the class `cls`, and else an empty one.

    Generated rules loop over it, so that the rest of a pattern is tried once or not at all.
    """
    return (value.node,) if isinstance(value.node, cls) else ()


def is_constant(value: Value | None) -> bool:
    """Whether a value is present and is a constant."""
    return value is not None and isinstance(value.node, ConstantNode)


def uniform(value: Value | None) -> Any:
    """The number that every element of a constant holds, or None for any other value."""
    if value is None or not isinstance(value.node, ConstantNode) or not value.size:
        return None
    array = value.node.payload
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return array.item(0) if bits[0] == bits[-1] and (bits == bits[0]).all() else None


def is_number(value: Value | None, number: float) -> bool:
    """Whether every element of a constant is `number`, rounded to its element type."""
    found = uniform(value)
    if value is None or found is None:
        return False
    if not is_real(value.dtype):
        return bool(found == number)
    with np.errstate(over="ignore"):
        return bool(found == np.array(float(number), value.dtype).item())


def unshared(root: Node, *inner: Node) -> bool:
    """Whether the results of the `inner` nodes are read only by each other and by `root`."""
    matched = {root, *inner}
    return all(user in matched for node in inner for value in node.results for user in value.uses)
