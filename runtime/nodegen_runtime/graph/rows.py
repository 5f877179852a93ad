"""A node as a row of a pickled module, in which values are known by their numbers.

Released pickles hold these rows, so their layout must not change.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from nodegen_runtime.fields import grouped
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.provenance import origins

Row: TypeAlias = tuple[Any, ...]


def row_of(node: Node, numbers: dict[Value, int]) -> Row:
    """The row of a node. Its results get the next `numbers`."""
    inputs = [numbers[value] for value in node.inputs]
    predicate = None if node.predicate is None else numbers[node.predicate]
    for value in node.results:
        numbers[value] = len(numbers)
    row = (type(node), node.name, inputs, node.input_groups, predicate, node.members)
    return (*row, *origins(node)) if node._origin else row


def node_of(row: Row, values: Sequence[Value]) -> Node:
    """The detached node of a row, given the value that has each number."""
    cls, name, inputs, groups, predicate, members, *origin = row
    flat = [values[number] for number in inputs]
    node: Node = cls(grouped(cls.input_fields, flat, groups), members, name)
    node.predicate = None if predicate is None else values[predicate]
    node._origin = tuple(origin) or None
    return node
