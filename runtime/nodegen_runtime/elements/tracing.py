"""The `prims` of an `element` formula, which work out its types and record its terms.

An element of a tensor has a type, as in `compute`. An index, and whatever is worked out from
indices and members alone, is a number as in Python, and takes the type of an element that it meets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.elements.bounds import Prover
from nodegen_runtime.elements.sums import in_order, narrowed
from nodegen_runtime.elements.terms import (
    INDEX,
    REDUCTIONS,
    TRUTH,
    Nest,
    Term,
    Terms,
    identity,
    linear,
)
from nodegen_runtime.errors import GraphError
from nodegen_runtime.opsets.formulas import (
    BIT_OPERATIONS,
    COMPARISONS,
    TESTS,
    on_bools,
    operand_dtype,
    works_at_own_width,
)
from nodegen_runtime.opsets.integer_ranges import holds
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Size
from nodegen_runtime.tensor import (
    FLOAT,
    DType,
    DTypeLike,
    TensorType,
    Typed,
    as_dtype,
    working_dtype,
)

_FLOAT64 = np.dtype(np.float64)
_ARITHMETIC = {"add", "sub", "mul", "neg", "abs", "div", "floor_div", "pow", "remainder", "fmod"}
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


Given: TypeAlias = Term | Number | float
Variables: TypeAlias = Number | list[Number]
"""The variable of one loop, or those of nested loops."""


class Tracer:
    """Collects the `nests` of one instruction."""

    def __init__(self, terms: Terms, outputs: Sequence[int]) -> None:
        self._terms = terms
        self.nests: list[Nest] = []
        self._counters: dict[Term, Term] = {}
        self._tables: dict[str, int] = {}
        self._shifted: dict[Term, DType] = {}
        """The short integers that were shifted left in 64 bits, each with its own type."""
        floats = [working_dtype(each.dtype) for each in terms.types if each.dtype in FLOAT]
        self._least_float = np.result_type(*floats) if floats else _FLOAT64
        is_exact = any(terms.types[output].dtype not in FLOAT for output in outputs)
        self._widest = np.dtype(np.longdouble) if is_exact else _FLOAT64

    def __getattr__(self, primitive: str) -> Callable[..., Given]:
        return partial(self._apply, primitive)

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

    def load(self, tensor: Tensor, *indices: Given) -> Term:
        return self._terms.load(tensor.number, self._place(tensor, indices))

    def pick(self, items: Sequence[Given], index: Given) -> Given:
        """An item of a list, such as a member."""
        terms, place = self._terms, self._index(index, "a list")
        if any(isinstance(item, Term | Number | Size) for item in items):
            place = terms.term("check", INDEX, place, detail=(len(items), "a list"))
            picked = items[-1]
            for position, item in enumerate(items[:-1]):
                picked = self.choose(self.eq(Number(place), position), item, picked)
            return picked
        table = np.array(items, _FLOAT64 if float in map(type, items) else INDEX)
        if repr(items) not in self._tables:
            number = terms.tensor("a list", TensorType(table.dtype, table.shape))
            self._tables[repr(items)], terms.tables[number] = number, table
        return Number(terms.load(self._tables[repr(items)], [place]))

    def choose(self, condition: Given, then: Given, otherwise: Given) -> Given:
        sides, is_number = self._promoted("where", [then, otherwise])
        chosen = self._terms.choose(self.cast(condition, TRUTH), *sides)
        return Number(chosen) if is_number else chosen

    def reduce(self, kind: str, loops: Variables, element: Given, condition: Given = True) -> Given:
        """One of REDUCTIONS over some loops, of the elements that a condition keeps."""
        terms = self._terms
        (term,), is_number = self._promoted(REDUCTIONS[kind], [element])
        skipped = terms.constant(identity(kind, term.dtype), term.dtype)
        total = terms.choose(self.cast(condition, TRUTH), term, skipped)
        for counter in reversed(self._steps([loops])):
            total = terms.reduction(kind, counter, total)
        return Number(total) if is_number else total

    def fold(self, primitive: str, items: Sequence[Given], empty: Given | None = None) -> Given:
        """Combine the items of a list. Halving it keeps the term shallow."""
        if not items and empty is None:
            raise GraphError(f"the {primitive} of an empty list")
        if len(items) < 2:
            return items[0] if items else empty or 0
        halves = items[: len(items) // 2], items[len(items) // 2 :]
        return self._apply(primitive, *(self.fold(primitive, half) for half in halves))

    def cast(self, value: Given, dtype: DTypeLike) -> Term:
        return self._terms.cast(self._term(value), as_dtype(dtype))

    def untyped(self, value: Given, dtype: DTypeLike) -> Number:
        """Python's `int` and `float`."""
        return Number(self.cast(value, dtype))

    def store(self, result: Tensor | None, value: Given) -> None:
        if result is not None:
            axes = self._terms.axes(result.number)
            self.nests.append(Nest(result.number, axes, axes, self.cast(value, result.dtype)))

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
    ) -> tuple[Term, tuple[Term, ...]]:
        """The whole gradient of a value that some loops do not change, and the other loops."""
        (term,), _ = self._promoted("add", [grad])
        needed, steps = self._term(value).counters, self._steps(within)
        if _is_never_reached(steps):
            return term, steps
        steps, total = narrowed(self._terms, steps, needed, term, is_safe=False)
        return total, steps

    def _steps(self, within: Sequence[Given | Variables]) -> tuple[Term, ...]:
        steps = [step for each in within for step in (each if isinstance(each, list) else [each])]
        return tuple(self._counters.get(step, step) for step in map(self._term, steps))

    def _term(self, given: Given) -> Term:
        if isinstance(given, Term | Number):
            return given if isinstance(given, Term) else given.term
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

    def _promoted(self, primitive: str, given: Sequence[Given]) -> tuple[list[Term], bool]:
        """The operands in the type that the primitive works in, and whether all are numbers."""
        given = [Number(self._term(each)) if isinstance(each, Size) else each for each in given]
        tensors = [each.dtype for each in given if isinstance(each, Term)]
        numbers = [self._stand_in(each) for each in given if not isinstance(each, Term)]
        if tensors:
            dtype = operand_dtype(primitive, tensors, numbers, self._least_float, self._widest)
        else:
            numbers += [0.0] if self._gives_fraction(primitive, given) else []
            dtype = operand_dtype(primitive, [], numbers, _FLOAT64, _FLOAT64)
        has_index = any(isinstance(each, Number) and each.dtype == INDEX for each in given)
        is_short = dtype.kind in "biu" and dtype.itemsize < 8
        is_beyond = is_short and not holds(dtype, *((each, each) for each in numbers))
        if is_beyond or (is_short and (primitive in _ARITHMETIC or (has_index and dtype != TRUTH))):
            dtype = INDEX
        return [self._terms.cast(self._term(each), dtype) for each in given], not tensors

    def _gives_fraction(self, primitive: str, numbers: Sequence[Given]) -> bool:
        """Whether Python may make a float of integers, as it does with `/` and a negative power."""
        if primitive == "pow":
            return Prover(self._terms).interval(self._term(numbers[1]))[0] < 0
        return primitive == "div"

    def _on_bits(self, primitive: str, given: Sequence[Given], operands: list[Term]) -> Term:
        """A bit operation. A shift to the left loses no bits, unless they are then shifted back."""
        terms, dtype, own = self._terms, operands[0].dtype, None
        elements = [each for each in given if isinstance(each, Term)]
        if any(each in self._shifted for each in elements):
            own = np.result_type(*(self._shifted.get(each, each.dtype) for each in elements))
            if works_at_own_width(primitive, own, is_shifted=True):
                dtype, own = own, None
        elif primitive == "left_shift" and dtype.itemsize < 8 and dtype != np.uint32:
            dtype, own = INDEX, dtype
        primitive = on_bools(primitive) if dtype == TRUTH else primitive
        term = terms.term(primitive, dtype, *(terms.cast(each, dtype) for each in operands))
        if own is not None:
            self._shifted[term] = own
        return term

    def _stand_in(self, number: Number | float) -> Any:
        """Only the kind of a number that varies is known, so a zero stands in for it."""
        if isinstance(number, Number):
            return number.dtype.type(0).item()
        return self._term(number).detail.item()

    def _apply(self, primitive: str, *given: Given) -> Given:
        terms = self._terms
        conditions = [self.cast(given[0], TRUTH)] if primitive == "where" else []
        operands, is_number = self._promoted(primitive, given[len(conditions) :])
        dtype = TRUTH if primitive in TESTS else operands[0].dtype
        if primitive in COMPARISONS and all(each.height for each in operands):
            operands = [in_order(terms, each) for each in operands]
        if primitive in BIT_OPERATIONS:
            term: Term | None = self._on_bits(primitive, given, operands)
        else:
            term = _simpler(terms, primitive, operands)
        term = term or terms.term(primitive, dtype, *conditions, *operands)
        if is_number and primitive in _ROUNDINGS:
            term = terms.cast(term, INDEX)
        return Number(term) if is_number else term


def _is_never_reached(steps: Sequence[Term]) -> bool:
    """What stands behind such a condition is no part of the value, and may name dropped loops."""
    return any(step.kind == "constant" and not step.detail for step in steps)


def _simpler(terms: Terms, primitive: str, operands: list[Term]) -> Term | None:
    """The same value with less work, for the forms that loops and squares are written in."""
    numbers = [each.detail.item() if each.kind == "constant" else None for each in operands]
    first = operands[0]
    if primitive == "pow" and numbers[1] == 2:
        return terms.term("mul", first.dtype, first, first)
    if first.dtype.kind in "iu":
        if primitive in _ROUNDINGS or (primitive in ("add", "sub") and numbers[1] == 0):
            return first
        if primitive == "add" and numbers[0] == 0:
            return operands[1]
    return first if primitive in ("mul", "pow") and numbers[1] == 1 else None
