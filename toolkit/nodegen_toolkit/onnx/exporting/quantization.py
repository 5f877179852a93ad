"""Quantize, Dequantize and the integer products, in the forms that runtimes know."""

import math
from typing import Any

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import is_real, working_dtype
from nodegen_standard.functions import lifted
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter, known, source_of
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported
from nodegen_toolkit.onnx.exporting.windows import channels_first, in_layout, with_fixed_pads

_Plain = ops.QuantizeNode | ops.DequantizeNode
_Blocked = ops.QuantizeBlocksNode | ops.DequantizeBlocksNode


def _as_shape(
    c: Context, value: Value, full: tuple[int, ...], shape: tuple[int, ...], shares: bool = False
) -> Symbol:
    """A scale or zero point, broadcast to `full` and then reshaped to `shape`.

    Runtimes look for a parameter among the initializers, and may change it. So it gets one of its
    own, unless it `shares` that of weights which several nodes read.
    """
    array = known(value)
    if array is not None and not (shares and shape):
        return c.constant(np.broadcast_to(array, full).reshape(shape), name=source_of(value).name)
    if same(value.shape, tuple(shape)):
        return c[value]
    is_whole = same(value.size, math.prod(full))
    return c.reshape(c[value] if is_whole else c.op("Expand", c[value], c.ints(full)), shape)


def _are_shared_weights(levels: Value) -> bool:
    """Whether several nodes read a constant of levels, or its transpose."""
    source = levels.node.input if isinstance(levels.node, ops.TransposeNode) else levels
    readers = [user for user in levels.users if isinstance(user, _Plain | _Blocked)]
    return len(readers) > 1 and levels.ndim > 1 and payload(source) is not None


def _own_copy(c: Context, tensor: Symbol) -> Symbol:
    """All of a constant, by a Slice that is like no other, so that a runtime folds it by itself.

    With `session.x64quantprecision`, onnxruntime fails on int8 constants that have two readers.
    """
    return c.op("Slice", tensor, c.ints([0]), c.ints([2**31 + len(c.nodes)]))


def _is_zero(value: Value) -> bool:
    array = known(value)
    return array is not None and not array.astype(np.float32).any()


def _linear(
    c: Context, node: _Plain | _Blocked, x: Symbol, scale: Symbol, zero: Symbol, **attributes: Any
) -> Symbol:
    quantizes = isinstance(node, ops.QuantizeNode | ops.QuantizeBlocksNode)
    op_type = "QuantizeLinear" if quantizes else "DequantizeLinear"
    inputs: list[Symbol | None] = [x, scale, zero]
    if quantizes and not node.members["rounds_quotient"]:
        inputs[:2] = (c.cast(each, working_dtype(each.dtype)) for each in (x, scale))
    if not c.takes(op_type, inputs):
        raise Unsupported(f"{op_type} does not take these element types")
    if (is_real(zero.dtype) or zero.dtype == np.int32) and not _is_zero(node.zero_point):
        raise Unsupported(f"runtimes ignore a zero point of {zero.dtype.name}")
    is_bulky = "block_size" in attributes or zero.dtype == np.int32
    if not quantizes and is_bulky and _is_zero(node.zero_point):
        inputs.pop()
    if quantizes and not node.members["saturate"]:
        attributes["saturate"] = 0
    return c.add(op_type, inputs, [node.result.dtype], **attributes)[0]


def per_tensor_or_axis(c: Context, node: _Plain) -> Symbol:
    parameters, shape = (node.scale, node.zero_point), node.input.shape
    full = lifted(np.broadcast_shapes(*(each.shape for each in parameters)), len(shape))
    varying = [axis for axis, size in enumerate(full) if not same(size, 1)]
    shared = [axis for axis, size in enumerate(full) if not same(size, shape[axis])]
    if varying and isinstance(node, ops.DequantizeNode) and _is_fused_wrongly(node, varying):
        return _as_rows(c, node, full, varying)
    if len(varying) <= 1:
        flat = tuple(full[axis] for axis in varying)
        how = {"axis": varying[0]} if varying else {}
    elif len(shared) == 1:
        flat, how = full, {"axis": shared[0], "block_size": shape[shared[0]]}
    else:
        raise Unsupported("ONNX has no scales of this shape")
    return _with_parameters(c, node, c[node.input], full, flat, **how)


def _with_parameters(
    c: Context, node: _Plain, x: Symbol, full: tuple[int, ...], flat: tuple[int, ...], **how: int
) -> Symbol:
    """The node's op on `x`, with parameters that are broadcast to `full` and reshaped to `flat`."""
    shares = _are_shared_weights(node.input)
    scale, zero = (_as_shape(c, each, full, flat, shares) for each in (node.scale, node.zero_point))
    if shares and x.dtype == np.int8:
        x, zero = _own_copy(c, x), _own_copy(c, zero) if flat else zero
    return _linear(c, node, x, scale, zero, **how)


def _is_fused_wrongly(node: ops.DequantizeNode, varying: list[int]) -> bool:
    """Whether a product reads it that onnxruntime would fuse into a kernel without such scales.

    Those kernels have a scale for each column of a matrix on the right, and no others.
    """
    value = node.result
    moved = [user.result for user in value.users if isinstance(user, ops.TransposeNode)]
    return any(
        value.ndim > 2
        or user.inputs[0] is each
        or varying != [int((each is value) != user.members.get("transpose_rhs", False))]
        for each in (value, *moved)
        for user in each.users
        if isinstance(user, ops.MatMulNode | ops.FullyConnectedNode) and each in user.inputs[:2]
    )


def _as_rows(
    c: Context, node: ops.DequantizeNode, full: tuple[int, ...], varying: list[int]
) -> Symbol:
    """Dequantize a matrix with a row for each scale, and then give it the node's shape."""
    shape, count = node.input.shape, math.prod(full)
    perm = [*varying, *(axis for axis in range(len(shape)) if axis not in varying)]
    rows = c.reshape(c.transpose(c[node.input], perm), [count, node.input.size // count])
    real = _with_parameters(c, node, rows, full, (count,), axis=0)
    return c.transpose(c.reshape(real, [shape[axis] for axis in perm]), np.argsort(perm).tolist())


def per_block(c: Context, node: _Blocked) -> Symbol:
    shape = node.scale.shape
    if same(node.scale.size, 1):
        # Runtimes take a single scale to be for the whole tensor.
        scale, zero = (_as_shape(c, each, shape, ()) for each in (node.scale, node.zero_point))
        return _linear(c, node, c[node.input], scale, zero)
    shares, parameters = _are_shared_weights(node.input), (node.scale, node.zero_point)
    scale, zero = (_as_shape(c, each, shape, shape, shares) for each in parameters)
    how = {"axis": node.axis % len(shape), "block_size": node.block_size}
    return _linear(c, node, c[node.input], scale, zero, **how)


def _one_zero_point(c: Context, zeros: Value) -> Symbol | None:
    """The scalar that all of some zero points are known to equal."""
    array, source = known(zeros), source_of(zeros)
    if array is not None and array.size and (array == array.flat[0]).all():
        return c.constant(array.flat[0])
    return c.reshape(c[source], []) if same(source.size, 1) else None


def _as_bytes_like(c: Context, levels: Symbol, other: Value) -> Symbol:
    """Levels or zero points in the type of `other`, moved by 128 if that is not their own.

    On x86 without VNNI, onnxruntime's products of signed with unsigned bytes saturate.
    """
    if levels.dtype == other.dtype:
        return levels
    shift = c.constant(128 if other.dtype == np.uint8 else -128, "int32")
    return c.cast(c.op("Add", c.cast(levels, "int32"), shift), other.dtype)


def matmul_integer(c: Context, node: ops.MatMulIntegerNode) -> Symbol:
    """MatMulInteger if runtimes take these zero points, and else a MatMul of int32."""
    lhs_zero, rhs_zero = _one_zero_point(c, node.lhs_zero), _one_zero_point(c, node.rhs_zero)
    if rhs_zero is None and node.rhs.ndim == 2:
        rhs_zero = c[node.rhs_zero]
    if lhs_zero and rhs_zero and node.lhs_zero.ndim == node.rhs_zero.ndim == 1:
        rhs, rhs_zero = (_as_bytes_like(c, each, node.lhs) for each in (c[node.rhs], rhs_zero))
        return c.op("MatMulInteger", c[node.lhs], rhs, lhs_zero, rhs_zero)

    def centred(levels: Value, zeros: Value, axis: int) -> Symbol:
        lines = c.op("Unsqueeze", c.cast(c[zeros], "int32"), c.ints([axis]))
        return c.op("Sub", c.cast(c[levels], "int32"), lines)

    return c.op(
        "MatMul", centred(node.lhs, node.lhs_zero, -1), centred(node.rhs, node.rhs_zero, -2)
    )


def convolution_integer(c: Context, node: ops.ConvolutionIntegerNode) -> Symbol:
    if same(node.input.size * node.filter.size, 0):
        # onnxruntime leaves such a result uninitialized.
        return c.filled(node.result.shape, 0, node.result.dtype)
    x, filter = (channels_first(c, each, node.layout) for each in (node.input, node.filter))
    x, how = with_fixed_pads(c, x, node.members, c[node.input_zero])
    how, rank = how | {"group": node.group}, node.input.ndim
    filter = _as_bytes_like(c, filter, node.input)
    filter_zero = _one_zero_point(c, node.filter_zero)
    filter_zero = filter_zero and _as_bytes_like(c, filter_zero, node.input)
    sums = c.op("ConvInteger", x, filter, c[node.input_zero], filter_zero, **how)
    if filter_zero is None:
        # Runtimes lack a zero point for each channel, so its share is taken off afterwards.
        ones = c.op("Expand", c.constant(1, filter.dtype), c.op("Shape", filter))
        windows = c.op("ConvInteger", x, ones, c[node.input_zero], **how)
        zeros = c.cast(_as_bytes_like(c, c[node.filter_zero], node.input), "int32")
        zeros = c.reshape(zeros, [-1] + [1] * (rank - 2))
        sums = c.op("Sub", sums, c.op("Mul", windows, zeros))
    return in_layout(c, sums, rank, node.layout)


EXPORTERS: dict[type, OpExporter] = {
    ops.QuantizeNode: per_tensor_or_axis,
    ops.DequantizeNode: per_tensor_or_axis,
    ops.QuantizeBlocksNode: per_block,
    ops.DequantizeBlocksNode: per_block,
    ops.MatMulIntegerNode: matmul_integer,
    ops.ConvolutionIntegerNode: convolution_integer,
}
