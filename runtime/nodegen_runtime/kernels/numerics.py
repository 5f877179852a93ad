"""Facts about element types that several kernels need."""

from typing import Any

import numpy as np

from nodegen_runtime.tensor import BOOL, FLOAT, Array, DType


def accumulator(dtype: DType) -> DType:
    """The type to sum in: float32 for the 16-bit floats, else the type itself."""
    return np.dtype(np.float32) if dtype in FLOAT and dtype.itemsize == 2 else dtype


def widened(array: Array) -> Array:
    return array.astype(accumulator(array.dtype), copy=False)


def bounds(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value, infinities included."""
    if dtype in FLOAT:
        return -np.inf, np.inf
    return (False, True) if dtype in BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def matmul_into(out: Array, a: Array, b: Array) -> None:
    """A matrix product through BLAS, which has no 16-bit floats."""
    np.matmul(widened(a), widened(b), out=out)
