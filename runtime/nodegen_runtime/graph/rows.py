"""A node as a row of a pickled module, in which values are known by their numbers."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from nodegen_runtime import pickling
from nodegen_runtime.fields import grouped
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.operation import origins

Row: TypeAlias = tuple[Any, ...]
"""The op, name, inputs, input groups, predicate and members of a node, and then its origins."""


def row_of(node: Node, numbers: dict[Value, int]) -> Row:
    """The row of a node. Its results get the next `numbers`."""
    inputs = [numbers[value] for value in node.inputs]
    predicate = None if node.predicate is None else numbers[node.predicate]
    for value in node.results:
        numbers[value] = len(numbers)
    op, members = pickling.stored_op(type(node)), pickling.stored_members(type(node), node.members)
    row = (op, node.name, inputs, node.input_groups, predicate, members)
    return (*row, *origins(node)) if node._origin else row


def node_of(row: Row, values: Sequence[Value]) -> Node:
    """The detached node of a row, given the value that has each number."""
    op, name, inputs, groups, predicate, members, *origin = row
    cls = pickling.restored_op(op)
    groups = pickling.restored_groups(cls, len(inputs), groups)
    entries = grouped(cls.input_fields, [values[number] for number in inputs], groups)
    node: Node = cls(entries, pickling.restored_members(cls, members) or members, name)
    node.predicate = None if predicate is None else values[predicate]
    node._origin = tuple(origin) or None
    return node
