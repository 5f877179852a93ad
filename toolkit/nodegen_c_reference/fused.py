"""The type rules of the C backend's ops, and NumPy kernels that the C can be checked against."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_c_reference.scalar import FLOAT32, TRUTH, ScalarProgram, can_load
from nodegen_ops import ConvolutionInst, ConvolutionNode, MatMulInst, SoftMaxInst
from nodegen_runtime import PlaceholderNode, TensorType
from nodegen_runtime.opdef import Array, DType, require
from nodegen_runtime.standard import broadcasts_to, convolution_scratch
from nodegen_runtime.tooling import Shape, broadcast_shapes

_PLAIN_CONVOLUTION = {"layout": "NHWC", "fused_activation": "none", "fused_activation_args": ()}


class Strided(NamedTuple):
    """Some elements of a tensor, counted in elements. As a member it is one flat list."""

    start: int
    shape: Shape
    strides: Shape

    @staticmethod
    def of(member: Sequence[int]) -> "Strided":
        rank = len(member) // 2
        return Strided(member[0], tuple(member[1 : 1 + rank]), tuple(member[1 + rank :]))

    @property
    def member(self) -> Shape:
        return (self.start, *self.shape, *self.strides)

    def over(self, array: Array) -> Array:
        strides = [stride * array.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(array.reshape(-1)[self.start :], self.shape, strides)


def _check_formula(
    steps: ScalarProgram, given: int, arguments: Sequence[TensorType], shape: Shape
) -> None:
    require(steps.input_count <= given + len(arguments), "a formula over the given inputs")
    for operand in arguments:
        require(can_load(operand.dtype), f"float32, integer or bool arguments, found {operand}")
        require(broadcasts_to(operand.shape, shape), f"arguments that broadcast to {list(shape)}")


def _product_shape(left: Shape, right: Shape) -> Shape:
    batch = broadcast_shapes(left[:-2], right[:-2])
    require(batch is not None and left[-1] == right[-2], "matrices that can be multiplied")
    return (*(batch or ()), left[-2], right[-1])


def flipped(shape: Shape, flip: bool) -> Shape:
    """Sizes or strides, with the last two swapped if `flip`."""
    return (*shape[:-2], shape[-1], shape[-2]) if flip else shape


def loop_type(
    arguments: Sequence[TensorType], *, steps: ScalarProgram, shape: Shape, dtype: DType
) -> TensorType:
    require(dtype in (FLOAT32, TRUTH), "a float32 or bool result")
    _check_formula(steps, 0, arguments, shape)
    return TensorType(dtype, shape)


def loop(result: Array, arguments: Sequence[Array], *, steps: ScalarProgram, **_: Any) -> None:
    result[...] = steps.evaluate(arguments)


def matmul_type(
    lhs: TensorType,
    rhs: TensorType,
    arguments: Sequence[TensorType],
    *,
    steps: ScalarProgram,
    transpose_lhs: bool,
    transpose_rhs: bool,
) -> TensorType:
    shape = _product_shape(flipped(lhs.shape, transpose_lhs), flipped(rhs.shape, transpose_rhs))
    _check_formula(steps, 1, arguments, shape)
    return TensorType(FLOAT32, shape)


def matmul(
    result: Array,
    lhs: Array,
    rhs: Array,
    arguments: Sequence[Array],
    *,
    steps: ScalarProgram,
    transpose_lhs: bool,
    transpose_rhs: bool,
) -> None:
    sums = np.empty_like(result)
    MatMulInst.numpy_kernel(
        sums, lhs, rhs, transpose_lhs=transpose_lhs, transpose_rhs=transpose_rhs
    )
    result[...] = steps.evaluate([sums, *arguments])


def convolution_type(
    input: TensorType,
    filter: TensorType,
    arguments: Sequence[TensorType],
    *,
    steps: ScalarProgram,
    **window: Any,
) -> TensorType:
    operands = [
        PlaceholderNode(name, type).result for name, type in (("input", input), ("filter", filter))
    ]
    result = ConvolutionNode([*operands, None], window | _PLAIN_CONVOLUTION).result.type
    _check_formula(steps, 1, arguments, result.shape)
    return result


def convolution(
    result: Array,
    input: Array,
    filter: Array,
    arguments: Sequence[Array],
    *,
    steps: ScalarProgram,
    **window: Any,
) -> None:
    size = convolution_scratch(
        TensorType(FLOAT32, input.shape), filter.shape, **window, layout="NHWC"
    )
    sums, work = np.empty_like(result), np.empty(size, np.uint8)
    ConvolutionInst.numpy_kernel(sums, input, filter, None, work, **window, layout="NHWC")
    result[...] = steps.evaluate([sums, *arguments])


def attention_type(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    arguments: Sequence[TensorType],
    *,
    query_view: Shape,
    key_view: Shape,
    value_view: Shape,
    scale: float,
    steps: ScalarProgram,
    weight_steps: ScalarProgram,
    perm: Shape,
) -> TensorType:
    shapes = []
    for tensor, member in ((query, query_view), (key, key_view), (value, value_view)):
        require(len(member) >= 5 and len(member) % 2 == 1, "views of at least two axes")
        start, shape, strides = Strided.of(member)
        reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        is_dense = all(stride or size == 1 for size, stride in zip(shape, strides, strict=True))
        require(0 not in shape and is_dense, "views that are neither empty nor broadcast")
        require(start + reach < tensor.size, "views inside their inputs")
        shapes.append(shape)
    scores = _product_shape(shapes[0], shapes[1])
    shape = _product_shape(scores, shapes[2])
    require(shape[:-1] == scores[:-1], "no more heads of values than of scores")
    _check_formula(steps, 1, arguments, scores)
    _check_formula(weight_steps, 1, (), scores)
    is_valid = sorted(perm) == list(range(len(shape))) and perm[-1] == len(shape) - 1
    require(is_valid, "a permutation that keeps the last axis")
    return TensorType(FLOAT32, [shape[axis] for axis in perm])


def attention(
    result: Array,
    query: Array,
    key: Array,
    value: Array,
    arguments: Sequence[Array],
    *,
    query_view: Shape,
    key_view: Shape,
    value_view: Shape,
    scale: float,
    steps: ScalarProgram,
    weight_steps: ScalarProgram,
    perm: Shape,
) -> None:
    products = Strided.of(query_view).over(query) @ Strided.of(key_view).over(key) * scale
    weights = np.empty_like(products)
    SoftMaxInst.numpy_kernel(
        weights, np.broadcast_to(steps.evaluate([products, *arguments]), products.shape), axis=-1
    )
    weights[...] = weight_steps.evaluate([weights])
    result[...] = (weights @ Strided.of(value_view).over(value)).transpose(perm)
