"""Pools over a window, and the Lp norm of whole images."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_standard.functions import pooled
from nodegen_toolkit.onnx.converters.common import root
from nodegen_toolkit.onnx.converters.windows import geometry, whole_window_means, window
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def _rounds_up(op: Operator) -> bool:
    """With auto_pad, ONNX's formulas give one size whatever `ceil_mode` says."""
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
    "GlobalLpPool": lambda g, op: _lp_norm(g, op, lambda x: g.sum(x, range(2, x.ndim), True)),
    "LpPool": lp_pool,
    "MaxPool": max_pool,
}
