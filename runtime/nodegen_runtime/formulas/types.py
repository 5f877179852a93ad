"""The rule for the types in a formula, which docs/reference/precision.md states.

It gives terms whose operands have one type, with every conversion written out. So no target has any
promotion of its own to do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.formulas.ranges import Range, holding, holds, integer_range, range_of
from nodegen_runtime.formulas.terms import FLOAT32, FLOAT64, INDEX, TRUTH, Term, Terms
from nodegen_runtime.primitives import COMPARISONS, CONDITIONALS, PRIMITIVES
from nodegen_runtime.sizes.size import Size
from nodegen_runtime.tensor import FLOAT, DType, DTypeLike, as_dtype, working_dtype

LONG_DOUBLE = np.dtype(np.longdouble)
_FLOAT64_EXACT = 1 << 53
_SELECTING = {*COMPARISONS, *CONDITIONALS, "maximum", "minimum"}
"""These make no new number, so a type that holds all their operands changes nothing else."""
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}
MODULAR = {"add", "sub", "mul", "neg", *CONDITIONALS, *_BITWISE}
"""The low bits of their results depend only on the low bits of their operands."""


class Element(NamedTuple):
    """An element of a tensor, or a value that is worked out from some, as a formula sees it.

    An integer may have a `range` that is tighter than its type's. If it may have wrapped around,
    `unwrapped` is the true value in a wider type. `is_shifted` marks bits that were shifted left.

    A float64 that comes from 64-bit integers has `long_double`, which is the right value wherever
    `is_rounded` says that float64 could not hold one of them.
    """

    term: Term
    range: Range | None = None
    unwrapped: Element | None = None
    is_shifted: bool = False
    long_double: Term | None = None
    is_rounded: Term | None = None

    @property
    def dtype(self) -> DType:
        return self.term.dtype


Scalar: TypeAlias = Element | float
"""Python's numbers have no type, and take that of the element that they meet."""


class Typer:
    """The `prims` of a formula. It has a method for each primitive, which makes a typed term.

    Integers that need a float type get at least `least_float`. `widest` is the float type for those
    that float64 cannot hold.
    """

    def __init__(self, terms: Terms, least_float: DType, widest: DType = LONG_DOUBLE) -> None:
        self._terms, self._least_float, self._widest = terms, least_float, widest

    def __getattr__(self, primitive: str) -> Callable[..., Any]:
        return partial(self._apply, primitive)

    def cast(self, given: Any, to: DTypeLike) -> Element:
        return self._cast(self._scalar(given), as_dtype(to))

    def _cast(self, value: Scalar, dtype: DType) -> Element:
        terms = self._terms
        if not isinstance(value, Element):
            return Element(terms.constant(value, dtype))
        if value.is_rounded and value.long_double:
            common = dtype if dtype.kind in "iu" else FLOAT64
            sides = terms.cast(value.long_double, common), terms.cast(value.term, common)
            return Element(terms.cast(terms.choose(value.is_rounded, *sides), dtype))
        is_integer = working_dtype(dtype).kind in "iu"
        if value.unwrapped and (not is_integer or dtype.itemsize > value.dtype.itemsize):
            value = value.unwrapped
        if value.dtype == dtype:
            return value._replace(unwrapped=None)
        is_kept = is_integer and value.dtype.kind in "biu" and holds(dtype, value_range(value))
        return Element(terms.cast(value.term, dtype), value_range(value) if is_kept else None)

    def _scalar(self, given: Any) -> Scalar:
        """An argument of a primitive. An array, which a spec's function may give, has a type."""
        if isinstance(given, Element) or type(given) in (bool, int, float):
            scalar: Scalar = given
            return scalar
        if given is None:
            raise GraphError("the formula reads an optional input that is absent")
        if isinstance(given, Size):
            raise GraphError(f"expected an element or a number, found the size {given}")
        array = np.asarray(given)
        return Element(self._terms.constant(array, as_dtype(array.dtype)))

    def _apply(self, primitive: str, *given: Any) -> Any:
        conditions = [self.cast(given[0], TRUTH).term] if primitive in CONDITIONALS else []
        operands = [self._scalar(each) for each in given[len(conditions) :]]
        dtype = self._working_dtype(primitive, operands)
        if dtype.kind in "iu" and dtype.itemsize < 8:
            return self._on_short_integers(primitive, conditions, operands, dtype)
        if dtype.kind == "f":
            return self._on_floats(primitive, conditions, [unwrapped(each) for each in operands])
        return self._step(primitive, conditions, operands, dtype)

    def _working_dtype(self, primitive: str, operands: Sequence[Scalar]) -> DType:
        """The type that a primitive works in."""
        kinds = PRIMITIVES[primitive].kinds
        if kinds == "b":
            return TRUTH
        dtypes = [working_dtype(each.dtype) for each in operands if isinstance(each, Element)]
        numbers = [each for each in operands if not isinstance(each, Element)]
        dtype = np.result_type(*dtypes, *numbers)
        if dtype.kind in "iu" and primitive in _SELECTING:
            beyond = [each for each in numbers if not holds(dtype, (each, each))]
            dtype = np.result_type(dtype, *map(np.min_scalar_type, beyond))
        if dtype.kind == "f" or kinds == "f":
            has_float = any(each.kind == "f" for each in dtypes)
            dtype = np.result_type(FLOAT32 if has_float else self._least_float, *dtypes)
        if dtype.kind == "f" and "f" not in kinds:
            raise GraphError(f"{primitive} works on integers and bools, not on {dtype}")
        return INDEX if dtype == TRUTH and "b" not in kinds else dtype

    def _step(
        self, primitive: str, conditions: list[Term], operands: Sequence[Scalar], dtype: DType
    ) -> Element:
        """A primitive of operands that are converted to `dtype`."""
        converted = [self._converted(each, dtype, wraps=primitive in MODULAR) for each in operands]
        term = self._terms.apply(primitive, *conditions, *(each.term for each in converted))
        if term.dtype.kind not in "iu":
            return Element(term)
        whole = integer_range(primitive, [value_range(each) for each in converted])
        return Element(term, whole if holds(dtype, whole) else None)

    def _converted(self, value: Scalar, dtype: DType, *, wraps: bool) -> Element:
        if isinstance(value, Element) or wraps:
            return self._cast(value, dtype)
        # NumPy refuses an integer that the type cannot hold.
        with np.errstate(over="ignore"):
            return Element(self._terms.constant(np.array(value, dtype), dtype))

    def _on_short_integers(
        self, primitive: str, conditions: list[Term], operands: list[Scalar], dtype: DType
    ) -> Element:
        """A step whose operands have an integer type of fewer than 64 bits.

        If it can overflow, it gets a term in that type and one in a type that holds its value. Each
        user takes the one that it needs.
        """
        is_shifted = any(isinstance(each, Element) and each.is_shifted for each in operands)
        keeps_width = self._keeps_width(primitive, dtype, is_shifted)
        wrapped = [e._replace(unwrapped=None) if isinstance(e, Element) else e for e in operands]
        true_values = wrapped if keeps_width else [unwrapped(each) for each in operands]
        ranges = [value_range(each) for each in true_values]
        if PRIMITIVES[primitive].is_test:
            wide = dtype if holds(dtype, *ranges) else holding(*ranges)
            return self._step(primitive, conditions, true_values, wide)
        whole = integer_range(primitive, ranges)
        exact = self._step(primitive, conditions, true_values, holding(whole, *ranges))
        if primitive in MODULAR or holds(dtype, *ranges):
            low_bits = self._step(
                primitive, conditions, wrapped if keeps_width else operands, dtype
            )
        else:
            low_bits = self.cast(exact, dtype)
        is_shifted = primitive == "left_shift" or (is_shifted and primitive in _BITWISE)
        if holds(dtype, whole):
            return Element(low_bits.term, whole, None, is_shifted)
        return Element(low_bits.term, None, None if keeps_width else exact, is_shifted)

    def _keeps_width(self, primitive: str, dtype: DType, is_shifted: bool) -> bool:
        """Whether a step on short integers reads and gives values that have wrapped around.

        Hashes count on that for the bits of uint32, and so does shifting bits out and back again.
        """
        if primitive == "bitwise_not" and dtype.kind == "u":
            return True
        if dtype == np.uint32:
            return "f" not in PRIMITIVES[primitive].kinds
        return primitive == "right_shift" and is_shifted

    def _on_floats(self, primitive: str, conditions: list[Term], operands: list[Scalar]) -> Element:
        """A step in floats. If it rests on 64-bit integers, it gets a term in long double too."""
        terms, dtype = self._terms, self._working_dtype(primitive, operands)
        plain = [Element(each.term) if isinstance(each, Element) else each for each in operands]
        value = self._step(primitive, conditions, plain, dtype)
        if dtype != FLOAT64 or self._widest == FLOAT64 or any(map(_is_float_sum, operands)):
            return value
        marks = [self._is_rounded(each) for each in operands]
        if all(mark.number is False for mark in marks):
            return value
        if conditions:
            is_rounded = terms.apply(primitive, *conditions, *marks)
        else:
            is_rounded = reduce(partial(terms.apply, "logical_or"), marks)
        longs = [
            Element(e.long_double or e.term) if isinstance(e, Element) else e for e in operands
        ]
        long_double = self._step(primitive, conditions, longs, self._widest).term
        if value.dtype == TRUTH:
            return Element(terms.choose(is_rounded, long_double, value.term))
        return value._replace(long_double=long_double, is_rounded=is_rounded)

    def _is_rounded(self, value: Scalar) -> Term:
        """The condition under which float64 does not hold a value, or an integer behind it."""
        terms, found = self._terms, self._terms.constant(False, TRUTH)
        if not isinstance(value, Element) or value.dtype.kind not in "iu":
            return (isinstance(value, Element) and value.is_rounded) or found
        low, high = value_range(value)
        for test, end, limit in (("gt", high, _FLOAT64_EXACT), ("lt", -low, -_FLOAT64_EXACT)):
            if end > _FLOAT64_EXACT:
                is_past = terms.apply(test, value.term, terms.constant(limit, value.dtype))
                found = terms.apply("logical_or", found, is_past)
        return found


def unwrapped(value: Any) -> Any:
    """The true value of an integer that may have wrapped around, and any other value as it is."""
    return value.unwrapped if isinstance(value, Element) and value.unwrapped else value


def value_range(value: Scalar) -> Range:
    """The least and the greatest value of an integer."""
    if not isinstance(value, Element):
        return int(value), int(value)
    if value.term.kind == "constant" and value.term.detail.size:
        return int(value.term.detail.min()), int(value.term.detail.max())
    return value.range or range_of(value.dtype)


def _is_float_sum(value: Scalar) -> bool:
    """Whether a value is a float that comes out of a loop, and so is not exact anyway."""
    return isinstance(value, Element) and value.dtype.kind == "f" and value.term.height > 0


def number(prims: Any, value: float, dtype: DTypeLike) -> Any:
    """Give an element type to a literal that a formula does not combine with any tensor.

    It gets the type in which ops compute on `dtype`, such as float32 for float16, if that can hold
    it. `prims` is the formula's first argument.
    """
    own = working_dtype(as_dtype(dtype))
    is_held = isinstance(value, int) and own.kind in "iu" and holds(own, (value, value))
    suits = own in FLOAT or is_held or isinstance(value, bool)
    return prims.cast(value, own if suits else np.result_type(value))


def chained(prims: Any, outer: Any, inner: Any) -> Any:
    """The product of two slopes in a derived gradient, built with the primitives `prims`.

    Where one slope is zero, so is the product, even if the other is infinite or NaN.
    """
    is_flat = prims.logical_or(prims.eq(outer, 0), prims.eq(inner, 0))
    return prims.where(is_flat, 0, prims.mul(outer, inner))
