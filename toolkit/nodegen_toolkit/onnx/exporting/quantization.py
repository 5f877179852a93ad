"""Quantize, Dequantize and the integer products, in the forms that runtimes know."""

from typing import Any

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Value
from nodegen_runtime.standard import lifted
from nodegen_runtime.tooling import is_real, working_dtype
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter, known, source_of
from nodegen_toolkit.onnx.exporting.graph import Tensor, Unsupported
from nodegen_toolkit.onnx.exporting.windows import channels_first, in_layout, placement

_Plain = ops.QuantizeNode | ops.DequantizeNode
_Blocked = ops.QuantizeBlocksNode | ops.DequantizeBlocksNode


def _as_shape(c: Context, value: Value, full: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """A scale or zero point, broadcast to `full` and then reshaped to `shape`.

    Runtimes look for a parameter among the initializers, and may change it, so none is shared.
    """
    array = known(value)
    if array is not None:
        return c.constant(np.broadcast_to(array, full).reshape(shape), name=source_of(value).name)
    is_whole = value.size == np.prod(full)
    return c.reshape(c[value] if is_whole else c.op("Expand", c[value], c.ints(full)), shape)


def _is_zero(value: Value) -> bool:
    array = known(value)
    return array is not None and not array.astype(np.float32).any()


def _linear(
    c: Context, node: _Plain | _Blocked, scale: Tensor, zero: Tensor, **attributes: Any
) -> Tensor:
    quantizes = isinstance(node, ops.QuantizeNode | ops.QuantizeBlocksNode)
    op_type = "QuantizeLinear" if quantizes else "DequantizeLinear"
    inputs: list[Tensor | None] = [c[node.input], scale, zero]
    if quantizes and not node.members["rounds_quotient"]:
        inputs[:2] = (c.cast(each, working_dtype(each.dtype)) for each in (c[node.input], scale))
    if not c.takes(op_type, inputs):
        raise Unsupported(f"{op_type} does not take these element types")
    if (is_real(zero.dtype) or zero.dtype == np.int32) and not _is_zero(node.zero_point):
        raise Unsupported(f"runtimes ignore a zero point of {zero.dtype.name}")
    if not quantizes and _is_zero(node.zero_point) and "block_size" in attributes:
        inputs.pop()
    if quantizes and not node.members["saturate"]:
        attributes["saturate"] = 0
    return c.add(op_type, inputs, [node.result.dtype], **attributes)[0]


def per_tensor_or_axis(c: Context, node: _Plain) -> Tensor:
    parameters, shape = (node.scale, node.zero_point), node.input.shape
    full = lifted(np.broadcast_shapes(*(each.shape for each in parameters)), len(shape))
    varying = [axis for axis, size in enumerate(full) if size != 1]
    shared = [axis for axis, size in enumerate(full) if size != shape[axis]]
    if len(varying) <= 1:
        flat = tuple(full[axis] for axis in varying)
        how = {"axis": varying[0]} if varying else {}
    elif len(shared) == 1:
        flat, how = full, {"axis": shared[0], "block_size": shape[shared[0]]}
    else:
        raise Unsupported("ONNX has no scales of this shape")
    scale, zero = (_as_shape(c, each, full, flat) for each in parameters)
    return _linear(c, node, scale, zero, **how)


def per_block(c: Context, node: _Blocked) -> Tensor:
    shape = node.scale.shape
    if node.scale.size == 1:
        raise Unsupported("runtimes take a single scale to be for the whole tensor")
    scale, zero = (_as_shape(c, each, shape, shape) for each in (node.scale, node.zero_point))
    return _linear(c, node, scale, zero, axis=node.axis % len(shape), block_size=node.block_size)


def _one_zero_point(c: Context, zeros: Value) -> Tensor | None:
    """The scalar that all of some zero points are known to equal."""
    array, source = known(zeros), source_of(zeros)
    if array is not None and array.size and (array == array.flat[0]).all():
        return c.constant(array.flat[0])
    return c.reshape(c[source], []) if source.size == 1 else None


def matmul_integer(c: Context, node: ops.MatMulIntegerNode) -> Tensor:
    """Runtimes lack a zero point for each row, and have one for each column of a matrix only."""
    lhs_zero, rhs_zero = _one_zero_point(c, node.lhs_zero), _one_zero_point(c, node.rhs_zero)
    if rhs_zero is None and node.rhs.ndim == 2:
        rhs_zero = c[node.rhs_zero]
    if lhs_zero and rhs_zero and node.lhs_zero.ndim == node.rhs_zero.ndim == 1:
        return c.op("MatMulInteger", c[node.lhs], c[node.rhs], lhs_zero, rhs_zero)

    def centred(levels: Value, zeros: Value, axis: int) -> Tensor:
        lines = c.op("Unsqueeze", c.cast(c[zeros], "int32"), c.ints([axis]))
        return c.op("Sub", c.cast(c[levels], "int32"), lines)

    return c.op(
        "MatMul", centred(node.lhs, node.lhs_zero, -1), centred(node.rhs, node.rhs_zero, -2)
    )


def convolution_integer(c: Context, node: ops.ConvolutionIntegerNode) -> Tensor:
    x, filter = (channels_first(c, each, node.layout) for each in (node.input, node.filter))
    how, rank = placement(node.members) | {"group": node.group}, node.input.ndim
    filter_zero = _one_zero_point(c, node.filter_zero)
    sums = c.op("ConvInteger", x, filter, c[node.input_zero], filter_zero, **how)
    if filter_zero is None:
        # Runtimes lack a zero point for each channel, so its share is taken off afterwards.
        ones = c.op("Expand", c.constant(1, filter.dtype), c.op("Shape", filter))
        windows = c.op("ConvInteger", x, ones, c[node.input_zero], **how)
        zeros = c.reshape(c.cast(c[node.filter_zero], "int32"), [-1] + [1] * (rank - 2))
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
