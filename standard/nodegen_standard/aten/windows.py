"""Convolutions, pools and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_standard.aten.arguments import for_each_axis
from nodegen_standard.aten.gradients import pulled_back

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder

Numbers = Sequence[int]


def convolution(
    g: GraphBuilder,
    result: Any,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    transposed: bool,
    output_padding: Numbers,
    groups: int,
) -> Value:
    strides, pads, dilations, longer = (
        for_each_axis(each, input.ndim - 2) for each in (stride, padding, dilation, output_padding)
    )
    if transposed:
        return g.conv_transpose(input, weight, bias, strides, pads * 2, dilations, groups, longer)
    return g.convolution(input, weight, bias, strides, pads * 2, dilations, groups)


def convolution_backward(
    g: GraphBuilder, result: Any, grad_output: Value, input: Value, weight: Value, *more: Any
) -> list[Value]:
    _, *members, _ = more
    input, weight = g.detach(input), g.detach(weight)
    forward = convolution(g, result, input, weight, None, *members)
    bias = g.sum(grad_output, [0, *range(2, grad_output.ndim)])
    return [*pulled_back(g, forward, grad_output, [input, weight]), bias]


def _planes(g: GraphBuilder, value: Value, rank: int) -> Value:
    """The tensor with a batch, which PyTorch lets a pool's input leave out."""
    return value if value.ndim == rank + 2 else g.reshape(value, [1, *value.shape])


def _rank_of(operator: str) -> int:
    return int(operator[operator.index("d", operator.index("pool")) - 1])


def max_pool(
    g: GraphBuilder,
    result: Any,
    self: Value,
    kernel_size: Numbers,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    ceil_mode: bool,
    operator: str,
) -> list[Value]:
    rank = _rank_of(operator)
    kernels, strides, pads, dilations = (
        for_each_axis(each, rank)
        for each in (kernel_size, stride or kernel_size, padding, dilation)
    )
    most, places = g.max_pool(
        _planes(g, self, rank), kernels, strides, pads * 2, dilations, ceil_mode
    )
    return [most, g.remainder(places, math.prod(self.shape[-rank:]))]


def avg_pool(
    g: GraphBuilder,
    result: Any,
    self: Value,
    kernel_size: Numbers,
    stride: Numbers,
    padding: Numbers,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    operator: str,
) -> Value:
    rank = _rank_of(operator)
    kernels, strides, pads = (
        for_each_axis(each, rank) for each in (kernel_size, stride or kernel_size, padding)
    )
    planes = _planes(g, self, rank)
    if divisor_override is None:
        return g.avg_pool(
            planes, kernels, strides, pads * 2, (), ceil_mode, "NCHW", count_include_pad
        )
    # With zeros under every window, each mean is the sum over the whole kernel.
    padded = g.pad(
        planes, [0, 0, *pads, 0, 0, *(p + s for p, s in zip(pads, strides, strict=True))]
    )
    means = g.avg_pool(padded, kernels, strides)
    means = g.slice(means, [0] * means.ndim, [*means.shape[:2], *result.shape[-rank:]])
    return g.mul(means, math.prod(kernels) / divisor_override)


def adaptive_max_pool(
    g: GraphBuilder, result: Any, self: Value, output_size: Numbers
) -> list[Value]:
    """Gathers each cell. A short one repeats its last element."""
    rank, sizes = len(output_size), self.shape[-len(output_size) :]
    places = np.zeros([1] * 2 * rank, np.int64)
    for axis, (size, count) in enumerate(zip(map(int, sizes), map(int, output_size), strict=True)):
        cells = np.arange(count)[:, None]
        starts, ends = cells * size // count, -(-(cells + 1) * size // count)
        own = np.minimum(starts + np.arange((ends - starts).max()), ends - 1)
        others = [each for each in range(2 * rank) if each % rank != axis]
        places = places * size + np.expand_dims(own, others)
    table = g.constant("places", places.reshape(*output_size, -1))
    held = g.gather(g.reshape(self, [*self.shape[:-rank], math.prod(sizes)]), table, -1)
    best = g.argmax(held, -1, True)
    return [g.gather_elements(each, best, -1) for each in (held, g.broadcast(table, held.shape))]


def upsample(
    g: GraphBuilder,
    result: Any,
    self: Value | None,
    input: Value,
    output_size: Numbers | None,
    align_corners: bool | None,
    *more: Any,
) -> Value:
    *each_scale, scale_factors, operator = more
    image = self or input
    factors = scale_factors or [each for each in each_scale if each]
    scales = [1, 1, *factors] if len(factors) == image.ndim - 2 and not align_corners else []
    members: dict[str, Any] = {"scales": scales, "coordinates": "half_pixel"}
    if "nearest_exact" in operator:
        members |= {"rounding": "round_prefer_ceil"}
    elif "nearest" in operator:
        members |= {"coordinates": "asymmetric", "rounding": "floor"}
    else:
        members |= {"mode": "cubic" if "cubic" in operator else "linear"}
        members |= {"coordinates": "align_corners"} if align_corners else {}
        members |= {"antialias": True, "exclude_outside": True} if operator.endswith("_aa") else {}
    require(not (align_corners and "antialias" in members), "no `align_corners` with `antialias`")
    return g.interpolate(image, result.shape, **members)
