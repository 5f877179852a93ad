"""Serves specs/linalg.yaml."""

import math

from nodegen_runtime.elementwise import tiled
from nodegen_runtime.ops.numerics import matmul_into
from nodegen_runtime.tensor import Array


def _rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def matmul(
    result: Array, lhs: Array, rhs: Array, *, transpose_lhs: bool, transpose_rhs: bool
) -> None:
    if rhs.ndim == 2 and not transpose_lhs:
        # One large product beats a batch of small ones.
        result, lhs = _rows(result), _rows(lhs)
    matmul_into(result, lhs.mT if transpose_lhs else lhs, rhs.mT if transpose_rhs else rhs)


def fully_connected(result: Array, input: Array, weights: Array, bias: Array | None) -> None:
    matmul_into(_rows(result), _rows(input), weights)
    if bias is not None:
        result += tiled(bias, result)
