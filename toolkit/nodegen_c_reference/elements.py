"""The formula of the op CElement as plain data, with that op's type rule and NumPy kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nodegen_c_reference.scalar import ScalarProgram, argument, split_label
from nodegen_runtime import TensorType
from nodegen_runtime.elements.hoisting import IsCostly
from nodegen_runtime.elements.planning import Loops, planned
from nodegen_runtime.elements.running import run
from nodegen_runtime.formulas.terms import INDEX, TRUTH, Nest, Term, Terms
from nodegen_runtime.graph.signature import require
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import Array, Shape


class LoopProgram(ScalarProgram):
    """A term with loops. Its inputs are the indices of an element, and then some sizes.

    It has four more kinds of step: `["load", operand, *indices]`, `["counter", count]`,
    `["check", index, bound, name]`, and reductions such as `["sum", counter, element, in_order]`.
    """

    @classmethod
    def of_element(
        cls, terms: Terms, root: Term, axes: Sequence[Term]
    ) -> tuple[LoopProgram, list[int], list[int]]:
        """The program for the element at `axes`, the tensors that it loads, and its sizes."""

        def parts(term: Term) -> Sequence[Term]:
            if term.kind == "check":
                return *term.arguments, terms.constant(term.detail[0])
            return () if term.kind == "size" or term in axes else term.arguments

        ordered = root.ordered(parts)
        tensors = list({term.detail: None for term in ordered if term.kind == "load"})
        inputs = [*axes, *(term for term in ordered if term.kind == "size")]
        done = {term: terms.input(number, INDEX) for number, term in enumerate(inputs)}
        for term in [each for each in ordered if each not in done]:
            detail = 1 + tensors.index(term.detail) if term.kind == "load" else term.detail
            done[term] = terms.term(
                term.kind, term.dtype, *map(done.__getitem__, parts(term)), detail=detail
            )
        return cls.of(done[root]), tensors, [term.detail for term in inputs[len(axes) :]]

    @classmethod
    def _step(cls, term: Term, arguments: list[Any]) -> list[Any]:
        if term.kind == "load":
            return ["load", term.detail, *arguments]
        if term.kind == "check":
            return ["check", *arguments, term.detail[1]]
        if term.kind in REDUCTIONS:
            return [*super()._step(term, arguments), int(bool(term.detail))]
        return ["counter", *arguments] if term.kind == "counter" else super()._step(term, arguments)

    def _read(self, terms: Terms, named: Mapping[str, Term], number: int) -> Term:
        label, *given = self.steps[number]
        kind, dtype = split_label(label)

        def integer(each: Any) -> Term:
            return terms.cast(argument(terms, named, each, INDEX), INDEX)

        if kind == "load":
            tensor, *indices = given
            is_read = 0 < tensor < len(terms.types) and terms.types[tensor].ndim == len(indices)
            require(is_read, f"an input with an index for each axis in step {number}")
            return terms.load(tensor, [integer(each) for each in indices])
        if kind == "counter":
            return terms.counter(("step", number), integer(given[0]))
        if kind == "check":
            bound = integer(given[1])
            size = bound.detail if bound.kind == "size" else bound.number
            return terms.term("check", INDEX, integer(given[0]), detail=(size, given[2]))
        if kind in REDUCTIONS:
            counter, element = integer(given[0]), argument(terms, named, given[1], dtype)
            require(counter.kind == "counter", f"a counter in step {number}")
            return terms.term(kind, element.dtype, counter, element, detail=bool(given[2]) or None)
        return super()._read(terms, named, number)


def _element(types: Sequence[TensorType], steps: LoopProgram, sizes: Shape) -> tuple[Terms, Term]:
    """The term for one element of the first of some tensors."""
    terms = Terms(types, ["the result", *(f"input {number}" for number in range(len(types) - 1))])
    return terms, steps.term(terms, [*terms.axes(0), *map(terms.constant, sizes)])


def element_type(
    arguments: Sequence[TensorType], *, steps: LoopProgram, shape: Shape, sizes: Shape
) -> TensorType:
    _, term = _element([TensorType(TRUTH, shape), *arguments], steps, sizes)
    return TensorType(term.dtype, shape)


def element_loops(
    types: Sequence[TensorType], steps: LoopProgram, sizes: Shape, is_costly: IsCostly | None = None
) -> Loops:
    """The loops for operands of these types, of which the first is the result's."""
    terms, term = _element(types, steps, sizes)
    return planned(terms, [Nest(0, terms.axes(0), terms.axes(0), term)], [0], [], is_costly)


def element(
    result: Array, arguments: Sequence[Array], *, steps: LoopProgram, shape: Shape, sizes: Shape
) -> None:
    arrays = [result, *arguments]
    run(element_loops([TensorType(a.dtype, a.shape) for a in arrays], steps, sizes), arrays)
