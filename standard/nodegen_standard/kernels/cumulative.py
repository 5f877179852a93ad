"""Serves specs/cumulative.yaml."""

from collections.abc import Callable

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.numerics import accumulator


def _running(ufunc: np.ufunc) -> Callable[..., None]:
    def kernel(result: Array, input: Array, *, axis: int, exclusive: bool, reverse: bool) -> None:
        result, input = result.swapaxes(axis, -1), input.swapaxes(axis, -1)
        dtype = accumulator(input.dtype)
        if reverse:
            result, input = result[..., ::-1], input[..., ::-1]
        if exclusive:
            result[..., :1] = ufunc.identity
            result, input = result[..., 1:], input[..., :-1]
        result[...] = ufunc.accumulate(input.astype(dtype, copy=False), -1, dtype)

    return kernel


cumsum = _running(np.add)
cumprod = _running(np.multiply)
