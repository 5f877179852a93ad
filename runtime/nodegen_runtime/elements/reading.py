"""Reads a tensor at the indices of a block, with a view wherever those allow one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.formulas.terms import ZERO, Linear, Term, linear
from nodegen_runtime.tensor import Array, Shape

_SHORT_ROW = 8


class Span(NamedTuple):
    """The values that a counter has in a block. They lie along `axis`, counted from the back."""

    start: int
    stop: int
    axis: int

    @property
    def values(self) -> Array:
        return np.arange(self.start, self.stop).reshape(-1, *(1,) * self.axis)


def flat_index(shape: Shape, indices: Sequence[Term]) -> Linear:
    """The position of an element in a contiguous tensor of that `shape`, given its `indices`.

    The position is the result's `constant`, plus each term of its `factors` times its factor.
    """
    total = ZERO
    for size, index in zip(shape, indices, strict=True):
        total = linear(index).plus(total, size)
    return total


def viewed(array: Array, place: Linear, spans: Mapping[Term, Span]) -> Array | None:
    """The block's elements of an array as a view, or None if no view can give them.

    That needs a place that moves evenly with the counters, and stays inside the array.
    """
    if not place.has_only_counters:
        return None
    rank = 1 + max((spans[counter].axis for counter in place.factors), default=-1)
    shape, strides, first, below, above = [1] * rank, [0] * rank, place.constant, 0, 0
    for counter, factor in place.factors.items():
        start, stop, axis = spans[counter]
        first += factor * start
        reach = factor * (stop - start - 1)
        below, above = below + min(reach, 0), above + max(reach, 0)
        shape[-1 - axis] = stop - start
        strides[-1 - axis] = factor * array.itemsize if reach else 0
    if first + below < 0 or first + above >= array.size:
        return None
    raw = array.reshape(-1).view(np.uint8)
    return np.ndarray(shape, array.dtype, raw, first * array.itemsize, strides)


def offsets(shape: Shape, indices: Sequence[Any]) -> Any:
    """The position of each element in the flat array, given an array of indices for each axis.

    The small parts are added first, so that only the last sum has the size of the block.
    """
    parts = [index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices[:-1])]
    return sum(sorted([*parts, *indices[-1:]], key=np.size), np.int64(0))


def gathered(array: Array, load: Term, indices: Sequence[Any], spans: Mapping[Term, Span]) -> Any:
    """The block's elements of an array, picked one by one or row by row.

    An index that is out of range gives any element, since a condition drops it anyway.
    """
    if not array.size:
        return np.zeros((), array.dtype)
    *leading, last = load.arguments
    is_row = last.kind == "counter" and not any(last in each.counters for each in leading)
    if is_row and spans[last].axis == 0 and spans[last].stop <= array.shape[-1] > _SHORT_ROW:
        table = array.reshape(-1, array.shape[-1])[:, spans[last].start : spans[last].stop]
        rows = np.clip(offsets(array.shape[:-1], indices[:-1]), 0, len(table) - 1)
        return table[rows[..., 0] if rows.ndim else rows]
    return array.reshape(-1).take(offsets(array.shape, indices), mode="clip")
