"""The exact products and convolutions of bytes, for specs/linalg.yaml and convolution.yaml."""

import math
from typing import Any

import numpy as np

from nodegen_runtime.tensor import Array, TensorType
from nodegen_standard.kernels.convolution import grouped, result_type
from nodegen_standard.kernels.windows import Window, channels_last, window_of

_EXACT = 1 << 24
"""float32 holds every integer up to this one."""


def _reach(zeros: Array) -> int:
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
    run = _EXACT // (_reach(lhs_zero) * _reach(rhs_zero))
    for start in range(0, max(lhs.shape[-1], 1), run):
        right = _centred(rhs[..., start : start + run, :], rhs_zero[..., None, :])
        part = left[..., start : start + run] @ right
        if start:
            result += part.astype(np.int32)
        else:
            result[...] = part


def convolution_type(
    input: TensorType,
    filter: TensorType,
    input_zero: TensorType,
    filter_zero: TensorType,
    **members: Any,
) -> TensorType:
    return TensorType("int32", result_type(input, filter, None, **members).shape)


def convolution_integer(
    result: Array,
    input: Array,
    filter: Array,
    input_zero: Array,
    filter_zero: Array,
    **members: Any,
) -> None:
    group, layout = members["group"], members["layout"]
    sums, images, weights = (channels_last(each, layout) for each in (result, input, filter))
    win = window_of(members, input.shape, filter.shape)
    if 1 < group == images.shape[-1] == len(weights):
        _depthwise(sums, images.astype(np.int32) - input_zero, weights, filter_zero, win)
        return
    rows, outputs = math.prod(win.counts), len(weights) // group
    depth = math.prod(weights.shape[1:])
    matrices, zeros = weights.reshape(group, outputs, depth).mT, filter_zero.reshape(group, outputs)
    product = np.empty((group, rows, outputs), np.int32)
    for index in range(len(images)):
        padded = np.pad(images[index : index + 1], win.margins, constant_values=input_zero)
        columns = grouped(win.unfold(padded), group).reshape(group, rows, depth)
        matmul_integer(product, columns, matrices, input_zero.reshape(1), zeros)
        sums[index] = product.swapaxes(0, 1).reshape(sums.shape[1:])


def _depthwise(sums: Array, centred: Array, weights: Array, zeros: Array, win: Window) -> None:
    """A product for each channel would be too thin for BLAS."""
    taps = np.moveaxis(weights[..., 0], 0, -1).astype(np.int32) - zeros
    sums[...] = 0
    for element, positions, elements in win.taps():
        sums[positions] += centred[elements] * taps[element]
