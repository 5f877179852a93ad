"""Lowerings and gradients for specs/gather_scatter.yaml."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.kernels.shape import along
from nodegen_runtime.rewrites.subtensors import narrow
from nodegen_runtime.tensor import Shape

if TYPE_CHECKING:
    from nodegen_runtime.rewrites.protocols import Builder

    class GatherElements(Protocol):
        data: Value
        indices: Value
        axis: int

    class GatherND(Protocol):
        data: Value
        indices: Value
        batch_dims: int

    class ScatterDataGrad(Protocol):
        indices: Value
        grad: Value
        cumulative: bool

    class IndexReduceGrad(Protocol):
        data: Value
        indices: Value
        updates: Value
        result: Value
        grad: Value
        reduction: Literal["prod", "amax", "amin", "mean"]


def _offsets(g: Builder, indices: Value, size: int, stride: int) -> Value:
    """`indices * stride`, from a table: the look-up checks the range and wraps negative ones."""
    return g.gather(g.constant("offsets", np.arange(size) * stride), indices)


def element_positions(g: Builder, shape: Shape, indices: Value, axis: int) -> Value:
    """Where GatherElements' indices point in a flattened tensor of some shape."""
    if len(shape) == 1:
        return indices
    axis %= len(shape)
    positions = _offsets(g, indices, shape[axis], math.prod(shape[axis + 1 :]))
    for other, size in enumerate(indices.shape):
        if other != axis and size > 1:
            own = np.arange(size) * math.prod(shape[other + 1 :])
            positions = g.add(positions, g.constant("offsets", along(own, other, len(shape))))
    return positions


def slice_positions(g: Builder, shape: Shape, indices: Value, batch_dims: int = 0) -> Value:
    """Where GatherND's indices point once the axes that they address are merged."""
    *picks, depth = indices.shape
    if depth == 1 and not batch_dims:
        return g.reshape(indices, picks)
    batch, addressed = shape[:batch_dims], shape[batch_dims : batch_dims + depth]
    starts = np.arange(math.prod(batch)) * math.prod(addressed)
    positions = g.constant("offsets", starts.reshape(batch + (1,) * (len(picks) - batch_dims)))
    for axis, size in enumerate(addressed):
        column = g.reshape(narrow(g, indices, -1, axis, axis + 1), picks)
        positions = g.add(positions, _offsets(g, column, size, math.prod(addressed[axis + 1 :])))
    return positions if depth else g.broadcast(positions, picks)


def merge_leading(g: Builder, value: Value, count: int) -> Value:
    """A tensor with its first `count` axes as one."""
    return g.reshape(value, [math.prod(value.shape[:count]), *value.shape[count:]])


def lower_gather_elements(g: Builder, node: GatherElements) -> Value:
    positions = element_positions(g, node.data.shape, node.indices, node.axis)
    return g.gather(g.reshape(node.data, [node.data.size]), positions)


def lower_gather_nd(g: Builder, node: GatherND) -> Value:
    positions = slice_positions(g, node.data.shape, node.indices, node.batch_dims)
    return g.gather(
        merge_leading(g, node.data, node.batch_dims + node.indices.shape[-1]), positions
    )


def scatter_gradient(g: Builder, node: ScatterDataGrad) -> list[Value]:
    grad, indices = node.grad, node.indices
    picked = g.gather_nd(grad, indices)
    if node.cumulative:
        return [grad, picked]
    *picks, k = indices.shape
    # A slice that a later one overwrites has no effect, so find which was written last.
    order = g.constant("order", np.arange(math.prod(picks)).reshape(picks))
    last = g.gather_nd(g.scatter_data(g.splat(grad.shape[:k], 0, "int64"), indices, order), indices)
    stays = g.reshape(g.eq(last, order), [*picks, *[1] * (grad.ndim - k)])
    zeros = g.splat(picked.shape, 0, grad.dtype)
    return [g.scatter_data(grad, indices, zeros), g.where(stays, picked, zeros)]


def index_reduce_gradient(g: Builder, node: IndexReduceGrad) -> list[Value]:
    data, indices, updates = node.data, node.indices, node.updates

    def total(own: Value, others: Value) -> Value:
        return g.scatter_data(own, g.reshape(indices, [indices.size, 1]), others, True)

    def is_equal(value: Value, other: Value | float) -> Value:
        return g.convert_to(g.eq(value, other), value.dtype)

    if node.reduction == "prod":
        # Zeros are counted apart, since a product cannot be divided by them.
        zeros = [is_equal(data, 0), is_equal(updates, 0)]
        factors = [g.add(data, zeros[0]), g.add(updates, zeros[1])]
        share = g.mul(node.grad, g.index_reduce(factors[0], indices, factors[1], "prod"))
        count = total(*zeros)
        shares, counts = [share, g.gather(share, indices)], [count, g.gather(count, indices)]
        each = zip(counts, zeros, shares, factors, strict=True)
        return [g.where(g.eq(n, zero), g.div(part, x), 0) for n, zero, part, x in each]
    if node.reduction == "mean":
        hits = [g.splat(value.shape, 1, value.dtype) for value in (data, updates)]
    else:
        hits = [is_equal(data, node.result), is_equal(updates, g.gather(node.result, indices))]
    share = g.div(node.grad, total(*hits))
    return [g.mul(hits[0], share), g.mul(hits[1], g.gather(share, indices))]
