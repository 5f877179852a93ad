"""Unifies a wanted term with the value of a variant.

Unification only guesses what the variant's loads and parameters stand for. A guess counts if
putting it into the variant's value gives the wanted term's normal form, so a match is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import NamedTuple, TypeAlias

from nodegen_runtime.formulas.ranges import holds
from nodegen_runtime.formulas.terms import INDEX, Term
from nodegen_runtime.tensor import DType
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.formulas.algebra import (
    COMMUTATIVE,
    NEUTRAL,
    REDUCE,
    WRAP,
    Algebra,
    is_integer,
)

_Guess: TypeAlias = dict[Term, Term]
"""For each part of a variant's value so far, the wanted term that it stands for."""
_MOST_TRIED = 256
"""A parameter that unification does not tell is tried with each of up to so many values."""


class Match(NamedTuple):
    """A `variant` gives a term, if its parameters have `values` and its loads give `operands`.

    Those are by the number of the access. That of the target is None if it is not read.
    """

    variant: Variant
    values: tuple[tuple[str, float], ...]
    operands: tuple[Term | None, ...]

    def part(self, algebra: Algebra, part: Term, operands: Mapping[int, Term]) -> Term:
        """A part of the variant's value in a layer's terms, with some other operands."""
        variant, values = self.variant, self.variant.defaults | dict(self.values)
        given = {n: each for n, each in enumerate(self.operands) if each} | dict(operands)
        changes = {leaf: given[access] for leaf, access in variant.loads.items()}
        for leaf, name in variant.parameters.items():
            changes[leaf] = algebra.constant(values[name], leaf.dtype)
        return algebra.normal(part, changes)


class Miss(NamedTuple):
    """How many operations of a variant agreed with a wanted term, and what then did not."""

    agreed: int
    problem: str


class Matcher:
    """Finds the ways in which one variant gives one wanted term."""

    def __init__(self, algebra: Algebra, variant: Variant, wanted: Term) -> None:
        self._algebra, self._variant, self._wanted = algebra, variant, wanted
        self._parts = set(wanted.walk())
        self.miss = Miss(0, "")
        """The guess that came nearest, of those that failed."""

    def matches(self) -> list[Match]:
        guesses = self._unified(self._variant.value, self._wanted, {})
        return list(dict.fromkeys(match for each in guesses for match in self._completed(each)))

    def _missed(self, guess: _Guess, problem: Callable[[], str], is_whole: bool = False) -> None:
        agreed = sum(have.kind == want.kind not in ("input", WRAP) for have, want in guess.items())
        agreed += is_whole and agreed > 0
        if agreed > self.miss.agreed:
            self.miss = Miss(agreed, f"{self._variant.name}, {problem()}")

    def _differed(self, guess: _Guess, have: Term, want: Term) -> None:
        if want in self._parts:
            self._missed(
                guess, lambda: f"has {self._shown(have)} where the node has {describe(want)}"
            )

    def _unified(self, have: Term, want: Term, guess: _Guess) -> Iterator[_Guess]:
        if have in guess or have.dtype != want.dtype:
            if guess.get(have) is want:
                yield guess
            elif have.dtype != want.dtype:
                self._differed(guess, have, want)
            return
        if have in self._variant.loads:
            yield {**guess, have: want}
        elif have in self._variant.known_parts:
            yield from self._parameter(have, want, guess)
        else:
            guess = {**guess, have: want}
            for pairs in self._pairings(have, want):
                guesses = [guess]
                for pair in pairs:
                    guesses = [each for old in guesses for each in self._unified(*pair, old)]
                yield from guesses
            if have.kind != want.kind:
                self._differed(guess, have, want)

    def _pairings(self, have: Term, want: Term) -> Iterator[list[tuple[Term, Term]]]:
        """The ways in which the parts of an operation may stand for wanted terms."""
        algebra, kind, parts = self._algebra, have.kind, have.arguments
        orders = [parts, parts[::-1]] if kind in COMMUTATIVE else [parts]
        if kind == want.kind and (kind not in (WRAP, REDUCE) or have.detail == want.detail):
            for own in orders:
                yield list(zip(own, want.arguments, strict=True))
        if (kind, want.kind) == ("sub", "add") and algebra.is_known(want.arguments[1]):
            first, second = want.arguments
            yield [(parts[0], first), (parts[1], algebra.apply("neg", second))]
        if {kind, want.kind} == {"minimum", "maximum"} and want.arguments[0].kind == kind:
            # The two limits of a clip may come in either order.
            value, limit = want.arguments[0].arguments
            other = algebra.terms.term(want.kind, want.dtype, value, want.arguments[1])
            yield from ([(own[0], other), (own[1], limit)] for own in (parts, parts[::-1]))
        if kind == "cast" and INDEX not in (have.dtype, parts[0].dtype) and algebra.is_known(want):
            yield [(parts[0], algebra.converted(want, parts[0].dtype))]
        # What follows are operations that may turn out to change nothing.
        if kind in (WRAP, "where"):
            yield from ([(each, want)] for each in parts[kind == "where" :])
        for value, other in orders if len(parts) == 2 else ():
            if kind in NEUTRAL:
                yield [(other, algebra.constant(NEUTRAL[kind], have.dtype)), (value, want)]
            elif kind in ("minimum", "maximum") and other.kind == "constant":
                yield [(value, want)]
            elif kind in ("minimum", "maximum"):
                end = algebra.range(want)[kind == "minimum"]
                yield [(other, algebra.constant(end, have.dtype)), (value, want)]

    def _parameter(self, have: Term, want: Term, guess: _Guess) -> Iterator[_Guess]:
        """Unify a part that reads no memory. What is not plain to see is left to be tried."""
        number, name = want.number, self._variant.parameters.get(have)
        if number is None or (have.kind == "constant" and have.number != number):
            self._differed(guess, have, want)
        elif name is not None and not self._variant.domains[name].has(number):
            self._missed(guess, lambda: f"cannot hold {number} in {_plain(name)}")
        elif name is not None:
            yield {**guess, have: want}
        elif have.kind in ("cast", "neg", WRAP):
            inner, own = have.arguments[0], -number if have.kind == "neg" else number
            if inner.dtype != INDEX or float(own).is_integer():
                yield from self._unified(inner, self._algebra.constant(own, inner.dtype), guess)
        else:
            yield guess

    def _shown(self, have: Term) -> str:
        if have in self._variant.loads:
            return f"an operand of {self._variant.accesses[self._variant.loads[have]].dtype}"
        names = [self._variant.parameters.get(each) for each in have.walk()]
        is_parameter = any(names) and self._variant.loads.keys().isdisjoint(have.walk())
        return (
            f"the one number in {_plain(next(filter(None, names)))}"
            if is_parameter
            else describe(have)
        )

    def _completed(self, guess: _Guess) -> Iterator[Match]:
        """The match that a guess leads to, if it is right."""
        variant, algebra = self._variant, self._algebra
        if not variant.loads.keys() <= guess.keys():
            return
        operands: list[Term | None] = [None] * len(variant.accesses)
        problem = "rounds, limits or wraps around where the node does not"
        for leaf, access in variant.loads.items():
            dtype, wanted = variant.accesses[access].dtype, guess[leaf]
            operands[access] = algebra.converted(wanted, dtype)
            if is_integer(dtype) and not holds(dtype, algebra.range(wanted)):
                low, high = algebra.range(wanted)
                problem = f"reads {dtype}, but the node's operand goes from {low} to {high}"
        values = {name: guess[e].number for e, name in variant.parameters.items() if e in guess}
        others = [e for e in variant.value.walk() if e in variant.parameters and e not in guess]
        domains = [variant.domains[variant.parameters[each]] for each in others]
        tried = [range(e.low, e.high + 1, e.step)[:_MOST_TRIED] if e.step else () for e in domains]
        for more in product(*tried) if len(tried) < 2 else ():
            own = values | dict(zip((variant.parameters[e] for e in others), more, strict=True))
            match = Match(variant, tuple(sorted(own.items())), tuple(operands))
            stored = algebra.converted(
                match.part(algebra, variant.value, {}), variant.accesses[TARGET].dtype
            )
            if stored is self._wanted:
                yield match
                return
        self._missed(guess, lambda: problem, is_whole=True)


def _plain(symbol: str) -> str:
    return symbol.removesuffix("[0]")


def holds_exactly(algebra: Algebra, term: Term, dtype: DType) -> bool:
    """Whether a memory of some type can hold each value of a term."""
    if is_integer(dtype):
        return term.dtype == INDEX and holds(dtype, algebra.range(term))
    return bool(term.dtype == dtype)


def describe(term: Term) -> str:
    """The outermost operation of a term, for a message."""
    if term.kind == "constant":
        return f"the number {term.number:g}"
    if term.kind == "input":
        return "a tensor"
    if term.kind in (WRAP, "cast"):
        own = "an integer" if term.dtype == INDEX else term.dtype
        return f"a conversion to {own if term.kind == 'cast' else term.detail}"
    name = f"a {term.detail}" if term.kind == REDUCE else f"`{term.kind}`"
    operand = term.arguments[-1].dtype
    limit = " with a constant" if term.arguments[-1].kind == "constant" else ""
    return f"{name} of {'integers' if operand == INDEX else operand}{limit}"
