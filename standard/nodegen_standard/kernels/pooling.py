"""Serves specs/pooling.yaml."""

from functools import reduce
from typing import Any

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Array, Shape
from nodegen_standard.kernels.numerics import accumulator, value_range, widened
from nodegen_standard.kernels.windows import Window, channels_last, join_shape, split_shape, window


def pooled(
    shape: Shape,
    kernels: Shape,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    ceil_mode: bool,
    layout: str,
) -> Shape:
    """The shape of a pool's result, for an input of `shape` and the pool's members.

    Raises GraphError if the members do not suit the input.
    """
    batch, channels, sizes = split_shape(shape, layout)
    counts = window(sizes, kernels, strides, pads, dilations, ceil_mode).counts
    return join_shape(batch, channels, counts, layout)


def resized(shape: Shape, sizes: Shape, layout: str) -> Shape:
    """The `shape` of an image in `layout`, "NCHW" or "NHWC", with `sizes` as its spatial sizes."""
    batch, channels, given = split_shape(shape, layout)
    require(len(sizes) == len(given), f"{len(given)} sizes")
    require(0 not in given + sizes, "spatial axes that are not empty")
    return join_shape(batch, channels, sizes, layout)


def max_pool(dest: Array, argmax: Array | None, src: Array, *, layout: str, **members: Any) -> None:
    best, source = channels_last(dest, layout), channels_last(src, layout)
    taps = list(window(source.shape[1:-1], **members).taps())
    best[...] = value_range(src.dtype)[0]
    for _, positions, elements in taps:
        np.maximum(best[positions], source[elements], out=best[positions])
    if argmax is not None:
        found = channels_last(argmax, layout)
        flat = channels_last(np.arange(src.size).reshape(src.shape), layout)
        found[...] = -1
        for _, positions, elements in reversed(taps):
            met = source[elements]
            np.copyto(
                found[positions], flat[elements], where=(met == best[positions]) | (met != met)
            )


def max_pool_grad(argmax: Array, dest_grad: Array, src_grad: Array, **members: Any) -> None:
    # Bin 0 takes the windows that lie on pads alone.
    sums = np.bincount(argmax.ravel() + 1, widened(dest_grad).ravel(), src_grad.size + 1)
    src_grad[...] = sums[1:].reshape(src_grad.shape)


def _divisors(win: Window, count_include_pads: bool) -> Array:
    """How many elements count in each window, as [*counts, 1]."""
    axes = []
    for size, kernel, stride, dilation, before, after, count in zip(*win, strict=True):
        at = np.add.outer(np.arange(count) * stride - before, np.arange(kernel) * dilation)
        low, high = (-before, size + after) if count_include_pads else (0, size)
        axes.append(((at >= low) & (at < high)).sum(axis=1))
    counts: Array = np.maximum(reduce(np.multiply.outer, axes), 1)
    return counts[..., None]


def avg_pool(
    dest: Array, src: Array, *, layout: str, count_include_pads: bool, **members: Any
) -> None:
    mean, source = channels_last(dest, layout), channels_last(src, layout)
    win = window(source.shape[1:-1], **members)
    total = np.zeros_like(mean, accumulator(src.dtype))
    for _, positions, elements in win.taps():
        total[positions] += widened(source[elements])
    mean[...] = total / _divisors(win, count_include_pads)


def avg_pool_grad(
    dest_grad: Array, src_grad: Array, *, layout: str, count_include_pads: bool, **members: Any
) -> None:
    result = channels_last(src_grad, layout)
    win = window(result.shape[1:-1], **members)
    total = np.zeros_like(result, accumulator(result.dtype))
    share = widened(channels_last(dest_grad, layout)) / _divisors(win, count_include_pads)
    for _, positions, elements in win.taps():
        total[elements] += share[positions]
    result[...] = total


def _cells(size: int, count: int) -> list[slice]:
    return [slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]


def adaptive_avg_pool(dest: Array, src: Array, *, layout: str) -> None:
    result, mean = channels_last(dest, layout), widened(channels_last(src, layout))
    for axis in range(1, src.ndim - 1):
        rows = mean.swapaxes(0, axis)
        cells = _cells(len(rows), result.shape[axis])
        means = [rows[cell].mean(0, accumulator(src.dtype)) for cell in cells]
        mean = np.stack(means).swapaxes(0, axis)
    result[...] = mean


def adaptive_avg_pool_grad(dest_grad: Array, src_grad: Array, *, layout: str) -> None:
    result, grad = channels_last(src_grad, layout), widened(channels_last(dest_grad, layout))
    for axis in range(1, result.ndim - 1):
        rows = grad.swapaxes(0, axis)
        spread = np.zeros((result.shape[axis], *rows.shape[1:]), accumulator(grad.dtype))
        for row, cell in zip(rows, _cells(len(spread), len(rows)), strict=True):
            spread[cell] += row / (cell.stop - cell.start)
        grad = spread.swapaxes(0, axis)
    result[...] = grad
