"""Operators that search, rank or scan along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime import Value
from nodegen_standard.aten.arguments import along_axis
from nodegen_standard.rewrites.subscripts import subscript

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder

State = list[Value]


def _doubling(
    g: GraphBuilder, state: State, dim: int, combine: Callable[[State, State], State]
) -> State:
    """A scan in which each step joins twice as long a stretch to the one that follows it."""
    reach, rank = 1, state[0].ndim

    def part(start: int | None, end: int | None) -> State:
        return [subscript(g, each, along_axis(rank, dim, start, end)) for each in state]

    while reach < state[0].shape[dim]:
        joined = combine(part(None, -reach), part(reach, None))
        state = [g.concat(pair, dim) for pair in zip(part(None, reach), joined, strict=True)]
        reach *= 2
    return state


def _running_best(g: GraphBuilder, self: Value, dim: int, wins: Callable[..., Value]) -> State:
    def better(earlier: State, later: State) -> State:
        is_later = g.logical_or(wins(later[0], earlier[0]), g.ne(later[0], later[0]))
        return [g.where(is_later, *pair) for pair in zip(later, earlier, strict=True)]

    length = self.shape[dim]
    column = g.reshape(g.arange(length), [length, *[1] * (self.ndim - 1 - dim % self.ndim)])
    return _doubling(g, [self, g.broadcast(column, self.shape)], dim, better)


def running_maximum(g: GraphBuilder, result: Any, self: Value, dim: int) -> State:
    return _running_best(g, self, dim, g.ge)


def running_minimum(g: GraphBuilder, result: Any, self: Value, dim: int) -> State:
    return _running_best(g, self, dim, g.le)


def running_log_sum(g: GraphBuilder, result: Any, self: Value, dim: int) -> State:
    def added(earlier: State, later: State) -> State:
        high, low = g.maximum(*earlier, *later), g.minimum(*earlier, *later)
        is_endless = g.logical_and(g.isinf(high), g.eq(high, low))
        return [g.add(high, g.softplus(g.where(is_endless, 0, g.sub(low, high))))]

    return _doubling(g, [self], dim, added)


def _middle(g: GraphBuilder, self: Value, dim: int | None, *, skips_nan: bool) -> State:
    """The lower median and its index. NaN sorts last."""
    if dim is None:
        self, dim = g.reshape(self, [self.size]), 0
    length = self.shape[dim]
    numbers = g.sum(g.convert_to(g.eq(self, self), "int64"), [dim], True)
    place = g.div(g.sub(numbers, 1), 2)
    place = place if skips_nan else g.where(g.lt(numbers, length), numbers, place)
    return [g.gather_elements(each, place, dim) for each in g.topk(self, length, dim, False)]


def median(g: GraphBuilder, result: Any, self: Value, dim: int | None) -> State:
    return _middle(g, self, dim, skips_nan=False)


def nanmedian(g: GraphBuilder, result: Any, self: Value, dim: int | None) -> State:
    return _middle(g, self, dim, skips_nan=True)


def searchsorted(
    g: GraphBuilder,
    result: Any,
    sorted_sequence: Value,
    self: Value,
    sorter: Value | None,
    out_int32: bool,
    right: bool,
    side: str | None,
) -> Value:
    """A binary search, which settles one bit of each answer in each step."""
    rows = g.gather_elements(sorted_sequence, sorter, -1) if sorter else sorted_sequence
    common = np.result_type(rows.dtype, self.dtype)
    rows, length = g.convert_to(rows, common), rows.shape[-1]
    wanted = g.convert_to(g.reshape(self, [self.size]) if rows.ndim == 1 else self, common)
    is_past = g.gt if right or side == "right" else g.ge
    found = g.splat(wanted.shape, 0, "int64")
    for bit in reversed(range(int(length).bit_length())):
        tried = g.add(found, 1 << bit)
        last = g.gather_elements(rows, g.sub(g.minimum(tried, length), 1), -1)
        found = g.where(g.logical_or(g.gt(tried, length), is_past(last, wanted)), found, tried)
    return found


def bucketize(
    g: GraphBuilder, result: Any, self: Value, boundaries: Value, out_int32: bool, right: bool
) -> Value:
    return searchsorted(g, result, boundaries, self, None, out_int32, right, None)


def repeats(g: GraphBuilder, result: Any, repeats: Value, output_size: int | None) -> Value:
    """Each index, as often as `repeats` says."""
    counts = g.convert_to(repeats, "int64")
    if output_size is None:
        output_size = g.measure(g.sum(counts, [0]), result.shape[0]).shape[1]
    ends = g.reshape(g.cumsum(counts, 0), [counts.size, 1])
    room = g.splat([output_size + 1], 0, "int64")
    marks = g.scatter_data(room, ends, g.splat(counts.shape, 1, "int64"), True)
    return g.slice(g.cumsum(marks, 0), [0], [output_size])
