"""Fuses runs of element-wise nodes: into one loop, the product before them or the sum after."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

import nodegen_c_ops
from nodegen_c_ops import CConvolutionNode, CMatMulNode, CReduceNode
from nodegen_c_reference.fused import sums_dtype
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import (
    BatchedReduceAddNode,
    BatchedReduceMaxNode,
    BatchedReduceMeanNode,
    BatchedReduceMinNode,
    ConvolutionNode,
    FullyConnectedNode,
    MatMulNode,
)
from nodegen_runtime import Function, Node, Value, compute_formulas, editing
from nodegen_runtime.formulas.terms import FLOAT32, Term, Terms
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import Shape
from nodegen_toolkit.c_backend.formulas.composing import activated, term_in_c
from nodegen_toolkit.c_backend.formulas.simplifying import bound_of, simplified

Standard: TypeAlias = MatMulNode | FullyConnectedNode | ConvolutionNode
Product: TypeAlias = Standard | CMatMulNode | CConvolutionNode
Formulas: TypeAlias = Mapping[type[Node], Callable[..., object]]

_MOST_NODES = 48
"""The C compiler's time grows faster than a loop's length."""
_MOST_INSPECTED = 1 << 16
"""A constant up to this size is searched for its largest element."""
_REDUCTIONS: dict[type[Node], str] = {
    BatchedReduceAddNode: "sum",
    BatchedReduceMeanNode: "mean",
    BatchedReduceMaxNode: "max",
    BatchedReduceMinNode: "min",
}


@dataclass
class _Run:
    """Element-wise nodes of one shape that become one kernel, last first.

    Only the last has users outside the run. They may follow a `product`, or feed a `reduction`.
    """

    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    product: Product | None = None
    reduction: Node | None = None
    source: Product | None = None
    """The product that it is expected to reach. What leads to another stays with that."""

    def takes(self, product: Product) -> bool:
        return self.reduction is None and self.source in (None, product)


def fuse_formulas(function: Function, *, into_loops_alone: bool = False) -> None:
    """Grow runs from the last node backwards, and replace each by a fused node."""
    formulas = compute_formulas(function, "c")
    runs: list[_Run] = []
    run_of: dict[Node, _Run] = {}
    nodes = [node for node in function.ordered() if _may_fuse(node, formulas)]
    if into_loops_alone:
        nodes = [node for node in nodes if type(node) in formulas]
    sources = _nearest_products(nodes)
    for node in reversed(nodes):
        if type(node) in _REDUCTIONS:
            runs.append(_Run(node.inputs[0].shape, reduction=node))
            run_of[node] = runs[-1]
            continue
        run, source = _run_to_join(node.results[0], run_of), sources.get(node)
        if run is None or (source is not None and not run.takes(source)):
            runs.append(run := _Run(node.results[0].shape))
        run.source = run.source or source
        if source is not None and source is node:
            run.product = source
        else:
            run.nodes.append(node)
            run_of[node] = run
    for run in runs:
        if run.product is not None or len(run.nodes) + (run.reduction is not None) > 1:
            _fuse(nodegen_c_ops.GraphBuilder(function), run, formulas)


def has_empty_value(node: Node) -> bool:
    return any(same(value.size, 0) for value in (*node.inputs, *node.results))


def _may_fuse(node: Node, formulas: Formulas) -> bool:
    if node.predicate is not None or len(node.results) != 1 or has_empty_value(node):
        return False
    return type(node) in _REDUCTIONS or bool(_as_product(node)) or bool(term_of(node, formulas))


def _nearest_products(nodes: list[Node]) -> dict[Node, Product]:
    """The product that each node could be fused into. For a product, that is itself.

    It is the latest one from which values of one shape, with one user each, lead to the node.
    """
    places = {node: place for place, node in enumerate(nodes)}
    found: dict[Node, Product] = {}
    for node in nodes:
        shape = node.results[0].shape
        own = [
            value.node for value in node.inputs if len(value.uses) == 1 and same(value.shape, shape)
        ]
        reached = [found[each] for each in own if each in found]
        if product := _as_product(node):
            found[node] = product
        elif reached and type(node) not in _REDUCTIONS:
            found[node] = max(reached, key=places.__getitem__)
    return found


def term_of(node: Node, formulas: Formulas) -> Term | None:
    """The term of a node's `compute`, if it has one that may be fused."""
    if type(node) not in formulas or node.has_side_effects:
        return None
    dtypes = [value and value.dtype for value in node.grouped_inputs]
    return term_in_c(formulas[type(node)], dtypes, node.members, node.results[0].dtype)


def _as_product(node: Node) -> Product | None:
    if isinstance(node, CMatMulNode | CConvolutionNode):
        return None if node.steps.steps or node.arguments else node
    if not isinstance(node, Standard) or node.result.dtype != FLOAT32:
        return None
    is_channels_first = isinstance(node, ConvolutionNode) and node.layout == "NCHW"
    return node if node.inputs[0].ndim > 1 and not is_channels_first else None


def _run_to_join(value: Value, run_of: dict[Node, _Run]) -> _Run | None:
    """The run that has all of a value's users, if it can take the value's node too."""
    run = run_of.get(value.users[0]) if value.uses else None
    if run is None or any(run_of.get(user) is not run for user in value.uses):
        return None
    # A smaller value would be computed again for each element that it is broadcast to.
    return run if same(value.shape, run.shape) and len(run.nodes) < _MOST_NODES else None


def _fuse(g: nodegen_c_ops.GraphBuilder, run: _Run, formulas: Formulas) -> None:
    terms, product = Terms(), run.product
    known: dict[Value, Term] = {}
    arguments: list[Value] = []
    bounds = {} if product is None else {0: _largest_sum(product)}

    def read(value: Value) -> Term:
        if value in known:
            return known[value]
        array, number = payload(value), len(bounds)
        if array is not None and array.size == 1:
            return terms.constant(array.reshape(()), value.dtype)
        bounds[number] = (
            math.inf if array is None or array.size > _MOST_INSPECTED else bound_of(array)
        )
        known[value] = terms.input(number, value.dtype)
        arguments.append(value)
        return known[value]

    if product is not None:
        sums = terms.input(0, sums_dtype(product.inputs[0].dtype))
        if isinstance(product, FullyConnectedNode | ConvolutionNode) and product.bias is not None:
            sums = terms.apply("add", sums, read(product.bias))
        known[product.result] = activated(terms, sums, product)
    for node in reversed(run.nodes):
        own = term_of(node, formulas)
        assert own is not None
        known[node.results[0]] = terms.substituted(own, [read(value) for value in node.inputs])
    last = product.result if product and not run.nodes else run.nodes[0].results[0]
    steps = ScalarProgram.of(simplified(known[last], bounds))
    if product is not None:
        fused = with_formula(g, product, product.inputs[0], product.inputs[1], arguments, steps)
    elif (after := run.reduction) is not None:
        members = {"steps": steps, "shape": run.shape, "mode": _REDUCTIONS[type(after)]}
        last = after.results[0]
        fused = g.create(CReduceNode, [arguments], members | after.members, after.name).result
    else:
        fused = g.c_loop(arguments, steps=steps, shape=run.shape, name=last.node.name)
    editing.replace(last, fused)


def _largest_sum(product: Product) -> float:
    """A bound on a product's sums. It is finite only for bytes by constant weights."""
    weights = payload(product.inputs[1])
    if weights is None or product.inputs[0].dtype != np.uint8:
        return math.inf
    terms: tuple[int, ...] = (-1 if product.members.get("transpose_rhs") else -2,)
    if isinstance(product, CConvolutionNode):
        terms = tuple(range(1, weights.ndim))
    return 255.0 * float(np.abs(weights, dtype=np.int32).sum(terms).max())


def with_formula(
    g: nodegen_c_ops.GraphBuilder,
    product: Product,
    left: Value,
    right: Value,
    arguments: list[Value],
    steps: ScalarProgram,
    *,
    may_round: bool = False,
) -> Value:
    """This backend's form of a product, without a standard op's bias and activation."""
    members: dict[str, Any] = {**product.members, "steps": steps}
    if isinstance(product, ConvolutionNode | CConvolutionNode):
        pad = product.pad if isinstance(product, CConvolutionNode) else None
        members.setdefault("may_round", may_round)
        kept = {each.name: members[each.name] for each in CConvolutionNode.member_fields}
        return g.c_convolution(left, right, arguments, pad, **kept, name=product.name)
    levels = (
        (product.scale, product.zero_point) if isinstance(product, CMatMulNode) else (None, None)
    )
    return g.c_matmul(left, right, arguments, *levels, **members, name=product.name)
