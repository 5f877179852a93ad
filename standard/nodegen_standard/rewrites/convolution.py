"""The gradient of a convolution as forward ops. All but the filter is worked on channels-last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Size, example_of
from nodegen_standard.activations import gradient_before_activation
from nodegen_standard.kernels.windows import Window, split_shape, to_first, to_last, window_of

if TYPE_CHECKING:
    import nodegen_ops as ops


def to_channels_last(g: ops.GraphBuilder, value: Value, layout: str) -> Value:
    return value if layout == "NHWC" else g.transpose(value, to_last(value.ndim))


def from_channels_last(g: ops.GraphBuilder, value: Value, layout: str) -> Value:
    return value if layout == "NHWC" else g.transpose(value, to_first(value.ndim))


def convolution_gradients(
    g: ops.GraphBuilder,
    node: ops.ConvolutionGradNode,
    filter_gradient: Callable[[Value, Value, Window], Value] | None = None,
) -> list[Value | None]:
    """Build the gradients of a convolution from forward ops, for its gradient `node`.

    Returns those of the input, the filter and the bias, which is None if there is no bias. A
    backend may bring its own `filter_gradient(input, grad, window)`, which takes channels-last
    tensors and gives the shape `[*kernels, in / group, out]`.
    """
    layout, group, rank = node.layout, node.group, node.input.ndim - 2
    input = to_channels_last(g, node.input, layout)
    grad = gradient_before_activation(g, node.grad, node.result, node.members)
    grad = to_channels_last(g, grad, layout)
    win = window_of(node.members, node.input.shape, node.filter.shape)
    swapped = _with_channels_swapped(g, node.filter, group, layout)

    def filter_of(taps: Sequence[range]) -> Value:
        places = np.arange(math.prod(win.kernels), dtype=np.int64).reshape(win.kernels)[
            np.ix_(*taps)
        ]
        if places.size == swapped.shape[1] == 1:
            return g.reshape(swapped, [swapped.shape[0], *places.shape, swapped.shape[2]])
        return g.gather(swapped, g.constant("taps", places), 1)

    input_grad = spread_back(g, grad, filter_of, win, group, input.shape[-1])
    if filter_gradient is None:
        taps_first = _filter_gradient(g, input, grad, win, group)
    else:
        taps_first = filter_gradient(input, grad, win)
    axes = (*range(rank), rank) if layout == "NHWC" else (rank, *range(rank))
    return [
        from_channels_last(g, input_grad, layout),
        g.transpose(taps_first, (rank + 1, *axes)),
        None if node.bias is None else g.sum(grad, range(rank + 1)),
    ]


def _with_channels_swapped(g: ops.GraphBuilder, filter: Value, group: int, layout: str) -> Value:
    """The filter as [in, kernel elements, out / group]."""
    outputs, depth, kernels = split_shape(filter.shape, layout)
    taps, width = math.prod(kernels), outputs // group
    if layout == "NHWC":
        swapped = g.transpose(g.reshape(filter, [group, width, taps, depth]), [0, 3, 2, 1])
    else:
        swapped = g.transpose(g.reshape(filter, [group, width, depth, taps]), [0, 2, 3, 1])
    return g.reshape(swapped, [group * depth, taps, width])


def _filter_gradient(
    g: ops.GraphBuilder, input: Value, grad: Value, win: Window, group: int
) -> Value:
    """A convolution in which batch and channels swap places, as do strides and dilations."""
    (batch, *sizes, channels), rank = input.shape, len(win.sizes)
    spatial, depth = range(1, rank + 1), channels // group
    split = g.reshape(input, [batch, *sizes, group, depth])
    moved = g.transpose(split, (rank + 2, *spatial, rank + 1, 0))
    images = g.reshape(moved, [depth, *sizes, group * batch])
    filter = g.transpose(grad, (rank + 1, *spatial, 0))
    pads = (*win.before, *win.after)
    sums = g.convolution(images, filter, None, win.dilations, pads, win.strides, group, "NHWC")
    # What the last window did not reach gives positions past the kernel's end.
    kept = g.slice(sums, [0] * sums.ndim, [depth, *win.kernels, grad.shape[-1]])
    return g.transpose(kept, (*spatial, 0, rank + 1))


class _Phase(NamedTuple):
    """The `length` input elements, a stride apart from `start` on, that meet the same `taps`.

    Their gradient is a convolution of stride 1 with those taps, less its first `skipped` results.
    """

    start: int
    length: int
    taps: range
    dilation: int
    before: int
    after: int
    skipped: int


def _phases(win: Window, axis: int) -> list[_Phase]:
    """Those of one axis that some tap meets."""
    size, kernel, stride, dilation, before, _, count = (field[axis] for field in win)
    common = math.gcd(stride, dilation)
    period, gap = stride // common, dilation // common
    phases = []
    for last in range(kernel - 1, max(kernel - 1 - period, -1), -1):
        start, taps = (last * dilation - before) % stride, range(last, -1, -period)
        if start >= size:
            continue
        length = -((start - size) // stride)
        first = (start + before - last * dilation) // stride
        after = first + length + (len(taps) - 1) * gap - count
        if isinstance(after, Size):
            # It is one of two neighbouring numbers, whatever the size.
            after = example_of(after) + 1
        phases.append(
            _Phase(start, length, taps, gap, max(-first, 0), max(after, 0), max(first, 0))
        )
    return phases


def spread_back(
    g: ops.GraphBuilder,
    grad: Value,
    filter_of: Callable[[Sequence[range]], Value],
    win: Window,
    group: int,
    channels: int,
) -> Value:
    """The gradient of what a window slid over: a convolution for each phase of the strides.

    `filter_of` gives [channels, *taps, out / group], for some taps along each axis.
    """
    batch, steps = grad.shape[0], (1, *win.strides, 1)
    total = g.splat([batch, *win.sizes, channels], 0, grad.dtype)
    for phases in product(*(_phases(win, axis) for axis in range(len(win.sizes)))):
        starts, lengths, taps, dilations, before, after, skipped = zip(*phases, strict=True)
        part = g.convolution(
            grad, filter_of(taps), None, (), (*before, *after), dilations, group, "NHWC"
        )
        if not same(part.shape[1:-1], lengths):
            ends = map(sum, zip(skipped, lengths, strict=True))
            part = g.slice(part, (0, *skipped, 0), (batch, *ends, channels))
        if same(part.shape, total.shape):
            return part
        total = g.insert_tensor(total, part, (0, *starts, 0), steps=steps)
    return total
