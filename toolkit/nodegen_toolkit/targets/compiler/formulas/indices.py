"""Takes apart the indices and the conditions of a nest of loops."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nodegen_runtime.formulas.terms import INDEX, TRUTH, Term, Terms, identity
from nodegen_runtime.primitives import OPPOSITES, REDUCTIONS
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE
from nodegen_toolkit.targets.compiler.formulas.polynomials import ONE, ZERO, Polynomial

_NOT_AFFINE = "an index or a bound is not affine"


def polynomial_of(root: Term, symbols: Mapping[Term, str]) -> Polynomial:
    """An integer term as a polynomial, given the names of the terms that are its symbols."""
    found: dict[Term, Polynomial] = {}
    for term in root.ordered(lambda each: () if each in symbols else each.arguments):
        parts = [] if term in symbols else [found[each] for each in term.arguments]
        if term.dtype != INDEX:
            raise Unsupported(_NOT_AFFINE)
        if term in symbols or term.kind == "constant":
            found[term] = Polynomial.of(symbols.get(term, term.number))
        elif term.kind in ("add", "sub"):
            found[term] = parts[0] + parts[1] if term.kind == "add" else parts[0] - parts[1]
        elif term.kind in ("mul", "neg"):
            found[term] = parts[0] * parts[1] if term.kind == "mul" else ZERO - parts[0]
        elif term.kind == "left_shift" and 0 <= (count := term.arguments[1].number or -1) < 63:
            found[term] = parts[0] * Polynomial.of(1 << count)
        else:
            raise Unsupported(_NOT_AFFINE)
    return found[root]


def conjuncts(terms: Terms, condition: Term, holds: bool = True) -> Iterator[Term]:
    """The conditions that are all true just where one `holds`, or else where it does not."""
    kind, parts = condition.kind, condition.arguments
    if condition.number is holds:
        return
    if kind == "logical_not":
        yield from conjuncts(terms, parts[0], not holds)
    elif kind == ("logical_and" if holds else "logical_or"):
        yield from (each for part in parts for each in conjuncts(terms, part, holds))
    elif kind == "choose" and parts[2 if holds else 1].number is (not holds):
        for part in (parts[0], parts[1 if holds else 2]):
            yield from conjuncts(terms, part, holds)
    elif kind == "cast" and parts[0].dtype == INDEX:
        yield terms.apply("ne" if holds else "eq", parts[0], terms.constant(0))
    elif not holds and kind in OPPOSITES and parts[0].dtype == INDEX:
        yield terms.apply(OPPOSITES[kind], *parts)
    else:
        yield condition if holds else terms.apply("logical_not", condition)


def inequalities(comparison: Term, symbols: Mapping[Term, str]) -> list[Polynomial]:
    """Polynomials of which none is negative, just where a comparison of integers holds."""
    if comparison.kind not in ("lt", "le", "gt", "ge", "eq"):
        raise Unsupported("a condition is no bound on an index")
    left, right = (polynomial_of(each, symbols) for each in comparison.arguments)
    below, above = right - left, left - right
    bounds = {"lt": [below - ONE], "le": [below], "gt": [above - ONE], "ge": [above]}
    return bounds.get(comparison.kind, [below, above])


class Guarded(NamedTuple):
    """A value that is `inside` where some conditions on the counters hold, and else `outside`."""

    conditions: list[Term]
    inside: Term
    outside: Term


def as_guarded(terms: Terms, term: Term) -> Guarded | None:
    """The parts of a choice by the counters alone, of which just one side reads anything."""
    if term.kind not in ("choose", "where") or term.dtype == TRUTH:
        return None
    condition, then, otherwise = term.arguments
    holds = then.has("load")
    if condition.has("load") or holds == otherwise.has("load"):
        return None
    sides = (then, otherwise) if holds else (otherwise, then)
    return Guarded(list(conjuncts(terms, condition, holds)), *sides)


def without_reductions(terms: Terms, root: Term) -> tuple[Term, list[Term]]:
    """A term in which a REDUCE stands for each reduction over loads, and their counters.

    The reductions must lie right inside each other, and the counters come outermost first.
    """
    found = [each for each in root.ordered() if each.kind in REDUCTIONS and each.has("load")]
    for inner, outer in pairwise(found):
        element = outer.arguments[1]
        while guarded := as_guarded(terms, element):
            element = guarded.inside if guarded.outside.number == _idle(outer) else outer
        if outer.kind != inner.kind or element is not inner:
            raise Unsupported("it has several reductions")

    def make(term: Term, arguments: list[Term]) -> Term:
        if term in found:
            return terms.term(REDUCE, term.dtype, arguments[1], detail=term.kind)
        return terms.remade(term, arguments)

    return root.rebuilt(make), [each.arguments[0] for each in reversed(found)]


def _idle(reduction: Term) -> float:
    return identity(reduction.kind, reduction.dtype)


class Split(NamedTuple):
    """Two counters that take the place of one. That is `outer` times the `inner` one's length."""

    outer: Term
    inner: Term


def split_counters(
    terms: Terms, roots: Sequence[Term]
) -> tuple[dict[Term, Split], dict[Term, Term]]:
    """Split each counter that is divided in two, so that `c // n` and `c % n` become affine.

    Returns the splits, and what to replace terms by. The caller makes sure that `n` divides the
    counter's length.
    """
    splits: dict[Term, Split] = {}
    changes = {}
    everything = [term for root in roots for term in root.ordered()]
    reduced = {term.arguments[0] for term in everything if term.kind in REDUCTIONS}
    for term in everything:
        if term.kind not in ("floor_div", "remainder"):
            continue
        counter, divisor = term.arguments
        if counter.kind != "counter" or counter in reduced or divisor.has("counter", "load"):
            continue
        count = terms.apply("floor_div", counter.arguments[0], divisor)
        outer = terms.counter((counter.detail, "outer"), count)
        inner = terms.counter((counter.detail, "inner"), divisor)
        if splits.setdefault(counter, Split(outer, inner)).inner is inner:
            changes[counter] = terms.apply("add", terms.apply("mul", outer, divisor), inner)
            changes[term] = outer if term.kind == "floor_div" else inner
    return splits, changes
