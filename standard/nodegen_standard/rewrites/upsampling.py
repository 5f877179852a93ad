"""The gradients and the lowering for specs/upsampling.yaml."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.sizes.holders import same
from nodegen_standard.kernels.windows import to_last, window

if TYPE_CHECKING:
    import nodegen_ops as ops


def fold_gradient(g: ops.GraphBuilder, node: ops.Col2ImGradNode) -> list[Value]:
    win = window(**node.members)
    padded = g.pad(node.grad, (0, 0, *win.before, 0, 0, *win.after))
    rank, sources = len(win.sizes), g.scalar(0, "int64")
    for axis in range(rank):
        stride = math.prod(win.padded[axis + 1 :])
        # The axes of `sources` are those of the kernel, and then those of the positions.
        taps = (win.kernels[axis], win.dilations[axis], 2 * rank - axis - 1)
        positions = (win.counts[axis], win.strides[axis], rank - axis - 1)
        for count, step, later_axes in (taps, positions):
            offsets = g.mul(g.arange(count), step * stride)
            sources = g.add(sources, g.reshape(offsets, [count, *[1] * later_axes]))
    flat = g.reshape(padded, [*padded.shape[:2], math.prod(win.padded)])
    return [g.reshape(g.gather(flat, sources, 2), node.input.shape)]


def lower_conv_transpose(g: ops.GraphBuilder, node: ops.ConvTransposeNode) -> Value:
    (batch, channels, *sizes), group = node.input.shape, node.group
    rank, positions, rows = len(sizes), math.prod(sizes), math.prod(node.filter.shape[1:])
    weights = g.reshape(node.filter, [group, channels // group, rows])
    images = g.reshape(node.input, [batch, group, channels // group, positions])
    columns = g.reshape(g.matmul(weights, images, True), [batch, group * rows, positions])
    pads = node.pads or (0,) * 2 * rank
    growth = np.subtract(node.output_pads or 0, pads[rank:])
    # What lies past the last filter is zeros, which are added afterwards.
    added, cropped = np.maximum(growth, 0).tolist(), np.maximum(-growth, 0).tolist()
    written = [size - extra for size, extra in zip(node.result.shape[2:], added, strict=True)]
    kernels, pads = node.filter.shape[2:], (*pads[:rank], *cropped)
    result = g.fold(columns, written, kernels, node.strides, pads, node.dilations)
    if any(added):
        result = g.pad(result, [0] * (rank + 4) + added)
    if node.bias is None:
        return result
    return g.add(result, g.reshape(node.bias, [node.bias.size] + [1] * rank))


def conv_transpose_gradient(
    g: ops.GraphBuilder, node: ops.ConvTransposeGradNode
) -> list[Value | None]:
    """The op is the input gradient of a convolution, so `input` and `grad` swap their roles."""
    input, grad, rank = node.input, node.grad, node.input.ndim
    members = (node.strides, node.pads, node.dilations, node.group)
    input_grad = convolved = g.convolution(grad, node.filter, None, *members, "NCHW")
    # Output pads of a whole stride make room for more windows.
    if not same(convolved.shape, input.shape):
        input_grad = g.slice(convolved, [0] * rank, input.shape)
        input = g.pad(input, [0] * rank + list(map(operator.sub, convolved.shape, input.shape)))
    gradient_node: Any = convolved.node.gradient_node
    filter_grad = g.function.add(gradient_node.of(convolved.node, [input])).filter_grad
    if node.bias is None:
        return [input_grad, filter_grad, None]
    # A channels-last convolution makes the same transpose. If none does, the layout rules undo it.
    return [input_grad, filter_grad, g.sum(g.transpose(grad, to_last(rank)), range(rank - 1))]
