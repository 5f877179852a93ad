"""Rewrites a term into one that runs faster on vectors, and above all one that quantizes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nodegen_runtime.formulas.terms import FLOAT32, FLOAT64, TRUTH, Term, Terms
from nodegen_runtime.formulas.types import LONG_DOUBLE
from nodegen_runtime.tensor import Array, DType, dtype_max, is_real, working_dtype

_FLOAT32_EXACT = 1 << 24


def simplified(root: Term, input_bounds: Mapping[int, float] | None = None) -> Term:
    """The faster term. `input_bounds` has the greatest magnitude of some inputs, by number."""
    return root.rebuilt(_Simplifier(input_bounds or {}).remade)


def bound_of(array: Array) -> float:
    """The greatest magnitude in an array, or infinity if it has a NaN."""
    largest = float(np.abs(array.astype(np.float64)).max(initial=0))
    return largest if math.isfinite(largest) else math.inf


class _Simplifier(Terms):
    """Makes terms, and bounds their magnitudes. A finite bound promises a finite value.

    Bounds let quantizing do without float64 and without tests for NaN, so only its steps have one.
    """

    def __init__(self, input_bounds: Mapping[int, float]) -> None:
        super().__init__()
        self._input_bounds = input_bounds
        self._bounds: dict[Term, float] = {}

    def remade(self, term: Term, arguments: Sequence[Term]) -> Term:
        new = super().remade(term, arguments)
        # Working it out now keeps `_bound` from recursing deeply.
        self._bound(new)
        return new

    def apply(self, primitive: str, *operands: Term) -> Term:
        first = operands[0]
        if primitive in ("isnan", "isinf") and math.isfinite(self._bound(first)):
            return self.constant(False, TRUTH)
        if primitive == "pow" and first.dtype == FLOAT32 and operands[1].number == 3:
            return self.apply("mul", self.apply("mul", first, first), first)
        return super().apply(primitive, *operands)

    def cast(self, value: Term, dtype: DType) -> Term:
        # Vectors of 16-bit floats convert to float32 alone.
        if value.dtype != dtype and working_dtype(value.dtype) not in (value.dtype, dtype):
            value = self.cast(value, working_dtype(value.dtype))
        if value.kind == "mul" and value.dtype == FLOAT64 and dtype == FLOAT32:
            # float64 holds the product of two float32, so either way it is rounded once.
            left, right = map(self._as_float32, value.arguments)
            if left and right:
                return self.apply("mul", left, right)
        return super().cast(value, dtype)

    def _as_float32(self, value: Term) -> Term | None:
        """The float32 that is equal to a float64, if one is known to be."""
        if value.kind == "constant":
            narrow = self.cast(value, FLOAT32)
            return narrow if narrow.number == value.number else None
        if value.kind != "cast":
            return None
        (source,) = value.arguments
        is_small = source.dtype.kind in "iu" and self._bound(source) <= _FLOAT32_EXACT
        return self.cast(source, FLOAT32) if is_small or source.dtype == FLOAT32 else None

    def _bound(self, term: Term) -> float:
        if term.kind == "constant":
            return bound_of(term.detail)
        if term not in self._bounds:
            self._bounds[term] = _as_stored(self._exact_bound(term), term.dtype)
        return self._bounds[term]

    def _exact_bound(self, term: Term) -> float:
        """The bound of a term before it is rounded to its type, or wraps around."""
        if term.kind == "input":
            return self._input_bounds.get(term.detail, math.inf)
        bounds = [self._bound(each) for each in term.arguments]
        if not all(map(math.isfinite, bounds)):
            return math.inf
        if term.kind in ("cast", "add", "sub", "maximum", "minimum"):
            return sum(bounds)
        if term.kind == "mul":
            return math.prod(bounds)
        if term.kind == "div" and term.arguments[1].number:
            return bounds[0] / bounds[1]
        return math.inf


def _as_stored(bound: float, dtype: DType) -> float:
    """The bound of a result of that type, with room for its rounding."""
    # float8_e8m0fnu has no zero and no sign, so it turns even small numbers into NaN.
    if dtype == LONG_DOUBLE or dtype.name == "float8_e8m0fnu":
        return math.inf
    if not is_real(dtype):
        # An unsigned result may have wrapped around from below zero.
        return bound if dtype.kind == "i" and bound < dtype_max(dtype) else dtype_max(dtype) + 1.0
    rounded = bound * (2 if dtype.itemsize < 4 else 1.001)
    return rounded if rounded < dtype_max(dtype) else math.inf
