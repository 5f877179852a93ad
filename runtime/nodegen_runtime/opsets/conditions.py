"""What generated code tests: an instruction's `verify` checks, and the parts of a pattern."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.ir.instruction import Buffer, Instruction
from nodegen_runtime.tensor import DTypeSet, is_real

N = TypeVar("N", bound=Node)


def same_shape(inst: Instruction, *names: str) -> None:
    """Raise GraphError unless the operands with these names have one shape."""
    _require_same(inst, names, "shape", lambda buffer: buffer.type.shape)


def same_type(inst: Instruction, *names: str) -> None:
    """Raise GraphError unless the operands with these names have one element type and shape."""
    _require_same(inst, names, "type", lambda buffer: buffer.type)


def same_element_type(inst: Instruction, *names: str) -> None:
    """Raise GraphError unless the operands with these names have one element type."""
    _require_same(inst, names, "element type", lambda buffer: buffer.type.dtype)


def _require_same(
    inst: Instruction, names: tuple[str, ...], what: str, key: Callable[[Buffer], Any]
) -> None:
    pairs = zip(inst.operand_specs, inst.operands, strict=True)
    buffers = [buffer for field, buffer in pairs if field.name in names]
    for buffer in buffers:
        if key(buffer) != key(buffers[0]):
            raise GraphError(f"{', '.join(names)} must have one {what}, found {buffers}")


def broadcast_to_first(inst: Instruction) -> None:
    """Every operand must broadcast to the shape of the first."""
    shape = inst.operands[0].type.shape
    for buffer in inst.operands:
        other = buffer.type.shape
        if other and other is not shape and broadcast_shapes(other, shape) != shape:
            raise GraphError(f"{buffer!r} does not broadcast to {list(shape)}")


def one_of_dtypes(inst: Instruction, name: str, allowed: DTypeSet) -> None:
    """Raise GraphError unless the operand `name` has one of the `allowed` element types."""
    for field, buffer in zip(inst.operand_specs, inst.operands, strict=True):
        if field.name == name and buffer.dtype not in allowed:
            raise GraphError(f"the element type of {name} must be {allowed}, found {buffer!r}")


def shows_in_types(node: Node, member: str, default: Any) -> bool:
    """Whether a node's result types would change if a member had its default."""
    try:
        twin = type(node)(node.grouped_inputs, node.members | {member: default})
    except GraphError:
        return True
    return [each.type for each in twin.results] != [each.type for each in node.results]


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
