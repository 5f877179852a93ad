"""The gradients of the average pools as forward ops, which work channels-last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nodegen_runtime.graph.node import Value
from nodegen_runtime.sizes.holders import same
from nodegen_standard.kernels.windows import Window, split_shape, window_of
from nodegen_standard.rewrites.convolution import from_channels_last, spread_back, to_channels_last

if TYPE_CHECKING:
    import nodegen_ops as ops


def avg_pool_gradient(g: ops.GraphBuilder, node: ops.AvgPoolGradNode) -> list[Value]:
    _, channels, sizes = split_shape(node.input.shape, node.layout)
    if not channels:
        return [g.splat(node.input.shape, 0, node.input.dtype)]
    win = window_of(node.members, node.input.shape)
    grad = to_channels_last(g, node.grad, node.layout)
    if all(_is_tiled(win, axis) for axis in range(len(sizes))):
        return [from_channels_last(g, _shared_out(g, grad, win.kernels), node.layout)]
    weight = 1.0
    for axis, kernel in enumerate(win.kernels):
        has_pads = win.before[axis] or win.after[axis]
        if node.ceil_mode or (has_pads and not node.count_include_pads):
            counted = _counted(g, win, axis, node.count_include_pads)
            grad = _divided(g, grad, _along(g, counted, grad, axis + 1))
        else:
            weight /= kernel

    def filter_of(taps: Sequence[range]) -> Value:
        return g.splat([channels, *map(len, taps), 1], weight, grad.dtype)

    spread = spread_back(g, grad, filter_of, win, channels, channels)
    return [from_channels_last(g, spread, node.layout)]


def _is_tiled(win: Window, axis: int) -> bool:
    """Whether each element lies in just one window, and no pad in any."""
    size, kernel, stride, dilation, before, _, count = (field[axis] for field in win)
    is_dense = same((dilation, before, count * kernel), (1, 0, size))
    return is_dense and (same(stride, kernel) or same(count, 1))


def _counted(g: ops.GraphBuilder, win: Window, axis: int, count_include_pads: bool) -> Value:
    """How many elements count in each window along an axis, or 1 if none does."""
    size, kernel, stride, dilation, before, after, count = (field[axis] for field in win)
    starts = g.mul(g.arange(count), stride)

    def taps_below(limit: int) -> Value:
        room = g.maximum(g.sub(limit + dilation - 1, starts), 0)
        return g.minimum(g.div(room, dilation), kernel)

    low, high = (0, before + size + after) if count_include_pads else (before, before + size)
    return g.maximum(g.sub(taps_below(high), taps_below(low)), 1)


def adaptive_avg_pool_gradient(
    g: ops.GraphBuilder, node: ops.AdaptiveAvgPoolGradNode
) -> list[Value]:
    grad = to_channels_last(g, node.grad, node.layout)
    axes = list(zip(split_shape(node.input.shape, node.layout)[2], grad.shape[1:-1], strict=True))
    if all(same(size % cells, 0) for size, cells in axes):
        grad = _shared_out(g, grad, [size // cells for size, cells in axes])
    else:
        for axis, (size, _) in enumerate(axes, start=1):
            grad = _from_cells(g, grad, axis, size)
    return [from_channels_last(g, grad, node.layout)]


def _from_cells(g: ops.GraphBuilder, grad: Value, axis: int, size: int) -> Value:
    """Along one axis, each of `size` elements gets its share of the cells that cover it."""
    cells = grad.shape[axis]
    low, high = _overlaps(g, cells, size)
    shares = _divided(g, grad, _along(g, g.sub(high, low), grad, axis))
    first, end = _overlaps(g, size, cells)
    total = g.gather(shares, first, axis)
    for offset in range(1, 2 if cells <= size else 1 - cells // -size):
        cell = g.add(first, offset)
        share = g.gather(shares, g.minimum(cell, cells - 1), axis)
        total = g.add(total, g.where(_along(g, g.lt(cell, end), grad, axis), share, 0))
    return total


def _overlaps(g: ops.GraphBuilder, count: int, others: int) -> tuple[Value, Value]:
    """Of `others` equal parts of an axis, the range that each of `count` equal parts overlaps."""
    starts = g.mul(g.arange(count), others)
    return g.div(starts, count), g.div(g.add(starts, others + count - 1), count)


def _shared_out(g: ops.GraphBuilder, grad: Value, kernels: Sequence[int]) -> Value:
    """Each element of the gradient, divided among a box of elements."""
    batch, *counts, channels = grad.shape
    shares = _divided(g, grad, g.splat([], math.prod(kernels), "int64"))
    pairs = list(zip(counts, kernels, strict=True))
    shape = [batch, *map(math.prod, pairs), channels]
    # Element-wise users read a plain broadcast as its source.
    if same(math.prod(counts), 1):
        return g.broadcast(shares, shape)
    apart = g.reshape(shares, [batch, *(n for count in counts for n in (count, 1)), channels])
    return g.reshape(g.broadcast(apart, [batch, *(n for p in pairs for n in p), channels]), shape)


def _along(g: ops.GraphBuilder, vector: Value, tensor: Value, axis: int) -> Value:
    return g.reshape(vector, [vector.size] + [1] * (tensor.ndim - axis - 1))


def _divided(g: ops.GraphBuilder, grad: Value, counts: Value) -> Value:
    """In 16 bits a count could overflow, unlike its reciprocal."""
    return g.mul(grad, g.convert_to(g.div(1, g.convert_to(counts, "float64")), grad.dtype))
