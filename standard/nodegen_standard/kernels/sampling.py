"""Serves specs/sampling.yaml."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.gather_scatter import check_indices
from nodegen_standard.kernels.numerics import accumulator, matrix_product, widened

_MAX_SAMPLES = 1 << 20


def _cell_taps(
    start: Any, end: Any, cells: int, size: int, ratio: int, aligned: bool
) -> tuple[Array, Array]:
    """The two neighbours of each sample along one axis, and their weights, as [cells, taps]."""
    step = (end - start if aligned else max(end - start, 1)) / cells
    if not (math.isfinite(step) and (ratio or step * cells < _MAX_SAMPLES)):
        raise RunError(f"a box from {start} to {end} is too large to sample")
    count = ratio or max(math.ceil(step), 0)
    within = (np.arange(count) + 0.5) / max(count, 1)
    places = start - 0.5 * aligned + step * (np.arange(cells)[:, None] + within)
    counts = (places >= -1) & (places <= size)
    places = places.clip(0, size - 1)
    low = places.astype(np.int64)
    picks = np.hstack([low, np.minimum(low + 1, size - 1)])
    return picks, np.hstack([(1 - (places - low)) * counts, (places - low) * counts])


def _cell_means(picks: Array, weights: Array, like: Array) -> Array:
    """The matrix that takes the elements from the lowest pick to the highest to cell means."""
    matrix = np.zeros((len(picks), np.ptp(picks) + 1))
    np.add.at(matrix, (np.arange(len(picks))[:, None], picks - picks.min()), weights)
    means: Array = (matrix * (2 / picks.shape[1])).astype(like.dtype)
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
    for number, (x1, y1, x2, y2) in enumerate(widened(boxes) * spatial_scale):
        ys, y_weights = _cell_taps(y1, y2, height, src.shape[2], sampling_ratio, aligned)
        xs, x_weights = _cell_taps(x1, x2, width, src.shape[3], sampling_ratio, aligned)
        if ys.size and xs.size:
            yield number, ys, y_weights, xs, x_weights


def _covered(image: Array, ys: Array, xs: Array) -> Array:
    return image[:, ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]


def roi_align(
    dest: Array, src: Array, boxes: Array, batch_indices: Array, *, mode: str, **members: Any
) -> None:
    src = widened(src)
    dest[...] = 0
    for box, ys, y_weights, xs, x_weights in _box_taps(src, boxes, batch_indices, **members):
        image = src[batch_indices[box]]
        if mode == "avg":
            down, across = _cell_means(ys, y_weights, src), _cell_means(xs, x_weights, src)
            dest[box] = matrix_product(matrix_product(down, _covered(image, ys, xs)), across.T)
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
    total = np.zeros_like(src, accumulator(src.dtype))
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
