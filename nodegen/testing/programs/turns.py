"""Works out terms for all turns of some loops at once, so that any one turn can be picked out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.formulas.numpy_primitives import numpy_function
from nodegen_runtime.formulas.terms import Term, identity
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import Array


class Source(NamedTuple):
    """Gives the values of "input" and "load" terms, and may watch loops and "require" terms."""

    input: Callable[[Term], Any]
    load: Callable[[Turns, Term], Array]
    before_loop: Callable[[Turns, Term, Array], None] = lambda turns, counter, lengths: None
    require: Callable[[Turns, Term], None] = lambda turns, condition: None
    one_sided: Callable[[Turns, Term], None] = lambda turns, choice: None
    """Called with a "choose" term of which all turns take the same side."""
    before_primitive: Callable[[Turns, Term], None] = lambda turns, term: None
    """Called with an element-wise term, once its arguments are worked out."""


class Turns:
    """Some turns, with an array of values for each of their `counters`. At first there is one.

    `rows` has the place of each among the turns that it was taken from, however indirectly.
    """

    def __init__(self, source: Source, counters: Mapping[Term, Array] = {}) -> None:
        self.source, self.counters, self._outermost = source, counters, self
        self.rows = np.arange(max(map(len, counters.values()), default=1))
        self._values: dict[Term, Any] = dict(counters)

    def taken(self, picks: Any, more: Mapping[Term, Array] = {}) -> Turns:
        """Some of the turns, perhaps with `more` counters."""
        counters = {counter: values[picks] for counter, values in self.counters.items()}
        turns = Turns(self.source, {**counters, **more})
        turns.rows, turns._outermost = self.rows[picks], self._outermost
        return turns

    def looped(self, counter: Term) -> tuple[Turns, Array]:
        """The turns of one more loop, and for each the place of the turn that it is part of."""
        lengths = np.maximum(self.column(counter.arguments[0]), 0)
        self.source.before_loop(self, counter, lengths)
        parents = np.arange(len(lengths)).repeat(lengths)
        values = np.arange(len(parents)) - (lengths.cumsum() - lengths)[parents]
        return self.taken(parents, {counter: values}), parents

    def column(self, term: Term) -> Array:
        """The value of a term in each turn."""
        values: Array = self.value(term) if len(self.rows) else np.zeros(0, term.dtype)
        return values if values.shape == self.rows.shape else values.repeat(len(self.rows))

    def number(self, term: Term) -> Any:
        """The value in the first turn, as Python's number."""
        return self.value(term).item(0)

    def value(self, term: Term) -> Any:
        """An array with one element, or with one for each turn."""
        if term.kind == "constant":
            return term.detail
        holder = self if term.counters else self._outermost
        if term not in holder._values:
            holder._values[term] = holder._work_out(term)
        return holder._values[term]

    def _work_out(self, term: Term) -> Any:
        match term.kind:
            case "input":
                return np.array(self.source.input(term), term.dtype)
            case "load":
                return self.source.load(self, term)
            case "require":
                self.source.require(self, term.arguments[0])
                return self.value(term.arguments[1])
            case "choose":
                return self._choose(term)
            case "cast" if term.arguments[0].dtype.kind in "iub":
                return self.value(term.arguments[0]).astype(term.dtype)
            case kind if kind in REDUCTIONS:
                inner, parents = self.looped(term.arguments[0])
                totals = np.full(len(self.rows), identity(kind, term.dtype), term.dtype)
                ufunc: Any = numpy_function(REDUCTIONS[kind], term.dtype)
                ufunc.at(totals, parents, inner.column(term.arguments[1]))
                return totals
        arguments = [self.value(each) for each in term.arguments]
        self.source.before_primitive(self, term)
        return np.asarray(numpy_function(term.kind, term.dtype)(*arguments))

    def _choose(self, term: Term) -> Any:
        test, then, otherwise = term.arguments
        holds = self.value(test)
        if (count := np.count_nonzero(holds)) in (0, holds.size):
            self.source.one_sided(self, term)
            return self.value(then if count else otherwise)
        values = np.empty(len(holds), then.dtype)
        for marks, side in ((holds, then), (~holds, otherwise)):
            values[marks] = (self.taken(marks) if side.counters else self).value(side)
        return values
