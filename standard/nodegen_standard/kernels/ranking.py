"""Serves specs/ranking.yaml."""

import math
from collections.abc import Sequence

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Array, TensorType, working_dtype
from nodegen_standard.kernels.numerics import widened


def topk_scratch(src: TensorType) -> int:
    """How many bytes of scratch the NumPy kernel of TopK needs for an input of type `src`."""
    return math.prod(src.shape) * working_dtype(src.dtype).itemsize


def _ranked(keys: Array, k: int, largest: bool) -> Array:
    """The indices of the first `k` along the last axis, with the lower index first on ties."""
    order: Array = np.argsort(keys[..., ::-1] if largest else keys, kind="stable")
    return np.subtract(keys.shape[-1] - 1, order[..., : -k - 1 : -1]) if largest else order[..., :k]


def topk(
    values: Array, indices: Array, src: Array, work: Array, *, axis: int, largest: bool
) -> None:
    if not values.size:
        return
    rows, k = src.swapaxes(axis, -1), values.shape[axis]
    keys = work.view(working_dtype(src.dtype)).reshape(rows.shape)
    keys[...] = rows
    edge = keys.shape[-1] - k if largest else k - 1
    keys.partition(edge)
    beaten = (np.less if largest else np.greater)(widened(rows), keys[..., edge, None])
    if beaten.size - np.count_nonzero(beaten) == values.size:
        # No tie or NaN blurs the edge, so only the winners need sorting.
        winners = np.nonzero(~beaten)[-1].reshape(*rows.shape[:-1], k)
        order = _ranked(widened(np.take_along_axis(rows, winners, -1)), k, largest)
        found = np.take_along_axis(winners, order, -1)
    else:
        found = _ranked(widened(rows), k, largest)
    indices[...] = found.swapaxes(axis, -1)
    values[...] = np.take_along_axis(src, indices, axis)


def topk_grad(
    indices: Array, values_grad: Array, src_grad: Array, *, axis: int, largest: bool
) -> None:
    src_grad[...] = 0
    np.put_along_axis(src_grad, indices, values_grad, axis)


def verify_proposals(
    boxes: Sequence[TensorType], scores: Sequence[TensorType], **members: int
) -> None:
    fits = [each.shape[:1] for each in boxes] == [each.shape for each in scores]
    require(fits, "a score for each box of each level")


def collect_rpn_proposals(
    result: Array, boxes: Sequence[Array], scores: Sequence[Array], *, count: int, **levels: int
) -> None:
    best = _ranked(widened(np.concatenate(scores)), count, True)
    result[: len(best)] = np.concatenate(boxes)[best]
    result[len(best) :] = 0
