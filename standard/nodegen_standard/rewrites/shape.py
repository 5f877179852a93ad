"""The IRGen case of Reshape, and the builder methods that specs/core.yaml adds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.opsets.irgen import IRGen
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import DTypeLike
from nodegen_standard.kernels.shape import lifted

if TYPE_CHECKING:
    import nodegen_ops as ops


def irgen_reshape(irgen: IRGen, builder: ops.IRBuilder, node: ops.ReshapeNode) -> Instruction:
    view = builder.create_tensor_view(irgen.buffer(node.input), node.result.type)
    return builder.create_copy(irgen.allocate(node.result), view, name=node.name)


def size_as_value(self: BaseGraphBuilder, size: int, dtype: DTypeLike) -> Value:
    """A value of rank 0 that holds a size that varies. `scalar` calls it."""
    g: ops.GraphBuilder = self.function.builder("nodegen_ops")
    return g.splat((), size, dtype)


def unbroadcast(self: BaseGraphBuilder, grad: Value, like: Value) -> Value:
    """Bring a gradient `grad` to the shape of the value `like`, and return it.

    It is summed along the axes where `like` was broadcast, and repeated along those that it lacks
    itself.
    """
    # A pack may have given the names of these ops to its own.
    g: ops.GraphBuilder = self.function.builder("nodegen_ops")
    both = broadcast_shapes(grad.shape, like.shape)
    if both is None or grad.dtype != like.dtype:
        raise GraphError(f"{grad!r} cannot be the gradient of {like!r}")
    target = lifted(like.shape, len(both))
    if not same(grad.shape, both):
        grad = g.broadcast(grad, both)
    if axes := [axis for axis, size in enumerate(target) if _is_spread(size, both[axis])]:
        grad = g.sum(grad, axes, keepdims=True)
    if not same(grad.shape, like.shape):
        grad = g.reshape(grad, like.shape)
    return grad


def _is_spread(size: int, whole: int) -> bool:
    """Whether an axis of `size` was broadcast to `whole`, so that its gradient is summed.

    A sum over an axis whose size varies is right even where that is 1.
    """
    return not same(whole, 1) if same(size, 1) else size != whole
