"""Serves specs/sampling.yaml."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.graph.node import Value
from nodegen_runtime.ops.addressing import merge_leading, narrow
from nodegen_runtime.ops.numerics import accumulator, widened
from nodegen_runtime.ops.resize import converted
from nodegen_runtime.ops.slicing import check_indices
from nodegen_runtime.tensor import Array

_MARGIN = 3
"""No filter reaches the image from this far outside."""
_CUBIC = -0.75
_MAX_SAMPLES = 1 << 20


def lower_grid_sample(g: Any, node: Any) -> Any:
    (batch, _, *sizes), dtype = node.input.shape, accumulator(node.input.dtype)
    count, rank = math.prod(node.grid.shape[1:-1]), len(sizes)
    grid = g.reshape(converted(g, node.grid, dtype), [batch, count, rank])
    places = []
    for axis, size in enumerate(sizes):
        x = g.add(g.reshape(narrow(g, grid, 2, rank - 1 - axis, rank - axis), [batch, count]), 1)
        if node.padding_mode == "reflection":
            x = g.remainder(g.abs(x), 4)
            x = g.minimum(x, g.sub(4, x))
        x = g.mul(x, (size - node.align_corners) / 2)
        places.append(x if node.align_corners else g.sub(x, 0.5))
    mirror = "reflect" if node.align_corners else "symmetric"
    outside = {"zeros": "constant", "border": "edge", "reflection": mirror}[node.padding_mode]
    samples = sample(g, converted(g, node.input, dtype), places, node.mode, outside)
    samples = g.reshape(g.transpose(samples, [0, 2, 1]), node.result.shape)
    return converted(g, samples, node.result.dtype)


def sample(g: Any, images: Value, places: Sequence[Value], mode: str, outside: str) -> Any:
    """Interpolate NCHW images, extended by a mode of `np.pad`, to [batch, points, channels].
    `places` has the coordinates [batch, points] for each spatial axis, in elements."""
    (batch, _, *sizes), rank = images.shape, len(places)
    rows = g.transpose(images, [0, *range(2, rank + 2), 1])
    if outside == "constant":
        rows = g.pad(rows, [0] * (rank + 3) + [1] * rank + [0])
    held = rows.shape[1:-1]
    rows = merge_leading(g, rows, rank + 1)
    axes = []
    for axis, (size, x) in enumerate(zip(sizes, places, strict=True)):
        options: Any = {"constant_values": size} if outside == "constant" else {}
        sources = np.pad(np.arange(size), _MARGIN + 2, outside, **options)  # type: ignore[call-overload]
        table = g.constant("sample.offsets", sources * math.prod(held[axis + 1 :]))
        x = g.clip(x, -_MARGIN, size - 1 + _MARGIN)
        base = g.round(x) if mode == "nearest" else g.floor(x)
        index = g.convert_to(g.where(g.isnan(base), -_MARGIN, base), "int64")
        weights = _weights(g, g.sub(x, base), mode)
        axes.append([(g.gather(table, g.add(index, _MARGIN + 2 + i)), w) for i, w in weights])
    starts = g.constant("sample.starts", np.arange(batch)[:, None] * math.prod(held))

    def term(taps: Sequence[tuple[Value, Value | None]]) -> Any:
        picked = g.gather(rows, reduce(g.add, (offset for offset, _ in taps), starts))
        if mode == "nearest":
            return picked
        weight: Any = reduce(g.mul, (weight for _, weight in taps))
        return g.mul(picked, g.reshape(weight, [*weight.shape, 1]))

    return reduce(g.add, map(term, product(*axes)))


def _weights(g: Any, t: Value, mode: str) -> list[tuple[int, Value | None]]:
    """Each tap's distance from the base element and its weight, for a place `t` past that."""
    if mode == "nearest":
        return [(0, None)]
    u = g.sub(1, t)
    if mode == "linear":
        return [(0, u), (1, t)]
    near = [g.add(g.mul(g.sub(g.mul(d, _CUBIC + 2), _CUBIC + 3), g.mul(d, d)), 1) for d in (t, u)]
    bulge = g.mul(g.mul(t, u), _CUBIC)
    return [(-1, g.mul(bulge, u)), (0, near[0]), (1, near[1]), (2, g.mul(bulge, t))]


def _cell_taps(
    start: Any, end: Any, cells: int, size: int, ratio: int, aligned: bool
) -> tuple[Array, Array]:
    """The two neighbours of each sample along one axis, and their weights, as [cells, taps]."""
    step = (end - start if aligned else max(end - start, 1)) / cells
    if not (math.isfinite(step) and (ratio or step * cells < _MAX_SAMPLES)):
        raise RunError(f"a box from {start} to {end} is too large to sample")
    count = ratio or max(math.ceil(step), 0)
    within = (np.arange(count) + 0.5) / max(count, 1)
    places = start + step * (np.arange(cells)[:, None] + within)
    counts = (places >= -1) & (places <= size)
    places = places.clip(0, size - 1)
    low = places.astype(np.int64)
    picks = np.hstack([low, np.minimum(low + 1, size - 1)])
    return picks, np.hstack([(1 - (places - low)) * counts, (places - low) * counts])


def _cell_means(picks: Array, weights: Array, like: Array) -> Array:
    """The matrix that takes the elements from the lowest pick to the highest to cell means."""
    matrix = np.zeros((len(picks), np.ptp(picks) + 1), like.dtype)
    np.add.at(matrix, (np.arange(len(picks))[:, None], picks - picks.min()), weights)
    means: Array = matrix * (2 / picks.shape[1])
    return means


def _box_taps(
    src: Array,
    boxes: Array,
    batch_indices: Array,
    *,
    height: int,
    width: int,
    sampling_ratio: int,
    spatial_scale: float,
    aligned: bool,
) -> Iterator[tuple[int, Array, Array, Array, Array]]:
    """For each box that has samples: its number, then the taps and weights down and across."""
    check_indices(batch_indices, len(src), negative=False)
    for number, (x1, y1, x2, y2) in enumerate(widened(boxes) * spatial_scale - 0.5 * aligned):
        ys, y_weights = _cell_taps(y1, y2, height, src.shape[2], sampling_ratio, aligned)
        xs, x_weights = _cell_taps(x1, x2, width, src.shape[3], sampling_ratio, aligned)
        if ys.size and xs.size:
            yield number, ys, y_weights, xs, x_weights


def _covered(image: Array, ys: Array, xs: Array) -> Array:
    return image[:, ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]


def roi_align(
    dest: Array, src: Array, boxes: Array, batch_indices: Array, *, mode: str, **members: Any
) -> None:
    src, dest[...] = widened(src), 0
    for box, ys, y_weights, xs, x_weights in _box_taps(src, boxes, batch_indices, **members):
        image = src[batch_indices[box]]
        if mode == "avg":
            down, across = _cell_means(ys, y_weights, src), _cell_means(xs, x_weights, src)
            dest[box] = down @ _covered(image, ys, xs) @ across.T
        else:
            # No weight is negative, so the axes can take their maxima in turn.
            rows = (image[:, ys] * y_weights[..., None]).max(axis=2)
            dest[box] = (rows[..., xs] * x_weights).max(axis=3)


def roi_align_grad(
    src: Array,
    boxes: Array,
    batch_indices: Array,
    dest_grad: Array,
    src_grad: Array,
    *,
    mode: str,
    **members: Any,
) -> None:
    src, dest_grad = widened(src), widened(dest_grad)
    total = np.zeros_like(src)
    channel, row, column = np.indices(dest_grad.shape[1:], sparse=True)
    for box, ys, y_weights, xs, x_weights in _box_taps(src, boxes, batch_indices, **members):
        image, grad = src[batch_indices[box]], total[batch_indices[box]]
        if mode == "avg":
            down, across = _cell_means(ys, y_weights, src), _cell_means(xs, x_weights, src)
            _covered(grad, ys, xs)[...] += down.T @ dest_grad[box] @ across
        else:
            rows = image[:, ys] * y_weights[..., None]
            x_tap = column, (rows.max(axis=2)[..., xs] * x_weights).argmax(axis=3)
            y_tap = row, rows.argmax(axis=2)[channel, row, xs[x_tap]]
            shares = dest_grad[box] * y_weights[y_tap] * x_weights[x_tap]
            np.add.at(grad, (channel, ys[y_tap], xs[x_tap]), shares)
    src_grad[...] = total
