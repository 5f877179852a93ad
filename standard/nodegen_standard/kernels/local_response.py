"""Serves specs/local_response.yaml."""

import numpy as np

from nodegen_runtime.tensor import Array, TensorType, working_dtype
from nodegen_standard.kernels.numerics import accumulator_for, widened


def response_scale(src: TensorType) -> TensorType:
    """The type of the `scale` that LocalResponseNormalization keeps for an input of type `src`.

    It has the same shape, and is float32 for 16-bit floats, whose squares would soon overflow.
    """
    return TensorType(working_dtype(src.dtype), src.shape)


def _window_sums(terms: Array, half_window: int, axis: int) -> Array:
    total = terms.astype(accumulator_for(terms.dtype, 2 * half_window + 1))
    sums, channels = total.swapaxes(0, axis), terms.swapaxes(0, axis)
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
    scale[...] = _window_sums(wide * wide, half_window, axis)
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
    # A 16-bit `dest` has been rounded, so it is worked out again.
    direct, wide = widened(dest_grad) * scale**-beta, widened(src)
    shared = _window_sums(direct * wide / scale, half_window, axis)
    shared *= 2 * alpha * beta / (2 * half_window + 1)
    src_grad[...] = direct - wide * shared
