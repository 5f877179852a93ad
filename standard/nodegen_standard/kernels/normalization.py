"""Serves specs/normalization.yaml."""

from typing import Any

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.numerics import accumulator, rounded_once, widened

_CACHED_ELEMENTS = 1 << 15


def _sums(array: Array, axis: int) -> Any:
    """Sums that keep their axis. Over short rows, a dot product is three times as fast."""
    if axis % array.ndim == array.ndim - 1 and array.shape[-1] <= 4096:
        return np.vecdot(array, np.ones(array.shape[-1], array.dtype))[..., None]
    return array.sum(axis, accumulator(array.dtype), keepdims=True).astype(array.dtype)


def softmax(result: Array, input: Array, *, axis: int) -> None:
    wide = widened(input)
    work = result if wide is input else wide
    top = wide.max(axis, keepdims=True, initial=-np.inf)
    # The shift only guards against overflow and underflow, and is a fifth of the time.
    is_safe = np.abs(top).max(initial=0) < 20
    np.exp(wide if is_safe else np.subtract(wide, top, out=work), out=work)
    np.divide(work, _sums(work, axis), out=result)


def log_softmax(result: Array, input: Array, *, axis: int) -> None:
    wide = widened(input)
    top = wide.max(axis, keepdims=True, initial=-np.inf)
    work = np.subtract(wide, top, out=result if wide is input else wide)
    # The maximum adds exactly 1 to the sum, which would swallow the small terms.
    is_top = work == 0
    rest = _sums(np.exp(work) - is_top, axis)
    rest += is_top.sum(axis, keepdims=True, dtype=rest.dtype) - 1
    np.subtract(work, np.log1p(rest), out=result)


def layer_normalization(
    result: Array, input: Array, scale: Array, bias: Array | None, *, axis: int, epsilon: float
) -> None:
    """In float32 a mean is off by more than a small deviation, and a square can overflow."""
    if not input.size:
        return
    rows, out = input.reshape(-1, scale.size), result.reshape(-1, scale.size)
    height = max(_CACHED_ELEMENTS // scale.size, 1)
    for start in range(0, len(rows), height):
        work = rows[start : start + height].astype(accumulator(input.dtype))
        work -= _sums(work, 1) / scale.size
        work *= 1 / np.sqrt(np.vecdot(work, work)[:, None] / scale.size + epsilon)
        with rounded_once(out[start : start + height]) as part:
            part[...] = work
            part *= scale.reshape(-1)
            if bias is not None:
                part += bias.reshape(-1)
