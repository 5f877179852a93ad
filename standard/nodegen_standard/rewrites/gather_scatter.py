"""The gradients for specs/gather_scatter.yaml."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from nodegen_runtime.graph.node import Value

if TYPE_CHECKING:
    import nodegen_ops as ops


def scatter_gradient(g: ops.GraphBuilder, node: ops.ScatterDataGradNode) -> list[Value]:
    grad, indices = node.grad, node.indices
    picked = g.gather_nd(grad, indices)
    if node.cumulative:
        return [grad, picked]
    *picks, k = indices.shape
    # A slice that a later one overwrites has no effect, so find which was written last.
    order = g.reshape(g.arange(math.prod(picks)), picks)
    last = g.gather_nd(g.scatter_data(g.splat(grad.shape[:k], 0, "int64"), indices, order), indices)
    stays = g.reshape(g.eq(last, order), [*picks, *[1] * (grad.ndim - k)])
    zeros = g.splat(picked.shape, 0, grad.dtype)
    return [g.scatter_data(grad, indices, zeros), g.where(stays, picked, zeros)]


def index_reduce_gradient(g: ops.GraphBuilder, node: ops.IndexReduceGradNode) -> list[Value]:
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
