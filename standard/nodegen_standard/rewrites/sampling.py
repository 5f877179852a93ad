"""The lowering of GridSample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING

from nodegen_runtime.graph.node import Value
from nodegen_runtime.sizes.size import larger
from nodegen_standard.rewrites.subscripts import subscript

if TYPE_CHECKING:
    import nodegen_ops as ops


_MARGIN = 3
"""No filter reaches the image from this far outside."""
_CUBIC = -0.75


def lower_grid_sample(g: ops.GraphBuilder, node: ops.GridSampleNode) -> Value:
    (batch, _, *sizes), dtype = node.input.shape, node.input.dtype
    count, rank = math.prod(node.grid.shape[1:-1]), len(sizes)
    grid = g.reshape(node.grid, [batch, count, rank])
    places = []
    for axis, size in enumerate(sizes):
        x = g.add(subscript(g, grid, (..., rank - 1 - axis)), 1)
        if node.padding_mode == "reflection":
            x = g.remainder(g.abs(x), 4)
            x = g.minimum(x, g.sub(4, x))
        x = g.mul(x, g.mul(g.scalar(size - node.align_corners, dtype), 0.5))
        places.append(x if node.align_corners else g.sub(x, 0.5))
    mirror = "reflect" if node.align_corners else "symmetric"
    outside = {"zeros": "constant", "border": "edge", "reflection": mirror}[node.padding_mode]
    samples = sample(g, node.input, places, node.mode, outside)
    return g.reshape(g.transpose(samples, [0, 2, 1]), node.result.shape)


def sample(
    g: ops.GraphBuilder, images: Value, places: Sequence[Value], mode: str, outside: str
) -> Value:
    """Build ops that interpolate NCHW `images` at some points, as `[batch, points, channels]`.

    `places` has the coordinates along each spatial axis, in elements, each as `[batch, points]`.
    `mode` is "nearest", "linear" or "cubic". `outside` says how the images go on past their edges,
    as a mode of `np.pad`: "constant" for zeros, "edge", "reflect" or "symmetric".
    """
    (batch, _, *sizes), rank = images.shape, len(places)
    rows = g.transpose(images, [0, *range(2, rank + 2), 1])
    if outside == "constant":
        rows = g.pad(rows, [0] * (rank + 3) + [1] * rank + [0])
    held = rows.shape[1:-1]
    rows = g.reshape(rows, [math.prod(rows.shape[:-1]), rows.shape[-1]])
    axes = []
    for axis, (size, x) in enumerate(zip(sizes, places, strict=True)):
        table = g.mul(_sources(g, size, outside), math.prod(held[axis + 1 :]))
        x = g.clip(x, -_MARGIN, size - 1 + _MARGIN)
        base = g.round(x) if mode == "nearest" else g.floor(x)
        index = g.convert_to(g.where(g.isnan(base), -_MARGIN, base), "int64")
        weights = _weights(g, g.sub(x, base), mode)
        axes.append([(g.gather(table, g.add(index, _MARGIN + 2 + i)), w) for i, w in weights])
    starts = g.reshape(g.mul(g.arange(batch), math.prod(held)), [batch, 1])

    def term(taps: Sequence[tuple[Value, Value | None]]) -> Value:
        picked = g.gather(rows, reduce(g.add, (offset for offset, _ in taps), starts))
        if mode == "nearest":
            return picked
        weight = reduce(g.mul, [weight for _, weight in taps if weight is not None])
        return g.mul(picked, g.reshape(weight, [*weight.shape, 1]))

    return reduce(g.add, map(term, product(*axes)))


def _sources(g: ops.GraphBuilder, size: int, outside: str) -> Value:
    """The element at each place of an axis with margins. `size` stands for the constant."""
    places = g.sub(g.arange(size + 2 * (_MARGIN + 2)), _MARGIN + 2)
    inside = g.minimum(g.maximum(places, 0), size - 1)
    if outside == "constant":
        return g.where(g.eq(places, inside), places, size)
    if outside == "edge":
        return inside
    repeats_edge = int(outside == "symmetric")
    period = larger(2 * (size - 1 + repeats_edge), 1)
    places = g.remainder(places, period)
    return g.minimum(places, g.sub(period - repeats_edge, places))


def _weights(g: ops.GraphBuilder, t: Value, mode: str) -> list[tuple[int, Value | None]]:
    """Each tap's distance from the base element and its weight, for a place `t` past that."""
    if mode == "nearest":
        return [(0, None)]
    u = g.sub(1, t)
    if mode == "linear":
        return [(0, u), (1, t)]
    near = [g.add(g.mul(g.sub(g.mul(d, _CUBIC + 2), _CUBIC + 3), g.mul(d, d)), 1) for d in (t, u)]
    bulge = g.mul(g.mul(t, u), _CUBIC)
    return [(-1, g.mul(bulge, u)), (0, near[0]), (1, near[1]), (2, g.mul(bulge, t))]
