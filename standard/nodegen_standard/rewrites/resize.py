"""The lowering of Resize. Each axis is resampled in turn."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.resize import ResizedAxis, places_of, taps_of
from nodegen_standard.kernels.shape import along

if TYPE_CHECKING:
    import nodegen_ops as ops


_FEW_TAPS = 4
"""Up to here, a gather for each tap beats one gather and a sum over a short axis."""


def lower_resize(g: ops.GraphBuilder, node: ops.ResizeNode) -> Value:
    given, shape, dtype = node.input.shape, node.shape, node.input.dtype
    if not node.result.size:
        return g.splat(shape, 0, dtype)
    result = node.input
    # The last axis is the slowest to gather, so it has its turn while the tensor is smallest.
    shrinking = [i for i in range(len(shape)) if example_of(shape[i]) < example_of(given[i])]
    others = [index for index in reversed(range(len(shape))) if index not in shrinking]
    inside = np.array(True)
    for index in shrinking + others:
        axis = _axis(node, index)
        if same(axis.size, axis.new_size) and axis.scale in (0, 1) and not axis.region:
            continue
        if dims_in([axis.size, axis.new_size]) and not (axis.region or axis.antialias):
            result = _varying(g, result, index, axis)
            continue
        axis = axis._replace(size=int(axis.size), new_size=int(axis.new_size))
        places = places_of(axis)
        if np.array_equal(places, np.arange(axis.size)):
            continue
        if axis.region:
            inside = inside & along((places >= 0) & (places <= axis.size - 1), index, len(shape))
            places = places.clip(-0.5, axis.size - 0.5)
        result = _fixed(g, result, index, *taps_of(axis, places))
    if inside.all():
        return result
    return g.where(g.constant("resize.inside", inside), result, g.scalar(node.fill, dtype))


def _axis(node: ops.ResizeNode, index: int) -> ResizedAxis:
    return ResizedAxis(
        node.input.shape[index],
        node.shape[index],
        node.scales[index] if node.scales else 0,
        node.mode,
        node.coordinates,
        node.rounding,
        node.cubic_coefficient,
        node.exclude_outside,
        node.antialias,
        node.region[index :: len(node.shape)],
    )


def _fixed(g: ops.GraphBuilder, value: Value, axis: int, picks: Array, weights: Array) -> Value:
    """Resample an axis of fixed sizes, by taps that are constants."""

    def term(picks: Array, weights: Array) -> Value:
        shaped = weights.reshape(weights.shape + (1,) * (value.ndim - axis - 1))
        picked = g.gather(value, g.constant("resize.picks", picks), axis)
        return g.mul(picked, g.constant("resize.weights", shaped.astype(value.dtype)))

    if picks.shape[1] == 1:
        return g.gather(value, g.constant("resize.picks", picks[:, 0]), axis)
    if picks.shape[1] > _FEW_TAPS:
        return g.sum(term(picks.T, weights.T), [axis])
    return reduce(g.add, map(term, picks.T, weights.T))


def _varying(g: ops.GraphBuilder, value: Value, index: int, axis: ResizedAxis) -> Value:
    """Resample an axis whose sizes vary, by taps that each run works out."""
    members = axis._asdict()
    del members["antialias"], members["region"]
    picks, weights = g.resize_taps(**members)
    count, taps = picks.shape

    def column(table: Value, tap: int, rank: int) -> Value:
        return g.reshape(g.slice(table, [0, tap], [count, tap + 1]), [count, *[1] * (rank - 1)])

    picked = [g.gather(value, column(picks, tap, 1), index) for tap in range(taps)]
    if taps == 1:
        return picked[0]
    weights, rank = g.convert_to(weights, value.dtype), value.ndim - index
    return reduce(g.add, (g.mul(picked[tap], column(weights, tap, rank)) for tap in range(taps)))
