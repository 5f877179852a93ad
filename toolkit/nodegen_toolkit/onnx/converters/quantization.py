"""Linear quantization, and products of quantized tensors."""

from __future__ import annotations

import math

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.opdef import FLOAT, INT, DTypeLike, require
from nodegen_runtime.standard import EXACT, axis_index, reach
from nodegen_toolkit.onnx.converters.common import cast, fitted, is_narrow, reshape
from nodegen_toolkit.onnx.converters.images import filter_kernels
from nodegen_toolkit.onnx.converters.linalg import as_matrices, without_vector_axes
from nodegen_toolkit.onnx.converters.windows import window
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def quantize(g: GraphBuilder, steps: Value, zero: Value) -> Value:
    """Round a count of steps, add the zero point, and saturate to its type."""
    require(zero.dtype in INT and zero.dtype.itemsize <= 2, "a zero point of 8 or 16 bits")
    limits, whole = np.iinfo(zero.dtype), g.round(
        cast(g, steps, "float32") if is_narrow(steps.dtype) else steps
    )
    moved = g.add(whole, cast(g, zero, whole.dtype))
    return g.convert_to(g.clip(moved, limits.min, limits.max), zero.dtype)


def dequantize(
    g: GraphBuilder, x: Value, scale: Value, zero: Value | None, dtype: DTypeLike = "float32"
) -> Value:
    steps = cast(g, x, dtype)
    if zero:
        steps = g.sub(steps, cast(g, zero, dtype))
    return g.mul(steps, cast(g, scale, dtype))


def _spread(g: GraphBuilder, op: Operator, parameter: Value) -> Value:
    """A scale or zero point, per tensor, axis or block, as it broadcasts against the input."""
    x, axis, block = op[0], op.attr("axis", 1), op.attr("block_size", 0)
    if parameter.size == 1:
        return reshape(g, parameter, ())
    axis = axis_index(axis, x.ndim)
    size = x.shape[axis]
    if block <= 0:
        require(parameter.shape == (size,), f"one scale and zero point, or {size} of each")
        return reshape(g, parameter, [size] + [1] * (x.ndim - axis - 1))
    expected = [*x.shape[:axis], -(-size // block), *x.shape[axis + 1 :]]
    require(list(parameter.shape) == expected, f"scales and zero points of shape {expected}")
    return g.gather(parameter, op.constant(np.arange(size) // block), axis)


def quantize_linear(g: GraphBuilder, op: Operator) -> Outputs:
    op.ignore("saturate")  # It is for 8-bit floats.
    code, precision = op.attr("output_dtype"), op.attr("precision")
    zero = op.get(2) or g.scalar(0, dtype_of(code) if code else "uint8")
    require(not code or zero.dtype == dtype_of(code), "a zero point of output_dtype")
    dtype = dtype_of(precision) if precision else op[1].dtype
    # The type of the division is part of the op's meaning, but no integer is rounded unasked.
    is_exact = dtype not in FLOAT or (op[0].dtype in INT and not precision)
    x, scale = (cast(g, op[index], "float64" if is_exact else dtype) for index in range(2))
    return quantize(g, g.div(x, _spread(g, op, scale)), _spread(g, op, zero))


def dequantize_linear(g: GraphBuilder, op: Operator) -> Outputs:
    code, zero = op.attr("output_dtype"), op.get(2)
    work = "float32" if op[0].dtype.itemsize < 4 else "float64"
    result = dequantize(g, op[0], _spread(g, op, op[1]), zero and _spread(g, op, zero), work)
    return cast(g, result, dtype_of(code) if code else op[1].dtype)


def quantize_to_range(g: GraphBuilder, x: Value) -> tuple[Value, Value, Value]:
    """A tensor as uint8, with the scale and zero point that cover its range."""
    axes = range(x.ndim)
    low = g.minimum(g.amin(x, axes), 0)
    span = g.sub(g.maximum(g.amax(x, axes), 0), low)
    # ONNX's function body divides by zero for a tensor of zeros.
    scale = g.where(g.eq(span, 0), 1, g.div(span, 255))
    zero = quantize(g, g.div(g.neg(low), scale), g.scalar(0, "uint8"))
    return quantize(g, g.div(x, scale), zero), scale, zero


def _per_line(g: GraphBuilder, parameter: Value, matrix: Value, inner: int) -> Value:
    """A parameter with an entry for each row (`inner` is -1) or column (-2) of a matrix."""
    shape = list(matrix.shape)
    del shape[inner]
    if parameter.size == 1 or parameter.ndim == 1:
        return g.broadcast(reshape(g, parameter, [parameter.size]), shape[-1:])
    require(parameter.shape[inner] == 1, "a zero point and scale for each row or column")
    lines = g.reshape(parameter, [*parameter.shape[:-2], parameter.shape[-3 - inner]])
    return g.broadcast(lines, shape)


def integer_product(
    g: GraphBuilder, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """The result keeps the axis of size 1 that a vector is given."""
    require(min(a.ndim, b.ndim) > 0, "vectors or matrices")
    a, b = as_matrices(g, a, b)
    a_zero, b_zero = a_zero or g.scalar(0, a.dtype), b_zero or g.scalar(0, b.dtype)
    return g.matmul_integer(a, b, _per_line(g, a_zero, a, -1), _per_line(g, b_zero, b, -2))


def matmul_integer(g: GraphBuilder, op: Operator) -> Outputs:
    product = integer_product(g, op[0], op[1], op.get(2), op.get(3))
    return without_vector_axes(g, product, op[0], op[1])


def _rescale(
    g: GraphBuilder, total: Value, x_scale: Value, w_scale: Value, scale: Value, zero: Value
) -> Value:
    x_scale, w_scale, scale = (
        cast(g, fitted(each, total.shape, "a scale"), "float32")
        for each in (x_scale, w_scale, scale)
    )
    factor, zero = g.div(g.mul(x_scale, w_scale), scale), fitted(zero, total.shape, "a zero point")
    return quantize(g, g.mul(cast(g, total, "float32"), factor), zero)


def qlinear_matmul(g: GraphBuilder, op: Operator) -> Outputs:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = op.values
    a_scale, scale, zero = (
        g.reshape(each, [each.size, 1]) if each.ndim == 1 else each
        for each in (a_scale, scale, zero)
    )
    product = integer_product(g, a, b, a_zero, b_zero)
    return without_vector_axes(g, _rescale(g, product, a_scale, b_scale, scale, zero), a, b)


def _column(g: GraphBuilder, value: Value, rank: int) -> Value:
    return g.reshape(value, [value.size] + [1] * (rank - 1))


def _integer_conv(
    g: GraphBuilder, op: Operator, w: Value, x_zero: Value | None, w_zero: Value | None
) -> Value:
    """Convolves floats, for BLAS: in float32 if no sum can be large enough to round."""
    x_zero, w_zero = x_zero or g.scalar(0, op[0].dtype), w_zero or g.scalar(0, w.dtype)
    x_zero, w_zero = reshape(g, x_zero, ()), _column(g, w_zero, w.ndim)
    fitted(w_zero, w.shape, "a zero point")
    weight = 255 * math.prod(w.shape[1:])
    if op.is_constant(w) and op.is_constant(w_zero):
        sizes = np.abs(op.array(w).astype(np.int16) - op.array(w_zero))
        weight = int(sizes.sum(axis=tuple(range(1, w.ndim))).max(initial=0))
    x_reach = reach(op.array(x_zero)) if op.is_constant(x_zero) else 255
    dtype = "float32" if weight * x_reach <= EXACT else "float64"
    x, w = (g.sub(cast(g, v, dtype), cast(g, z, dtype)) for v, z in ((op[0], x_zero), (w, w_zero)))
    total = g.convolution(x, w, None, *window(op, filter_kernels(op, w)), op.attr("group"))
    return g.convert_to(total, "int32")


def qlinear_conv(g: GraphBuilder, op: Operator) -> Outputs:
    total, bias = _integer_conv(g, op, op[3], op[2], op[5]), op.get(8)
    if bias:
        total = g.add(total, fitted(_column(g, bias, total.ndim - 1), total.shape, "a bias"))
    x_scale, scale, zero = (reshape(g, op[index], ()) for index in (1, 6, 7))
    return _rescale(g, total, x_scale, _column(g, op[4], total.ndim - 1), scale, zero)


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": lambda g, op: _integer_conv(g, op, op[1], op.get(2), op.get(3)),
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": lambda g, op: quantize_to_range(g, op[0]),
    "MatMulInteger": matmul_integer,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
    "QuantizeLinear": quantize_linear,
}
