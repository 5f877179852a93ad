"""Exports a node by the `compute` or `element` formulas of its instructions, on whole tensors.

Each loop has an axis of its own, counted from the back, and a term is a tensor that broadcasts to
them. Both sides of a condition are worked out, so an index is kept within its tensor, and fails
its check only where the formula reaches it.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.elements.planning import Loops
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.terms import FLOAT64, Term, identity
from nodegen_runtime.opsets.instructions import ElementInstruction, loops_of
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import DType
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported
from nodegen_toolkit.onnx.exporting.guards import alone, guards_of, recorded, rest_on
from nodegen_toolkit.onnx.exporting.primitives import primitive
from nodegen_toolkit.onnx.exporting.reductions import reduced
from nodegen_toolkit.onnx.exporting.sizes import SizedGraph, may_be_zero

NO_WAY = "it has no `onnx` mapping in the standard domain, no `lower` and no formula"


def export_formulas(graph: SizedGraph, node: rt.Node, inputs: list[Symbol]) -> list[Symbol]:
    ir, inferred = _instructions(node), set(guards_of(node, as_compiled=True))
    rest_on(graph, node, [guard for guard in ir.guards if guard not in inferred])
    weights = {weight.placeholder: weight for weight in ir.placeholders}
    held: dict[rt.Buffer, Symbol] = {
        weights[f"input {index}"]: tensor
        for index, tensor in enumerate(inputs)
        if f"input {index}" in weights
    }
    for inst in ir.body:
        if any(isinstance(each, rt.View) for each in inst.operands) or rt.fused_activation(inst):
            raise Unsupported(NO_WAY)
        if isinstance(inst, rt.CopyInst):
            held[inst.outputs[0]] = held[inst.inputs[0]]
        elif inst.formula is not None:
            held[inst.outputs[0]] = _compute(graph, node, inst, held)
        elif isinstance(inst, ElementInstruction):
            given = {n: held[each] for n, each in enumerate(inst.operands) if each in inst.inputs}
            with recorded(graph, node):
                loops = loops_of(inst)
            found = export_loops(graph, loops, given)
            held |= {each: found[n] for n, each in enumerate(inst.operands) if each in inst.outputs}
        else:
            raise Unsupported(NO_WAY)
    return [held[weights[f"result {index}"]] for index in range(len(node.results))]


def _instructions(node: rt.Node) -> rt.IRFunction:
    """The IR of a function that has just this node."""
    try:
        ir = rt.run_passes(alone(node), ["irgen"])
    except rt.CompileError:
        raise Unsupported(NO_WAY) from None
    assert isinstance(ir, rt.IRFunction)
    return ir


def _compute(
    graph: SizedGraph, node: rt.Node, inst: rt.Instruction, held: dict[rt.Buffer, Symbol]
) -> Symbol:
    result, *entries = [each.read(inst) for each in inst.operand_fields]
    dtypes = [entry and entry.dtype for entry in entries]
    with recorded(graph, node):
        # ONNX has no long double.
        root = compute_term(inst.formula, dtypes, inst.members, result.dtype, widest=FLOAT64)
    value = export_term(graph, root, [held[each] for each in inst.inputs])
    read = [inst.inputs[term.detail] for term in root.walk() if term.kind == "input"]
    if any(same(each.shape, result.shape) for each in read):
        return value
    return graph.op("Expand", value, graph.ints(result.shape))


def export_loops(
    graph: SizedGraph, loops: Loops, inputs: Mapping[int, Symbol]
) -> dict[int, Symbol]:
    """Export the loops, and return each tensor that they read or write, by its number."""
    tensors = {**inputs, **{n: graph.constant(table) for n, table in loops.tables.items()}}
    for nest in loops.nests:
        if nest.adds:
            raise Unsupported("the gradient of an `element` formula has no ONNX form")
        dtype, shape = loops.types[nest.tensor]
        if same(math.prod(shape), 0):
            tensors[nest.tensor] = graph.constant(np.zeros(shape, dtype))
            continue
        scope = _Scope(graph, loops, tensors, ChainMap(), 0, None)
        for counter in reversed(nest.steps):
            scope = scope.within(counter, graph.constant(counter.length, "int64"))
        if may_be_zero(math.prod(shape)):
            scope = scope.where(graph.op("Greater", graph.constant(math.prod(shape), "int64"), 0))
        whole = graph.op("Expand", scope.value(nest.value), graph.ints(shape))
        tensors[nest.tensor] = graph.reshape(whole, shape)
    return tensors


def export_term(graph: SizedGraph, root: Term, inputs: Sequence[Symbol]) -> Symbol:
    """The value of a term without loops, given a tensor for each of its inputs."""
    scope = _Scope(graph, Loops((), {}, ()), dict(enumerate(inputs)), ChainMap(), 0, None)
    return [scope.value(term) for term in root.ordered()][-1]


def _exported(dtype: DType) -> DType:
    """The type to export in: float64 for long double, which ONNX lacks, and else the same."""
    return np.dtype(np.float64) if dtype == np.longdouble else dtype


class _Scope(NamedTuple):
    """The values of terms inside `depth` loops. `is_reached` is None if all elements are."""

    graph: SizedGraph
    loops: Loops
    tensors: Mapping[int, Symbol]
    values: ChainMap[Term, Symbol]
    depth: int
    is_reached: Symbol | None

    def within(self, counter: Term, length: Symbol) -> _Scope:
        steps = self.graph.reshape(self.graph.op("Range", 0, length, 1), [-1] + [1] * self.depth)
        return self._replace(values=self.values.new_child({counter: steps}), depth=self.depth + 1)

    def where(self, condition: Symbol) -> _Scope:
        if self.is_reached:
            condition = self.graph.op("And", self.is_reached, condition)
        return self._replace(values=self.values.new_child(), is_reached=condition)

    def value(self, term: Term) -> Symbol:
        if term not in self.values:
            self.values[term] = self._work_out(term)
        return self.values[term]

    def _work_out(self, term: Term) -> Symbol:
        graph, dtype = self.graph, _exported(term.dtype)
        if term.kind in ("constant", "size"):
            return graph.constant(term.detail, dtype)
        if term.kind == "input":
            return self.tensors[term.detail]
        if term.kind in REDUCTIONS:
            return self._reduced(term)
        if term.kind == "choose":
            return self._chosen(*term.arguments)
        if term.kind == "load":
            return self._loaded(term.detail, term.arguments)
        operands = [self.value(each) for each in term.arguments]
        if term.kind == "check":
            return self._checked(operands[0], *term.detail)
        return primitive(graph, term.kind, operands, dtype)

    def _chosen(self, test: Term, then: Term, otherwise: Term) -> Symbol:
        condition = self.value(test)
        first = self.where(condition) if then.has("check") else self
        second = self.where(self.graph.op("Not", condition)) if otherwise.has("check") else self
        return self.graph.op("Where", condition, first.value(then), second.value(otherwise))

    def _checked(self, index: Symbol, size: int, what: str) -> Symbol:
        op = self.graph.op
        is_wrong = op("Not", self.graph.is_between(index, 0, size))
        is_wrong = op("And", is_wrong, self.is_reached) if self.is_reached else is_wrong
        message = f"{self.graph.label}: an index is out of range for {what}"
        return op("Add", index, self.graph.zero_or_failure(is_wrong, message))

    def _loaded(self, number: int, indices: Sequence[Term]) -> Symbol:
        graph, (dtype, shape) = self.graph, self.loops.types[number]
        flat, place = graph.reshape(self.tensors[number], [-1]), graph.constant(0, "int64")
        for axis, index in enumerate(indices):
            offset = graph.op("Mul", self.value(index), math.prod(shape[axis + 1 :]))
            place = graph.op("Add", place, offset)
        last = math.prod(shape) - 1
        if may_be_zero(last + 1):
            flat, last = graph.op("Concat", flat, graph.constant([0], dtype), axis=0), last + 1
        return graph.op("Gather", flat, graph.op("Clip", place, 0, last))

    def _reduced(self, term: Term) -> Symbol:
        graph, (counter, element) = self.graph, term.arguments
        nothing = graph.constant(identity(term.kind, term.dtype), _exported(term.dtype))
        is_fixed = counter.arguments[0].kind == "constant"
        if is_fixed and counter.arguments[0].detail <= 0:
            return nothing
        length = count = self.value(counter.arguments[0])
        if not is_fixed:
            length = graph.op("Max", graph.op("ReduceMax", count, keepdims=0), 1)
        inner = self.within(counter, length)
        is_counted = graph.op("Less", inner.value(counter), count)
        terms = (inner if is_fixed else inner.where(is_counted)).value(element)
        if not is_fixed or counter not in element.counters:
            terms = graph.op("Where", is_counted, terms, nothing)
        # Its counter gives `terms` the first of that many axes.
        return reduced(graph, term.kind, terms, inner.depth, [0], keepdims=False)
