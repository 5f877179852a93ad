"""Does in 32 bits what an instruction's formula does in 64, wherever that gives the same result."""

import numpy as np

from nodegen_runtime.formulas.ranges import Range, holds, range_of
from nodegen_runtime.formulas.terms import INDEX, Term, Terms
from nodegen_runtime.formulas.types import MODULAR
from nodegen_runtime.primitives import CONDITIONALS

INT32 = np.dtype(np.int32)


def narrowed(terms: Terms, root: Term) -> Term:
    """The term, with the sums and products whose high bits a cast drops worked out without them."""
    done: dict[Term, Term] = {}

    def low_bits(term: Term) -> Term:
        if term not in done:
            done[term] = work_out(term)
        return done[term]

    def work_out(term: Term) -> Term:
        kind, arguments = term.kind, term.arguments
        if term.dtype != INDEX:
            return terms.cast(term, INT32)
        if kind == "cast" and arguments[0].dtype.kind in "iub":
            return terms.cast(arguments[0], INT32)
        if kind == "sum":
            return terms.term(kind, INT32, arguments[0], low_bits(arguments[1]), detail=term.detail)
        if kind in MODULAR or (kind in ("minimum", "maximum") and _fit(*arguments)):
            conditions = arguments[: kind in CONDITIONALS]
            return terms.apply(kind, *conditions, *map(low_bits, arguments[len(conditions) :]))
        if kind in ("left_shift", "right_shift") and _fit(*arguments[kind == "left_shift" :]):
            return terms.apply(kind, *map(low_bits, arguments))
        return terms.cast(term, INT32)

    def remade(term: Term, arguments: list[Term]) -> Term:
        drops_bits = term.kind == "cast" and term.dtype.kind in "iu" and term.dtype.itemsize <= 4
        if drops_bits and arguments[0].dtype == INDEX:
            return terms.cast(low_bits(arguments[0]), term.dtype)
        return terms.remade(term, arguments)

    return root.rebuilt(remade)


def _fit(*parts: Term) -> bool:
    return holds(INT32, *map(evident_range, parts))


def evident_range(term: Term) -> Range:
    """The range of an integer, as far as the types that it was widened from show it."""
    if term.kind == "constant":
        return term.number, term.number
    if term.kind in CONDITIONALS:
        ends = [end for side in term.arguments[1:] for end in evident_range(side)]
        return min(ends), max(ends)
    if term.kind in ("cast", "neg") and term.arguments[0].dtype.kind in "iub":
        low, high = evident_range(term.arguments[0])
        found = (-high, -low) if term.kind == "neg" else (low, high)
        if holds(term.dtype, found):
            return found
    return range_of(term.dtype)
