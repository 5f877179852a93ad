"""Serves specs/slicing.yaml."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.ir.irgen import IRGen
from nodegen_runtime.ops.numerics import widened
from nodegen_runtime.ops.shape import axis_index
from nodegen_runtime.tensor import Array, Shape, TensorType


def _steps(steps: Shape, rank: int) -> Shape:
    return steps or (1,) * rank


def _ends(starts: Shape, shape: Shape, steps: Shape) -> Shape:
    """One past the last element of a box."""
    each = zip(starts, shape, _steps(steps, len(shape)), strict=True)
    return tuple(start + max((size - 1) * step + 1, 0) for start, size, step in each)


def _box(array: Array, starts: Shape, shape: Shape, steps: Shape) -> Array:
    box = map(slice, starts, _ends(starts, shape, steps), _steps(steps, len(shape)))
    index: Any = (*box, ...)
    view: Array = array[index]
    return view


def _with(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _repeated(shape: Shape, count: int, axis: int) -> Shape:
    return shape if count == 1 else _with(shape, axis, shape[axis] * count)


def sliced(shape: Shape, starts: Shape, ends: Shape, steps: Shape) -> Shape:
    steps = _steps(steps, len(shape))
    require(len(starts) == len(ends) == len(steps) == len(shape), "an entry for each axis")
    require(0 not in steps, "steps of at least 1")
    each = zip(starts, ends, shape, strict=True)
    require(all(start <= end <= size for start, end, size in each), "starts <= ends <= shape")
    return tuple(map(len, map(range, starts, ends, steps)))


def verify_insert(
    big: TensorType, small: TensorType, *, starts: Shape, count: int, axis: int, steps: Shape
) -> None:
    require(small.ndim == big.ndim, "`small` and `big` of one rank")
    require(len(starts) == len(_steps(steps, big.ndim)) == big.ndim, "an entry for each axis")
    require(count == 1 or (count > 1 and axis < big.ndim), "a count of at least 1, along an axis")
    sliced(big.shape, starts, _ends(starts, _repeated(small.shape, count, axis), steps), steps)


def extract(dest: Array, src: Array, *, starts: Shape, steps: Shape) -> None:
    dest[...] = _box(src, starts, dest.shape, steps)


def insert(dest: Array, src: Array, *, starts: Shape, count: int, axis: int, steps: Shape) -> None:
    box = _box(dest, starts, _repeated(src.shape, count, axis), steps)
    if count > 1:
        # Splitting one axis in two is always a view.
        box = box.reshape(*src.shape[:axis], count, *src.shape[axis:])
        src = np.expand_dims(src, axis)
    box[...] = src


def _contiguous_start(whole: TensorType, part: Shape, starts: Shape, steps: Shape) -> int | None:
    """The byte at which a box starts, if it is one run of bytes."""
    first = next((axis for axis, size in enumerate(part) if size != 1), len(part))
    is_dense = all(step == 1 or size == 1 for step, size in zip(steps, part, strict=False))
    if not is_dense or 0 in part or part[first + 1 :] != whole.shape[first + 1 :]:
        return None
    elements = sum(start * math.prod(whole.shape[i + 1 :]) for i, start in enumerate(starts))
    return elements * whole.dtype.itemsize


def extracted_range(inst: Any) -> tuple[int, int, int] | None:
    start = _contiguous_start(inst.src.type, inst.dest.shape, inst.starts, inst.steps)
    return None if start is None else (0, start, inst.dest.nbytes)


def inserted_range(inst: Any) -> tuple[int, int, int] | None:
    start = _contiguous_start(inst.dest.type, inst.src.shape, inst.starts, inst.steps)
    return None if start is None or inst.count > 1 else (start, 0, inst.src.nbytes)


def irgen_insert(irgen: IRGen, builder: Any, node: Any) -> Any:
    if node.small.size * node.count < node.big.size:
        dest = irgen.updated(node.result, node.big)
    else:
        dest = builder.create_touch(irgen.allocate(node.result)).dest
    small = irgen.buffer(node.small)
    return builder.create_insert_tensor(dest, small, **node.members, name=node.name)


def insert_gradient(g: Any, node: Any) -> list[Value]:
    part, axis = node.small.shape, node.axis
    ends = _ends(node.starts, _repeated(part, node.count, axis), node.steps)
    covered = g.slice(node.grad, node.starts, ends, node.steps)
    if node.count > 1:
        covered = g.sum(g.reshape(covered, [*part[:axis], node.count, *part[axis:]]), [axis])
    zeros = g.splat(part, 0, node.small.dtype)
    return [g.insert_tensor(node.grad, zeros, **node.members), covered]


def concat_type(tensors: Sequence[TensorType], *, axis: int) -> TensorType:
    dtype, shape = tensors[0]
    axis = axis_index(axis, len(shape))
    for index, each in enumerate(tensors):
        fits = each.ndim == len(shape) and _with(each.shape, axis, shape[axis]) == shape
        if not fits:
            require(False, f"tensors[{index}] to match tensors[0] in all axes but {axis}")
    return TensorType(dtype, _with(shape, axis, sum(each.shape[axis] for each in tensors)))


def irgen_concat(irgen: IRGen, builder: Any, node: Any) -> None:
    dest = builder.create_touch(irgen.allocate(node.result), name=node.name).dest
    axis, offset = node.axis % dest.ndim, 0
    for value, run in groupby(node.tensors):
        count, starts = len(list(run)), _with((0,) * dest.ndim, axis, offset)
        builder.create_insert_tensor(dest, irgen.buffer(value), starts, count, axis, name=node.name)
        offset += count * value.shape[axis]


def concat_gradient(g: Any, node: Any) -> list[Value]:
    grad = node.grad
    axis, offset, parts = node.axis % grad.ndim, 0, []
    for value in node.tensors:
        starts = _with((0,) * grad.ndim, axis, offset)
        offset += value.shape[axis]
        parts.append(g.slice(grad, starts, _with(grad.shape, axis, offset)))
    return parts


def check_indices(indices: Array, size: int, *, negative: bool = True) -> None:
    """Raise RunError unless each index picks one of `size` things."""
    if indices.size and (indices.max() >= size or indices.min() < -size * negative):
        bad = indices[(indices >= size) | (indices < -size * negative)].flat[0]
        raise RunError(f"index {bad} is out of range for a dimension of size {size}")


def add_rows(table: Array, rows: Array, updates: Array) -> None:
    """Do `table[rows] += updates` so that repeated rows add up."""
    total = widened(table)
    np.add.at(total, rows, widened(updates))
    if total is not table:
        table[...] = total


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


def pad_type(input: TensorType, *, pads: Shape, mode: str, value: float) -> TensorType:
    shape = [size + pads[i] + pads[input.ndim + i] for i, size in enumerate(input.shape)]
    can_repeat = all(old or not new for old, new in zip(input.shape, shape, strict=True))
    require(mode == "constant" or can_repeat, "elements to repeat in each padded axis")
    return TensorType(input.dtype, shape)


def lower_pad(g: Any, node: Any) -> Any:
    result = node.input
    before, after = node.pads[: result.ndim], node.pads[result.ndim :]
    if node.mode == "constant":
        result = g.insert_tensor(
            g.splat(node.result.shape, node.value, result.dtype), result, before
        )
        return result
    for axis, amounts in enumerate(zip(before, after, strict=True)):
        if any(amounts):
            sources = np.pad(np.arange(result.shape[axis]), amounts, node.mode)
            result = g.gather(result, g.constant("pad.sources", sources), axis)
    return result
