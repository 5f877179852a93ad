"""Strided views, through which attention reads its operands with no copy.

They follow reshapes, transposes and slices, and the repeated heads of grouped-query attention. The
heads are the last axis but two of each view.
"""

from typing import NamedTuple, TypeAlias

from nodegen_c_reference.fused import Strided
from nodegen_ops import (
    BroadcastNode,
    GatherNode,
    GraphBuilder,
    ReshapeNode,
    SliceNode,
    TransposeNode,
)
from nodegen_runtime import Size, Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import Shape
from nodegen_standard.functions import lifted, permuted
from nodegen_toolkit.c_backend.planners.strides import axes_of, dense_strides

ViewNode: TypeAlias = ReshapeNode | TransposeNode | SliceNode | GatherNode


def followed(view: Strided, node: ViewNode) -> Strided | None:
    """The view of the node's result, given that of its input."""
    start, _, strides = view
    shape = node.result.shape
    if isinstance(node, ReshapeNode):
        return _reshaped(view, shape)
    if isinstance(node, TransposeNode):
        return Strided(start, shape, permuted(strides, node.perm))
    if isinstance(node, SliceNode):
        axes = list(zip(node.starts, node.steps or [1] * len(shape), strides, strict=True))
        start += sum(first * stride for first, _, stride in axes)
        return Strided(start, shape, tuple(step * stride for _, step, stride in axes))
    index, axis = payload(node.indices), node.axis % len(strides)
    if index is None or index.ndim or not 0 <= int(index) < view.shape[axis]:
        return None
    return Strided(start + int(index) * strides[axis], shape, strides[:axis] + strides[axis + 1 :])


def _reshaped(view: Strided, shape: Shape) -> Strided | None:
    """The view in another shape, or None if the elements of a new axis are not evenly spaced."""
    runs = list(axes_of(view.shape, view.strides))
    strides: list[int] = []
    left, stride = 1, 1
    for size in reversed(shape):
        if same(left, 1) and not same(size, 1) and runs:
            left, stride = runs.pop()
        if same(size, 0) or not same(left % size, 0):
            return None
        strides.insert(0, stride)
        left, stride = left // size, stride * size
    return Strided(view.start, shape, tuple(strides))


class Repeated(NamedTuple):
    """`view` shows `source` as [..., groups, 1, rows, columns]."""

    source: Value
    view: Strided
    repeats: int


def before_repeating(value: Value, view: Strided) -> Repeated | None:
    """The heads from before they were repeated, if `value` is a Broadcast that repeats them.

    The view's axis of heads must span two axes of the Broadcast, which fills the second of them.
    """
    node = value.node
    if not isinstance(node, BroadcastNode) or node.predicate or len(view.shape) < 3:
        return None
    small, large = lifted(node.input.shape, value.ndim), value.shape
    filled = [axis for axis in range(value.ndim) if not same(small[axis], large[axis])]
    if len(filled) != 1 or isinstance(large[filled[0]], Size) or not same(view.start, 0):
        return None
    (axis,) = filled
    repeats, old, new = large[axis], dense_strides(large), dense_strides(small)
    groups = large[axis - 1] if axis else 1
    if not same((view.shape[-3], view.strides[-3]), (groups * repeats, old[axis])):
        return None
    others = [each for each in range(value.ndim) if each not in (axis - 1, axis)]
    strides = []
    for size, stride in zip(_without_heads(view.shape), _without_heads(view.strides), strict=True):
        found = [new[each] for each in others if same((size, stride), (large[each], old[each]))]
        if not found and not same(size, 1):
            return None
        strides.append(found[0] if found else 1)
    shape = (*view.shape[:-3], groups, 1, *view.shape[-2:])
    source_view = Strided(0, shape, (*strides[:-2], new[axis], 1, *strides[-2:]))
    return Repeated(node.input, source_view, repeats)


def _without_heads(items: Shape) -> Shape:
    return items[:-3] + items[-2:]


def go_together(queries: Strided, keys: Repeated, values: Repeated) -> bool:
    """Whether all three have the same heads."""
    groups, repeats = keys.view.shape[-4], keys.repeats
    is_alike = same((values.view.shape[-4], values.repeats), (groups, repeats))
    return is_alike and same(queries.shape[-3:-2], (groups * repeats,))


def _grouped_shape(shape: Shape, repeats: int) -> Shape:
    pair = (1, 1) if same(shape[-3], 1) else (shape[-3] // repeats, repeats)
    return (*shape[:-3], *pair, *shape[-2:])


def grouped(view: Strided, repeats: int) -> Strided:
    """The view with its heads split into [groups, repeats]."""
    strides = (*view.strides[:-3], view.strides[-3] * repeats, *view.strides[-3:])
    return Strided(view.start, _grouped_shape(view.shape, repeats), strides)


def grouped_argument(g: GraphBuilder, value: Value, repeats: int) -> Value:
    """An operand of the scores' formula, with its heads split likewise."""
    return g.reshape(value, _grouped_shape(value.shape, repeats)) if value.ndim >= 3 else value


def grouped_perm(perm: Shape) -> Shape:
    """The permutation for a result whose heads are two axes."""
    heads = len(perm) - 3
    places = [[axis, axis + 1] if axis == heads else [axis + (axis > heads)] for axis in perm]
    return tuple(axis for each in places for axis in each)
