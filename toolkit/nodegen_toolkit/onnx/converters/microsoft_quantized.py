"""The ops of the domain `com.microsoft` that onnxruntime's quantizers write.

ONNX has no schemas for them, so the defaults of their attributes are here. Most take each quantized
tensor as three inputs in a row: its levels, its scale and its zero point.
"""

from collections.abc import Callable

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_standard.functions import axis_index
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import fitted, reshape
from nodegen_toolkit.onnx.converters.linalg import without_vector_axes
from nodegen_toolkit.onnx.converters.quantization import (
    dequantize_linear,
    integer_product,
    quantize_linear,
    quantize_to_range,
)
from nodegen_toolkit.onnx.converters.windows import geometry, whole_window_means, window
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def _real(g: GraphBuilder, op: Operator, at: int) -> Value:
    """The floats that an input stands for, by the scale and zero point that follow it."""
    scale, zero = cast(g, op[at + 1], "float32"), op.get(at + 2) or g.scalar(0, op[at].dtype)
    return g.dequantize(op[at], reshape(g, scale, ()), reshape(g, zero, ()))


def _scaled(g: GraphBuilder, sums: Value, scale: Value) -> Value:
    return g.mul(cast(g, sums, "float32"), fitted(scale, sums.shape, "a scale"))


def _stored(g: GraphBuilder, op: Operator, real: Value, at: int) -> Value:
    """Quantize by the scale at a position and the zero point that follows it."""
    zero = op.get(at + 1) or g.scalar(0, op[0].dtype)
    return g.quantize(real, cast(g, reshape(g, op[at], ()), real.dtype), reshape(g, zero, ()))


def _biased(g: GraphBuilder, product: Value, bias: Value | None) -> Value:
    return g.add(product, fitted(bias, product.shape, "a bias")) if bias else product


def _unary(function: Callable[[GraphBuilder, Operator, Value], Value]) -> Converter:
    return lambda g, op: _stored(g, op, function(g, op, _real(g, op, 0)), 3)


def _average_pool(g: GraphBuilder, op: Operator, x: Value) -> Value:
    op.choice("channels_last", 0)
    kernels, count_pads = op.attr("kernel_shape", []), bool(op.attr("count_include_pad"))
    if not count_pads:
        ceil_mode = bool(op.attr("ceil_mode"))
        return g.avg_pool(x, kernels, *window(op, kernels), ceil_mode, count_include_pads=False)
    # Unlike AveragePool, this counts what overhangs the pads too.
    return whole_window_means(g, x, geometry(op, kernels, bool(op.attr("ceil_mode"))))


def _global_average_pool(g: GraphBuilder, op: Operator, x: Value) -> Value:
    last = op.choice("channels_last", 0, 1)
    return g.mean(x, range(2 - last, x.ndim - last), True)


def _softmax(g: GraphBuilder, op: Operator, x: Value) -> Value:
    axis = axis_index(op.attr("axis", -1), x.ndim)
    rows = x if op.attr("opset", 13) >= 13 else reshape(g, x, [*x.shape[:axis], -1])
    return reshape(g, g.softmax(rows, axis), x.shape)


def concat(g: GraphBuilder, op: Operator) -> Outputs:
    parts = [_real(g, op, at) for at in range(2, len(op.inputs), 3)]
    return _stored(g, op, g.concat(parts, op.attr("axis", 0)), 0)


def gemm(g: GraphBuilder, op: Operator) -> Outputs:
    require(op[0].ndim == op[3].ndim == 2, "two matrices")
    require(bool(op.get(7)) == bool(op.get(8)), "both y_scale and y_zero_point, or neither")
    a = g.transpose(op[0], [1, 0]) if op.attr("transA") else op[0]
    b = g.transpose(op[3], [1, 0]) if op.attr("transB") else op[3]
    total, bias = integer_product(g, a, b, op.get(2), op.get(5)), op.get(6)
    scale = g.mul(g.mul(op[1], op[4]), op.attr("alpha", 1))
    real = g.dequantize(_biased(g, total, bias), fitted(scale, total.shape, "a scale"), 0)
    return _stored(g, op, real, 7) if op.get(7) else real


def _float_product(
    g: GraphBuilder,
    op: Operator,
    a: Value,
    scale: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Value:
    total = integer_product(g, a, op[1], a_zero, b_zero)
    real = _scaled(g, total, scale)
    return _biased(g, without_vector_axes(g, real, a, op[1]), bias)


def matmul_integer_to_float(g: GraphBuilder, op: Operator) -> Outputs:
    # As in onnxruntime, a_scale broadcasts against the product: a vector scales its columns.
    scale = g.mul(reshape(g, op[2], ()) if op[2].size == 1 else op[2], op[3])
    return _float_product(g, op, op[0], scale, op.get(4), op.get(5), op.get(6))


def dynamic_quantize_matmul(g: GraphBuilder, op: Operator) -> Outputs:
    a, scale, zero = quantize_to_range(g, op[0])
    return _float_product(g, op, a, g.mul(scale, op[2]), zero, op.get(3), op.get(4))


_CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeMatMul": dynamic_quantize_matmul,
    "MatMulIntegerToFloat": matmul_integer_to_float,
    "QGemm": gemm,
    "QLinearAdd": lambda g, op: _stored(g, op, g.add(_real(g, op, 0), _real(g, op, 3)), 6),
    "QLinearAveragePool": _unary(_average_pool),
    "QLinearConcat": concat,
    "QLinearGlobalAveragePool": _unary(_global_average_pool),
    "QLinearLeakyRelu": _unary(lambda g, op, x: g.leaky_relu(x, op.attr("alpha", 0.01))),
    "QLinearMul": lambda g, op: _stored(g, op, g.mul(_real(g, op, 0), _real(g, op, 3)), 6),
    "QLinearSigmoid": _unary(lambda g, op, x: g.sigmoid(x)),
    "QLinearSoftmax": _unary(_softmax),
    "QuantizeLinear": quantize_linear,
}
CONVERTERS = {f"com.microsoft.{name}": converter for name, converter in _CONVERTERS.items()}
