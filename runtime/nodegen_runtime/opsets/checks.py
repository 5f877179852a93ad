"""The operand checks that an instruction's `verify` list can name, and those of its members."""

from collections.abc import Callable
from typing import Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.ir.instruction import Buffer, Instruction
from nodegen_runtime.tensor import DTypeSet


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
