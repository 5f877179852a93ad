"""Fuses runs of element-wise nodes into one loop, or into the product that feeds them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import nodegen_c_ops
from nodegen_c_reference.scalar import FLOAT32
from nodegen_ops import ConvolutionNode, FullyConnectedNode, MatMulNode
from nodegen_runtime import Function, Node, Value, compute_formulas, editing
from nodegen_runtime.tooling import payload, same
from nodegen_toolkit.c_backend.tracing import (
    NoVectorForm,
    Traced,
    Tracer,
    activated,
    number,
    operand,
    trace,
)

Product: TypeAlias = MatMulNode | FullyConnectedNode | ConvolutionNode
Formulas: TypeAlias = Mapping[type[Node], Callable[..., object]]

_MOST_NODES = 48
"""The C compiler's time grows faster than a loop's length."""


@dataclass
class _Run:
    """Nodes of one shape, last first. Only the last has users elsewhere."""

    nodes: list[Node] = field(default_factory=list)
    product: Product | None = None


def fuse_formulas(function: Function) -> None:
    formulas = compute_formulas(function, "c")
    runs: list[_Run] = []
    run_of: dict[Node, _Run] = {}
    for node in reversed(function.ordered()):
        if node.predicate is not None or len(node.results) != 1 or _is_empty(node.results[0]):
            continue
        product = _as_product(node)
        if product is None and not _has_vector_form(node, formulas):
            continue
        run = _run_to_join(node.results[0], run_of)
        if run is None or (product is not None and not _takes_product(run)):
            runs.append(run := _Run())
        if product is not None:
            run.product = product
        else:
            run.nodes.append(node)
            run_of[node] = run
    for run in runs:
        if run.product is not None or len(run.nodes) > 1:
            _fuse(nodegen_c_ops.GraphBuilder(function), run, formulas)


def _is_empty(value: Value) -> bool:
    return same(value.size, 0)


def _has_vector_form(node: Node, formulas: Formulas) -> bool:
    if type(node) not in formulas or node.has_side_effects:
        return False
    inputs = [
        value and (_literal(value) or operand(0, value.dtype)) for value in node.grouped_inputs
    ]
    try:
        trace(Tracer(), formulas[type(node)], inputs, node.members, node.results[0].dtype)
    except NoVectorForm:
        return False
    return True


def _as_product(node: Node) -> Product | None:
    if not isinstance(node, Product):
        return None
    is_float = all(value.dtype == FLOAT32 and not _is_empty(value) for value in node.inputs)
    is_channels_first = isinstance(node, ConvolutionNode) and node.layout == "NCHW"
    return node if is_float and node.inputs[0].ndim > 1 and not is_channels_first else None


def _run_to_join(value: Value, run_of: dict[Node, _Run]) -> _Run | None:
    run = run_of.get(value.users[0]) if value.uses else None
    if run is None or any(run_of.get(user) is not run for user in value.uses):
        return None
    # A smaller value would be computed again for each element that it is broadcast to.
    fits = same(value.shape, run.nodes[0].results[0].shape) and len(run.nodes) < _MOST_NODES
    return run if fits else None


def _takes_product(run: _Run) -> bool:
    return run.product is None and run.nodes[0].results[0].dtype == FLOAT32


def _literal(value: Value) -> Traced | None:
    array = payload(value)
    return None if array is None or array.size != 1 else number(array.item(), value.dtype)


def _fuse(g: nodegen_c_ops.GraphBuilder, run: _Run, formulas: Formulas) -> None:
    tracer, product = Tracer(), run.product
    known: dict[Value, Traced] = {}
    arguments: list[Value] = []
    first_argument = 0 if product is None else 1

    def read(value: Value) -> Traced:
        if value not in known:
            literal = _literal(value)
            known[value] = literal or operand(first_argument + len(arguments), value.dtype)
            if literal is None:
                arguments.append(value)
        return known[value]

    if product is not None:
        sums = operand(0)
        if not isinstance(product, MatMulNode) and product.bias is not None:
            sums = tracer.add(sums, read(product.bias))
        known[product.result] = activated(tracer, sums, product)
    for node in reversed(run.nodes):
        result, inputs = node.results[0], [value and read(value) for value in node.grouped_inputs]
        known[result] = trace(tracer, formulas[type(node)], inputs, node.members, result.dtype)
    last = product.result if product and not run.nodes else run.nodes[0].results[0]
    steps, name = tracer.program(known[last]), (product or last.node).name
    if product is None:
        fused = g.c_loop(arguments, steps=steps, shape=last.shape, dtype=last.dtype, name=name)
    elif isinstance(product, ConvolutionNode):
        window = {key: product.members[key] for key in ("strides", "pads", "dilations", "group")}
        fused = g.c_convolution(
            product.input, product.filter, arguments, steps=steps, **window, name=name
        )
    else:
        lhs, rhs = product.inputs[:2]
        fused = g.c_matmul(lhs, rhs, arguments, steps=steps, **product.members, name=name)
    editing.replace(last, fused)
