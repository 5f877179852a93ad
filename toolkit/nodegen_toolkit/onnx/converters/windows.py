"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.opdef import require
from nodegen_runtime.standard import Window, larger, pooled, spread_sizes
from nodegen_runtime.standard import window as slide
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
    """With pads up to the end of the last window, every mean has the same divisor."""
    ends = spread_sizes(win.counts, win.kernels, win.strides, win.dilations)
    each = zip(ends, win.before, win.sizes, strict=True)
    pads = [*win.before, *(larger(end - before - size, 0) for end, before, size in each)]
    return g.avg_pool(x, win.kernels, win.strides, pads, win.dilations)


def conv(g: GraphBuilder, op: Operator) -> Value:
    kernels = list(op[1].shape[2:])
    require(op.attr("kernel_shape", kernels) == kernels, "a kernel_shape that is the filter's")
    return g.convolution(op[0], op[1], op.get(2), *window(op, kernels), op.attr("group", 1))


def _pool_members(op: Operator) -> tuple[Any, Any, Any, Any, bool]:
    kernels = op.attr("kernel_shape")
    # With auto_pad, ONNX's formulas give one size for both rounding modes.
    ceil_mode = bool(op.attr("ceil_mode")) and op.attr("auto_pad") in ("NOTSET", "")
    return kernels, *window(op, kernels), ceil_mode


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


CONVERTERS: dict[str, Converter] = {"AveragePool": average_pool, "Conv": conv, "MaxPool": max_pool}
