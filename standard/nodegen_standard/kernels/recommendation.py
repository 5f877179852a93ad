"""Serves specs/recommendation.yaml."""

from collections.abc import Sequence

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.gather_scatter import add_rows, check_indices
from nodegen_standard.kernels.numerics import accumulator, matrix_product, widened


def _used(indices: Array, lengths: Array, rows: int) -> Array:
    """The checked indices, without their padding."""
    if lengths.min(initial=0) < 0:
        raise RunError(f"expected lengths that are not negative, found {lengths.min()}")
    # A sum of floats cannot wrap around.
    total = int(lengths.sum(dtype=np.float64))
    if total > len(indices):
        raise RunError(f"the lengths add up to {total}, but there are {len(indices)} indices")
    check_indices(indices[:total], rows, negative=False)
    return indices[:total]


def _scaled(rows: Array, weights: Array) -> Array:
    scaled: Array = (rows.T * widened(weights[: len(rows)])).T
    return scaled


def _sum_runs(dest: Array, rows: Array, lengths: Array) -> None:
    # `reduceat` gives an element, not zero, for an empty run.
    filled = lengths > 0
    dest[~filled] = 0
    dest[filled] = np.add.reduceat(
        rows, (np.cumsum(lengths) - lengths)[filled], 0, accumulator(rows.dtype)
    )


def lengths_sum(dest: Array, data: Array, indices: Array, lengths: Array) -> None:
    _sum_runs(dest, widened(data[_used(indices, lengths, len(data))]), lengths)


def lengths_sum_grad(indices: Array, lengths: Array, dest_grad: Array, data_grad: Array) -> None:
    used = _used(indices, lengths, len(data_grad))
    data_grad[...] = 0
    add_rows(data_grad, used, dest_grad.repeat(lengths, axis=0))


def weighted_sum(dest: Array, data: Array, weights: Array, indices: Array, lengths: Array) -> None:
    rows = widened(data[_used(indices, lengths, len(data))])
    _sum_runs(dest, _scaled(rows, weights), lengths)


def weighted_sum_grad(
    data: Array,
    weights: Array,
    indices: Array,
    lengths: Array,
    dest_grad: Array,
    data_grad: Array | None,
    weights_grad: Array | None,
) -> None:
    used = _used(indices, lengths, len(data))
    grad = widened(dest_grad).repeat(lengths, axis=0)
    if data_grad is not None:
        data_grad[...] = 0
        add_rows(data_grad, used, _scaled(grad, weights))
    if weights_grad is not None:
        weights_grad[: len(used)] = np.sum(
            grad * widened(data[used]), tuple(range(1, data.ndim)), accumulator(data.dtype)
        )
        weights_grad[len(used) :] = 0


def pairwise_dot(dest: Array, tensors: Sequence[Array]) -> None:
    stacked = widened(np.stack(tensors, axis=1))
    later, earlier = np.tril_indices(len(tensors), -1)
    dest[...] = matrix_product(stacked, stacked.mT)[:, later, earlier]


def pairwise_dot_grad(
    tensors: Sequence[Array], dest_grad: Array, tensors_grad: Sequence[Array]
) -> None:
    stacked = widened(np.stack(tensors, axis=1))
    later, earlier = np.tril_indices(len(tensors), -1)
    pairs = np.zeros((len(stacked), len(tensors), len(tensors)), stacked.dtype)
    pairs[:, later, earlier] = pairs[:, earlier, later] = dest_grad
    for result, grad in zip(tensors_grad, (pairs @ stacked).swapaxes(0, 1), strict=True):
        result[...] = grad
