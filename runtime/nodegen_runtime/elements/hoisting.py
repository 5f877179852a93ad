"""Moves what a nest would work out again and again into nests of its own."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from nodegen_runtime.elements.bounds import Prover
from nodegen_runtime.formulas.terms import INDEX, TRUTH, Nest, Term, Terms
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import TensorType

IsCostly: TypeAlias = Callable[[Term, Sequence[Term], Sequence[TensorType]], bool]
"""Says whether a term is worth storing, given its nest's counters and all tensors' types."""


def usual_count(counters: Sequence[Term]) -> int:
    """How many turns some loops take together at the examples, or 0 if that depends on data."""
    return math.prod(0 if each.length is None else example_of(each.length) for each in counters)


def _is_in_range(terms: Terms, term: Term) -> bool:
    """Whether each index in a term is in range, whatever conditions stand around it."""
    return not Prover(terms).checked(term).has("check")


class Hoister:
    """Gives a nest of its own to each costly term that its loops would work out repeatedly."""

    def __init__(self, terms: Terms, limit: int, is_costly: IsCostly | None) -> None:
        self._terms, self._limit, self._is_costly = terms, limit, is_costly
        self.nests: list[Nest] = []
        self._tensors: dict[tuple[Term, ...], int] = {}

    def add(self, nest: Nest) -> None:
        loops = [step for step in nest.steps if step.kind == "counter"]
        done: dict[tuple[Term, tuple[Term, ...]], Term] = {}
        terms = self._terms

        def hoisted(term: Term, around: tuple[Term, ...]) -> Term:
            if (term, around) not in done:
                stored = self._stored(term, around, loops) or self._by_index(term, around, loops)
                done[term, around] = stored or inside(term, around)
            return done[term, around]

        def inside(term: Term, around: tuple[Term, ...]) -> Term:
            if term.kind == "counter":
                return term
            if term.kind in REDUCTIONS:
                counter, element = term.arguments
                element = hoisted(element, (*around, counter))
                return terms.term(term.kind, term.dtype, counter, element, detail=term.detail)
            if term.kind == "choose":
                condition, then, otherwise = term.arguments
                opposite = terms.term("logical_not", TRUTH, condition)
                sides = hoisted(then, (*around, condition)), hoisted(otherwise, (*around, opposite))
                return terms.choose(hoisted(condition, around), *sides)
            return terms.mapped(term, lambda each: hoisted(each, around))

        indices = tuple(hoisted(index, nest.steps) for index in nest.indices)
        value = hoisted(nest.value, nest.steps)
        self.nests.append(nest._replace(indices=indices, value=value))

    def _stored(self, term: Term, around: Sequence[Term], loops: Sequence[Term]) -> Term | None:
        """A load of the term from a new tensor, if that is worth it and safe."""
        terms = self._terms
        counters = [step for step in around if step.kind == "counter"]
        # The nest's last loop stays the last, so that it reads neighbouring elements.
        own = [counter for counter in counters if counter in term.counters]
        own.sort(key=lambda counter: counter in loops[-1:])
        repeats = [example_of(counter.length) for counter in counters if counter not in own]
        if 0 in repeats or all(count == 1 for count in repeats):
            return None
        if not 0 < usual_count(own) <= self._limit or term.dtype.itemsize > 8:
            return None
        if not term.height and not (self._is_costly and self._is_costly(term, loops, terms.types)):
            return None
        if not term.height and self._has_cheap_outer_part(term, loops):
            return None
        guarded = self._guarded(term, around)
        if guarded is None:
            return None
        if term.dtype == INDEX and max(map(abs, Prover(terms).interval(guarded))) < 1 << 31:
            # A processor fetches twice as many elements at once by indices of this size.
            guarded = terms.cast(guarded, np.dtype(np.int32))
        return terms.cast(terms.load(self._tensor_of(guarded, own), own), term.dtype)

    def _has_cheap_outer_part(self, term: Term, loops: Sequence[Term]) -> bool:
        """Whether an index adds up a part that is fixed in the innermost loop, and a smaller one.

        Storing only the smaller part gives a smaller table.
        """
        if term.kind != "add" or term.dtype != INDEX:
            return False
        inner = [each for each in term.arguments if loops[-1] in each.counters]
        return len(inner) == 1 and inner[0].counters < term.counters

    def _tensor_of(self, term: Term, axes: Sequence[Term]) -> int:
        if (term, *axes) not in self._tensors:
            type = TensorType(
                term.dtype, [0 if each.length is None else each.length for each in axes]
            )
            tensor = self._tensors[term, *axes] = self._terms.tensor("a scratch tensor", type)
            self.add(Nest(tensor, tuple(axes), tuple(axes), term))
        return self._tensors[term, *axes]

    def _by_index(self, term: Term, around: Sequence[Term], loops: Sequence[Term]) -> Term | None:
        """Like `_stored`, for a term that one loop affects only through an index with fewer values.

        That makes two passes of an interpolation, of which the first is over the input's rows.
        """
        terms = self._terms
        loads = [part for part in term.walk() if part.kind == "load"]
        if len(loads) < 2 or list(around) != list(loops) or term.counters != set(loops):
            return None
        if not (self._is_costly and self._is_costly(term, loops, terms.types)):
            return None
        is_first_pass = any(each.detail == "direct" for each in loops)
        if is_first_pass or not 0 < usual_count(loops) <= self._limit:
            return None
        for index, size in zip(loads[0].arguments, terms.types[loads[0].detail].shape, strict=True):
            axis = next(
                (at for at, each in enumerate(loops[:-1]) if index.counters == {each}), None
            )
            is_shorter = axis is not None and example_of(size) <= usual_count([loops[axis]])
            if axis is not None and index.kind != "counter" and is_shorter:
                direct = terms.counter("direct", terms.constant(size))
                plain = terms.replaced(term, index, direct)
                if loops[axis] not in plain.counters and _is_in_range(terms, plain):
                    tensor = self._tensor_of(plain, [*loops[:axis], direct, *loops[axis + 1 :]])
                    return terms.load(tensor, [*loops[:axis], index, *loops[axis + 1 :]])
        return None

    def _guarded(self, term: Term, around: Sequence[Term]) -> Term | None:
        """The term under the conditions that it needs, or None if those depend on other loops."""
        terms = self._terms
        if _is_in_range(terms, term):
            return term
        for step in reversed(around):
            if step.kind == "counter" and not isinstance(step.length, int):
                step = terms.term("gt", TRUTH, step.arguments[0], terms.constant(0))
            if step.kind != "counter":
                if not step.counters <= term.counters:
                    return None
                term = terms.choose(step, term, terms.constant(0, term.dtype))
        return term
