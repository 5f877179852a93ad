"""Brings a copy of a function into the form that is quantized."""

from collections.abc import Mapping
from typing import Any

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.graph.storage import payload
from nodegen_toolkit.copies import bound_weights, private_copy
from nodegen_toolkit.quantization.options import QuantizationError


class _Preparation(rt.Backend):
    """Lowers only what hides a product, or folds into one."""

    def should_lower(self, node: rt.Node, has_case: bool) -> bool:
        return isinstance(node, ops.BatchNormalizationNode | ops.ConvTransposeNode | ops.EinsumNode)


def with_weights(function: rt.Function, bindings: Mapping[str, Any] | None) -> rt.Function:
    """A private copy of the function, in which the bound weights are constants."""
    if not isinstance(function, rt.Function):
        raise QuantizationError(f"expected a Function, found {type(function).__name__}")
    weights = bound_weights(function, bindings, QuantizationError)
    # The result keeps some of them, and must not change when training goes on.
    return private_copy(function, {name: array.copy() for name, array in weights.items()})


def prepare(work: rt.Function) -> None:
    """Fold batch normalization away, and give each product its bias and untransposed weights."""
    g = ops.GraphBuilder(work)
    rt.run_passes(work, ["simplify", "lower", "simplify"], _Preparation())
    transposed: dict[rt.Value, rt.Value] = {}
    for node in work.nodes:
        if not isinstance(node, ops.MatMulNode) or not node.transpose_rhs:
            continue
        if (weights := payload(node.rhs)) is not None:
            if node.rhs not in transposed:
                transposed[node.rhs] = g.constant(node.rhs.name, weights.swapaxes(-1, -2))
            plain = g.matmul(node.lhs, transposed[node.rhs], node.transpose_lhs)
            rt.set_origins(plain.node, rt.origins(node))
            editing.replace(node.result, plain)
    rt.run_passes(work, ["FuseBiasIntoMatMul", "RemoveDeadNodes"])
