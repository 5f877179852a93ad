"""The `prims` of an `element` formula, which work out its types and record its terms.

An element of a tensor has a type, as in `compute`. An index, and whatever is worked out from
indices and members alone, is a number as in Python, and takes the type of an element that it meets.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.elements.bounds import Prover
from nodegen_runtime.elements.sums import in_order, narrowed
from nodegen_runtime.errors import GraphError
from nodegen_runtime.formulas.ranges import holds
from nodegen_runtime.formulas.terms import (
    FLOAT64,
    INDEX,
    TRUTH,
    Nest,
    Term,
    Terms,
    identity,
    linear,
)
from nodegen_runtime.formulas.types import Element, Scalar, Typer, unwrapped, value_range
from nodegen_runtime.primitives import COMPARISONS, CONDITIONALS
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Size
from nodegen_runtime.tensor import FLOAT, DType, DTypeLike, TensorType, Typed, working_dtype

_ROUNDINGS = {"floor", "ceil", "round", "trunc"}


class Tensor(Typed):
    """An operand, as a formula sees it."""

    __slots__ = ("number",)

    def __init__(self, number: int, type: TensorType) -> None:
        self.number, self.type = number, type


class Number(NamedTuple):
    """A bool, an int or a float that varies. Its term is a bool, an int64 or a float64."""

    term: Term

    @property
    def dtype(self) -> DType:
        return self.term.dtype


Given: TypeAlias = Element | Number | float
Variables: TypeAlias = Number | list[Number]
"""The variable of one loop, or those of nested loops."""


class Tracer(Typer):
    """Collects the `nests` of one instruction."""

    def __init__(self, terms: Terms) -> None:
        floats = [working_dtype(each.dtype) for each in terms.types if each.dtype in FLOAT]
        super().__init__(terms, np.result_type(*floats) if floats else FLOAT64)
        self.nests: list[Nest] = []
        self._counters: dict[Term, Term] = {}
        self._tables: dict[str, int] = {}

    def indices(self, result: Tensor, *names: str) -> list[Any]:
        """The index behind each name on the left side, and a tuple of them for a `*name`."""
        axes = [Number(each) for each in self._terms.axes(result.number)]
        star = next((place for place, name in enumerate(names) if name[0] == "*"), None)
        spare = len(axes) - len(names) + (star is not None)
        if spare < 0 or (spare and star is None):
            raise self._wrong_rank(result, len(names) - (star is not None))
        if star is None:
            return axes
        return [*axes[:star], tuple(axes[star : star + spare]), *axes[star + spare :]]

    def range(self, name: str, start: Given, stop: Given, step: int = 1) -> Number:
        """The variable of a loop."""
        if type(step) is not int or not step:
            raise GraphError(f"the step of a range is an integer other than 0, found {step!r}")
        first, end = (Number(self._index(each, "a range")) for each in (start, stop))
        distance = linear(end.term).plus(linear(first.term), -1)
        count: Given
        if not distance.factors:
            count = len(range(0, distance.constant, step))
        elif step == 1:
            count = self.sub(end, first)
        else:
            count = self.neg(self.floor_div(self.sub(first, end), step))
        counter = self._terms.counter(name, self._index(count, "a range"))
        variable = Number(self._index(self.add(first, self.mul(Number(counter), step)), name))
        self._counters[variable.term] = counter
        return variable

    def ndindex(self, name: str, extents: Sequence[Given]) -> list[Number]:
        """The variables of nested loops, one for each extent, outermost first."""
        return [self.range(f"{name}.{axis}", 0, each) for axis, each in enumerate(extents)]

    def broadcast(self, tensor: Tensor, before: int, after: int, *indices: Given) -> list[Given]:
        """The indices at which to read a tensor that broadcasts as in NumPy.

        Its first `before` and its last `after` axes take no part in that.
        """
        surplus = len(indices) - tensor.ndim
        if surplus < 0:
            raise self._wrong_rank(tensor, len(indices))
        place = [*indices[:before], *indices[before + surplus :]]
        for axis in range(before, tensor.ndim - after):
            size, index = tensor.shape[axis], self._term(place[axis])
            if not isinstance(size, Size):
                place[axis] = 0 if size == 1 else place[axis]
            elif index.kind != "counter" or not same(index.length, size):
                place[axis] = self.choose(self.eq(size, 1), 0, place[axis])
        return place

    def load(self, tensor: Tensor, *indices: Given) -> Element:
        return Element(self._terms.load(tensor.number, self._place(tensor, indices)))

    def pick(self, items: Sequence[Given], index: Given) -> Given:
        """An item of a list, such as a member."""
        terms, place = self._terms, self._index(index, "a list")
        if any(isinstance(item, Element | Number | Size) for item in items):
            place = terms.term("check", INDEX, place, detail=(len(items), "a list"))
            picked = items[-1]
            for position, item in enumerate(items[:-1]):
                picked = self.choose(self.eq(Number(place), position), item, picked)
            return picked
        table = np.array(items, FLOAT64 if float in map(type, items) else INDEX)
        if repr(items) not in self._tables:
            number = terms.tensor("a list", TensorType(table.dtype, table.shape))
            self._tables[repr(items)], terms.tables[number] = number, table
        return Number(terms.load(self._tables[repr(items)], [place]))

    def reduce(self, kind: str, loops: Variables, element: Given, condition: Given = True) -> Given:
        """One of REDUCTIONS over some loops, of the elements that a condition keeps."""
        terms, counters = self._terms, self._steps([loops])
        if kind in ("sum", "prod"):
            term = self._summand(element)
        else:
            term = self.cast(element, working_dtype(self._term(element).dtype)).term
        skipped = terms.constant(identity(kind, term.dtype), term.dtype)
        total = terms.choose(self.cast(condition, TRUTH).term, term, skipped)
        for counter in reversed(counters):
            total = terms.reduction(kind, counter, total)
        if not isinstance(element, Element):
            return Number(total)
        if kind != "sum" or term.dtype != INDEX:
            return Element(total)
        turns = math.prod(max(Prover(terms).interval(each)[1] + 1, 0) for each in counters)
        low, high = value_range(self.cast(element, INDEX))
        whole = turns * min(low, 0), turns * max(high, 0)
        return Element(total, whole if holds(INDEX, whole) else None)

    def _summand(self, value: Given) -> Term:
        """A value in the type of its sums, which for integers has 64 bits."""
        dtype = working_dtype(self._term(value).dtype)
        return self.cast(value, dtype if dtype.kind == "f" or dtype.itemsize == 8 else INDEX).term

    def fold(self, primitive: str, items: Sequence[Given], empty: Given | None = None) -> Given:
        """Combine the items of a list. Halving it keeps the term shallow."""
        if not items and empty is None:
            raise GraphError(f"the {primitive} of an empty list")
        if len(items) < 2:
            return items[0] if items else empty or 0
        halves = items[: len(items) // 2], items[len(items) // 2 :]
        return self._apply(primitive, *(self.fold(primitive, half) for half in halves))

    def untyped(self, value: Given, dtype: DTypeLike) -> Number:
        """Python's `int` and `float`."""
        return Number(self.cast(value, dtype).term)

    def store(self, result: Tensor, value: Given) -> None:
        axes = self._terms.axes(result.number)
        self.nests.append(Nest(result.number, axes, axes, self.cast(value, result.dtype).term))

    def accumulate(
        self,
        gradient: Tensor | None,
        indices: Sequence[Given],
        value: Given,
        within: Sequence[Given | Variables],
    ) -> None:
        """Add to a gradient, within some loops and conditions."""
        steps = self._steps(within)
        if gradient is not None and gradient.dtype in FLOAT and not _is_never_reached(steps):
            place = self._place(gradient, indices)
            self.nests.append(Nest(gradient.number, steps, place, self._term(value), True))

    def collect(
        self, value: Given, grad: Given, within: Sequence[Given | Variables]
    ) -> tuple[Element, tuple[Term, ...]]:
        """The whole gradient of a value that some loops do not change, and the other loops."""
        term = self._summand(grad)
        needed, steps = self._term(value).counters, self._steps(within)
        if _is_never_reached(steps):
            return Element(term), steps
        steps, total = narrowed(self._terms, steps, needed, term, is_safe=False)
        return Element(total), steps

    def _steps(self, within: Sequence[Given | Variables]) -> tuple[Term, ...]:
        """The counters behind the variables of some loops, and the terms of some conditions."""
        steps = [step for each in within for step in (each if isinstance(each, list) else [each])]
        return tuple(self._counters.get(step, step) for step in map(self._term, steps))

    def _scalar(self, given: Any) -> Scalar:
        if isinstance(given, Element):
            return given
        if isinstance(given, Number | Size):
            return Element(self._term(given))
        number: float = self._term(given).number
        return number

    def _term(self, given: Given | Term) -> Term:
        if isinstance(given, Term):
            return given
        if isinstance(given, Element | Number):
            term: Term = unwrapped(given).term
            return term
        if isinstance(given, Size):
            return self._terms.constant(given)
        array = np.asarray(given)
        if array.ndim or array.dtype.kind not in "biuf":
            raise GraphError(f"expected an element or a number, found {given!r}")
        return self._terms.constant(array, array.dtype)

    def _index(self, given: Given, into: str) -> Term:
        term = self._term(given)
        if term.dtype.kind not in "biu":
            raise GraphError(f"{into} takes integers, found {term.dtype}; write `int(...)`")
        return self._terms.cast(term, INDEX)

    def _place(self, tensor: Tensor, indices: Sequence[Given]) -> tuple[Term, ...]:
        if len(indices) != tensor.ndim:
            raise self._wrong_rank(tensor, len(indices))
        return tuple(self._index(each, self._terms.names[tensor.number]) for each in indices)

    def _wrong_rank(self, tensor: Tensor, count: int) -> GraphError:
        name = self._terms.names[tensor.number]
        return GraphError(f"{name} has rank {tensor.ndim}, but is given {count} indices")

    def _apply(self, primitive: str, *given: Given) -> Given:
        conditions = given[: primitive in CONDITIONALS]
        operands = [
            Number(self._term(each)) if isinstance(each, Size) else each
            for each in given[len(conditions) :]
        ]
        if primitive in COMPARISONS and all(self._term(each).height for each in operands):
            operands = [self._in_order(each) for each in operands]
        stand_ins = [self._stand_in(each) for each in operands]
        if not any(isinstance(each, Element) for each in operands):
            stand_ins += [0.0] if self._gives_fraction(primitive, operands) else []
            dtype = self._working_dtype(primitive, stand_ins)
            typed = [self.cast(each, FLOAT64 if dtype.kind == "f" else dtype) for each in operands]
            value = super()._apply(primitive, *conditions, *typed)
            return self.untyped(value, INDEX if primitive in _ROUNDINGS else value.dtype)
        dtype = self._working_dtype(primitive, stand_ins)
        met = [self._meeting(e, dtype) if isinstance(e, Number) else e for e in operands]
        element: Element = super()._apply(primitive, *conditions, *met)
        return element

    def _in_order(self, value: Given) -> Given:
        ordered = in_order(self._terms, self._term(value))
        return Element(ordered) if isinstance(value, Element) else Number(ordered)

    def _stand_in(self, value: Given) -> Scalar:
        """What decides a step's type. Of a number that varies only the kind is known."""
        scalar: Scalar = (
            value.dtype.type(0).item()
            if isinstance(value, Number)
            else unwrapped(self._scalar(value))
        )
        return scalar

    def _meeting(self, number: Number, dtype: DType) -> Element:
        """A number as an element of the type that it meets. No short integer holds an index."""
        if number.dtype == INDEX and dtype.kind in "iu" and dtype != np.uint64:
            return Element(number.term, Prover(self._terms).interval(number.term))
        return self.cast(number, dtype)

    def _gives_fraction(self, primitive: str, numbers: Sequence[Given]) -> bool:
        """Whether Python may make a float of integers, as it does with `/` and a negative power."""
        if primitive == "pow":
            return bool(Prover(self._terms).interval(self._term(numbers[1]))[0] < 0)
        return primitive == "div"


def _is_never_reached(steps: Sequence[Term]) -> bool:
    """What stands behind such a condition is no part of the value, and may name dropped loops."""
    return any(step.kind == "constant" and not step.detail for step in steps)
