"""Matrix products."""

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT
from nodegen_toolkit.onnx.converters.common import fitted, reshape
from nodegen_toolkit.onnx.operator import Converter, Operator


def matmul(g: GraphBuilder, lhs: Value, rhs: Value) -> Value:
    """NumPy's product, in which either side may be a vector."""
    return without_vector_axes(g, g.matmul(*as_matrices(g, lhs, rhs)), lhs, rhs)


def as_matrices(g: GraphBuilder, lhs: Value, rhs: Value) -> tuple[Value, Value]:
    """A vector counts as a matrix of one row on the left, and of one column on the right."""
    rows = lhs if lhs.ndim != 1 else g.reshape(lhs, (1, lhs.size))
    columns = rhs if rhs.ndim != 1 else g.reshape(rhs, (rhs.size, 1))
    return rows, columns


def without_vector_axes(g: GraphBuilder, product: Value, lhs: Value, rhs: Value) -> Value:
    """Drop the axis of size 1 that each vector was given, to be multiplied as a matrix."""
    *shape, rows, columns = product.shape
    if lhs.ndim > 1:
        shape.append(rows)
    if rhs.ndim > 1:
        shape.append(columns)
    return reshape(g, product, shape)


def _scaled(g: GraphBuilder, x: Value, factor: float) -> Value:
    if x.dtype in FLOAT or factor.is_integer():
        return g.mul(x, factor)
    raise ModelError(f"a factor of {factor} for {x.dtype.name} is not supported")


def gemm(g: GraphBuilder, op: Operator) -> Value:
    lhs, rhs = op[0], op[1]
    require(rhs.ndim == 2 and (lhs.ndim == 2 or op.version >= 29), "two matrices")
    alpha, beta, bias = op.attr("alpha", 1.0), op.attr("beta", 1.0), op.get(2)
    flip_lhs, flip_rhs = bool(op.attr("transA")), bool(op.attr("transB"))
    if lhs.ndim == 1:
        result = g.reshape(g.matmul(g.reshape(lhs, (1, lhs.size)), rhs, False, flip_rhs), [-1])
    else:
        result = g.matmul(lhs, rhs, flip_lhs, flip_rhs)
    if alpha != 1:
        result = _scaled(g, result, alpha)
    if bias is None or beta == 0:
        return result
    fitted(bias, result.shape, "a bias")
    return g.add(result, bias if beta == 1 else _scaled(g, bias, beta))


CONVERTERS: dict[str, Converter] = {
    "Gemm": gemm,
    "MatMul": lambda g, op: matmul(g, op[0], op[1]),
}
