"""Serves specs/convolution.yaml. Kernels work on channels-last views of either layout."""

import math
from typing import Any

import numpy as np

from nodegen_runtime.formulas.ufuncs import tiled
from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.size import larger, smaller
from nodegen_runtime.tensor import Array, Shape, TensorType
from nodegen_standard.activations import ON_ARRAYS, gradient_before_activation
from nodegen_standard.kernels.numerics import (
    accumulator,
    accumulator_for,
    matrix_product,
    rounded_once,
    widened,
)
from nodegen_standard.kernels.windows import (
    Window,
    channels_last,
    join_shape,
    split_shape,
    window_of,
)

_COLUMN_BYTES = 32 << 20
"""A batch is unfolded in parts of about this size."""


def result_type(
    input: TensorType, filter: TensorType, bias: TensorType | None, **members: Any
) -> TensorType:
    group, layout = members["group"], members["layout"]
    batch, channels, _ = split_shape(input.shape, layout)
    outputs, depth, _ = split_shape(filter.shape, layout)
    require(group > 0 and outputs % group == 0, "a group that divides the output channels")
    require(channels == depth * group, f"{depth * group} input channels, found {channels}")
    counts = window_of(members, input.shape, filter.shape).counts
    return TensorType(input.dtype, join_shape(batch, outputs, counts, layout))


def _work_sizes(src: TensorType, win: Window, group: int, layout: str) -> tuple[int, int, int]:
    """How many images go at once, and the elements of their padded and unfolded forms."""
    batch, channels, _ = split_shape(src.shape, layout)
    padded = channels * math.prod(win.padded) if win.padded != win.sizes else 0
    columns = channels * math.prod(win.counts) * math.prod(win.kernels)
    if _is_pointwise(win) or (layout == "NHWC" and 1 < group == channels):
        columns = 0
    images = smaller(batch, larger(_COLUMN_BYTES // larger(columns * src.dtype.itemsize, 1), 1))
    return images, images * padded, images * columns


def _is_pointwise(win: Window) -> bool:
    return max(win.kernels) == 1 and win.counts == win.sizes == win.padded


def convolution_scratch(
    src: TensorType,
    filter: Shape,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    group: int,
    layout: str,
) -> int:
    """How many bytes of scratch the NumPy kernel of Convolution needs.

    `src` is the input's type and `filter` the filter's shape. The other parameters are the op's
    members.
    """
    members = {"strides": strides, "pads": pads, "dilations": dilations, "layout": layout}
    win = window_of(members, src.shape, filter)
    return sum(_work_sizes(src, win, group, layout)[1:]) * src.dtype.itemsize


def _padded(src: Array, win: Window, layout: str, space: Array) -> Array:
    """A channels-last view of `src` with its border of zeros, kept in `space`."""
    src = channels_last(src, layout)
    if win.padded == win.sizes:
        return src
    shape = join_shape(len(src), src.shape[-1], win.padded, layout)
    inner = whole = channels_last(space[: math.prod(shape)].reshape(shape), layout)
    for axis, (before, size) in enumerate(zip(win.before, win.sizes, strict=True), start=1):
        lead = (slice(None),) * axis
        inner[(*lead, slice(before))] = inner[(*lead, slice(before + size, None))] = 0
        inner = inner[(*lead, slice(before, before + size))]
    inner[...] = src
    return whole


def grouped(array: Array, group: int) -> Array:
    """[..., channels] as [group, ..., channels / group]."""
    return np.moveaxis(array.reshape(*array.shape[:-1], group, array.shape[-1] // group), -2, 0)


def convolution(
    dest: Array, src: Array, filter: Array, bias: Array | None, work: Array, **members: Any
) -> None:
    if not dest.size:
        return
    group, layout = members["group"], members["layout"]
    win = window_of(members, src.shape, filter.shape)
    images, padded_size, _ = _work_sizes(TensorType(src.dtype, src.shape), win, group, layout)
    space = work.view(src.dtype)
    multiply = _multiply_nhwc if layout == "NHWC" else _multiply_nchw
    with rounded_once(dest) as sums:
        for start in range(0, len(src), images):
            windows = win.unfold(_padded(src[start : start + images], win, layout, space))
            multiply(sums[start : start + images], windows, filter, group, space[padded_size:])
        if bias is not None and layout == "NHWC":
            sums += tiled(bias, sums)
        elif bias is not None:
            channels_last(sums, layout)[...] += bias


def _packed(view: Array, space: Array) -> Array:
    """The view's elements in C order: in `space`, unless none was set aside for them."""
    if not space.size:
        return view
    packed = space[: view.size].reshape(view.shape)
    packed[...] = view
    return packed


def _multiply_nhwc(dest: Array, windows: Array, filter: Array, group: int, space: Array) -> None:
    outputs, depth = len(filter) // group, filter[0].size
    if 1 < group == windows.shape[-1]:
        # A depthwise product is too thin for BLAS.
        taps = "abcdefghijklmnopqrstuvw"[: dest.ndim - 2]
        weights = np.moveaxis(widened(filter).reshape(group, outputs, *filter.shape[1:-1]), 0, -1)
        for index, each in enumerate(np.ascontiguousarray(weights)):
            np.einsum(
                f"...{taps}z,{taps}z->...z",
                widened(windows),
                each,
                out=dest[..., index::outputs],
                dtype=accumulator_for(dest.dtype, depth),
                casting="same_kind",
            )
        return
    rows = dest.size // len(filter)
    columns = _packed(grouped(windows, group), space).reshape(group, rows, depth)
    out = grouped(dest.reshape(rows, len(filter)), group)
    matrix_product(columns, filter.reshape(group, outputs, depth).mT, out)


def _multiply_nchw(dest: Array, windows: Array, filter: Array, group: int, space: Array) -> None:
    rank, outputs, depth = dest.ndim - 2, len(filter) // group, filter[0].size
    order = (0, -1, *range(rank + 1, 2 * rank + 1), *range(1, rank + 1))
    columns = _packed(windows.transpose(order), space).reshape(
        len(dest), group, depth, dest[0, 0].size
    )
    out = dest.reshape(len(dest), group, outputs, -1)
    matrix_product(filter.reshape(group, outputs, depth), columns, out)


def convolution_grad(
    dest: Array,
    src: Array,
    filter: Array,
    dest_grad: Array,
    src_grad: Array | None,
    filter_grad: Array | None,
    bias_grad: Array | None,
    **members: Any,
) -> None:
    group, layout = members["group"], members["layout"]
    win = window_of(members, src.shape, filter.shape)
    grad = gradient_before_activation(ON_ARRAYS, widened(dest_grad), widened(dest), members)
    rows = len(src) * math.prod(win.counts)
    grad = channels_last(grad, layout).reshape(rows, len(filter))
    weights = widened(channels_last(filter, layout))
    depth = math.prod(weights.shape[1:])
    if bias_grad is not None:
        bias_grad[...] = grad.sum(axis=0, dtype=accumulator(grad.dtype))
    if filter_grad is not None:
        windows = win.unfold(np.pad(widened(channels_last(src, layout)), win.margins))
        columns = grouped(windows, group).reshape(group, rows, depth)
        sums = matrix_product(grouped(grad, group).mT, columns)
        channels_last(filter_grad, layout)[...] = sums.reshape(weights.shape)
    if src_grad is not None:
        dtype = accumulator_for(grad.dtype, math.prod(win.kernels))
        total = np.zeros(channels_last(src, layout).shape, dtype)
        weights = weights.reshape(group, len(filter) // group, *weights.shape[1:])
        for element, positions, elements in win.taps():
            tap: tuple[Any, ...] = (..., *element, slice(None))
            share = matrix_product(grouped(grad, group), weights[tap])
            share = share.swapaxes(0, 1).reshape(len(src), *win.counts, total.shape[-1])
            total[elements] += share[positions]
        channels_last(src_grad, layout)[...] = total


def packed_result_type(
    input: TensorType, filter: TensorType, bias: TensorType | None, **members: Any
) -> TensorType:
    unpacked = TensorType(filter.dtype, filter.shape[-1:] + filter.shape[:-1])
    return result_type(input, unpacked, bias, group=1, layout="NHWC", **members)


def packed_convolution(
    result: Array, input: Array, filter: Array, bias: Array | None, work: Array, **members: Any
) -> None:
    unpacked = filter.transpose(-1, *range(filter.ndim - 1))
    convolution(result, input, unpacked, bias, work, group=1, layout="NHWC", **members)
