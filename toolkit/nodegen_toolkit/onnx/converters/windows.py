"""Convolutions and pools, and the attributes that say where their windows go."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.standard import larger
from nodegen_standard.functions import Window, pooled, sample, spread_sizes
from nodegen_standard.functions import window as slide
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import root, slice_axis
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def window(op: Operator, kernels: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """The strides, pads and dilations of a window over the first input, `auto_pad` resolved."""
    rank = len(kernels)
    strides, dilations = (op.attr(name) or [1] * rank for name in ("strides", "dilations"))
    pads = op.attr("pads") or [0] * (2 * rank)
    auto_pad = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
    if auto_pad in ("NOTSET", ""):
        return strides, pads, dilations
    require(not any(pads), "pads or auto_pad, not both")
    if auto_pad == "VALID":
        return strides, pads, dilations
    totals = [
        larger((-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
        for size, kernel, stride, dilation in zip(
            op[0].shape[2:], kernels, strides, dilations, strict=True
        )
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return strides, less + more if auto_pad == "SAME_UPPER" else more + less, dilations


def geometry(op: Operator, kernels: Sequence[int], ceil_mode: bool = False) -> Window:
    strides, pads, dilations = map(tuple, window(op, kernels))
    return slide(op[0].shape[2:], tuple(kernels), strides, pads, dilations, ceil_mode)


def whole_window_means(g: GraphBuilder, x: Value, win: Window) -> Value:
    """An average pool that divides each sum by the whole window, also where that overhangs."""
    ends = spread_sizes(win.counts, win.kernels, win.strides, win.dilations)
    each = zip(ends, win.before, win.sizes, strict=True)
    pads = [*win.before, *(larger(end - before - size, 0) for end, before, size in each)]
    return g.avg_pool(x, win.kernels, win.strides, pads, win.dilations)


def filter_kernels(op: Operator, filter: Value) -> list[int]:
    kernels = list(filter.shape[2:])
    require(op.attr("kernel_shape", kernels) == kernels, "a kernel_shape that is the filter's")
    return kernels


def conv(g: GraphBuilder, op: Operator) -> Value:
    members = window(op, filter_kernels(op, op[1]))
    return g.convolution(op[0], op[1], op.get(2), *members, op.attr("group", 1))


def conv_transpose(g: GraphBuilder, op: Operator) -> Outputs:
    x, kernels = op[0], filter_kernels(op, op[1])
    rank = len(kernels)
    strides, dilations = (tuple(op.attr(name) or [1] * rank) for name in ("strides", "dilations"))
    pads, extra = op.attr("pads", []), op.attr("output_padding") or [0] * rank
    auto_pad = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
    sizes = op.attr("output_shape")
    require(auto_pad in ("NOTSET", "") or not any(pads), "pads or auto_pad, not both")
    spread = spread_sizes(x.shape[2:], tuple(kernels), strides, dilations)
    if sizes or auto_pad.startswith("SAME"):
        sizes = sizes[-rank:] if sizes else np.multiply(x.shape[2:], strides)
        require(len(sizes) == len(extra) == rank, f"an output_shape and padding of {rank} axes")
        excess = np.add(spread, extra) - sizes
        # Runtimes disagree on the size and on the side that the missing elements go.
        require(auto_pad in ("NOTSET", "") or min(excess) >= 0, "no negative pads from auto_pad")
        total = np.maximum(excess, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        pads, extra = [*before, *(total - before)], list(extra + total - excess)
    return g.conv_transpose(x, op[1], op.get(2), strides, pads, dilations, op.attr("group"), extra)


def deform_conv(g: GraphBuilder, op: Operator) -> Outputs:
    x, filter, offsets = op[0], op[1], op[2]
    win, bias, mask = geometry(op, filter_kernels(op, filter)), op.get(3), op.get(4)
    (batch, channels), rank = x.shape[:2], len(win.sizes)
    group, parts = op.attr("group", 1), op.attr("offset_group", 1)
    taps, count = math.prod(win.kernels), math.prod(win.counts)
    require(
        min(group, parts) > 0 and channels == filter.shape[1] * group, "a filter for each group"
    )
    expected = [batch, parts * taps * rank, *win.counts]
    require(list(offsets.shape) == expected, f"offsets of shape {expected}")
    offsets = g.reshape(offsets, [batch * parts, taps, rank, count])
    elements, places = np.indices(win.kernels).reshape(rank, -1), []
    for axis in range(rank):
        within = elements[axis, :, None, None] * win.dilations[axis] - win.before[axis]
        positions = g.div(g.arange(count), math.prod(win.counts[axis + 1 :]))
        starts = g.mul(g.remainder(positions, win.counts[axis]), win.strides[axis])
        regular = cast(g, g.add(op.constant(within, "int64"), starts), x.dtype)
        moved = g.add(slice_axis(g, offsets, 2, axis, axis + 1), regular)
        places.append(g.reshape(moved, [batch * parts, taps * count]))
    images = g.reshape(x, [batch * parts, channels // parts, *win.sizes])
    samples = sample(g, images, places, "linear", "constant")
    if mask:
        samples = g.mul(samples, g.reshape(mask, [batch * parts, taps * count, 1]))
    depth, outputs = filter.shape[1] * taps, filter.shape[0]
    columns = g.reshape(g.transpose(samples, [0, 2, 1]), [batch, group, depth, count])
    product = g.matmul(g.reshape(filter, [group, outputs // group, depth]), columns)
    result = g.reshape(product, [batch, outputs, *win.counts])
    return g.add(result, g.reshape(bias, [outputs] + [1] * rank)) if bias else result


def _rounds_up(op: Operator) -> bool:
    """Whether `ceil_mode` is set and counts, which it does not beside `auto_pad`."""
    return bool(op.attr("ceil_mode")) and op.attr("auto_pad") in ("NOTSET", "")


def _pool_members(op: Operator) -> tuple[Any, Any, Any, Any, bool]:
    kernels = op.attr("kernel_shape")
    return kernels, *window(op, kernels), _rounds_up(op)


def average_pool(g: GraphBuilder, op: Operator) -> Outputs:
    count_pads = bool(op.attr("count_include_pad"))
    kernels, strides, pads, dilations, ceil_mode = members = _pool_members(op)
    if count_pads and ceil_mode and max(dilations) > 1:
        # ONNX's reference counts what overhangs the pads and onnxruntime does not. Without
        # dilations PyTorch, whose exports these are, settles it.
        inside = pooled(op[0].shape, kernels, strides, pads, dilations, False, "NCHW")
        if inside != pooled(op[0].shape, *members, "NCHW"):
            raise ModelError(
                "count_include_pad is not supported for a dilated window that overhangs the pads"
            )
    return g.avg_pool(op[0], *members, count_include_pads=count_pads)


def max_pool(g: GraphBuilder, op: Operator) -> Outputs:
    result, index = g.max_pool(op[0], *_pool_members(op))
    if op.choice("storage_order", 0, 1) and op.wants(1):
        spatial = op[0].shape[2:]
        count = math.prod(spatial)
        places = g.reshape(g.arange(count), spatial[::-1])
        column_major = g.reshape(g.transpose(places, range(len(spatial))[::-1]), [count])
        within = g.remainder(index, count)
        index = g.add(g.sub(index, within), g.gather(column_major, within))
    return result, index


def _lp_norm(g: GraphBuilder, op: Operator, total: Callable[[Value], Value]) -> Value:
    p = op.attr("p")
    require(p > 0, "a positive p")
    return root(g, total(g.pow(g.abs(op[0]), p)), p)


def lp_pool(g: GraphBuilder, op: Operator) -> Outputs:
    win = geometry(op, op.attr("kernel_shape"), _rounds_up(op))
    return _lp_norm(g, op, lambda x: g.mul(whole_window_means(g, x, win), math.prod(win.kernels)))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DeformConv": deform_conv,
    "GlobalLpPool": lambda g, op: _lp_norm(g, op, lambda x: g.sum(x, range(2, x.ndim), True)),
    "LpPool": lp_pool,
    "MaxPool": max_pool,
}
