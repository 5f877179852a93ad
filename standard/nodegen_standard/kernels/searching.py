"""Serves specs/searching.yaml. A result whose size a kernel finds is assigned whole."""

import math
from typing import Any

import numpy as np

from nodegen_runtime.errors import SizeError
from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.numerics import widened


def measure(result: Array, input: Array, **_: Any) -> None:
    if input < 0:
        raise SizeError(f"a size is not negative, found {input}")
    result[...] = np.empty((0, int(input)), bool)


def nonzero(result: Array, input: Array, **_: Any) -> None:
    result[...] = np.argwhere(widened(input)).T


def unique(
    values: Array,
    indices: Array,
    inverse: Array,
    counts: Array,
    input: Array,
    *,
    axis: int,
    sorted: bool,
    **_: Any,
) -> None:
    slices = np.moveaxis(widened(input), axis, 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    order = np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(rows))
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    firsts, groups = order[is_new], np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(is_new) - 1
    if not sorted:
        ranks = np.argsort(firsts)
        firsts, groups = firsts[ranks], np.argsort(ranks)[groups]
    values[...] = np.take(input, firsts, axis)
    indices[...], inverse[...] = firsts, groups
    counts[...] = np.bincount(groups, minlength=len(firsts))


def non_max_suppression(
    result: Array,
    boxes: Array,
    scores: Array,
    limit: Array,
    overlap: Array,
    least_score: Array | None,
    *,
    center_point_box: bool,
    **_: Any,
) -> None:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    chosen = []
    for image, label in np.ndindex(scores.shape[:2]):
        own = scores[image, label]
        left = np.arange(len(own)) if least_score is None else np.flatnonzero(own > least_score)
        left = left[np.argsort(-own[left], kind="stable")]
        for _turn in range(min(int(limit), len(left))):
            if not len(left):
                break
            chosen.append((image, label, left[0]))
            is_covered = _overlaps(lows[image, left], highs[image, left]) > overlap
            left = left[1:][~is_covered]
    result[...] = np.array(chosen, np.int64).reshape(-1, 3)


def _overlaps(lows: Array, highs: Array) -> Array:
    """The intersection over union of the first box with each other. Without an area, it is 0."""
    areas = (highs - lows).prod(axis=1)
    sides = np.minimum(highs[0], highs[1:]) - np.maximum(lows[0], lows[1:])
    common = np.maximum(sides, 0).prod(axis=1)
    return np.where(common > 0, common / (areas[0] + areas[1:] - common), 0)
