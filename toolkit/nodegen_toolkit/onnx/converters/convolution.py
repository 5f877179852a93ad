"""Convolutions of floats."""

from __future__ import annotations

import math

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_standard.functions import sample, spread_sizes
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import slice_axis
from nodegen_toolkit.onnx.converters.windows import filter_kernels, geometry, window
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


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


CONVERTERS: dict[str, Converter] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DeformConv": deform_conv,
}
