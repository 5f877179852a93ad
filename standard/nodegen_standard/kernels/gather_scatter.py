"""Serves specs/gather_scatter.yaml."""

import math

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, Array, TensorType
from nodegen_standard.kernels.numerics import accumulator
from nodegen_standard.kernels.shape import along, axis_index

_UFUNCS: dict[str, np.ufunc] = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def check_indices(indices: Array, size: int, *, negative: bool = True) -> None:
    """Raise RunError unless each index picks one of `size` things."""
    least = -size if negative else 0
    if indices.size and (indices.max() >= size or indices.min() < least):
        bad = indices[(indices >= size) | (indices < least)].flat[0]
        raise RunError(f"index {bad} is out of range for a dimension of size {size}")


def _combine(ufunc: np.ufunc, table: Array, rows: Array, updates: Array) -> None:
    """Combine each update into its row of the table, in the accumulator's type."""
    if not rows.size:
        return
    dtype = accumulator(table.dtype)
    touched, slots = np.unique(rows.astype(np.int64) % len(table), return_inverse=True)
    total = table[touched].astype(dtype, copy=False)
    ufunc.at(total, slots.reshape(rows.shape), updates.astype(dtype, copy=False))
    table[touched] = total


def add_rows(table: Array, rows: Array, updates: Array) -> None:
    """Do `table[rows] += updates` so that repeated rows add up."""
    _combine(np.add, table, rows, updates)


def gather(dest: Array, data: Array, indices: Array, *, axis: int) -> None:
    check_indices(indices, data.shape[axis])
    if dest.size:
        # With any other mode, NumPy writes to a buffer first.
        np.take(data, indices, axis, out=dest, mode="wrap")


def gather_grad(indices: Array, dest_grad: Array, data_grad: Array, *, axis: int) -> None:
    check_indices(indices, data_grad.shape[axis])
    data_grad[...] = 0
    axis %= data_grad.ndim
    picks = range(axis, axis + indices.ndim)
    updates = np.moveaxis(dest_grad, picks, range(indices.ndim))
    add_rows(np.moveaxis(data_grad, axis, 0), indices, updates)


def verify_elements(data: TensorType, indices: TensorType, *, axis: int) -> None:
    """Raise GraphError unless `indices` can address single elements of `data` along `axis`.

    The two must have one rank, and `indices` may be the larger only along that axis.
    """
    axis = axis_index(axis, data.ndim)
    require(indices.ndim == data.ndim, "`indices` and `data` of one rank")
    fits = all(i == axis or size <= data.shape[i] for i, size in enumerate(indices.shape))
    require(fits, f"`indices` no larger than `data` in any axis but {axis}")


def scatter_data(data: Array, indices: Array, slices: Array, *, cumulative: bool) -> None:
    k = indices.shape[-1]
    indices = indices.reshape(math.prod(indices.shape[:-1]), k)
    rows = np.zeros(len(indices), np.int64)
    for column, size in zip(indices.T, data.shape[:k], strict=True):
        check_indices(column, size)
        rows = rows * size + column % size
    width = math.prod(data.shape[k:])
    table = data.reshape(math.prod(data.shape[:k]), width)
    updates = slices.reshape(len(rows), width)
    if cumulative:
        add_rows(table, rows, updates)
    else:
        table[rows] = updates


def index_reduce(
    result: Array, data: Array, indices: Array, updates: Array, *, reduction: str
) -> None:
    check_indices(indices, len(data))
    result[...] = data
    if reduction != "mean":
        _combine(_UFUNCS[reduction], result, indices, updates)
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
