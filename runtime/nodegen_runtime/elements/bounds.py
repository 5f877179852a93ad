"""Puts a check on each index that cannot be proved to be in range."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence

import numpy as np

from nodegen_runtime.formulas.ranges import Range, float_range, integer_range
from nodegen_runtime.formulas.terms import (
    INDEX,
    TRUTH,
    ZERO,
    Linear,
    Nest,
    Term,
    Terms,
    linear,
)
from nodegen_runtime.primitives import OPPOSITES, REDUCTIONS
from nodegen_runtime.sizes.size import Size, bounds_of

_ANY_FLOAT = (-math.inf, math.inf)
"""This one includes NaN."""
_LARGEST_SIZE = 1 << 44
"""No memory holds a tensor with more elements."""


class Prover:
    """Works out the range of each term, under the conditions that stand around it.

    Each of `facts` is a linear form that is known not to be negative.
    """

    def __init__(self, terms: Terms, outer: Prover | None = None, facts: Sequence[Linear] = ()):
        self._terms = terms
        self._facts: list[Linear] = [*(outer._facts if outer else ()), *facts]
        self._checked: ChainMap[Term, Term] = outer._checked.new_child() if outer else ChainMap()
        self._intervals: dict[Term, Range] = {}

    def given(self, condition: Term, holds: bool = True) -> Prover:
        """A prover that also knows that the condition holds, or that it does not."""
        return Prover(self._terms, self, list(self._facts_of(condition, holds)))

    def checked(self, term: Term) -> Term:
        """The term with a check on each index that may be out of range."""
        if term not in self._checked:
            self._checked[term] = self._with_checks(term)
        return self._checked[term]

    def checked_place(self, tensor: int, indices: Sequence[Term]) -> tuple[Term, ...]:
        name, shape = self._terms.names[tensor], self._terms.types[tensor].shape
        return tuple(
            self._checked_index(index, size, f"axis {axis} of {name}")
            for axis, (index, size) in enumerate(zip(indices, shape, strict=True))
        )

    def _checked_index(self, index: Term, size: int, what: str) -> Term:
        low, high = self.interval(index)
        if isinstance(size, Size):
            room = linear(self._terms.constant(size)).plus(self._linear(index), -1)
            fits = self._least(room) >= 1
        else:
            fits = high < size
        if low >= 0 and fits:
            return self.checked(index)
        return self._terms.term("check", INDEX, self.checked(index), detail=(size, what))

    def _with_checks(self, term: Term) -> Term:
        terms = self._terms
        if term.kind == "load":
            return terms.load(term.detail, self.checked_place(term.detail, term.arguments))
        if term.kind == "check":
            return self._checked_index(term.arguments[0], *term.detail)
        if term.kind == "choose":
            condition, then, otherwise = term.arguments
            return terms.choose(
                self.checked(condition),
                self.given(condition).checked(then),
                self.given(condition, False).checked(otherwise),
            )
        if term.kind in REDUCTIONS:
            return terms.mapped(term, Prover(terms, self).checked)
        return terms.mapped(term, self.checked)

    def _facts_of(self, condition: Term, holds: bool) -> Iterator[Linear]:
        kind, parts = condition.kind, condition.arguments
        if kind == "choose":
            # This is how `and` and `or` are written.
            settled = [p.kind == "constant" and bool(p.detail) != holds for p in parts[1:]]
            if any(settled):
                yield from self._facts_of(parts[0], settled[1])
                yield from self._facts_of(parts[1 if settled[1] else 2], holds)
        elif kind == "logical_not":
            yield from self._facts_of(parts[0], not holds)
        elif kind == ("logical_and" if holds else "logical_or"):
            for part in parts:
                yield from self._facts_of(part, holds)
        elif kind in OPPOSITES and parts[0].dtype == INDEX:
            kind = kind if holds else OPPOSITES[kind]
            excess = self._linear(parts[0]).plus(self._linear(parts[1]), -1)
            margin = Linear(-1 if kind in ("lt", "gt") else 0, {})
            if kind in ("gt", "ge", "eq"):
                yield margin.plus(excess)
            if kind in ("lt", "le", "eq"):
                yield margin.plus(excess, -1)

    def _linear(self, term: Term) -> Linear:
        """The term as a linear form. Arithmetic that may wrap around is not taken apart."""
        return linear(term, lambda each: self._own_interval(each) != _whole_range(each))

    def interval(self, term: Term) -> Range:
        """The least and the greatest value that a term can have."""
        if term not in self._intervals:
            # A fact may lead back to this very term.
            self._intervals[term] = _whole_range(term)
            low, high = self._intervals[term] = self._own_interval(term)
            if term.dtype == INDEX:
                form = self._linear(term)
                low = max(low, self._least(form))
                high = min(high, -self._least(ZERO.plus(form, -1)))
            self._intervals[term] = low, high
        return self._intervals[term]

    def _least(self, form: Linear) -> float:
        related = [fact for fact in self._facts if fact.factors.keys() & form.factors.keys()]
        return max(self._least_alone(form.plus(fact, -1)) for fact in (ZERO, *related))

    def _least_alone(self, form: Linear) -> float:
        """The least value of a form, without using the facts.

        Inner terms are replaced by their ends first, since the end of a loop may cancel outer
        terms.
        """
        while form.factors:
            term = max(form.factors, key=lambda each: len(each.counters))
            factor = form.factors[term]
            if term.kind == "counter" and factor < 0:
                end = self._linear(term.arguments[0]).plus(Linear(-1, {}))
            else:
                low, high = self.interval(term)
                end = Linear(int(high if factor < 0 else low), {})
            form = form.plus(Linear(0, {term: 1}), -factor).plus(end, factor)
        return form.constant

    def _own_interval(self, term: Term) -> Range:
        """The range that follows from those of the term's arguments alone.

        Python's floats round as float64 does, so no other float type gets a range.
        """
        whole = _whole_range(term)
        if term.dtype.kind not in "biu" and term.dtype != np.float64:
            return whole
        found = self._from_arguments(term)
        if found is None or not all(-math.inf < end < math.inf for end in found):
            return whole
        if term.dtype.kind == "f":
            return float(found[0]), float(found[1])
        return found if whole[0] <= found[0] and found[1] <= whole[1] else whole

    def _from_arguments(self, term: Term) -> Range | None:
        kind = term.kind
        if kind == "constant":
            return term.detail.item(), term.detail.item()
        if kind == "input":
            return None
        if kind == "size":
            low, high = term.detail.bounds
            return max(low, -_LARGEST_SIZE), min(high, _LARGEST_SIZE)
        if kind == "check":
            return 0, min(bounds_of(term.detail[0])[1], _LARGEST_SIZE) - 1
        if kind == "load":
            table = self._terms.tables.get(term.detail, np.empty(0))
            return (table.min().item(), table.max().item()) if table.size else None
        if kind == "choose":
            condition, then, otherwise = term.arguments
            # A fact about another choice could lead back to this one without end.
            plain = [f for f in self._facts if not any(each.has("choose") for each in f.factors)]
            outer = Prover(self._terms, facts=plain)
            sides = outer.given(condition), outer.given(condition, False)
            ends = *sides[0].interval(then), *sides[1].interval(otherwise)
            return min(ends), max(ends)
        parts = [self.interval(each) for each in term.arguments]
        if _ANY_FLOAT in parts or kind in REDUCTIONS or term.dtype == TRUTH:
            return None
        low, high = parts[0]
        if kind == "counter":
            return 0, high - 1
        if kind == "cast":
            return (low, high) if term.dtype.kind == "f" else (math.trunc(low), math.trunc(high))
        return (float_range if term.dtype.kind == "f" else integer_range)(kind, parts[-2:])


def _whole_range(term: Term) -> Range:
    if term.dtype.kind in "iu":
        return np.iinfo(term.dtype).min, np.iinfo(term.dtype).max
    return (0, 1) if term.dtype == TRUTH else _ANY_FLOAT


def with_checks(terms: Terms, nest: Nest) -> Nest:
    """The nest with a check on each index that its loops and conditions do not prove."""
    prover, steps = Prover(terms), []
    for step in nest.steps:
        steps.append(prover.checked(step))
        prover = prover if step.kind == "counter" else prover.given(step)
    indices = prover.checked_place(nest.tensor, nest.indices)
    return nest._replace(steps=tuple(steps), indices=indices, value=prover.checked(nest.value))
