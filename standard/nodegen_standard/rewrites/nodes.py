"""What the rules ask of any node, a pack's too."""

from collections.abc import Sequence

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.opsets.builders import BaseGraphBuilder


def is_unused(value: Value) -> bool:
    """Whether no node reads `value`."""
    return not value.uses


def is_pointwise(node: Node) -> bool:
    """Whether each result element comes from the matching element of each input, and no more.

    An input may also be declared to have rank 0.
    """
    dims = {field.dims for field in node.input_fields if field.dims}
    is_one_star = len(dims) == 1 and [str(dim)[0] for dim in dims.pop()] == ["*"]
    return node.is_data_parallel and is_one_star and len(node.results) == 1


def reapplied(g: BaseGraphBuilder, node: Node, inputs: Sequence[Value]) -> Value | None:
    """The same op on other inputs, or None if it does not take their shapes."""
    grouped = [field.pick(inputs, node.input_groups) for field in node.input_fields]
    try:
        return g.create(type(node), grouped, node.members).results[0]
    except GraphError:
        return None
