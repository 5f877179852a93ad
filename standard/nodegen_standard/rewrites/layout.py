"""The rules of specs/layout.yaml that are written in Python."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.opsets.patterns import is_constant
from nodegen_runtime.tensor import Shape
from nodegen_standard.kernels.shape import inverse_perm, lifted, moves_no_data, permuted
from nodegen_standard.rewrites.simplify import is_pointwise, producer, reapplied

if TYPE_CHECKING:
    from nodegen_standard.rewrites.protocols import Builder


def to_last(rank: int) -> Shape:
    """The permutation from channels-first to channels-last, for a tensor of that `rank`."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> Shape:
    """The permutation from channels-last to channels-first, for a tensor of that `rank`."""
    return (0, rank - 1, *range(1, rank - 1))


def to_channels_last(g: Builder, value: Value, layout: str) -> Value:
    return value if layout == "NHWC" else g.transpose(value, to_last(value.ndim))


def from_channels_last(g: Builder, value: Value, layout: str) -> Value:
    return value if layout == "NHWC" else g.transpose(value, to_first(value.ndim))


def is_unused(value: Value) -> bool:
    """Whether no node reads `value`."""
    return not value.uses


class _Transposed(NamedTuple):
    source: Value
    perm: Shape


def _transposed(g: Builder, value: Value) -> _Transposed | None:
    node = producer(g, value, "Transpose")
    return None if node is None else _Transposed(node.inputs[0], node.members["perm"])


def _sinkable(g: Builder, value: Value) -> _Transposed | None:
    """The transpose behind a value, if moving it past one user is likely to pay."""
    found = _transposed(g, value)
    if found is None:
        return None
    # Rules make transposes of constants, reshaped or not. Unfolded, they would sink forever.
    reshape = producer(g, found.source, "Reshape")
    if is_constant(found.source if reshape is None else reshape.inputs[0]):
        return None
    return found if len(value.uses) == 1 or found.perm == to_first(value.ndim) else None


def _is_unflattened(g: Builder, value: Value, rank: int) -> bool:
    """Whether a value is a matrix that was reshaped to that rank.

    The gradient from a dense layer is one, and has to become channels-last sooner or later.
    """
    reshape = producer(g, value, "Reshape")
    return reshape is not None and reshape.inputs[0].ndim == 2 and value.ndim == rank


def sink_transpose(g: Builder, node: Node) -> Value | None:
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
        transposed, shape = _transposed(g, value), lifted(value.shape, rank)
        if transposed and transposed.perm == perm:
            inputs.append(transposed.source)
        elif not value.ndim:
            inputs.append(value)
        elif moves_no_data(shape, back):
            inputs.append(g.reshape(value, permuted(shape, back)))
        elif is_constant(value):
            inputs.append(g.transpose(g.reshape(value, shape), back))
        elif rank > 3 and perm == to_first(rank) and _is_unflattened(g, value, rank):
            inputs.append(g.transpose(value, back))
        else:
            return None
    early = (
        g.concat(inputs, perm[node.members["axis"]]) if is_concat else reapplied(g, node, inputs)
    )
    return early and g.transpose(early, perm)


def reduce_first(g: Builder, node: Node) -> Value | None:
    first = _sinkable(g, node.inputs[0])
    if first is None:
        return None
    members = {"axes": [first.perm[axis] for axis in node.members["axes"]], "keepdims": True}
    (early,) = g.create(type(node), [first.source], members).results
    return g.reshape(g.transpose(early, first.perm), node.results[0].shape)
