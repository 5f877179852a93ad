"""Puts the formulas of some nodes together, into one term for an element of the last's result."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_ops import ReshapeNode, TransposeNode
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.terms import Term, Terms
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.opsets.instructions import ElementInstruction, stated_nests
from nodegen_runtime.opsets.irgen import case_of, cases_for
from nodegen_runtime.opsets.opset import opsets_of
from nodegen_runtime.primitives import FORMULA_BACKEND
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.errors import Unsupported

_DEEPEST_CONSTANT = 3
"""A value counts as a constant if up to so many nodes in a row make it from constants."""


class Formula(NamedTuple):
    """The `term` for the element of `result` at the counters `axes`.

    A load reads the one of `sources` with its number, which is a value or a list of numbers.
    """

    terms: Terms
    term: Term
    axes: tuple[Term, ...]
    result: rt.Value
    sources: Sequence[rt.Value | Array]


class _Stated(NamedTuple):
    """A node's `element` formula, whose tensors are these `sources`."""

    term: Term
    axes: Sequence[Term]
    sources: dict[int, rt.Value | Array]


def used_result(node: rt.Node) -> rt.Value:
    used = [value for value in node.results if value.uses]
    if len(used) != 1:
        raise Unsupported("the device computes just one result of a node")
    return used[0]


def only_reorders(node: rt.Node) -> bool:
    """Whether a node is a transpose, or a reshape that adds or drops axes of one element."""
    if not isinstance(node, ReshapeNode):
        return isinstance(node, TransposeNode)
    before, after = ([size for size in e.shape if size != 1] for e in (node.input, node.result))
    return before == after


def is_constant(value: rt.Value, depth: int = _DEEPEST_CONSTANT) -> bool:
    """Whether a value is a constant, or is made from constants but was not folded into one."""
    node = value.node
    if payload(value) is not None:
        return True
    is_pure = node.opset and node._is_foldable and not (node.has_side_effects or node.is_unique)
    return bool(is_pure and depth) and all(is_constant(each, depth - 1) for each in node.inputs)


def constant_of(value: rt.Value) -> Array | None:
    """The elements of a value that `is_constant`."""
    if payload(value) is None and is_constant(value):
        return rt.evaluate([value])[0]
    return payload(value)


class Formulas:
    """Gives the formulas of the nodes of a function."""

    def __init__(self, function: rt.Function) -> None:
        self._function = function
        self._computes = rt.compute_formulas(function, "")
        self._cases = cases_for(opsets_of(function), FORMULA_BACKEND)

    def is_element_wise(self, node: rt.Node) -> bool:
        return type(node) in self._computes

    def composed(self, nodes: Collection[rt.Node], result: rt.Value) -> Formula:
        """Raises Unsupported if one of the nodes has no formula. With no nodes, it is a copy."""
        terms, sources = Terms(), list[rt.Value | Array]()

        def load(source: rt.Value | Array, indices: Sequence[Term]) -> Term:
            if isinstance(source, rt.Value) and source.node in nodes:
                return element(source, indices)
            if not any(each is source for each in sources):
                sources.append(source)
                terms.tensor("", rt.TensorType(source.dtype, source.shape))
            return terms.load([each is source for each in sources].index(True), indices)

        def element(value: rt.Value, indices: Sequence[Term]) -> Term:
            node = value.node
            if self.is_element_wise(node):
                inputs = [load(each, _broadcast(terms, each, indices)) for each in node.inputs]
                return terms.substituted(self._computed(node), inputs)
            if isinstance(node, ReshapeNode) and only_reorders(node):
                wide = iter([e for e, size in zip(indices, value.shape, strict=True) if size > 1])
                zero = terms.constant(0)
                return load(node.input, [next(wide) if e > 1 else zero for e in node.input.shape])
            stated = self._stated(node, value)
            places = dict(zip(stated.axes, indices, strict=True))

            def make(term: Term, arguments: list[Term]) -> Term:
                if term.kind == "load":
                    return load(stated.sources[term.detail], arguments)
                return places.get(term) or terms.remade(term, arguments)

            found, epilogue = stated.term.rebuilt(make), rt.fused_activation(node)
            return terms.substituted(epilogue.term(found.dtype), [found]) if epilogue else found

        axes = [terms.counter(f"i{axis}", terms.constant(n)) for axis, n in enumerate(result.shape)]
        return Formula(terms, load(result, axes), tuple(axes), result, sources)

    def _computed(self, node: rt.Node) -> Term:
        dtypes = [value and value.dtype for value in node.grouped_inputs]
        try:
            term = compute_term(
                self._computes[type(node)], dtypes, node.members, node.results[0].dtype
            )
        except FORMULA_ERRORS as error:
            raise Unsupported(f"its formula fails: {error}") from None
        if any(each.kind == "constant" and each.detail.ndim for each in term.walk()):
            raise Unsupported("its formula holds an array")
        return term

    def _stated(self, node: rt.Node, result: rt.Value) -> _Stated:
        found = case_of(node, self._cases)
        if found is None or not issubclass(found[0].instruction or object, ElementInstruction):
            raise Unsupported("it has no `compute` or `element` formula")
        irgen = rt.IRGen(self._function, {})
        values = {irgen.allocate(value): value for value in dict.fromkeys(node.inputs)}
        inst = found[0].emit(irgen, irgen.builder(found[1].name), node)
        if not isinstance(inst, ElementInstruction) or list(irgen.ir.body) != [inst]:
            raise Unsupported("its formula changes a copy of an input")
        try:
            terms, nests = stated_nests(inst)
        except rt.GraphError as error:
            raise Unsupported(str(error)) from None
        sources: dict[int, rt.Value | Array] = dict(terms.tables)
        sources |= {n: values[each] for n, each in enumerate(inst.operands) if each in values}
        own = [each for each in nests if inst.operands[each.tensor] is irgen.buffer(result)]
        loads = {term.detail for each in own for term in each.value.walk() if term.kind == "load"}
        if len(own) != 1 or own[0].adds or not loads <= sources.keys():
            raise Unsupported("its formula does not work out each element from the inputs alone")
        return _Stated(own[0].value, own[0].indices, sources)


def _broadcast(terms: Terms, value: rt.Value, indices: Sequence[Term]) -> list[Term]:
    own = zip(value.shape, indices[len(indices) - value.ndim :], strict=True)
    return [terms.constant(0) if size == 1 else index for size, index in own]
