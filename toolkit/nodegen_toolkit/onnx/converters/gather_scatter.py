"""Ops that pick or place elements by their position."""

import math
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import BOOL, NARROW, Shape, working_dtype
from nodegen_standard.functions import axis_index, spread_sizes, verify_elements
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import pick, reshape
from nodegen_toolkit.onnx.converters.windows import window
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of

_REDUCTIONS: dict[str, Any] = {"mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _offsets(g: GraphBuilder, indices: Value, size: int, stride: int) -> Value:
    """`indices * stride`, from a table: the look-up checks the range and wraps negative ones."""
    return g.gather(g.mul(g.arange(size), stride), indices)


def element_positions(g: GraphBuilder, shape: Shape, indices: Value, axis: int) -> Value:
    """Where ScatterElements' indices point in a flattened tensor of some shape."""
    if len(shape) == 1:
        return indices
    axis %= len(shape)
    positions = _offsets(g, indices, shape[axis], math.prod(shape[axis + 1 :]))
    for other, size in enumerate(indices.shape):
        if other != axis:
            own = g.mul(g.arange(size), math.prod(shape[other + 1 :]))
            positions = g.add(positions, g.reshape(own, [size] + [1] * (len(shape) - other - 1)))
    return positions


def slice_positions(g: GraphBuilder, shape: Shape, indices: Value) -> Value:
    """Where ScatterND's indices point once the axes that they address are merged."""
    *picks, depth = indices.shape
    if depth == 1:
        return g.reshape(indices, picks)
    addressed, positions = shape[:depth], g.scalar(0, "int64")
    for axis, size in enumerate(addressed):
        column = pick(g, indices, len(picks), axis)
        positions = g.add(positions, _offsets(g, column, size, math.prod(addressed[axis + 1 :])))
    return positions if depth else g.broadcast(positions, picks)


def merge_leading(g: GraphBuilder, value: Value, count: int) -> Value:
    """A tensor with its first `count` axes as one."""
    return g.reshape(value, [math.prod(value.shape[:count]), *value.shape[count:]])


def _scatter(g: GraphBuilder, data: Value, rows: Value, updates: Value, reduction: str) -> Value:
    """Combine updates into rows of `data`."""
    updates = reshape(g, updates, [rows.size, *data.shape[1:]])
    if reduction != "none" and data.dtype in BOOL:
        require(reduction != "mean", "numbers to take the mean of")
        logical = "max" if reduction in ("add", "max") else "min"
        bits = _scatter(g, cast(g, data, "uint8"), rows, cast(g, updates, "uint8"), logical)
        return cast(g, bits, "bool")
    if reduction in _REDUCTIONS:
        return g.index_reduce(data, reshape(g, rows, [rows.size]), updates, _REDUCTIONS[reduction])
    return g.scatter_data(data, reshape(g, rows, [rows.size, 1]), updates, reduction == "add")


def scatter_elements(g: GraphBuilder, op: Operator) -> Outputs:
    (data, indices, updates), axis = op.values, op.attr("axis")
    verify_elements(data.type, indices.type, axis=axis)
    require(updates.shape == indices.shape, "updates of the shape of indices")
    rows = element_positions(g, data.shape, indices, axis)
    reduction = op.choice("reduction", "none", "add", *_REDUCTIONS)
    flat = _scatter(g, reshape(g, data, [data.size]), rows, updates, reduction)
    return reshape(g, flat, data.shape)


def scatter_nd(g: GraphBuilder, op: Operator) -> Outputs:
    data, indices, updates = op.values
    require(indices.ndim > 0 and indices.shape[-1] <= data.ndim, "at most an index for each axis")
    depth = indices.shape[-1]
    expected = [*indices.shape[:-1], *data.shape[depth:]]
    require(list(updates.shape) == expected, f"updates of shape {expected}")
    rows = slice_positions(g, data.shape, indices)
    reduction = op.choice("reduction", "none", "add", *_REDUCTIONS)
    merged = _scatter(g, merge_leading(g, data, depth), rows, updates, reduction)
    return reshape(g, merged, data.shape)


def tensor_scatter(g: GraphBuilder, op: Operator) -> Outputs:
    cache, update, starts = op[0], op[1], op.get(2)
    axis = axis_index(op.attr("axis"), cache.ndim)
    others = [each.shape[:axis] + each.shape[axis + 1 :] for each in (cache, update)]
    require(axis > 0 and update.ndim == cache.ndim, "a sequence axis after the batch axis")
    require(others[0] == others[1], "an update that differs only in the sequence axis")
    places = g.arange(update.shape[axis])
    if starts:
        places = g.add(places, g.reshape(starts, [cache.shape[0]] + [1] * axis))
    if op.choice("mode", "linear", "circular") == "circular":
        places = g.remainder(places, cache.shape[axis])
    places = g.broadcast(places, update.shape[: axis + 1])
    rows = element_positions(g, cache.shape[: axis + 1], places, axis)
    # Scatters take no narrow type, but its working type holds each element exactly.
    dtype = working_dtype(cache.dtype) if cache.dtype in NARROW else cache.dtype
    merged = merge_leading(g, cast(g, cache, dtype), axis + 1)
    merged = _scatter(g, merged, rows, cast(g, update, dtype), "none")
    return cast(g, reshape(g, merged, cache.shape), cache.dtype)


def max_unpool(g: GraphBuilder, op: Operator) -> Outputs:
    x, kernels, shape = op[0], op.attr("kernel_shape"), op.sizes("output_shape")
    require(x.shape == op[1].shape, "an index for each element")
    strides, pads, _ = window(op, kernels)
    if shape is None:
        spread = spread_sizes(x.shape[2:], tuple(kernels), tuple(strides), ())
        shape = [*x.shape[:2], *(spread - np.reshape(pads, (2, -1)).sum(axis=0))]
    zeros = g.splat([math.prod(shape)], 0, x.dtype)
    return reshape(g, _scatter(g, zeros, op[1], x, "none"), shape)


def _diagonals(g: GraphBuilder, rows: int, columns: int) -> Value:
    """How far above the main diagonal each element of a matrix is."""
    return g.sub(g.arange(columns), g.reshape(g.arange(rows), (rows, 1)))


def trilu(g: GraphBuilder, op: Operator) -> Outputs:
    x, k = op[0], op.get(1)
    require(x.ndim >= 2, "a matrix or a batch of them")
    keeps = g.ge if op.attr("upper") else g.le
    return g.where(keeps(_diagonals(g, *x.shape[-2:]), reshape(g, k, ()) if k else 0), x, 0)


def eye_like(g: GraphBuilder, op: Operator) -> Outputs:
    require(op[0].ndim == 2, "a matrix")
    code = op.attr("dtype")
    ones = g.eq(_diagonals(g, *op[0].shape), op.attr("k"))
    return cast(g, ones, op[0].dtype if code is None else dtype_of(code))


def _is_hot(g: GraphBuilder, indices: Value, depth: int, axis: int) -> Value:
    indices = g.reshape(indices, [*indices.shape[:axis], 1, *indices.shape[axis:]])
    return g.eq(indices, g.reshape(g.arange(depth), [depth] + [1] * (indices.ndim - axis - 1)))


def one_hot(g: GraphBuilder, op: Operator) -> Outputs:
    indices, (depth,) = cast(g, op[0], "int64"), op.sizes("depth")
    depth = math.trunc(depth)
    require(depth >= 0 and op[2].shape == (2,), "a depth of at least 0, and two values")
    if op.version >= 11 and op[0].dtype.kind != "u":
        indices = g.where(g.lt(indices, 0), g.add(indices, depth), indices)
    hot = _is_hot(g, indices, depth, axis_index(op.attr("axis"), indices.ndim + 1))
    return g.where(hot, g.slice(op[2], [1], [2]), g.slice(op[2], [0], [1]))


def hardmax(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis = op[0], axis_index(op.attr("axis"), op[0].ndim)
    if not x.size:
        return x
    if op.version < 13:
        x = reshape(g, x, [*x.shape[:axis], -1])
    hot = _is_hot(g, g.argmax(x, axis), x.shape[axis], axis)
    return reshape(g, cast(g, hot, x.dtype), op[0].shape)


CONVERTERS: dict[str, Converter] = {
    "EyeLike": eye_like,
    "Hardmax": hardmax,
    "MaxUnpool": max_unpool,
    "OneHot": one_hot,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
    "Trilu": trilu,
}
