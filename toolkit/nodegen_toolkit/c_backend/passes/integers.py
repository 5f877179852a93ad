"""Turns integer products into ones of uint8 by int8 with no zero points, and exact corrections.

The sum of `(a - a_zero) * (b - b_zero)` is that of `a * b`, less `a_zero` times the sum of
`b - b_zero`, less `b_zero` times the sum of `a`. With constant weights, the first is a bias.
"""

import math
from collections.abc import Sequence

import numpy as np

from nodegen_c_ops import GraphBuilder
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import BroadcastNode, ConvolutionIntegerNode, MatMulIntegerNode
from nodegen_runtime import Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.opsets.conditions import is_number, uniform
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.planners.convolutions import Geometry

_SHIFTS = {"uint8": 128, "int8": -128}
"""What is added to a byte, and to its zero point, on its way from the other type to this one."""


def _shifted(g: GraphBuilder, value: Value, dtype: str, result: str | None = None) -> Value:
    """Move bytes into the range of `dtype`. They are given in the type `result`, or in `dtype`."""
    shift, result = 0 if value.dtype == dtype else _SHIFTS[dtype], result or dtype
    if value.dtype == result:
        return value
    if (array := payload(value)) is not None:
        return g.constant(value.node.name, (array.astype(np.int16) + shift).astype(result))
    return g.convert_to(g.add(g.convert_to(value, "int32"), shift), result)


def _unspread(g: GraphBuilder, zeros: Value) -> Value:
    """Zero points in their smallest form: before a Broadcast, or as one number if all agree."""
    if isinstance(zeros.node, BroadcastNode) and zeros.node.predicate is None:
        return zeros.node.input
    number = uniform(zeros)
    return zeros if number is None else g.scalar(number, zeros.dtype)


def _sum(g: GraphBuilder, value: Value, axes: Sequence[int], *, keepdims: bool) -> Value:
    if (array := payload(value)) is not None:
        return g.constant("sums", array.sum(tuple(axes), np.int32, keepdims=keepdims))
    return g.sum(g.convert_to(value, "int32"), axes, keepdims)


def _less_left_zero(g: GraphBuilder, sums: Value, zero: Value, weight_sums: Value) -> Value:
    return sums if is_number(zero, 0) else g.add(sums, g.mul(g.neg(zero), weight_sums))


def matmul(g: GraphBuilder, node: MatMulIntegerNode) -> Value:
    left, right = _shifted(g, node.lhs, "uint8"), _shifted(g, node.rhs, "int8")
    left_zero = _shifted(g, _unspread(g, node.lhs_zero), "uint8", "int32")
    right_zero = _shifted(g, _unspread(g, node.rhs_zero), "int8", "int32")
    sums = g.c_matmul(left, right, steps=ScalarProgram(), name=node.name)
    column_sums = _sum(g, right, [-2], keepdims=right.ndim > 2)
    if not is_number(right_zero, 0):
        if right_zero.ndim > 1:
            right_zero = g.reshape(right_zero, [*right_zero.shape[:-1], 1, right_zero.shape[-1]])
        sums = g.sub(sums, g.mul(_sum(g, left, [-1], keepdims=True), right_zero))
        column_sums = g.sub(column_sums, g.mul(right_zero, g.splat([], left.shape[-1], "int32")))
    if left_zero.ndim:
        left_zero = g.reshape(left_zero, [*left_zero.shape, 1])
    sums = _less_left_zero(g, sums, left_zero, column_sums)
    return sums if same(sums.shape, node.result.shape) else g.broadcast(sums, node.result.shape)


def convolution(g: GraphBuilder, node: ConvolutionIntegerNode) -> Value:
    """Rewrite an integer convolution. Its pads hold the zero point, and need no correction."""
    input, pad = (_shifted(g, each, "uint8") for each in (node.input, node.input_zero))
    filter, shape = _shifted(g, node.filter, "int8"), node.result.shape
    zeros = _shifted(g, node.filter_zero, "int8", "int32")
    window = {name: each for name, each in node.members.items() if name != "layout"}

    def convolved(filter: Value, name: str | None = None) -> Value:
        return g.c_convolution(input, filter, [], pad, steps=ScalarProgram(), **window, name=name)

    weight_sums = _sum(g, filter, range(1, filter.ndim), keepdims=False)
    weight_sums = g.sub(
        weight_sums, g.mul(zeros, g.splat([], math.prod(filter.shape[1:]), "int32"))
    )
    if Geometry.of(input.shape, filter.shape, node.members).is_depthwise:
        column = g.reshape(zeros, [-1] + [1] * (filter.ndim - 1))
        sums = convolved(g.sub(g.convert_to(filter, "int32"), column), node.name)
    else:
        sums = convolved(filter, node.name)
        if not is_number(zeros, 0):
            ones = g.constant("ones", np.ones((node.group, *filter.shape[1:]), np.int8))
            window_sums = convolved(ones)
            if node.group > 1:
                groups = np.arange(shape[-1]) // (shape[-1] // node.group)
                window_sums = g.gather(window_sums, g.constant("groups", groups), -1)
            sums = g.sub(sums, g.mul(window_sums, zeros))
    return _less_left_zero(g, sums, _shifted(g, pad, "uint8", "int32"), weight_sums)
