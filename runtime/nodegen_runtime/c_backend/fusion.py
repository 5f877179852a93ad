"""Fuses runs of element-wise nodes into one loop, or into the product that feeds them."""

from dataclasses import dataclass, field
from typing import Any

from nodegen_runtime.c_backend.formula import FLOAT32, NoVectorForm, Traced, Tracer, number, trace
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode, payload
from nodegen_runtime.ir.irgen import Cases, cases_for

_MOST_NODES = 48
"""The C compiler's time grows faster than a loop's length."""


@dataclass
class _Run:
    """Nodes of one shape, last first. Only the last has users elsewhere."""

    nodes: list[Node] = field(default_factory=list)
    product: Node | None = None


def standard_kind(op: Any) -> str:
    """The kind of a standard node or instruction, and nothing for a pack's of the same name."""
    return str(op.kind) if type(op).__module__.startswith("nodegen_ops.") else ""


def replace(function: Function, old: Value, new: Value) -> None:
    """Put `new` in the place of `old`, and erase what only `old` needed."""
    old.replace_all_uses_with(new)
    stack = [old.node]
    while stack:
        node = stack.pop()
        if node.has_side_effects or any(value.uses for value in node.results):
            continue
        if node.parent is function:
            function.erase(node)
            stack += [value.node for value in node.dependencies]
        elif isinstance(node, ConstantNode) and node.parent is not None:
            function.module.erase_constant(node)


def fuse_formulas(function: Function) -> None:
    cases = cases_for(function.opsets.values(), "c")
    runs: list[_Run] = []
    run_of: dict[Node, _Run] = {}
    formulas: dict[Node, Any] = {}
    for node in reversed(function.ordered()):
        if node.predicate is not None or len(node.results) != 1 or not node.results[0].size:
            continue
        formula = _formula(node, cases)
        if formula is None and not _is_product(node):
            continue
        run = _run_to_join(node.results[0], run_of)
        if run is None or (formula is None and not _takes_product(run)):
            runs.append(run := _Run())
        if formula is None:
            run.product = node
        else:
            run.nodes.append(node)
            run_of[node], formulas[node] = run, formula
    for run in runs:
        if run.product is not None or len(run.nodes) > 1:
            _fuse(function, run, formulas)


def _formula(node: Node, cases: Cases) -> Any:
    """The node's `compute`, if it has one with a vector form."""
    case, opset = cases.get(type(node), (None, None))
    if case is None or opset is None or case.backend is not None or node.has_side_effects:
        return None
    formula = getattr(opset.instructions.get(node.kind), "formula", None)
    if formula is None or node.input_groups is not None:
        return None
    try:
        inputs = [_literal(value) or Traced("x0", value.dtype) for value in node.inputs]
        trace(Tracer(), formula, inputs, node, node.results[0].dtype)
    except NoVectorForm:
        return None
    return formula


def _is_product(node: Node) -> bool:
    kind = standard_kind(node)
    if kind not in ("MatMul", "FullyConnected", "Convolution"):
        return False
    is_float = all(value.dtype == FLOAT32 and value.size for value in node.inputs)
    return is_float and node.inputs[0].ndim > 1 and node.members.get("layout") != "NCHW"


def _run_to_join(value: Value, run_of: dict[Node, _Run]) -> _Run | None:
    run = run_of.get(value.users[0]) if value.uses else None
    if run is None or any(run_of.get(user) is not run for user in value.uses):
        return None
    # A smaller value would be computed again for each element that it is broadcast to.
    fits = value.shape == run.nodes[0].results[0].shape and len(run.nodes) < _MOST_NODES
    return run if fits else None


def _takes_product(run: _Run) -> bool:
    return run.product is None and run.nodes[0].results[0].dtype == FLOAT32


def _literal(value: Value) -> Traced | None:
    array = payload(value)
    return None if array is None or array.size != 1 else number(array.item(), value.dtype)


def _fuse(function: Function, run: _Run, formulas: dict[Node, Any]) -> None:
    g, tracer = function.builder("nodegen_ops"), Tracer()
    product: Any = run.product
    known: dict[Value, Traced] = {}
    operands: list[Value] = []

    def read(value: Value) -> Traced:
        if value not in known:
            literal = _literal(value)
            known[value] = literal or Traced(f"x{len(operands) + bool(product)}", value.dtype)
            operands.extend([] if literal else [value])
        return known[value]

    if product is not None:
        sums = Traced("x0", FLOAT32)
        if len(product.inputs) > 2:
            sums = tracer.add(sums, read(product.bias))
        if product.kind == "Convolution":
            sums = tracer.activation(sums, product.fused_activation, product.fused_activation_args)
        known[product.result] = sums
    for node in reversed(run.nodes):
        result, inputs = node.results[0], [read(value) for value in node.inputs]
        known[result] = trace(tracer, formulas[node], inputs, node, result.dtype)
    last = (run.nodes[0] if run.nodes else product).results[0]
    shared = {"steps": tracer.text(known[last]), "name": (product or last.node).name}
    if product is None:
        fused = g.c_loop(operands, shape=last.shape, dtype=last.dtype, **shared)
    elif product.kind == "Convolution":
        window = {key: product.members[key] for key in ("strides", "pads", "dilations", "group")}
        fused = g.c_convolution(*product.inputs[:2], operands, **window, **shared)
    else:
        fused = g.c_matmul(*product.inputs[:2], operands, **product.members, **shared)
    replace(function, last, fused)
