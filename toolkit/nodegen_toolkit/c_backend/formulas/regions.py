"""Finds the parts of an `element` formula that run faster as vector code than as a scalar loop."""

from collections.abc import Callable
from typing import NamedTuple

from nodegen_runtime.formulas.terms import FLOAT32, Term, Terms
from nodegen_runtime.primitives import PRIMITIVES
from nodegen_runtime.tensor import is_half

_VECTOR_FUNCTIONS = {"exp", "exp2", "expm1", "log", "log2", "log1p", "logb", "tanh", "erf"}
"""Those of `functions.h` that give each lane the same result, whatever the other lanes hold."""
_IN_REGIONS = {"cast", *PRIMITIVES} - {"choose", "sin", "cos", "pow"}
"""As vectors, `choose` would work out both sides, and the other three could round otherwise."""
_LONG_REGION = 6


class VectorRegion(NamedTuple):
    """Some primitives as a term of their own, whose inputs stand for the `leaves`."""

    term: Term
    leaves: list[Term]

    @property
    def has_function(self) -> bool:
        return any(map(is_vector_function, self.term.walk()))

    @property
    def is_long(self) -> bool:
        """Whether it has many steps, or converts a type that C lacks, which takes as many."""
        steps = [each for each in self.term.walk() if each.arguments]
        has_half = any(is_half(each.dtype) for each in self.term.walk())
        return len(steps) >= (1 if has_half else _LONG_REGION)


def is_vector_function(term: Term) -> bool:
    return term.kind in _VECTOR_FUNCTIONS and term.dtype == FLOAT32


def region_of(root: Term, varies: Callable[[Term], bool]) -> VectorRegion:
    """The primitives from `root` down that vectors can work out, as far as their values vary."""

    def parts(term: Term) -> tuple[Term, ...]:
        is_primitive = term.kind in _IN_REGIONS
        is_on_indices = any(a.dtype.kind != "f" and a.dtype.itemsize == 8 for a in term.arguments)
        return term.arguments if is_primitive and not is_on_indices and varies(term) else ()

    terms, done = Terms(), dict[Term, Term]()
    leaves: list[Term] = []
    for term in root.ordered(parts):
        if parts(term) or term.kind == "constant":
            done[term] = terms.remade(term, [done[each] for each in term.arguments])
        else:
            done[term] = terms.input(len(leaves), term.dtype)
            leaves.append(term)
    return VectorRegion(done[root], leaves)
