"""Serves specs/linalg.yaml."""

import math

import numpy as np

from nodegen_runtime.kernels.numerics import product, rounded_once
from nodegen_runtime.opsets.elementwise import tiled
from nodegen_runtime.tensor import Array

EXACT = 1 << 24
"""float32 holds every integer up to this one."""


def _rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def matmul(
    result: Array, lhs: Array, rhs: Array, *, transpose_lhs: bool, transpose_rhs: bool
) -> None:
    if rhs.ndim == 2 and not transpose_lhs:
        # One large product beats a batch of small ones.
        result, lhs = _rows(result), _rows(lhs)
    product(lhs.mT if transpose_lhs else lhs, rhs.mT if transpose_rhs else rhs, result)


def fully_connected(result: Array, input: Array, weights: Array, bias: Array | None) -> None:
    with rounded_once(result) as sums:
        product(_rows(input), weights, _rows(sums))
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


def reach(zeros: Array) -> int:
    """How far an integer of their type can be from one of some zero points."""
    low, high = np.iinfo(zeros.dtype).min, np.iinfo(zeros.dtype).max
    return max(high - int(zeros.min(initial=high)), int(zeros.max(initial=low)) - low, 1)


def _centred(numbers: Array, zeros: Array) -> Array:
    wide = numbers.astype(np.float32)
    if not zeros.any():
        return wide
    fits = np.broadcast_shapes(wide.shape, zeros.shape) == wide.shape
    centred: Array = np.subtract(wide, zeros.astype(np.float32), out=wide if fits else None)
    return centred


def matmul_integer(result: Array, lhs: Array, rhs: Array, lhs_zero: Array, rhs_zero: Array) -> None:
    """BLAS has no integers, so this multiplies floats, in runs too short for a sum to round."""
    left = _centred(lhs, lhs_zero[..., None])
    if rhs.ndim == 2 and rhs_zero.ndim == 1:
        # One large product beats a batch of small ones.
        rows = math.prod(result.shape[:-1])
        result, left = result.reshape(rows, rhs.shape[1]), left.reshape(rows, rhs.shape[0])
    run = EXACT // (reach(lhs_zero) * reach(rhs_zero))
    for start in range(0, max(lhs.shape[-1], 1), run):
        right = _centred(rhs[..., start : start + run, :], rhs_zero[..., None, :])
        part = left[..., start : start + run] @ right
        if start:
            result += part.astype(np.int32)
        else:
            result[...] = part
