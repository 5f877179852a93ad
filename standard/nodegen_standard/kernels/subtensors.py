"""Serves specs/subtensors.yaml."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import larger
from nodegen_runtime.tensor import Array, Shape, TensorType
from nodegen_standard.kernels.shape import axis_index

if TYPE_CHECKING:
    import nodegen_ops as ops


def _steps(steps: Shape, rank: int) -> Shape:
    return steps or (1,) * rank


def box_ends(starts: Shape, shape: Shape, steps: Shape) -> Shape:
    """One past the last element of a box."""
    each = zip(starts, shape, _steps(steps, len(shape)), strict=True)
    return tuple(start + larger((size - 1) * step + 1, 0) for start, size, step in each)


def _box(array: Array, starts: Shape, shape: Shape, steps: Shape) -> Array:
    box = map(slice, starts, box_ends(starts, shape, steps), _steps(steps, len(shape)))
    index: Any = (*box, ...)
    view: Array = array[index]
    return view


def with_size(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def repeated(shape: Shape, count: int, axis: int) -> Shape:
    return shape if count == 1 else with_size(shape, axis, shape[axis] * count)


def sliced(shape: Shape, starts: Shape, ends: Shape, steps: Shape) -> Shape:
    """The shape of a slice of `shape`, from `starts` up to `ends` in `steps`.

    Each has an entry for each axis, but empty `steps` mean 1. Raises GraphError if the slice does
    not lie within the shape.
    """
    steps = _steps(steps, len(shape))
    require(len(starts) == len(ends) == len(steps) == len(shape), "an entry for each axis")
    require(0 not in steps, "steps of at least 1")
    each = zip(starts, ends, shape, strict=True)
    require(all(start <= end <= size for start, end, size in each), "starts <= ends <= shape")
    return tuple(
        -((start - end) // step) for start, end, step in zip(starts, ends, steps, strict=True)
    )


def verify_insert(
    big: TensorType, small: TensorType, *, starts: Shape, count: int, axis: int, steps: Shape
) -> None:
    require(small.ndim == big.ndim, "`small` and `big` of one rank")
    require(count == 1 or (count > 1 and axis < big.ndim), "a count of at least 1, along an axis")
    _check_box(big.shape, repeated(small.shape, count, axis), starts, steps)


def check_extract(inst: ops.ExtractTensorInst) -> None:
    _check_box(inst.src.shape, inst.dest.shape, inst.starts, inst.steps)


def check_insert(inst: ops.InsertTensorInst) -> None:
    verify_insert(inst.dest.type, inst.src.type, **inst.members)


def _check_box(whole: Shape, box: Shape, starts: Shape, steps: Shape) -> None:
    steps = _steps(steps, len(whole))
    require(len(box) == len(starts) == len(steps) == len(whole), "an entry for each axis")
    require(0 not in steps, "steps of at least 1")
    each = zip(box_ends(starts, box, steps), whole, strict=True)
    require(all(end <= size for end, size in each), "a box that lies within the larger operand")


def extract(dest: Array, src: Array, *, starts: Shape, steps: Shape) -> None:
    dest[...] = _box(src, starts, dest.shape, steps)


def insert(dest: Array, src: Array, *, starts: Shape, count: int, axis: int, steps: Shape) -> None:
    box = _box(dest, starts, repeated(src.shape, count, axis), steps)
    if count > 1:
        # Splitting one axis in two is always a view.
        box = box.reshape(*src.shape[:axis], count, *src.shape[axis:])
        src = np.expand_dims(src, axis)
    box[...] = src


def _contiguous_start(whole: TensorType, part: Shape, starts: Shape, steps: Shape) -> int | None:
    """The byte at which a box starts, if it is one run of bytes."""
    first = next((axis for axis, size in enumerate(part) if not same(size, 1)), len(part))
    is_dense = all(same(step, 1) or same(size, 1) for step, size in zip(steps, part, strict=False))
    is_empty = any(same(size, 0) for size in part)
    if not is_dense or is_empty or not same(part[first + 1 :], whole.shape[first + 1 :]):
        return None
    elements = sum(start * math.prod(whole.shape[i + 1 :]) for i, start in enumerate(starts))
    return elements * whole.dtype.itemsize


def extracted_range(inst: ops.ExtractTensorInst) -> tuple[int, int, int] | None:
    start = _contiguous_start(inst.src.type, inst.dest.shape, inst.starts, inst.steps)
    return None if start is None else (0, start, inst.dest.nbytes)


def inserted_range(inst: ops.InsertTensorInst) -> tuple[int, int, int] | None:
    start = _contiguous_start(inst.dest.type, inst.src.shape, inst.starts, inst.steps)
    return None if start is None or inst.count > 1 else (start, 0, inst.src.nbytes)


def concat_type(tensors: Sequence[TensorType], *, axis: int) -> TensorType:
    dtype, shape = tensors[0]
    axis = axis_index(axis, len(shape))
    for index, each in enumerate(tensors):
        fits = each.ndim == len(shape) and with_size(each.shape, axis, shape[axis]) == shape
        if not fits:
            require(False, f"tensors[{index}] to match tensors[0] in all axes but {axis}")
    return TensorType(dtype, with_size(shape, axis, sum(each.shape[axis] for each in tensors)))
