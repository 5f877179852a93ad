"""Linear quantization, and products of quantized tensors."""

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, INT, NARROW, is_half
from nodegen_standard.functions import axis_index
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import fitted, reshape
from nodegen_toolkit.onnx.converters.linalg import as_matrices, without_vector_axes
from nodegen_toolkit.onnx.converters.windows import filter_kernels, window
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def _layout(op: Operator) -> tuple[int, int] | None:
    """The size and axis of the blocks, if the node has a scale for each."""
    size, axis = op.attr("block_size", 0), op.attr("axis", 1)
    return (size, axis) if size > 0 and op[1].size != 1 else None


def _along_axis(g: GraphBuilder, op: Operator, parameter: Value) -> Value:
    """A scale or zero point, per tensor or axis, as it broadcasts against the input."""
    if parameter.size == 1:
        return reshape(g, parameter, ())
    x, axis = op[0], axis_index(op.attr("axis", 1), op[0].ndim)
    size = x.shape[axis]
    require(parameter.shape == (size,), f"one scale and zero point, or {size} of each")
    return reshape(g, parameter, [size] + [1] * (x.ndim - axis - 1))


def _per_block(g: GraphBuilder, zero: Value, scale: Value) -> Value:
    return g.broadcast(reshape(g, zero, ()), scale.shape) if zero.size == 1 else zero


def quantize_linear(g: GraphBuilder, op: Operator) -> Outputs:
    code, precision = op.attr("output_dtype"), op.attr("precision")
    zero = op.get(2) or g.scalar(0, dtype_of(code) if code else "uint8")
    require(not code or zero.dtype == dtype_of(code), "a zero point of output_dtype")
    dtype = dtype_of(precision) if precision else op[1].dtype
    # The type of the division is part of the op's meaning, but no integer is rounded unasked.
    is_exact = dtype not in FLOAT or (op[0].dtype in INT and not precision)
    x, scale = (cast(g, op[index], "float64" if is_exact else dtype) for index in range(2))
    how = bool(op.attr("saturate", 1)), is_half(x.dtype)
    if blocks := _layout(op):
        return g.quantize_blocks(x, scale, _per_block(g, zero, scale), *blocks, *how)
    return g.quantize(x, _along_axis(g, op, scale), _along_axis(g, op, zero), *how)


def dequantize_linear(g: GraphBuilder, op: Operator) -> Outputs:
    x, code = op[0], op.attr("output_dtype")
    dtype = dtype_of(code) if code else op[1].dtype
    require(dtype in FLOAT, "an output_dtype, since the scale's own type cannot be the result's")
    scale = op[1] if op[1].dtype == dtype else cast(g, op[1], "float32")
    zero = op.get(2) or g.scalar(0, x.dtype)
    if blocks := _layout(op):
        return cast(g, g.dequantize_blocks(x, scale, _per_block(g, zero, scale), *blocks), dtype)
    return cast(g, g.dequantize(x, _along_axis(g, op, scale), _along_axis(g, op, zero)), dtype)


def quantize_to_range(g: GraphBuilder, x: Value) -> tuple[Value, Value, Value]:
    """A tensor as uint8, with the scale and zero point that cover its range."""
    axes = range(x.ndim)
    low = g.minimum(g.amin(x, axes), 0)
    span = g.sub(g.maximum(g.amax(x, axes), 0), low)
    # ONNX's function body divides by zero for a tensor of zeros.
    scale = g.where(g.eq(span, 0), 1, g.div(span, 255))
    zero = g.quantize(g.neg(low), scale, g.scalar(0, "uint8"))
    return g.quantize(x, scale, zero), scale, zero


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
    return g.requantize(total, factor, zero)


def qlinear_matmul(g: GraphBuilder, op: Operator) -> Outputs:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = op.values
    a_scale, scale, zero = (
        g.reshape(each, [each.size, 1]) if each.ndim == 1 else each
        for each in (a_scale, scale, zero)
    )
    if any(each.dtype in NARROW for each in (a, b, zero)):
        lhs, rhs = as_matrices(g, a, b)
        a_zero = g.reshape(a_zero, [a_zero.size, 1]) if a_zero.ndim == 1 else a_zero
        lhs = g.dequantize(lhs, cast(g, a_scale, "float32"), a_zero)
        rhs = g.dequantize(rhs, cast(g, b_scale, "float32"), b_zero)
        levels = g.quantize(g.matmul(lhs, rhs), cast(g, scale, "float32"), zero)
        return without_vector_axes(g, levels, a, b)
    product = integer_product(g, a, b, a_zero, b_zero)
    return without_vector_axes(g, _rescale(g, product, a_scale, b_scale, scale, zero), a, b)


def _column(g: GraphBuilder, value: Value, rank: int) -> Value:
    return g.reshape(value, [value.size] + [1] * (rank - 1))


def _integer_conv(
    g: GraphBuilder, op: Operator, w: Value, x_zero: Value | None, w_zero: Value | None
) -> Value:
    x_zero, w_zero = x_zero or g.scalar(0, op[0].dtype), w_zero or g.scalar(0, w.dtype)
    w_zero = fitted(reshape(g, w_zero, [w_zero.size]), w.shape[:1], "a zero point")
    zeros = reshape(g, x_zero, ()), g.broadcast(w_zero, w.shape[:1])
    members = window(op, filter_kernels(op, w))
    return g.convolution_integer(op[0], w, *zeros, *members, op.attr("group"))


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
