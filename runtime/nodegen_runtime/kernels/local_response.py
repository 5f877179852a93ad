"""Serves specs/local_response.yaml."""

import numpy as np

from nodegen_runtime.kernels.numerics import accumulator, widened
from nodegen_runtime.tensor import Array, TensorType


def response_scale(src: TensorType) -> TensorType:
    """Squares soon overflow a 16-bit float."""
    return TensorType(accumulator(src.dtype), src.shape)


def _window_sums(total: Array, terms: Array, half_window: int, axis: int) -> Array:
    sums, channels = total.swapaxes(0, axis), terms.swapaxes(0, axis)
    sums[...] = channels
    for shift in range(1, min(half_window + 1, len(channels))):
        sums[shift:] += channels[:-shift]
        sums[:-shift] += channels[shift:]
    return total


def normalize(
    dest: Array,
    src: Array,
    scale: Array,
    *,
    half_window: int,
    alpha: float,
    beta: float,
    k: float,
    axis: int,
) -> None:
    wide = widened(src)
    _window_sums(scale, wide * wide, half_window, axis)
    scale *= alpha / (2 * half_window + 1)
    scale += k
    np.multiply(wide, scale**-beta, out=dest)


def normalize_grad(
    dest: Array,
    src: Array,
    scale: Array,
    dest_grad: Array,
    src_grad: Array,
    *,
    half_window: int,
    alpha: float,
    beta: float,
    k: float,
    axis: int,
) -> None:
    grad = widened(dest_grad)
    shared = _window_sums(np.empty_like(scale), grad * widened(dest) / scale, half_window, axis)
    shared *= 2 * alpha * beta / (2 * half_window + 1)
    src_grad[...] = grad * scale**-beta - widened(src) * shared
