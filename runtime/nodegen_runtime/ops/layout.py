"""Serves specs/layout.yaml."""

from typing import Any

from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.patterns import is_constant
from nodegen_runtime.ops.shape import inverse_perm, moves_no_data
from nodegen_runtime.ops.simplify import is_pointwise, producer, reapplied
from nodegen_runtime.tensor import Shape


def to_last(rank: int) -> Shape:
    """The permutation from channels-first to channels-last."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> Shape:
    return (0, rank - 1, *range(1, rank - 1))


def is_unused(value: Value) -> bool:
    return not value.uses


def _sinkable(g: Any, value: Value) -> Any:
    """The transpose behind a value, if moving it past one user is likely to pay."""
    node = producer(g, value, "Transpose")
    return node if node and (len(value.uses) == 1 or node.perm == to_first(value.ndim)) else None


def sink_transpose(g: Any, node: Any) -> Any:
    for value in node.inputs:
        if value.node.kind == "Transpose" and (first := _sinkable(g, value)):
            break
    else:
        return None
    perm, rank = first.perm, node.results[0].ndim
    is_concat = producer(g, node.results[0], "Concat")
    if len(perm) != rank or not (is_concat or is_pointwise(node)):
        return None
    back, inputs = inverse_perm(perm), []
    for value in node.inputs:
        transpose, shape = producer(g, value, "Transpose"), (1,) * (rank - value.ndim) + value.shape
        if transpose and transpose.perm == perm:
            inputs.append(transpose.input)
        elif not value.ndim:
            inputs.append(value)
        elif is_constant(value) or moves_no_data(shape, back):
            inputs.append(g.transpose(g.reshape(value, shape), back))
        else:
            return None
    early = g.concat(inputs, perm[node.axis]) if is_concat else reapplied(g, node, inputs)
    return early and g.transpose(early, perm)


def reduce_first(g: Any, node: Any) -> Any:
    first = _sinkable(g, node.input)
    if first is None:
        return None
    members = {"axes": [first.perm[axis] for axis in node.axes], "keepdims": True}
    early = g.create(type(node), [first.input], members).result
    return g.reshape(g.transpose(early, first.perm), node.result.shape)
