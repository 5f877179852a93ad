"""Serves specs/reduction.yaml."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Array, Shape
from nodegen_standard.kernels.numerics import accumulator, value_range, widened
from nodegen_standard.kernels.shape import axis_index


def reduced(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    """The shape that is left when `axes` are reduced. With `keepdims` they stay, with size 1.

    A negative axis counts from the back. Raises GraphError if one is out of range or given twice.
    """
    gone = {axis_index(axis, len(shape)) for axis in axes}
    require(len(gone) == len(axes), "each axis at most once")
    return tuple(
        1 if i in gone else size for i, size in enumerate(shape) if keepdims or i not in gone
    )


def reduced_count(shape: Shape, axes: Sequence[int]) -> int:
    """How many elements go into each result when `axes` of `shape` are reduced."""
    return math.prod(shape[axis_index(axis, len(shape))] for axis in axes)


def _reduce(ufunc: np.ufunc, input: Array, axes: Shape, keepdims: bool) -> Any:
    return ufunc.reduce(widened(input), axes, accumulator(input.dtype), keepdims=keepdims)


def reduce_add(result: Array, input: Array, *, axes: Shape, keepdims: bool) -> None:
    result[...] = _reduce(np.add, input, axes, keepdims)


def reduce_mean(result: Array, input: Array, *, axes: Shape, keepdims: bool) -> None:
    result[...] = _reduce(np.add, input, axes, keepdims) / reduced_count(input.shape, axes)


def reduce_prod(result: Array, input: Array, *, axes: Shape, keepdims: bool) -> None:
    result[...] = _reduce(np.multiply, input, axes, keepdims)


def reduce_max(result: Array, input: Array, *, axes: Shape, keepdims: bool) -> None:
    result[...] = widened(input).max(axes, keepdims=keepdims, initial=value_range(input.dtype)[0])


def reduce_min(result: Array, input: Array, *, axes: Shape, keepdims: bool) -> None:
    result[...] = widened(input).min(axes, keepdims=keepdims, initial=value_range(input.dtype)[1])


def _arg_kernel(find: Callable[..., Any]) -> Callable[..., None]:
    def kernel(
        result: Array, input: Array, *, axis: int, keepdims: bool, select_last_index: bool
    ) -> None:
        ordered = np.flip(input, axis) if select_last_index else input
        found = find(widened(ordered), axis, keepdims=keepdims)
        result[...] = input.shape[axis] - 1 - found if select_last_index else found

    return kernel


argmax = _arg_kernel(np.argmax)
argmin = _arg_kernel(np.argmin)
