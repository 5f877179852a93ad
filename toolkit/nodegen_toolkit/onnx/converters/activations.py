"""Activations that are not ours, where ONNX's function body is wrong, slow or inexact."""

from __future__ import annotations

import math

from nodegen_ops import GraphBuilder
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT
from nodegen_toolkit.onnx.converters.common import fitted
from nodegen_toolkit.onnx.converters.integers import is_above, is_below, truncated_sum
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def shrink(g: GraphBuilder, op: Operator) -> Outputs:
    x, limit, bias = op[0], op.attr("lambd"), op.attr("bias")
    if x.dtype in FLOAT:
        is_low, is_high = g.lt(x, -limit), g.gt(x, limit)
        raised, lowered = g.add(x, bias), g.sub(x, bias)
    else:
        require(math.isfinite(bias), "a finite bias for integers")
        is_low, is_high = is_below(g, x, -limit), is_above(g, x, limit)
        raised, lowered = truncated_sum(g, x, bias), truncated_sum(g, x, -bias)
    return g.where(is_low, raised, g.where(is_high, lowered, 0))


def prelu(g: GraphBuilder, op: Operator) -> Outputs:
    return g.prelu(op[0], fitted(op[1], op[0].shape, "a slope"))


def _check_gate(g: GraphBuilder, op: Operator) -> Outputs:
    """Only checks the shapes, which ONNX's function body would broadcast. That does the rest."""
    require(op[0].shape == op[1].shape, "two inputs of one shape")
    return None


CONVERTERS: dict[str, Converter] = {
    "GeGLU": _check_gate,
    "PRelu": prelu,
    "Shrink": shrink,
    "SwiGLU": _check_gate,
    "Swish": lambda g, op: g.silu(op[0]) if op.attr("alpha") == 1 else None,
}
