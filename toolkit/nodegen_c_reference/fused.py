"""The type rules of the C backend's ops, and NumPy kernels that the C can be checked against."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import (
    BatchedReduceAddInst,
    BatchedReduceMaxInst,
    BatchedReduceMeanInst,
    BatchedReduceMinInst,
    ConvolutionInst,
    ConvolutionIntegerInst,
    ConvolutionNode,
    MatMulInst,
    MatMulIntegerInst,
    SoftMaxInst,
)
from nodegen_runtime import Instruction, PlaceholderNode, TensorType
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.graph.signature import broadcast_shapes, require
from nodegen_runtime.tensor import ANY, FLOAT, NUMBER, Array, DType, Shape
from nodegen_standard.functions import broadcasts_to, convolution_scratch, reduced

LEVEL_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
_RIGHT_SIDES = {
    "float32": ("float32", "float16", "bfloat16"),
    "bfloat16": ("float32", "bfloat16"),
    "uint8": ("int8",),
}
REDUCTION_OF_MODE: dict[str, type[Instruction]] = {
    "sum": BatchedReduceAddInst,
    "mean": BatchedReduceMeanInst,
    "max": BatchedReduceMaxInst,
    "min": BatchedReduceMinInst,
}
_PLAIN_CONVOLUTION = {"layout": "NHWC", "fused_activation": "none", "fused_activation_args": ()}


class Strided(NamedTuple):
    """A view of a tensor, counted in elements. As an op's member it is one flat list."""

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


def _formula_type(
    steps: ScalarProgram, given: Sequence[DType], arguments: Sequence[TensorType], shape: Shape
) -> TensorType:
    """The result's type, for a formula whose inputs are the `given` ones and then `arguments`."""
    for operand in arguments:
        require(broadcasts_to(operand.shape, shape), f"arguments that broadcast to {list(shape)}")
    return TensorType(steps.term_for([*given, *(each.dtype for each in arguments)]).dtype, shape)


def _product_shape(left: Shape, right: Shape) -> Shape:
    batch = broadcast_shapes(left[:-2], right[:-2])
    require(batch is not None and left[-1] == right[-2], "matrices that can be multiplied")
    return (*(batch or ()), left[-2], right[-1])


def flipped(shape: Shape, flip: bool) -> Shape:
    """Sizes or strides, with the last two swapped if `flip`."""
    return (*shape[:-2], shape[-1], shape[-2]) if flip else shape


def sums_dtype(left: DType) -> DType:
    return np.dtype(np.int32) if left.kind == "u" else FLOAT32


def loop_type(arguments: Sequence[TensorType], *, steps: ScalarProgram, shape: Shape) -> TensorType:
    return _formula_type(steps, [], arguments, shape)


def loop(result: Array, arguments: Sequence[Array], *, steps: ScalarProgram, **_: Any) -> None:
    result[...] = steps.evaluate(arguments)


def reduce_type(
    arguments: Sequence[TensorType],
    *,
    steps: ScalarProgram,
    shape: Shape,
    axes: Shape,
    keepdims: bool,
    mode: str,
) -> TensorType:
    dtype = _formula_type(steps, [], arguments, shape).dtype
    allowed = {"sum": NUMBER, "mean": FLOAT}.get(mode, ANY)
    require(dtype in allowed, f"a formula whose values have a {mode}")
    return TensorType(dtype, reduced(shape, axes, keepdims))


def reduce(
    result: Array,
    arguments: Sequence[Array],
    *,
    steps: ScalarProgram,
    shape: Shape,
    mode: str,
    **members: Any,
) -> None:
    values = np.broadcast_to(steps.evaluate(arguments), shape)
    REDUCTION_OF_MODE[mode].numpy_kernel(result, values, **members)


def _check_factors(left: DType, right: DType) -> None:
    require(
        right.name in _RIGHT_SIDES[left.name], f"factors that go together, not {left} and {right}"
    )


def _as_floats(left: Array, right: Array) -> tuple[Array, Array]:
    """Both sides as float32, after the right has been rounded to the type of the left."""
    rounded = right.astype(left.dtype, copy=False)
    return left.astype(FLOAT32, copy=False), rounded.astype(FLOAT32, copy=False)


def matmul_type(
    lhs: TensorType,
    rhs: TensorType,
    arguments: Sequence[TensorType],
    scale: TensorType | None,
    zero_point: TensorType | None,
    *,
    steps: ScalarProgram,
    transpose_lhs: bool,
    transpose_rhs: bool,
    block_size: int,
) -> TensorType:
    right = flipped(rhs.shape, transpose_rhs)
    shape = _product_shape(flipped(lhs.shape, transpose_lhs), right)
    if block_size:
        is_levels = lhs.dtype == FLOAT32 and rhs.dtype.name in LEVEL_BITS and rhs.ndim == 2
        require(is_levels, "float32 by a matrix of levels, for a block size")
        blocks = (right[1], -(-right[0] // block_size))
        fits = (scale, zero_point) == (TensorType(FLOAT32, blocks), TensorType(rhs.dtype, blocks))
        require(fits, "a scale and a zero point for each column and block")
    else:
        require(scale is zero_point is None, "a block size, for a scale or a zero point")
        _check_factors(lhs.dtype, rhs.dtype)
    return _formula_type(steps, [sums_dtype(lhs.dtype)], arguments, shape)


def matmul(
    result: Array,
    lhs: Array,
    rhs: Array,
    arguments: Sequence[Array],
    scale: Array | None,
    zero_point: Array | None,
    *,
    steps: ScalarProgram,
    transpose_lhs: bool,
    transpose_rhs: bool,
    block_size: int,
) -> None:
    lhs, rhs = lhs.mT if transpose_lhs else lhs, rhs.mT if transpose_rhs else rhs
    if scale is not None and zero_point is not None:
        blocks = np.arange(len(rhs)) // block_size
        rhs = (rhs.astype(FLOAT32) - zero_point.astype(FLOAT32).T[blocks]) * scale.T[blocks]
    sums = np.empty(result.shape, sums_dtype(lhs.dtype))
    if sums.dtype == FLOAT32:
        MatMulInst.numpy_kernel(
            sums, *_as_floats(lhs, rhs), transpose_lhs=False, transpose_rhs=False
        )
    else:
        MatMulIntegerInst.numpy_kernel(
            sums, lhs, rhs, np.zeros(1, lhs.dtype), np.zeros(1, rhs.dtype)
        )
    result[...] = steps.evaluate([sums, *arguments])


def convolution_type(
    input: TensorType,
    filter: TensorType,
    arguments: Sequence[TensorType],
    pad: TensorType | None,
    *,
    steps: ScalarProgram,
    may_round: bool,
    **window: Any,
) -> TensorType:
    operands = [
        PlaceholderNode("x", TensorType(FLOAT32, each.shape)).result for each in (input, filter)
    ]
    shape = ConvolutionNode([*operands, None], window | _PLAIN_CONVOLUTION).result.shape
    if input.dtype.kind == "u" and filter.dtype == np.int32:
        is_depthwise = 1 < window["group"] == input.shape[-1] == shape[-1]
        require(is_depthwise, "a depthwise convolution, for a filter of int32")
    else:
        _check_factors(input.dtype, filter.dtype)
    require(pad is None or input.dtype == pad.dtype, "an input of uint8, for a pad")
    return _formula_type(steps, [sums_dtype(input.dtype)], arguments, shape)


def convolution(
    result: Array,
    input: Array,
    filter: Array,
    arguments: Sequence[Array],
    pad: Array | None,
    *,
    steps: ScalarProgram,
    may_round: bool,
    **window: Any,
) -> None:
    sums = np.empty(result.shape, sums_dtype(input.dtype))
    if sums.dtype == FLOAT32:
        size = convolution_scratch(
            TensorType(FLOAT32, input.shape), filter.shape, **window, layout="NHWC"
        )
        work = np.empty(size, np.uint8)
        ConvolutionInst.numpy_kernel(
            sums, *_as_floats(input, filter), None, work, **window, layout="NHWC"
        )
    else:
        # With `pad` as the input's zero point the pads count as zeros, and it is added back after.
        pad = np.zeros((), input.dtype) if pad is None else pad
        zeros = np.zeros(len(filter), filter.dtype)
        ConvolutionIntegerInst.numpy_kernel(
            sums, input, filter, pad, zeros, **window, layout="NHWC"
        )
        sums += pad * filter.sum(tuple(range(1, filter.ndim)), np.int32)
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
    result_steps: ScalarProgram,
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
    score_dtype = _formula_type(steps, [FLOAT32], arguments, scores).dtype
    weight_dtype = weight_steps.term_for([FLOAT32]).dtype
    require(score_dtype == weight_dtype == FLOAT32, "scores and weights of float32")
    is_valid = sorted(perm) == list(range(len(shape))) and perm[-1] == len(shape) - 1
    require(is_valid, "a permutation that keeps the last axis")
    return TensorType(result_steps.term_for([FLOAT32]).dtype, [shape[axis] for axis in perm])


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
    result_steps: ScalarProgram,
    perm: Shape,
) -> None:
    products = Strided.of(query_view).over(query) * scale @ Strided.of(key_view).over(key)
    weights = np.empty_like(products)
    SoftMaxInst.numpy_kernel(
        weights, np.broadcast_to(steps.evaluate([products, *arguments]), products.shape), axis=-1
    )
    weights[...] = weight_steps.evaluate([weights])
    sums = weights @ Strided.of(value_view).over(value)
    result[...] = result_steps.evaluate([sums.transpose(perm)])
