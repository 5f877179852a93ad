"""Serves specs/upsampling.yaml."""

import math
from typing import Any

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Array, Shape, TensorType
from nodegen_standard.kernels.numerics import accumulator_for, widened
from nodegen_standard.kernels.windows import channels_last, window


def fold_type(input: TensorType, **members: Any) -> TensorType:
    require(len(members["sizes"]) > 0, "at least one spatial axis")
    win = window(**members)
    batch, rows, positions = input.shape
    taps, count = math.prod(win.kernels), math.prod(win.counts)
    require(rows % taps == 0, f"a multiple of {taps} rows, found {rows}")
    require(positions == count, f"{count} window positions, found {positions}")
    return TensorType(input.dtype, (batch, rows // taps, *win.sizes))


def fold(result: Array, input: Array, **members: Any) -> None:
    win = window(**members)
    columns = widened(input).reshape(*result.shape[:2], *win.kernels, *win.counts)
    total = np.zeros(result.shape, accumulator_for(result.dtype, math.prod(win.kernels)))
    for element, positions, elements in win.taps():
        tap: Any = (slice(None), slice(None), *element)
        channels_last(total, "NCHW")[elements] += channels_last(columns[tap], "NCHW")[positions]
    result[...] = total


def spread_sizes(sizes: Shape, kernels: Shape, strides: Shape, dilations: Shape) -> Shape:
    """The spatial sizes that a transposed convolution of an input of `sizes` writes to.

    No pads are taken off. Empty `strides` or `dilations` mean 1 for each axis.
    """
    ones = (1,) * len(sizes)
    strides, dilations = strides or ones, dilations or ones
    is_complete = len(kernels) == len(strides) == len(dilations) == len(sizes)
    require(is_complete, f"a kernel, strides and dilations of {len(sizes)} spatial axes")
    is_positive = all(each > 0 for each in (*sizes, *kernels, *strides, *dilations))
    require(is_positive, "sizes, kernels, strides and dilations of at least 1")
    each = zip(sizes, kernels, strides, dilations, strict=True)
    return tuple((size - 1) * step + (kernel - 1) * gap + 1 for size, kernel, step, gap in each)


def conv_transpose_type(
    input: TensorType,
    filter: TensorType,
    bias: TensorType | None,
    *,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    group: int,
    output_pads: Shape,
) -> TensorType:
    rank, channels = input.ndim - 2, filter.shape[1] * group
    spread = spread_sizes(input.shape[2:], filter.shape[2:], strides, dilations)
    pads, output_pads = pads or (0,) * 2 * rank, output_pads or (0,) * rank
    require(len(pads) == 2 * rank == 2 * len(output_pads), f"{2 * rank} pads, {rank} output_pads")
    require(group > 0 and input.shape[1] % group == 0, "a group that divides the input channels")
    require(bias is None or bias.shape == (channels,), f"a bias of {channels} elements")
    kept = [spread[i] - pads[i] + min(output_pads[i] - pads[rank + i], 0) for i in range(rank)]
    require(all(size > 0 for size in kept), "pads that leave part of the result")
    sizes = [spread[i] - pads[i] + output_pads[i] - pads[rank + i] for i in range(rank)]
    return TensorType(input.dtype, (input.shape[0], channels, *sizes))
