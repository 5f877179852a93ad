"""A normal form for terms, in which an op's formula and an instruction's can be compared.

Every integer is an int64 with a known range, so a conversion that changes no value is gone. The
leaves are "input" terms. There are two more kinds of term:

| `kind`   | `arguments` | `detail`                                                    |
|----------|-------------|-------------------------------------------------------------|
| "wrap"   | an integer  | the integer type whose low bits it keeps                    |
| "reduce" | an element  | the kind of the reduction, which goes over all reduced axes |

Terms that are the same object have the same value, but for the sign of a float's zero.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nodegen_runtime.formulas.numpy_primitives import cast, numpy_function
from nodegen_runtime.formulas.ranges import Range, holds, integer_range, range_of
from nodegen_runtime.formulas.terms import INDEX, TRUTH, Term, Terms
from nodegen_runtime.formulas.types import MODULAR
from nodegen_runtime.primitives import PRIMITIVES
from nodegen_runtime.tensor import Array, DType

WRAP, REDUCE = "wrap", "reduce"
COMMUTATIVE = ("add", "mul", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")
NEUTRAL = {
    **dict.fromkeys(("add", "sub", "left_shift", "right_shift", "bitwise_or", "bitwise_xor"), 0),
    **dict.fromkeys(("mul", "div", "floor_div"), 1),
    "bitwise_and": -1,
}
"""The second operand with which a primitive gives its first."""
_ANY_FLOAT = -math.inf, math.inf


def is_integer(dtype: DType) -> bool:
    """Whether the normal form holds values of a type as int64."""
    return dtype.kind in "iu" and dtype != np.uint64


class Algebra:
    """Makes terms in normal form. A reduction has `turns` elements."""

    def __init__(self, turns: int) -> None:
        self.terms, self._turns = Terms(), turns
        self._ranges: dict[Term, Range] = {}
        self._arrays: dict[Term, Array] = {}
        self._known: set[Term] = set()
        self._ranks: dict[Term, int] = {}
        self._whole = cache(self.terms.constant)

    def leaf(self, name: Hashable, dtype: DType, range: Range | None = None) -> Term:
        """A value of some type that is not known, though its `range` may be."""
        term = self.terms.term("input", INDEX if is_integer(dtype) else dtype, detail=name)
        self._ranges[term] = range or (range_of(dtype) if is_integer(dtype) else _ANY_FLOAT)
        return term

    def known_leaf(self, name: Hashable, array: Array) -> Term:
        """A value that is known for each turn. All such arrays must broadcast together."""
        term = self.leaf(name, array.dtype, _extremes(array))
        self._arrays[term] = array
        self._known.add(term)
        return term

    def constant(self, value: Any, dtype: DType) -> Term:
        own = INDEX if is_integer(dtype) else dtype
        return self._whole(value, own) if type(value) is int else self.terms.constant(value, own)

    def is_known(self, term: Term) -> bool:
        """Whether a term is made of constants and known leaves alone."""
        return term.kind == "constant" or term in self._known

    def array(self, term: Term) -> Array:
        """The values of a known term. Integers may have any type that holds them."""
        if term.kind == "constant" or term in self._arrays:
            return self._arrays.get(term, term.detail)
        given = [self.array(each).astype(each.dtype, copy=False) for each in term.arguments]
        with np.errstate(all="ignore"):
            if term.kind == WRAP:
                return given[0].astype(term.detail)
            return np.asarray(numpy_function(term.kind, term.dtype)(*given))

    def range(self, term: Term) -> Range:
        """The least and the greatest value. A float may be NaN as well."""
        if term not in self._ranges:
            self._ranges[term] = self._worked_out_range(term)
        return self._ranges[term]

    def idle(self, reduction: Term) -> Term:
        """The constant with which a reduction may start, or be padded."""
        low, high = self.range(reduction)
        number = {"sum": 0, "prod": 1, "max": low, "min": high}[reduction.detail]
        return self.constant(number, reduction.dtype)

    def equate(self, term: Term, other: Term) -> None:
        """Say that a new term has the value of another, whose range may be tighter."""
        self._ranges[term] = self.range(other)

    def _worked_out_range(self, term: Term) -> Range:
        # The range of a large array times a number follows from that of the array.
        is_scaled = term.kind in ("add", "mul") and term.arguments[1].kind == "constant"
        if self.is_known(term) and not (is_scaled and term.dtype == INDEX):
            return _extremes(self.array(term))
        if term.kind == WRAP or term.dtype == TRUTH:
            return range_of(term.detail if term.kind == WRAP else TRUTH)
        ranges = [self.range(each) for each in term.arguments[term.kind == "where" :]]
        low, high = ranges[0]
        if term.kind == REDUCE and term.detail in ("max", "min"):
            return low, high
        if term.dtype != INDEX:
            pick = {"minimum": min, "maximum": max}.get(term.kind)
            return (pick(low, ranges[1][0]), pick(high, ranges[1][1])) if pick else _ANY_FLOAT
        least, greatest = range_of(INDEX)
        if term.kind == "cast" and term.arguments[0].dtype == np.uint64:
            return least, greatest
        if term.kind == "cast":
            return int(min(max(low, least), 0)), int(max(min(high, greatest), 0))
        if term.kind != REDUCE:
            found = integer_range(term.kind, ranges)
        elif term.detail == "sum":
            found = self._turns * min(low, 0), self._turns * max(high, 0)
        else:
            return least, greatest
        return found if holds(INDEX, found) else (least, greatest)

    def normal(self, root: Term, changes: Mapping[Term, Term]) -> Term:
        """Any term in normal form. `changes` has one for each leaf of it that is not from here."""
        done: dict[Term, Term] = {}
        for term in root.ordered(lambda each: () if each in changes else each.arguments):
            done[term] = changes.get(term) or self._made(term, [done[e] for e in term.arguments])
        return done[root]

    def _made(self, term: Term, arguments: list[Term]) -> Term:
        if term.kind == "input":
            return term
        if term.kind == "constant":
            return self.constant(term.detail, term.dtype)
        if term.kind in ("cast", WRAP):
            return self.converted(arguments[0], term.detail or term.dtype)
        if term.kind == REDUCE:
            return self.reduced(term.detail, arguments[0])
        value = self.apply("where" if term.kind == "choose" else term.kind, *arguments)
        return self.converted(value, term.dtype)

    def converted(self, value: Term, dtype: DType) -> Term:
        """What a conversion gives, or a store to a memory of that type."""
        if dtype == np.uint64 and value.kind == "cast" and value.arguments[0].dtype == dtype:
            return value.arguments[0] if value.dtype == INDEX else self.terms.cast(value, dtype)
        if not is_integer(dtype):
            if value.dtype == dtype or value.kind == "constant":
                return self.terms.cast(value, dtype)
            if value.kind == "cast" and self._comes_back(value, dtype):
                return value.arguments[0]
            return self._noted(self.terms.term("cast", dtype, value))
        if value.dtype != INDEX:
            whole = self._noted(self.terms.cast(value, INDEX))
            if value.dtype.kind not in "iu":
                low, high = (self.constant(each, INDEX) for each in range_of(dtype))
                return self.apply("minimum", self.apply("maximum", whole, low), high)
            value = whole
        if not holds(dtype, self.range(value)):
            value = self.low_bits(value, dtype)
        if holds(dtype, self.range(value)):
            return value
        if value.kind == "constant":
            return self.constant(cast(value.detail, dtype), dtype)
        return self._noted(self.terms.term(WRAP, INDEX, value, detail=dtype))

    def _comes_back(self, narrowed: Term, dtype: DType) -> bool:
        """Whether a conversion of known floats of some type has changed none of them."""
        (whole,) = narrowed.arguments
        if whole.dtype != dtype or not self.is_known(whole):
            return False
        return np.array_equal(self.array(narrowed).astype(dtype), self.array(whole))

    def low_bits(self, value: Term, dtype: DType) -> Term:
        """An integer with the same bits in `dtype`, which leaves out wraps that keep those."""
        done: dict[Term, Term] = {}

        def modular_parts(term: Term) -> Sequence[Term]:
            is_wide = term.kind == WRAP and term.detail.itemsize >= dtype.itemsize
            is_sum = term.kind == REDUCE and term.detail == "sum"
            is_modular = term.dtype == INDEX and (is_wide or is_sum or term.kind in MODULAR)
            return term.arguments if is_modular and not self.is_known(term) else ()

        for term in value.ordered(modular_parts):
            parts = [done[each] for each in modular_parts(term)]
            done[term] = (
                term if not parts else parts[0] if term.kind == WRAP else self._made(term, parts)
            )
        return done[value]

    def reduced(self, kind: str, element: Term) -> Term:
        is_nested = element.kind == REDUCE and element.detail == kind
        is_idle = element.kind == "constant" and (kind in ("max", "min") or element.number == 0)
        if is_nested or is_idle:
            return element
        return self.terms.term(REDUCE, element.dtype, element, detail=kind)

    def apply(self, primitive: str, *operands: Term) -> Term:
        if all(each.kind == "constant" for each in operands):
            return self.terms.apply(primitive, *operands)
        if primitive in COMMUTATIVE:
            operands = tuple(sorted(operands, key=self._rank))
        dtype = TRUTH if PRIMITIVES[primitive].is_test else operands[-1].dtype
        simpler = self._simpler(primitive, operands)
        return simpler or self._noted(self.terms.term(primitive, dtype, *operands))

    def _rank(self, term: Term) -> tuple[bool, bool, int]:
        order = self._ranks.setdefault(term, len(self._ranks))
        return term.kind == "constant", term in self._known, order

    def _noted(self, term: Term) -> Term:
        if all(map(self.is_known, term.arguments)):
            self._known.add(term)
        return term

    def _simpler(self, primitive: str, operands: Sequence[Term]) -> Term | None:
        first, last = operands[0], operands[-1]
        if primitive == "where":
            return self._simpler_choice(*operands)
        if primitive == "neg" and first.kind == "neg":
            return first.arguments[0]
        is_rounding = primitive == "floor_div" and first.dtype != INDEX
        if primitive in NEUTRAL and last.number == NEUTRAL[primitive] and not is_rounding:
            return first
        if primitive == "mul" and last.number == 0 and all(map(math.isfinite, self.range(first))):
            # A float with finite bounds may still be NaN, unless it is known.
            return last if first.dtype == INDEX or self.is_known(first) else None
        if primitive in ("minimum", "maximum"):
            return self._simpler_limit(primitive, first, last)
        if primitive == "sub" and self.is_known(last):
            return self.apply("add", first, self.apply("neg", last))
        if first.dtype != INDEX:
            return None
        if primitive == first.kind == "add" and all(map(self.is_known, (first.arguments[1], last))):
            return self.apply(
                "add", first.arguments[0], self.apply("add", first.arguments[1], last)
            )
        if primitive in ("lt", "le", "gt", "ge"):
            (low, high), (least, greatest) = self.range(first), self.range(last)
            compare = numpy_function(primitive, TRUTH)
            is_decided = compare(low, greatest) == compare(high, least)
            return self.terms.constant(compare(low, greatest), TRUTH) if is_decided else None
        return None

    def _simpler_choice(self, condition: Term, then: Term, otherwise: Term) -> Term | None:
        if condition.kind == "constant" or then is otherwise:
            return then if condition.number else otherwise
        is_order = condition.kind in ("lt", "le", "gt", "ge") and then.dtype == INDEX
        if is_order and {then, otherwise} == set(condition.arguments):
            takes_greater = (condition.arguments[0] is then) == (condition.kind in ("gt", "ge"))
            return self.apply("maximum" if takes_greater else "minimum", then, otherwise)
        return None

    def _simpler_limit(self, primitive: str, value: Term, limit: Term) -> Term | None:
        """Drop a limit that changes nothing. A clip becomes a maximum and then a minimum."""
        (low, high), (least, greatest) = self.range(value), self.range(limit)
        is_idle = greatest <= low if primitive == "maximum" else least >= high
        if is_idle and (limit.dtype == INDEX or limit.kind == "constant"):
            return value
        if limit.kind != "constant" or value.kind not in ("minimum", "maximum"):
            return None
        inner, other = value.arguments
        if other.kind == "constant" and value.kind == primitive:
            return self.apply(primitive, inner, self.apply(primitive, other, limit))
        if other.kind == "constant" and primitive == "maximum" and least <= other.number:
            return self.apply("minimum", self.apply("maximum", inner, limit), other)
        return None


def _extremes(array: Array) -> Range:
    if array.dtype.kind not in "biuf":
        array = array.astype(np.float64)
    low, high = array.min().item(), array.max().item()
    return (low, high) if low <= high else _ANY_FLOAT
