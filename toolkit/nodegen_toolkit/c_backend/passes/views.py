"""Follows reshapes, transposes and slices as changes to a strided view, where none must copy."""

from typing import TypeAlias

from nodegen_c_reference.fused import Strided
from nodegen_ops import GatherNode, ReshapeNode, SliceNode, TransposeNode
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import Shape
from nodegen_standard.functions import permuted
from nodegen_toolkit.c_backend.planners.strides import axes_of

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
    """Each new axis has to lie within one run of evenly spaced elements."""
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
