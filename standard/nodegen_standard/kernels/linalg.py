"""Serves specs/linalg.yaml."""

import math

import numpy as np

from nodegen_runtime.formulas.ufuncs import tiled
from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.numerics import matrix_product, rounded_once


def _rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def matmul(
    result: Array, lhs: Array, rhs: Array, *, transpose_lhs: bool, transpose_rhs: bool
) -> None:
    if rhs.ndim == 2 and not transpose_lhs:
        # One large product beats a batch of small ones.
        result, lhs = _rows(result), _rows(lhs)
    matrix_product(lhs.mT if transpose_lhs else lhs, rhs.mT if transpose_rhs else rhs, result)


def fully_connected(result: Array, input: Array, weights: Array, bias: Array | None) -> None:
    with rounded_once(result) as sums:
        matrix_product(_rows(input), weights, _rows(sums))
        if bias is not None:
            sums += tiled(bias, sums)


def det(dest: Array, src: Array) -> None:
    dest[...] = np.linalg.det(src.astype(np.float64))


def det_grad(src: Array, dest_grad: Array, src_grad: Array) -> None:
    """The cofactors, from singular values: a singular matrix has them too, but no inverse."""
    is_finite = np.isfinite(src).all(axis=(-2, -1), keepdims=True)
    u, values, v = np.linalg.svd(np.where(is_finite, src.astype(np.float64), 0))
    others = np.where(np.eye(src.shape[-1], dtype=bool), 1, values[..., None, :]).prod(axis=-1)
    factor = (np.linalg.det(u @ v) * dest_grad.astype(np.float64))[..., None, None]
    src_grad[...] = np.where(is_finite, factor * (u * others[..., None, :]) @ v, np.nan)
