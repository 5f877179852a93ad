"""The arithmetic of an instruction's formulas, in which every integer has 64 bits."""

from typing import Any

import numpy as np

from nodegen_runtime.elements.bounds import Prover
from nodegen_runtime.elements.tracing import Number, Tracer
from nodegen_runtime.formulas.ranges import Range
from nodegen_runtime.formulas.terms import FLOAT64, INDEX, TRUTH, Term, Terms
from nodegen_runtime.formulas.types import MODULAR, Element
from nodegen_runtime.primitives import COMPARISONS, CONDITIONALS
from nodegen_runtime.tensor import DType, DTypeLike, as_dtype, working_dtype
from nodegen_toolkit.targets.meanings import requiring

UINT64 = np.dtype(np.uint64)
_DIVISIONS = ("div", "floor_div", "remainder", "fmod")
_KEEP_BITS = (*CONDITIONALS, "bitwise_and", "bitwise_or", "bitwise_xor")


class WideTracer(Tracer):
    """Works in int64, where `element` formulas keep some steps to the width of their type.

    A uint64 is held as its bits, so that addresses stay plain sums. Wherever the top bit would be
    taken for a sign, such as in a comparison, it counts as 2**63. Sums and products are signed.
    """

    def __init__(self) -> None:
        super().__init__(Terms())
        self._least_float, self._widest = FLOAT64, FLOAT64
        self._unsigned: set[Term] = set()

    def _keeps_width(self, primitive: str, dtype: DType, is_shifted: bool) -> bool:
        return False

    def _as_bits(self, term: Term) -> Term:
        """The int64 that stands for a uint64."""
        self._unsigned.add(bits := self._terms.cast(term, INDEX))
        return bits

    def _interval(self, value: Any) -> Range:
        return Prover(self._terms).interval(self._term(value))

    def _checked(self, condition: Any, value: Any, problem: str) -> Any:
        """A value that can be used only where a condition holds."""
        holds, term = self.cast(condition, TRUTH).term, self._term(value)
        if holds.number is True:
            return value
        checked = requiring(self._terms, holds, term, problem)
        if term in self._unsigned:
            self._unsigned.add(checked)
        return Element(checked) if isinstance(value, Element) else Number(checked)

    def _is_unsigned(self, value: Any) -> bool:
        term = self._term(value)
        return term in self._unsigned and (term.number is None or term.number < 0)

    def cast(self, given: Any, to: DTypeLike) -> Any:
        if working_dtype(as_dtype(to)).kind == "f" and self._is_unsigned(given):
            given = Element(self._terms.cast(self._term(given), UINT64))
        return super().cast(given, to)

    def _apply(self, primitive: str, *given: Any) -> Any:
        values = [self._signed(each) for each in given]
        operands = values[primitive in CONDITIONALS :]
        if primitive in _DIVISIONS and not any(isinstance(each, Element) for each in operands):
            # As in Python. Elements of memories divide by zero as NumPy's do.
            values[1] = self._checked(self.ne(values[1], 0), values[1], "it divides by zero")
        if not any(map(self._is_unsigned, operands)):
            return super()._apply(primitive, *values)
        if any(self._term(each).dtype.kind == "f" for each in operands) or primitive == "div":
            floats = [self.cast(e, FLOAT64) if self._is_unsigned(e) else e for e in values]
            return super()._apply(primitive, *floats)
        return self._on_unsigned(primitive, values)

    def _signed(self, value: Any) -> Any:
        term = self._term(value)
        if term.dtype != UINT64:
            return value
        return (Element if isinstance(value, Element) else Number)(self._as_bits(term))

    def _on_unsigned(self, primitive: str, values: list[Any]) -> Any:
        """A primitive of integers, of which some are the bits of a uint64."""
        signed = super()._apply(primitive, *values)
        if primitive in _KEEP_BITS:
            operands = values[primitive in CONDITIONALS :]
            if all(self._is_unsigned(each) or self._interval(each)[0] >= 0 for each in operands):
                self._unsigned.add(self._term(signed))
        if primitive in MODULAR or primitive == "left_shift" or primitive.startswith("logical"):
            return signed
        tops = [self._is_unsigned(e) and Tracer._apply(self, "lt", e, 0) for e in values]
        if primitive in COMPARISONS:
            return self.choose(self.eq(*tops), signed, super()._apply(primitive, *tops))
        if primitive in ("minimum", "maximum"):
            is_first = self._apply("lt" if primitive == "minimum" else "gt", *values)
            picked = self.where(is_first, *values)
            self._unsigned.update([self._term(picked)] if primitive == "maximum" else [])
            return picked
        words = [Element(self._terms.cast(self._term(each), UINT64)) for each in values]
        unsigned = Element(self._as_bits(self._term(super()._apply(primitive, *words))))
        found = self.choose(self.logical_or(tops[0], tops[-1]), unsigned, signed)
        if primitive in ("right_shift", "floor_div", "abs") and self._is_unsigned(values[0]):
            self._unsigned.add(self._term(found))
        return found
