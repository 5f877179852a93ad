"""The type rule, the NumPy kernel and the rewrites that the C backend's training.yaml names."""

from typing import Any

import numpy as np

from nodegen_ops import ConvolutionGradNode, GraphBuilder, MaxPoolGradNode
from nodegen_runtime import TensorType, Value
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import Array
from nodegen_standard.functions import Window, convolution_gradients, to_first, to_last, window


def filter_gradient_type(
    input: TensorType, grad: TensorType, *, group: int, shares: int, **members: Any
) -> TensorType:
    channels, outputs = input.shape[-1], grad.shape[-1]
    require(input.ndim > 2, "at least one spatial axis")
    require(group > 0 and channels % group == outputs % group == 0, "a group that divides channels")
    win = window(input.shape[1:-1], **members)
    require(grad.shape[1:-1] == win.counts, f"a gradient for {list(win.counts)} positions")
    require(shares > 0 and input.shape[0] % shares == 0, "shares that divide the batch")
    return TensorType(
        FLOAT32, (shares * win.kernels[0], *win.kernels[1:], channels // group, outputs)
    )


def filter_gradient(
    result: Array, input: Array, grad: Array, *, shares: int, **members: Any
) -> None:
    for arrays in zip(*(np.split(each, shares) for each in (result, input, grad)), strict=True):
        _gradient_of_share(*arrays, **members)


def _gradient_of_share(
    result: Array, input: Array, grad: Array, *, group: int, **members: Any
) -> None:
    win = window(input.shape[1:-1], **members)
    if not (result.size and grad.size):
        result[...] = 0
        return
    windows = win.unfold(np.pad(input, win.margins))
    depth, outputs = result.shape[-2:]
    slopes = grad.reshape(-1, group, outputs // group).transpose(1, 0, 2).astype(np.float64)
    for tap in np.ndindex(*win.kernels):
        index: Any = (..., *tap, slice(None))
        met = windows[index].reshape(-1, group, depth).transpose(1, 2, 0)
        result[tap] = (met @ slopes).transpose(1, 0, 2).reshape(depth, outputs)


def split_convolution_gradient(g: Any, node: ConvolutionGradNode) -> list[Value | None] | None:
    """Lower the gradient with a CFilterGradient. `g` is the builder of `nodegen_c_ops`."""

    def of_filter(input: Value, grad: Value, win: Window) -> Value:
        members = (win.kernels, node.strides, node.pads, node.dilations, node.group)
        taps_first: Value = g.c_filter_gradient(input, grad, *members)
        return taps_first

    return convolution_gradients(g, node, of_filter) if node.input.dtype == FLOAT32 else None


def channels_last_max_pool_gradient(g: GraphBuilder, node: MaxPoolGradNode) -> Value | None:
    first = node.forward_node()
    if node.layout != "NCHW" or node.input.dtype != FLOAT32 or not first.is_equal(node.argmax.node):
        return None
    last = to_last(node.input.ndim)
    members = node.members | {"layout": "NHWC"}
    pool = g.create(type(first), [g.transpose(node.input, last)], members)
    grads = [g.transpose(node.result_grad, last), g.splat(pool.results[1].shape, 0, "int64")]
    moved = g.function.add(MaxPoolGradNode.of(pool, grads))
    return g.transpose(moved.input_grad, to_first(node.input.ndim))
