"""The rules of specs/simplify.yaml that work on any element-wise op, a pack's too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.sizes.size import Size

if TYPE_CHECKING:
    from nodegen_standard.rewrites.protocols import Builder


def producer(g: Builder, value: Value, kind: str) -> Node | None:
    """The node behind a value if it is the standard op of that kind, else None."""
    return value.node if type(value.node) is g.opset.nodes[kind] else None


def is_pointwise(node: Node) -> bool:
    """Whether each result element comes from the matching element of each input, and no more.

    An input may also be declared to have rank 0.
    """
    dims = {field.dims for field in node.input_fields if field.dims}
    is_one_star = len(dims) == 1 and [str(dim)[0] for dim in dims.pop()] == ["*"]
    return node.is_data_parallel and is_one_star and len(node.results) == 1


def reapplied(g: Builder, node: Node, inputs: Sequence[Value]) -> Value | None:
    """The same op on other inputs, or None if it does not take their shapes."""
    grouped = [field.pick(inputs, node.input_groups) for field in node.input_fields]
    try:
        return g.create(type(node), grouped, node.members).results[0]
    except GraphError:
        return None


def narrow_inputs(g: Builder, node: Node) -> Value | None:
    for value in node.inputs:
        if value.node.kind in ("Splat", "Broadcast"):
            break
    else:
        return None
    if not node.broadcasts or not is_pointwise(node):
        return None
    inputs = list(node.inputs)
    for index, value in enumerate(inputs):
        # A size that varies is a splat of rank 0 already.
        splat = producer(g, value, "Splat")
        if splat and (value.ndim or not isinstance(splat.members["value"], Size)):
            inputs[index] = g.scalar(splat.members["value"], value.dtype)
        elif broadcast := producer(g, value, "Broadcast"):
            inputs[index] = broadcast.inputs[0]
    narrow = reapplied(g, node, inputs) if inputs != node.inputs else None
    shape = node.results[0].shape
    return narrow if narrow is None or narrow.shape == shape else g.broadcast(narrow, shape)


def sink_reshape(g: Builder, node: Node) -> Value | None:
    middle = node.inputs[0].node
    if not is_pointwise(middle) or len(node.inputs[0].uses) > 1:
        return None
    wide = [value for value in middle.inputs if value.ndim]
    first = producer(g, wide[0], "Reshape") if len(set(wide)) == 1 else None
    if first is None:
        return None
    early = reapplied(g, middle, [first.inputs[0] if v.ndim else v for v in middle.inputs])
    return early and g.reshape(early, node.results[0].shape)
