"""Brings a copy of a function, and of the bodies in it, into the form that is quantized."""

from collections.abc import Mapping
from typing import Any

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.graph.body import Body, bodies_in
from nodegen_runtime.graph.copying import dims_of
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.guards import Recording
from nodegen_toolkit.copies import bound_weights, private_copy
from nodegen_toolkit.quantization.options import QuantizationError
from nodegen_toolkit.quantization.plan import Product

MOVE_CONSTANTS = "MoveConstantsIntoFunctions"
_HIDES_A_PRODUCT = ops.ConvTransposeNode | ops.EinsumNode


class _Preparation(rt.Backend):
    """Lowers only what hides a product, or folds into one."""

    def should_lower(self, node: rt.Node, has_case: bool) -> bool:
        return isinstance(node, ops.BatchNormalizationNode | _HIDES_A_PRODUCT)


def with_weights(function: rt.Function, bindings: Mapping[str, Any] | None) -> rt.Function:
    """A private copy of the function, in which the bound weights are constants."""
    if not isinstance(function, rt.Function):
        raise QuantizationError(f"expected a Function, found {type(function).__name__}")
    weights = bound_weights(function, bindings, QuantizationError)
    # The result keeps some of them, and must not change when training goes on.
    return private_copy(function, {name: array.copy() for name, array in weights.items()})


def prepare(work: rt.Function) -> dict[str, rt.Function]:
    """Fold batch normalization away, and give each product its bias and untransposed weights.

    Each body with products gets its weights as constants, and a name of its own. The result has a
    copy of each by that name, after those that it calls.
    """
    bodies: dict[str, rt.Function] = {}
    _prepare(work, bodies, Names())
    return bodies


def size_input(dim: str) -> str:
    """The name of an empty input, whose shape tells the copy of a body a size of its caller."""
    return f"size of {dim}"


def has_products(body: Body) -> bool:
    functions = [body.function, *(each.function for each in bodies_in(body.function.nodes))]
    return any(isinstance(n, Product | _HIDES_A_PRODUCT) for each in functions for n in each.nodes)


def _prepare(work: rt.Function, bodies: dict[str, rt.Function], names: Names) -> None:
    rt.run_passes(work, ["simplify", "lower", "simplify"], _Preparation())
    if any(map(has_products, bodies_in(work.nodes))):
        rt.run_passes(work, [MOVE_CONSTANTS])
    _untranspose_weights(work)
    rt.run_passes(work, ["FuseBiasIntoMatMul", "RemoveDeadNodes"])
    prepared: dict[rt.Function, Body] = {}
    for node in work.ordered():
        for key, body in list(node.members.items()):
            if isinstance(body, Body) and body.is_cheap_to_copy and has_products(body):
                if body.function not in prepared:
                    name = names.unique(f"{rt.origins(node)[0]}.{key}")
                    prepared[body.function] = _prepared_body(body, name, bodies, names)
                node.set_member(key, prepared[body.function].in_place_of(body))


def _prepared_body(old: Body, name: str, bodies: dict[str, rt.Function], names: Names) -> Body:
    # The guards that this leaves are on the body's sizes, and not on the caller's.
    with Recording():
        work = private_copy(old.function, name=name)
        _prepare(work, bodies, names)
    body, dims = Body(work), dims_of(work)
    for dim in body.outer_sizes:
        work.module.create_placeholder(size_input(dim), "bool", (0, dims[dim]))
    bodies[name] = work
    return body


def _untranspose_weights(work: rt.Function) -> None:
    g, transposed = ops.GraphBuilder(work), dict[rt.Value, rt.Value]()
    for node in work.nodes:
        if not isinstance(node, ops.MatMulNode) or not node.transpose_rhs:
            continue
        if (weights := payload(node.rhs)) is not None:
            if node.rhs not in transposed:
                transposed[node.rhs] = g.constant(node.rhs.name, weights.swapaxes(-1, -2))
            plain = g.matmul(node.lhs, transposed[node.rhs], node.transpose_lhs)
            rt.set_origins(plain.node, rt.origins(node))
            editing.replace(node.result, plain)
