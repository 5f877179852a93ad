"""Convolutions, pools and the other standard ops on images. ONNX has them channels-first."""

from typing import Any

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Value
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.standard import smaller
from nodegen_runtime.tensor import FLOAT, dtype_min, working_dtype
from nodegen_standard.functions import Window, axis_index, to_first, to_last, window, window_of
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported
from nodegen_toolkit.onnx.exporting.reductions import reduced
from nodegen_toolkit.onnx.exporting.sizes import may_be_zero

_Pool = ops.MaxPoolNode | ops.AvgPoolNode


def channels_first(c: Context, value: Value, layout: str) -> Symbol:
    return c.transpose(c[value], to_first(value.ndim)) if layout == "NHWC" else c[value]


def in_layout(c: Context, tensor: Symbol, rank: int, layout: str) -> Symbol:
    return c.transpose(tensor, to_last(rank)) if layout == "NHWC" else tensor


def placement(members: dict[str, Any]) -> dict[str, Any]:
    """The attributes that say where a window goes, without those that have their defaults.

    onnxruntime copies them all to the ops that it fuses, some of which lack `dilations`.
    """
    defaults = {"strides": 1, "pads": 0, "dilations": 1}
    return {
        name: members[name]
        for name, default in defaults.items()
        if not all(same(each, default) for each in members[name])
    }


def with_fixed_pads(
    c: Context, x: Symbol, members: dict[str, Any], filler: Symbol | None = None
) -> tuple[Symbol, dict[str, Any]]:
    """A channels-first image and its `placement`. Pads that vary go into the image itself."""
    how = placement(members)
    if dims_in([pads := members["pads"]]):
        rank = len(how.pop("pads")) // 2
        x = c.padded(x, 2 + rank, {2 + axis: pads[axis::rank] for axis in range(rank)}, filler)
    return x, how


def _spatial_axes(value: Value, layout: str) -> range:
    return range(1, value.ndim - 1) if layout == "NHWC" else range(2, value.ndim)


def _spatial(value: Value, layout: str) -> tuple[int, ...]:
    return tuple(value.shape[axis] for axis in _spatial_axes(value, layout))


def convolution(c: Context, node: ops.ConvolutionNode) -> Symbol:
    x, filter = (channels_first(c, each, node.layout) for each in (node.input, node.filter))
    x, how = with_fixed_pads(c, x, node.members)
    if not dims_in([kernels := _spatial(node.filter, node.layout)]):
        how["kernel_shape"] = kernels
    result = c.op("Conv", x, filter, c[node.bias], group=node.group, **how)
    return in_layout(c, result, node.input.ndim, node.layout)


def conv_transpose(c: Context, node: ops.ConvTransposeNode) -> Symbol:
    strides = node.strides or [1] * len(node.output_pads)
    if any(pad >= stride for pad, stride in zip(node.output_pads, strides, strict=False)):
        raise Unsupported("ONNX's output_padding is less than the stride")
    how = placement(node.members)
    how |= {"output_padding": node.output_pads} if node.output_pads else {}
    return c.op("ConvTranspose", *(c[each] for each in node.inputs), group=node.group, **how)


def _is_plain(win: Window) -> bool:
    """Whether runtimes agree on the windows: none overhangs the pads, or lies on pads alone."""
    if dims_in([win.kernels, win.strides, win.dilations, win.before, win.after]):
        return False
    for size, kernel, stride, dilation, before, after, count in zip(*win, strict=True):
        fitting = (before + size + after - (kernel - 1) * dilation - 1) // stride + 1
        # A dilated window can step over a small image.
        is_wide = (
            dilation == 1 or same((before, after), (0, 0)) or not may_be_zero(size // dilation)
        )
        if not same(count, fitting) or max(before, after) >= kernel or not is_wide:
            return False
    return not any(same(size, 0) for size in win.sizes)


def _places(c: Context, win: Window, axis: int) -> Symbol:
    """Where each element of each window lies along a spatial axis, as [kernel, windows]."""
    taps = c.op("Mul", c.arange(win.kernels[axis], 2), win.dilations[axis])
    starts = c.op("Mul", c.arange(win.counts[axis]), win.strides[axis])
    return c.op("Add", taps, c.op("Sub", starts, win.before[axis]))


def _plain_pool(c: Context, op_type: str, node: _Pool, **more: Any) -> Symbol:
    x, how = channels_first(c, node.input, node.layout), placement(node.members)
    result = c.op(op_type, x, kernel_shape=node.kernels, **how, **more)
    return in_layout(c, result, node.input.ndim, node.layout)


def max_pool(c: Context, node: ops.MaxPoolNode) -> list[Symbol]:
    x, win, shape = node.input, window_of(node.members, node.input.shape), node.result.shape
    if _is_plain(win) and not node.argmax.uses and c.takes("MaxPool", [c[x]]):
        return [_plain_pool(c, "MaxPool", node), c.filled(shape, 0, node.argmax.dtype)]
    # A pad has the lowest number, and the index just past the last element.
    best, first = c[x], c.reshape(c.arange(x.size), x.shape)
    lowest = -np.inf if x.dtype in FLOAT else dtype_min(x.dtype)
    for place, axis in enumerate(_spatial_axes(x, node.layout)):
        places = _places(c, win, place)
        is_inside = c.is_between(places, 0, x.shape[axis])
        elements = c.picked(best, x.ndim, axis, places, is_inside, lowest)
        indices = c.picked(first, x.ndim, axis, places, is_inside, x.size)
        best = reduced(c, "max", elements, x.ndim + 1, [axis])
        is_best = c.op("Equal", elements, best)
        if x.dtype in FLOAT:
            is_best = c.op("Or", is_best, c.op("IsNaN", elements))
        first = c.op(
            "ReduceMin", c.op("Where", is_best, indices, x.size), c.ints([axis]), keepdims=0
        )
        best = c.op("Squeeze", best, c.ints([axis]))
    return [best, c.op("Where", c.op("Equal", first, x.size), -1, first)]


def _means(
    c: Context, x: Symbol, rank: int, axis: int, places: Symbol, is_kept: Symbol, counts: Symbol
) -> Symbol:
    """Along an axis, the sum of the kept `places` of each window, divided by its count.

    A product with a matrix of shares would spread an infinity, since zero times that is NaN.
    """
    divisors = c.reshape(c.cast(counts, x.dtype), [-1] + [1] * (rank - axis - 1))
    terms = c.picked(x, rank, axis, places, is_kept, 0)
    return c.op("Div", c.op("ReduceSum", terms, c.ints([axis]), keepdims=0), divisors)


def avg_pool(c: Context, node: ops.AvgPoolNode) -> Symbol:
    x, win = node.input, window_of(node.members, node.input.shape)
    # Between quantized ops, onnxruntime makes it an op that has no dilations.
    if _is_plain(win) and "dilations" not in placement(node.members):
        return _plain_pool(c, "AveragePool", node, count_include_pad=node.count_include_pads)
    means = c.cast(c[x], working_dtype(x.dtype))
    for place, axis in enumerate(_spatial_axes(x, node.layout)):
        places = _places(c, win, place)
        is_counted = is_inside = c.is_between(places, 0, x.shape[axis])
        if node.count_include_pads:
            is_counted = c.op("Less", places, x.shape[axis] + win.after[place])
        counts = c.op("Max", c.op("ReduceSum", c.cast(is_counted, "int64"), c.ints([0])), 1)
        means = _means(c, means, x.ndim, axis, places, is_inside, counts)
    return c.cast(means, x.dtype)


def adaptive_avg_pool(c: Context, node: ops.AdaptiveAvgPoolNode) -> Symbol:
    x, axes = node.input, _spatial_axes(node.input, node.layout)
    if all(same(cells, 1) for cells in node.sizes):
        return c.op("ReduceMean", c[x], c.ints(axes))
    pairs = [(x.shape[axis], cells) for axis, cells in zip(axes, node.sizes, strict=True)]
    is_tiled = not dims_in(pairs) and not any(size % cells for size, cells in pairs)
    if is_tiled and x.dtype == np.float32 and len(pairs) <= 3:
        kernels, image = [size // cells for size, cells in pairs], channels_first(c, x, node.layout)
        pooled = c.op("AveragePool", image, kernel_shape=kernels, strides=kernels)
        return in_layout(c, pooled, x.ndim, node.layout)
    means = c.cast(c[x], working_dtype(x.dtype))
    for axis, cells in zip(axes, node.sizes, strict=True):
        size = x.shape[axis]
        edges = c.op("Mul", c.arange(cells), size)
        starts, ends = (
            c.op("Div", each, cells) for each in (edges, c.op("Add", edges, size + cells - 1))
        )
        places = c.op("Add", c.arange((size + 2 * cells - 2) // cells, 2), starts)
        is_inside, counts = c.op("Less", places, ends), c.op("Sub", ends, starts)
        means = _means(c, means, x.ndim, axis, places, is_inside, counts)
    return c.cast(means, x.dtype)


def local_response(c: Context, node: ops.LocalResponseNormalizationNode) -> Symbol:
    """Spell the op out, since runtimes take only positive attributes for LRN."""
    x, axis = node.input, axis_index(node.axis, node.input.ndim)
    wide, size = c.cast(c[x], working_dtype(x.dtype)), x.shape[axis]
    reach = smaller(node.half_window, size)
    places = c.op("Add", c.arange(2 * reach + 1, 2), c.op("Sub", c.arange(size), reach))
    count = c.constant(2 * node.half_window + 1, wide.dtype)
    is_inside = c.is_between(places, 0, size)
    means = _means(c, c.op("Mul", wide, wide), x.ndim, axis, places, is_inside, count)
    scale = c.op("Add", c.op("Mul", means, node.alpha), node.k)
    return c.cast(c.op("Mul", wide, c.op("Pow", scale, -node.beta)), x.dtype)


def fold(c: Context, node: ops.Col2ImNode) -> Symbol:
    sizes = c.ints(node.sizes), c.ints(node.kernels)
    if len(node.sizes) > 1:
        return c.op("Col2Im", c[node.input], *sizes, **placement(node.members))
    # ONNX wants at least two spatial axes.
    win = window(node.sizes, node.kernels, node.strides, node.pads, node.dilations)
    sizes = c.ints([1, *win.sizes]), c.ints([1, *win.kernels])
    how = {"strides": [1, *win.strides], "dilations": [1, *win.dilations]}
    images = c.op("Col2Im", c[node.input], *sizes, pads=[0, *win.before, 0, *win.after], **how)
    return c.reshape(images, node.result.shape)


def roi_align(c: Context, node: ops.ROIAlignNode) -> Symbol:
    images, boxes, indices = (c[each] for each in node.inputs)
    if node.aligned and not node.sampling_ratio:
        # An inverted box has no samples, but onnxruntime fails on its negative count of them.
        # So it becomes an empty box at its first corner.
        corners = c.op("Gather", boxes, c.ints([0, 1, 0, 1]), axis=1)
        boxes = c.op("Min" if node.spatial_scale < 0 else "Max", boxes, corners)
    return c.op(
        "RoiAlign",
        images,
        boxes,
        indices,
        coordinate_transformation_mode="half_pixel" if node.aligned else "output_half_pixel",
        mode=node.mode,
        output_height=node.height,
        output_width=node.width,
        sampling_ratio=node.sampling_ratio,
        spatial_scale=node.spatial_scale,
    )


EXPORTERS: dict[type, OpExporter] = {
    ops.ConvolutionNode: convolution,
    ops.ConvTransposeNode: conv_transpose,
    ops.MaxPoolNode: max_pool,
    ops.AvgPoolNode: avg_pool,
    ops.AdaptiveAvgPoolNode: adaptive_avg_pool,
    ops.LocalResponseNormalizationNode: local_response,
    ops.Col2ImNode: fold,
    ops.ROIAlignNode: roi_align,
}
