"""Matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.onnx.converters.common import reshape
from nodegen_runtime.onnx.operator import Converter, Operator, Outputs

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder


def matmul(g: GraphBuilder, lhs: Value, rhs: Value) -> Value:
    """NumPy's product, in which either side may be a vector."""
    rows = lhs if lhs.ndim != 1 else g.reshape(lhs, (1, lhs.size))
    columns = rhs if rhs.ndim != 1 else g.reshape(rhs, (rhs.size, 1))
    product = g.matmul(rows, columns)
    *batch, m, n = product.shape
    return reshape(g, product, [*batch, *[m] * (lhs.ndim > 1), *[n] * (rhs.ndim > 1)])


def gemm(g: GraphBuilder, op: Operator) -> Outputs:
    require(op[0].ndim == op[1].ndim == 2, "two matrices")
    alpha, beta, bias = op.attr("alpha"), op.attr("beta"), op.get(2)
    result = g.matmul(op[0], op[1], bool(op.attr("transA")), bool(op.attr("transB")))
    if alpha != 1:
        result = g.mul(result, alpha)
    if bias is None or beta == 0:
        return result
    return g.add(result, bias if beta == 1 else g.mul(bias, beta))


CONVERTERS: dict[str, Converter] = {
    "Gemm": gemm,
    "MatMul": lambda g, op: matmul(g, op[0], op[1]),
}
