"""The types that kernels work and add up in. docs/reference/precision.md states the rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nodegen_runtime.tensor import BOOL, FLOAT, Array, DType, is_half, working_dtype

_SHORT_SUM = 4608
"""Up to this many terms, a sum in float32 drifts by less than 1e-4 even if all are equal."""
_PART = 1024


def widened(array: Array) -> Array:
    return array.astype(working_dtype(array.dtype), copy=False)


def accumulator(dtype: DType) -> DType:
    """The type to add up in, in which no sum of narrower floats drifts or overflows."""
    return np.dtype(np.float64) if dtype in FLOAT else dtype


def accumulator_for(dtype: DType, terms: int) -> DType:
    """The type to add up products in, where speed counts."""
    return working_dtype(dtype) if terms <= _SHORT_SUM else accumulator(dtype)


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value, infinities included."""
    if dtype in FLOAT:
        return -np.inf, np.inf
    return (False, True) if dtype in BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def matrix_product(a: Array, b: Array, out: Array | None = None) -> Array:
    """A matrix product through BLAS, which has no 16-bit floats. A long one goes in parts."""
    a, b, depth = widened(a), widened(b), a.shape[-1]
    if accumulator_for(a.dtype, depth) == a.dtype:
        short: Array = np.matmul(a, b, out=out)
        return short
    total = (a[..., :_PART] @ b[..., :_PART, :]).astype(np.float64)
    for start in range(_PART, depth, _PART):
        total += a[..., start : start + _PART] @ b[..., start : start + _PART, :]
    if out is None:
        return total.astype(a.dtype)
    out[...] = total
    return out


@contextmanager
def rounded_once(result: Array) -> Iterator[Array]:
    """An array to work in, which is rounded into a 16-bit result when the block ends."""
    work = np.empty(result.shape, np.float32) if is_half(result.dtype) else result
    yield work
    if work is not result:
        result[...] = work
