"""Reads the attributes that say where the window of a convolution or a pool goes."""

from __future__ import annotations

from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.standard import larger
from nodegen_standard.functions import Window, spread_sizes
from nodegen_standard.functions import window as slide
from nodegen_toolkit.onnx.operator import Operator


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


def filter_kernels(op: Operator, filter: Value) -> list[int]:
    kernels = list(filter.shape[2:])
    require(op.attr("kernel_shape", kernels) == kernels, "a kernel_shape that is the filter's")
    return kernels
