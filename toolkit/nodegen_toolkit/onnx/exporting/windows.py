"""Convolutions, pools and the other standard ops on images. ONNX has them channels-first."""

import math
from typing import Any

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Value
from nodegen_runtime.opdef import FLOAT, Array, dtype_min
from nodegen_runtime.standard import Window, axis_index, to_first, to_last, window
from nodegen_runtime.tooling import working_dtype
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Tensor, Unsupported

_Pool = ops.MaxPoolNode | ops.AvgPoolNode


def channels_first(c: Context, value: Value, layout: str) -> Tensor:
    return c.transpose(c[value], to_first(value.ndim)) if layout == "NHWC" else c[value]


def in_layout(c: Context, tensor: Tensor, rank: int, layout: str) -> Tensor:
    return c.transpose(tensor, to_last(rank)) if layout == "NHWC" else tensor


def placement(members: dict[str, Any]) -> dict[str, Any]:
    """The attributes that say where a window goes, without those that have their defaults.

    onnxruntime copies them all to the ops that it fuses, some of which lack `dilations`.
    """
    defaults = {"strides": 1, "pads": 0, "dilations": 1}
    return {
        name: members[name]
        for name, default in defaults.items()
        if any(each != default for each in members[name])
    }


def _spatial_axes(value: Value, layout: str) -> range:
    return range(1, value.ndim - 1) if layout == "NHWC" else range(2, value.ndim)


def _spatial(value: Value, layout: str) -> tuple[int, ...]:
    return tuple(value.shape[axis] for axis in _spatial_axes(value, layout))


def convolution(c: Context, node: ops.ConvolutionNode) -> Tensor:
    x, filter = (channels_first(c, each, node.layout) for each in (node.input, node.filter))
    how = placement(node.members) | {"kernel_shape": _spatial(node.filter, node.layout)}
    result = c.op("Conv", x, filter, c[node.bias], group=node.group, **how)
    return in_layout(c, result, node.input.ndim, node.layout)


def conv_transpose(c: Context, node: ops.ConvTransposeNode) -> Tensor:
    strides = node.strides or [1] * len(node.output_pads)
    if any(pad >= stride for pad, stride in zip(node.output_pads, strides, strict=False)):
        raise Unsupported("ONNX's output_padding is less than the stride")
    how = placement(node.members)
    how |= {"output_padding": node.output_pads} if node.output_pads else {}
    return c.op("ConvTranspose", *(c[each] for each in node.inputs), group=node.group, **how)


def _geometry(node: _Pool) -> Window:
    sizes = _spatial(node.input, node.layout)
    return window(sizes, node.kernels, node.strides, node.pads, node.dilations, node.ceil_mode)


def _places(win: Window) -> list[Array]:
    """For each spatial axis, where each element of each window lies: [windows, kernel]."""
    axes = zip(win.counts, win.kernels, win.strides, win.dilations, win.before, strict=True)
    return [
        np.arange(count)[:, None] * stride + np.arange(kernel) * dilation - before
        for count, kernel, stride, dilation, before in axes
    ]


def _is_plain(win: Window) -> bool:
    """Whether runtimes agree on the windows: none overhangs the pads, or lies on pads alone."""
    for places, size, before, after in zip(
        _places(win), win.sizes, win.before, win.after, strict=True
    ):
        meets_input = ((places >= 0) & (places < size)).any(axis=1).all()
        if not meets_input or places.max() >= size + after or max(before, after) >= places.shape[1]:
            return False
    return True


def _plain_pool(c: Context, op_type: str, node: _Pool, **more: Any) -> Tensor:
    x, how = channels_first(c, node.input, node.layout), placement(node.members)
    result = c.op(op_type, x, kernel_shape=node.kernels, **how, **more)
    return in_layout(c, result, node.input.ndim, node.layout)


def max_pool(c: Context, node: ops.MaxPoolNode) -> list[Tensor]:
    x, win, shape = node.input, _geometry(node), node.result.shape
    if _is_plain(win) and not node.argmax.uses and c.takes("MaxPool", [c[x]]):
        return [_plain_pool(c, "MaxPool", node), c.filled(shape, 0, node.argmax.dtype)]
    # A pad has the index just past the last element, where the lowest number is put.
    end = c.constant(x.size, "int64")
    indices = c.op("Range", c.constant(0, "int64"), end, c.constant(1, "int64"))
    indices, axes = c.reshape(indices, x.shape), _spatial_axes(x, node.layout)
    for axis, places, size in reversed(list(zip(axes, _places(win), win.sizes, strict=True))):
        indices = c.op("Pad", indices, c.ints([0, 1]), end, c.ints([axis]))
        inside = np.where((places >= 0) & (places < size), places, size)
        indices = c.op("Gather", indices, c.constant(inside, "int64"), axis=axis)
    lowest = c.constant([-np.inf if x.dtype in FLOAT else dtype_min(x.dtype)], x.dtype)
    elements = c.op("Gather", c.op("Concat", c.reshape(c[x], [x.size]), lowest, axis=0), indices)
    kernel_axes = c.ints(axis + 1 + place for place, axis in enumerate(axes))
    best = c.op("ReduceMax", elements, kernel_axes)
    first = c.op(
        "ReduceMin", c.op("Where", c.op("Equal", elements, best), indices, end), kernel_axes
    )
    first = c.op("Where", c.op("Equal", first, end), c.constant(-1, "int64"), first)
    return [c.reshape(best, shape), c.reshape(first, shape)]


def _averaged(c: Context, x: Value, shares: dict[int, Array]) -> Tensor:
    """Multiply along each of some axes by a matrix of [old size, new size]."""
    result = c.cast(c[x], working_dtype(x.dtype))
    for axis, matrix in shares.items():
        swap = list(range(x.ndim))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        product = c.op("MatMul", c.transpose(result, swap), c.constant(matrix, result.dtype))
        result = c.transpose(product, swap)
    return c.cast(result, x.dtype)


def avg_pool(c: Context, node: ops.AvgPoolNode) -> Tensor:
    win = _geometry(node)
    # Between quantized ops, onnxruntime makes it an op that has no dilations.
    if _is_plain(win) and "dilations" not in placement(node.members):
        return _plain_pool(c, "AveragePool", node, count_include_pad=node.count_include_pads)
    shares = {}
    axes = _spatial_axes(node.input, node.layout)
    for axis, places, size, after in zip(axes, _places(win), win.sizes, win.after, strict=True):
        hits = (np.arange(size)[:, None, None] == places).sum(axis=2)
        counts = (
            (places < size + after).sum(axis=1) if node.count_include_pads else hits.sum(axis=0)
        )
        shares[axis] = hits / np.maximum(counts, 1)
    return _averaged(c, node.input, shares)


def adaptive_avg_pool(c: Context, node: ops.AdaptiveAvgPoolNode) -> Tensor:
    x, axes = node.input, _spatial_axes(node.input, node.layout)
    if max(node.sizes) == 1:
        return c.op("ReduceMean", c[x], c.ints(axes))
    shares = {}
    for axis, cells in zip(axes, node.sizes, strict=True):
        size, cell = x.shape[axis], np.arange(cells)
        places = np.arange(size)[:, None]
        hits = (cell * size // cells <= places) & (places < -(-(cell + 1) * size // cells))
        shares[axis] = hits / hits.sum(axis=0)
    return _averaged(c, x, shares)


def local_response(c: Context, node: ops.LocalResponseNormalizationNode) -> Tensor:
    """Runtimes take only positive members for LRN, so this is its definition."""
    x, axis = node.input, axis_index(node.axis, node.input.ndim)
    wide, places = c.cast(c[x], working_dtype(x.dtype)), np.arange(x.shape[axis])
    band = (abs(places[:, None] - places) <= node.half_window) / (2 * node.half_window + 1)
    columns = [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])]
    squares = c.reshape(c.op("Mul", wide, wide), columns)
    sums = c.reshape(c.op("MatMul", c.constant(node.alpha * band, wide.dtype), squares), x.shape)
    scale = c.op("Add", sums, c.constant(node.k, wide.dtype))
    return c.cast(
        c.op("Mul", wide, c.op("Pow", scale, c.constant(-node.beta, wide.dtype))), x.dtype
    )


def fold(c: Context, node: ops.Col2ImNode) -> Tensor:
    sizes = c.ints(node.sizes), c.ints(node.kernels)
    if len(node.sizes) > 1:
        return c.op("Col2Im", c[node.input], *sizes, **placement(node.members))
    # ONNX wants at least two spatial axes.
    win = window(node.sizes, node.kernels, node.strides, node.pads, node.dilations)
    sizes = c.ints([1, *win.sizes]), c.ints([1, *win.kernels])
    how = {"strides": [1, *win.strides], "dilations": [1, *win.dilations]}
    images = c.op("Col2Im", c[node.input], *sizes, pads=[0, *win.before, 0, *win.after], **how)
    return c.reshape(images, node.result.shape)


def roi_align(c: Context, node: ops.ROIAlignNode) -> Tensor:
    return c.op(
        "RoiAlign",
        *(c[each] for each in node.inputs),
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
