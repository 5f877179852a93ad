"""Turns the nests that a formula states into those that a target runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.elements.bounds import Prover, with_checks
from nodegen_runtime.elements.sums import narrowed
from nodegen_runtime.elements.terms import REDUCTIONS, TRUTH, Nest, Term, Terms
from nodegen_runtime.tensor import Array, TensorType, working_dtype

IsCostly: TypeAlias = Callable[[Term, Sequence[Term], Sequence[TensorType]], bool]
"""Given a term, the counters of its nest and all tensors' types."""

_FLOAT64 = np.dtype(np.float64)


class Loops(NamedTuple):
    """The nests of an instruction, in order.

    `types` has the operands' types, and then those of `tables` and of scratch tensors. One that a
    nest adds to starts as zeros.
    """

    types: tuple[TensorType, ...]
    tables: dict[int, Array]
    nests: tuple[Nest, ...]


def planned(
    terms: Terms, stated: Sequence[Nest], outputs: Sequence[int], is_costly: IsCostly | None
) -> Loops:
    """An output that no nest stores to is a gradient, which is added up in float64."""
    limit = 2 * max(type.size for type in terms.types)
    nests = [nest for nest in stated if not nest.adds]
    for output in [each for each in outputs if each not in {nest.tensor for nest in nests}]:
        (dtype, shape), axes = terms.types[output], terms.axes(output)
        value = terms.constant(0, dtype)
        if additions := [nest for nest in stated if nest.tensor == output]:
            total = terms.tensor(terms.names[output], TensorType(_FLOAT64, shape))
            nests += [_with_sums(terms, nest._replace(tensor=total)) for nest in additions]
            value = terms.cast(terms.load(total, axes), dtype)
        nests.append(Nest(output, axes, axes, value))
    hoister = _Hoister(terms, limit, is_costly)
    for nest in nests:
        hoister.add(with_checks(terms, nest))
    return Loops(tuple(terms.types), terms.tables, tuple(hoister.nests))


def _with_sums(terms: Terms, nest: Nest) -> Nest:
    value = terms.cast(nest.value, np.result_type(np.float32, working_dtype(nest.value.dtype)))
    needed = frozenset[Term]().union(*(index.counters for index in nest.indices))
    checked = Prover(terms).checked_place(nest.tensor, nest.indices)
    is_safe = not any(index.has("check") for index in checked)
    steps, value = narrowed(terms, nest.steps, needed, value, is_safe=is_safe)
    return nest._replace(steps=steps, value=terms.cast(value, _FLOAT64))


class _Hoister:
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
                done[term, around] = self._stored(term, around, loops) or inside(term, around)
            return done[term, around]

        def inside(term: Term, around: tuple[Term, ...]) -> Term:
            if term.kind == "counter":
                return term
            if term.kind in REDUCTIONS:
                counter, element = term.arguments
                return terms.term(
                    term.kind, term.dtype, counter, hoisted(element, (*around, counter))
                )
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
        own = sorted((c for c in counters if c in term.counters), key=lambda c: [c] == loops[-1:])
        shape = [counter.length or 0 for counter in own]
        repeats = [counter.length for counter in counters if counter not in own]
        if 0 in repeats or all(count == 1 for count in repeats):
            return None
        if not 0 < math.prod(shape) <= self._limit or term.dtype.itemsize > 8:
            return None
        if not term.height and not (self._is_costly and self._is_costly(term, loops, terms.types)):
            return None
        guarded = self._guarded(term, around)
        if guarded is None:
            return None
        if (guarded, *own) not in self._tensors:
            tensor = terms.tensor("a scratch tensor", TensorType(term.dtype, shape))
            self._tensors[guarded, *own] = tensor
            self.add(Nest(tensor, tuple(own), tuple(own), guarded))
        return terms.load(self._tensors[guarded, *own], own)

    def _guarded(self, term: Term, around: Sequence[Term]) -> Term | None:
        """The term under the conditions that it needs, or None if those depend on other loops."""
        terms = self._terms
        if not Prover(terms).checked(term).has("check"):
            return term
        for step in reversed(around):
            if step.kind == "counter" and step.length is None:
                step = terms.term("gt", TRUTH, step.arguments[0], terms.constant(0))
            if step.kind != "counter":
                if not step.counters <= term.counters:
                    return None
                term = terms.choose(step, term, terms.constant(0, term.dtype))
        return term
