"""Brings a copy of a function into the form that is quantized."""

from collections.abc import Mapping
from typing import Any

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.tooling import payload
from nodegen_toolkit.copies import bound_weights, private_copy
from nodegen_toolkit.quantization.options import QuantizationError


class _Preparation(rt.Backend):
    """Lowers only what hides a product, or folds into one."""

    def should_lower(self, node: rt.Node, has_case: bool) -> bool:
        return isinstance(node, ops.BatchNormalizationNode | ops.ConvTransposeNode | ops.EinsumNode)


def prepared(function: rt.Function, bindings: Mapping[str, Any] | None) -> rt.Function:
    """Weights are constants, batch normalization is folded, and each product has its bias."""
    if not isinstance(function, rt.Function):
        raise QuantizationError(f"expected a Function, found {type(function).__name__}")
    weights = bound_weights(function, bindings, QuantizationError)
    # The result keeps some of them, and must not change when training goes on.
    work = private_copy(function, {name: array.copy() for name, array in weights.items()})
    g = ops.GraphBuilder(work)
    rt.run_passes(work, ["simplify", "lower", "simplify"], _Preparation())
    for node in work.nodes:
        if isinstance(node, ops.MatMulNode) and node.transpose_rhs:
            _transpose_weights(g, node)
    rt.run_passes(work, ["FuseBiasIntoMatMul", "RemoveDeadNodes"])
    return work


def _transpose_weights(g: ops.GraphBuilder, node: ops.MatMulNode) -> None:
    weights = payload(node.rhs)
    if weights is not None:
        rhs = g.constant(node.rhs.name, weights.swapaxes(-1, -2))
        plain = g.matmul(node.lhs, rhs, node.transpose_lhs)
        rt.set_origins(plain.node, rt.origins(node))
        editing.replace(node.result, plain)
