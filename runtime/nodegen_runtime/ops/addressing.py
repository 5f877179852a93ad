"""Serves specs/addressing.yaml."""

import math
from typing import Any

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.ops.shape import axis_index
from nodegen_runtime.ops.slicing import check_indices
from nodegen_runtime.tensor import FLOAT, Array, Shape, TensorType

_UFUNCS: dict[str, np.ufunc] = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector shaped so that it broadcasts along one axis of a tensor."""
    return values.reshape(len(values), *(1,) * (rank - axis - 1))


def narrow(g: Any, value: Value, axis: int, start: int, end: int) -> Any:
    """A slice of one axis."""
    starts, ends = [0] * value.ndim, list(value.shape)
    starts[axis], ends[axis] = start, end
    return value if end - start == value.shape[axis] else g.slice(value, starts, ends)


def lower_flip(g: Any, node: Any) -> Any:
    result = node.input
    for axis in node.axes:
        order = np.arange(result.shape[axis])[::-1]
        result = g.gather(result, g.constant("flip.order", order), axis)
    return result


def _offsets(g: Any, indices: Value, size: int, stride: int) -> Any:
    """`indices * stride`, from a table: the look-up checks the range and wraps negative ones."""
    return g.gather(g.constant("offsets", np.arange(size) * stride), indices)


def verify_elements(data: TensorType, indices: TensorType, *, axis: int) -> None:
    axis = axis_index(axis, data.ndim)
    require(indices.ndim == data.ndim, "`indices` and `data` of one rank")
    fits = all(i == axis or size <= data.shape[i] for i, size in enumerate(indices.shape))
    require(fits, f"`indices` no larger than `data` in any axis but {axis}")


def element_positions(g: Any, shape: Shape, indices: Value, axis: int) -> Any:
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


def slice_positions(g: Any, shape: Shape, indices: Value, batch_dims: int = 0) -> Any:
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


def merge_leading(g: Any, value: Value, count: int) -> Any:
    """A tensor with its first `count` axes as one."""
    return g.reshape(value, [math.prod(value.shape[:count]), *value.shape[count:]])


def lower_gather_elements(g: Any, node: Any) -> Any:
    positions = element_positions(g, node.data.shape, node.indices, node.axis)
    return g.gather(g.reshape(node.data, [node.data.size]), positions)


def lower_gather_nd(g: Any, node: Any) -> Any:
    positions = slice_positions(g, node.data.shape, node.indices, node.batch_dims)
    return g.gather(
        merge_leading(g, node.data, node.batch_dims + node.indices.shape[-1]), positions
    )


def index_reduce(
    result: Array, data: Array, indices: Array, updates: Array, *, reduction: str
) -> None:
    check_indices(indices, len(data))
    result[...] = data
    if reduction != "mean":
        _UFUNCS[reduction].at(result, indices, updates)
    elif indices.size:
        rows, slots, counts = np.unique(indices % len(data), False, True, True)
        counts = along(counts + 1, 0, data.ndim)
        # Neither sum can overflow: floats are divided first, and Python's integers are unbounded.
        if data.dtype in FLOAT:
            total = data[rows].astype(np.float64) / counts
            np.add.at(total, slots, updates.astype(np.float64) / counts[slots])
        else:
            total = data[rows].astype(object)
            np.add.at(total, slots, updates.astype(object))
            total //= counts.astype(object)
        result[rows] = total


def index_reduce_gradient(g: Any, node: Any) -> list[Value]:
    data, indices, updates = node.data, node.indices, node.updates

    def total(own: Value, others: Value) -> Any:
        return g.scatter_data(own, g.reshape(indices, [indices.size, 1]), others, True)

    def is_equal(value: Value, other: Any) -> Any:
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
