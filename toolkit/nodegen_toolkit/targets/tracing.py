"""The `prims` of a generated `meaning_of_` function, which record it as a Meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.elements.tracing import Number
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.formulas.ranges import holding
from nodegen_runtime.formulas.terms import FLOAT64, INDEX, TRUTH, Term
from nodegen_runtime.formulas.types import Element
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import DType, DTypeLike, Shape, as_dtype, working_dtype
from nodegen_toolkit.targets.bit_fields import BitField, Format
from nodegen_toolkit.targets.encodings import Encoding
from nodegen_toolkit.targets.integers import UINT64, WideTracer
from nodegen_toolkit.targets.meanings import (
    Assignment,
    DistanceRule,
    Input,
    Meaning,
    Setting,
    TableField,
    replaced,
    turns_of,
    work_of,
)

Formulas: TypeAlias = Callable[[Any, Any], None]
"""A generated function of `prims` and of the instruction's fields."""


_MOST_TURNS = 1 << 32
_FAR = 1 << 62


class Register(NamedTuple):
    """A register of some `dtype`, or an array of `length` of them."""

    dtype: str
    length: int = 0


@dataclass(frozen=True)
class _Entry:
    """A small tensor, or an endless array if its first extent is 0. `at` gives an element."""

    shape: Shape
    at: Callable[[Sequence[Any]], Any]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.at([0] * len(self.shape)).dtype
        return dtype


def traced(
    formulas: Formulas,
    encoding: Encoding,
    registers: Mapping[str, Register],
    formats: Mapping[str, Format],
) -> Meaning:
    """The meaning of an instruction. Raises CompileError if its formulas mix up their types."""
    tracer = _MeaningTracer(registers, formats)
    fields = {
        name: tracer.own_field(field, encoding.pattern if name in encoding.opcode else None)
        for name, field in encoding.format.fields.items()
    }
    try:
        formulas(tracer, SimpleNamespace(**fields))
    except (*FORMULA_ERRORS, rt.GraphError) as error:
        raise rt.CompileError(f"in the formulas of {encoding.instruction.kind}: {error}") from None
    return tracer.meaning()


def _element_of(value: Any, indices: Sequence[Any]) -> Any:
    """An element of a value that is broadcast to as many axes as there are indices."""
    if not isinstance(value, _Entry):
        return value
    own = indices[len(indices) - len(value.shape) :]
    return value.at(
        [0 if size == 1 else index for size, index in zip(value.shape, own, strict=True)]
    )


def _element_wise(function: Callable[..., Any], *values: Any) -> Any:
    shapes = [each.shape for each in values if isinstance(each, _Entry)]
    if not shapes:
        return function(*values)
    shape = np.broadcast_shapes(*shapes)
    return _Entry(shape, lambda indices: function(*(_element_of(e, indices) for e in values)))


class _MeaningTracer(WideTracer):
    def __init__(self, registers: Mapping[str, Register], formats: Mapping[str, Format]) -> None:
        super().__init__()
        self._registers, self._formats, self._products = registers, formats, count()
        self._inputs: dict[Input, Term] = {}
        self._widened_inputs: dict[Term, Term] = {}
        self._views: dict[tuple[str, DType], int] = {}
        self._requires: list[tuple[Term, str]] = []
        self._assignments: list[Assignment] = []
        self._settings: list[Setting] = []
        self._table_fields: dict[Term, TableField] = {}
        self._distances: list[DistanceRule] = []
        self._cycles = self._energy = self._terms.constant(0, FLOAT64)

    def meaning(self) -> Meaning:
        def plain(term: Term) -> Term:
            return replaced(self._terms, term, self._widened_inputs)

        work = work_of(self._terms, self._assignments)
        return Meaning(
            self._terms,
            list(self._inputs),
            [(plain(condition), text) for condition, text in self._requires],
            self._assignments,
            [Setting(name, plain(cell), plain(value)) for name, cell, value in self._settings],
            plain(self._cycles),
            plain(work),
            self._table_fields,
            self._distances,
            plain(self._energy),
        )

    # Fields and registers

    def own_field(self, field: BitField, fixed_in: int | None) -> Element | Number:
        """A field of the instruction, which is a constant if it is fixed in that word."""
        dtype = as_dtype(f"float{field.width}") if field.type == "float" else _holding(field)
        if fixed_in is None:
            return self._input(Input("field", field.name), dtype)
        value = self._terms.constant(field._replace(cases=()).read(fixed_in), dtype)
        return Element(value) if field.type == "float" else Number(self._as_bits(value))

    def _declared(self, given: Input, dtype: DType) -> Term:
        if given not in self._inputs:
            self._inputs[given] = self._terms.input(len(self._inputs), dtype)
        return self._inputs[given]

    def _input(self, given: Input, dtype: DType) -> Element | Number:
        is_float = working_dtype(dtype).kind == "f"
        if dtype == UINT64:
            return Number(self._as_bits(self._declared(given, INDEX)))
        # An integer goes by way of its own type, which tells the range of its values.
        term = self._terms.cast(self._declared(given, _widened(dtype)), dtype)
        if not is_float:
            term = self._terms.cast(term, INDEX)
            self._widened_inputs[term] = self._inputs[given]
        return _as_value(term)

    def register(self, name: str, index: Any = 0) -> Any:
        dtype, length = self._registers[name]

        def cell(number: int) -> Any:
            value = self._input(Input("register", name, number), as_dtype(dtype))
            problem = f"it reads {name}{f'[{number}]' if length else ''}, which is not set"
            return self._checked(
                Number(self._declared(Input("is_set", name, number), TRUTH)), value, problem
            )

        return self._picked(cell, length or 1, index, name)

    def field(self, entry: Any, format: str, name: str) -> Any:
        """A field of a table's entry, which is an unsigned integer or else a row of bytes."""
        field = self._formats[format].fields[name]
        first = self._load_in(self._term(_element_of(entry, [0])))
        if field.type == "float":
            address = self.add(Number(first.arguments[0]), field.pieces[0][0] // 8)
            memory = self._terms.names[first.detail]
            return self._load(memory, as_dtype(f"float{field.width}"), address)
        bits, below = 0, 0
        for low, width in field.pieces:
            bits = self.bitwise_or(bits, self.left_shift(self._bits(entry, low, width), below))
            below += width
        if field.type == "signed":
            bits = self.right_shift(self.left_shift(bits, 64 - below), 64 - below)
        value = self.add(self.mul(bits, field.scale), field.offset)
        self._table_fields[self._term(value)] = TableField(first, format, name)
        return Number(self._as_bits(value.term)) if _holding(field) == UINT64 else value

    def _bits(self, entry: Any, low: int, width: int) -> Any:
        if not isinstance(entry, _Entry):
            bits = self.right_shift(self.untyped(entry, INDEX), low)
            return bits if width == 64 else self.bitwise_and(bits, (1 << width) - 1)
        bits, at = 0, low
        while at < low + width:
            taken = min(8 - at % 8, low + width - at)
            part = self._bits(entry.at([at // 8]), at % 8, taken)
            bits, at = self.bitwise_or(bits, self.left_shift(part, at - low)), at + taken
        return bits

    # Memories and entries

    def array(self, memory: str, dtype: str, shape: Shape, alignment: int, start: Any) -> _Entry:
        """The bytes of a memory from `start` on, as an endless array of entries."""
        element, start = as_dtype(dtype), Number(self._index(start, "an address"))
        if alignment > 1:
            problem = f"the address {{}} in {memory} is no multiple of {alignment}"
            start = self._checked(self.eq(self.remainder(start, alignment), 0), start, problem)

        def at(indices: Sequence[Any]) -> Element:
            address = start
            for axis, index in enumerate(indices):
                stride = element.itemsize * math.prod(shape[axis:])
                address = self.add(address, self.mul(self._no_wrap(index, stride, memory), stride))
            return self._load(memory, element, address)

        return _Entry((0, *shape), at)

    def _no_wrap(self, index: Any, stride: int, memory: str) -> Number:
        """An index, with a check if its address could wrap around and land in the memory."""
        place = Number(self._index(index, memory))
        if stride == 1 or max(map(abs, self._interval(place))) * stride < _FAR:
            return place
        is_near = self.logical_and(self.gt(place, -_FAR // stride), self.lt(place, _FAR // stride))
        checked: Number = self._checked(is_near, place, f"the index {{}} lies outside {memory}")
        return checked

    def _load(self, memory: str, dtype: DType, address: Number) -> Element:
        if (memory, dtype) not in self._views:
            self._views[memory, dtype] = self._terms.tensor(memory, rt.TensorType(dtype, [0]))
        load = self._terms.load(self._views[memory, dtype], [address.term])
        return Element(self._as_bits(load) if dtype == UINT64 else load)

    def _load_in(self, term: Term) -> Term:
        return term if term.kind == "load" else term.arguments[0]

    def item(self, entry: _Entry, index: Any) -> Any:
        if entry.shape[0]:
            index = self._in_range(index, entry.shape[0], "an entry")
        if len(entry.shape) == 1:
            return entry.at([index])
        return _Entry(entry.shape[1:], lambda indices: entry.at([index, *indices]))

    def matmul(self, left: _Entry, right: _Entry) -> Any:
        rows = len(left.shape) - 1

        def at(indices: Sequence[Any]) -> Any:
            inner = self.range(f"product.{next(self._products)}", 0, left.shape[-1])
            factors = left.at([*indices[:rows], inner]), right.at([inner, *indices[rows:]])
            return self.reduce("sum", inner, self.mul(*factors))

        shape = (*left.shape[:-1], *right.shape[1:])
        return _Entry(shape, at) if shape else at([])

    def _apply(self, primitive: str, *given: Any) -> Any:
        return _element_wise(lambda *each: WideTracer._apply(self, primitive, *each), *given)

    def cast(self, given: Any, to: DTypeLike) -> Any:
        return _element_wise(lambda each: WideTracer.cast(self, each, to), given)

    def untyped(self, value: Any, dtype: DTypeLike) -> Any:
        return _element_wise(lambda each: WideTracer.untyped(self, each, dtype), value)

    def reduce(self, kind: str, loops: Any, element: Any, condition: Any = True) -> Any:
        return _element_wise(
            lambda *each: WideTracer.reduce(self, kind, loops, *each), element, condition
        )

    def divide(self, left: Any, right: Any) -> Any:
        """Python's `/`, where the primitive `div` would round two integers towards zero."""

        def quotient(a: Any, b: Any) -> Any:
            has_float = any(self._term(each).dtype.kind not in "biu" for each in (a, b))
            is_plain = has_float or not any(isinstance(each, Element) for each in (a, b))
            return self.div(a if is_plain else self.cast(a, FLOAT64), b)

        return _element_wise(quotient, left, right)

    def whole(self, value: Any) -> Any:
        """The result of an op that gives integers, though its formula may work in floats."""

        def converted(each: Any) -> Any:
            return self.cast(each, INDEX) if self._term(each).dtype.kind == "f" else each

        return _element_wise(converted, value)

    # Checks

    def range(self, name: str, start: Any, stop: Any, step: int = 1) -> Number:
        """The variable of a loop. If the fields alone do not tell its length, that has a limit."""
        length = self.untyped(self.sub(stop, start), INDEX)
        if (length.term.counters or length.term.has("load")) and not self._is_short(length):
            problem = "a loop that ends at {} is past the limit of 2**32 turns"
            is_short = self.le(self.abs(length), _MOST_TURNS)
            stop = self._checked(is_short, Number(self._index(stop, "a range")), problem)
        return super().range(name, start, stop, step)

    def _is_short(self, length: Number) -> bool:
        return bool(max(map(abs, self._interval(length))) <= _MOST_TURNS)

    def pick(self, items: Sequence[Any], index: Any) -> Any:
        return self._picked(items.__getitem__, len(items), index, "a list")

    def _picked(self, item: Callable[[int], Any], length: int, index: Any, what: str) -> Any:
        """One of some items. Only the one that is picked is read."""
        place = self._in_range(index, length, what)
        if place.term.kind == "constant":
            return item(place.term.number)

        def among(start: int, stop: int) -> Any:
            middle = (start + stop) // 2
            if start == middle:
                return item(start)
            return self.choose(self.lt(place, middle), among(start, middle), among(middle, stop))

        return among(0, length) if length > 1 else self.choose(self.eq(place, 0), item(0), item(0))

    def _in_range(self, index: Any, length: int, what: str) -> Number:
        place = Number(self._index(index, what))
        low, high = self._interval(place)
        if low >= 0 and high < length:
            return place
        is_inside = self.logical_and(self.ge(place, 0), self.lt(place, length))
        checked: Number = self._checked(is_inside, place, f"{what} of {length} has no index {{}}")
        return checked

    # Statements

    def require(self, condition: Any, text: str) -> None:
        self._requires.append((self.cast(condition, TRUTH).term, text))

    def assign(self, loops: Sequence[Number], target: Any, value: Any) -> None:
        shape = target.shape if isinstance(target, _Entry) else ()
        indices = [self.range(f"entry.{axis}", 0, size) for axis, size in enumerate(shape)]
        load = self._load_in(self._term(_element_of(target, indices)))
        stored = self._in_sequence(self.cast(_element_of(value, indices), load.dtype).term)
        self._assignments.append(Assignment(self._steps(loops), self._steps(indices), load, stored))

    def _in_sequence(self, root: Term) -> Term:
        """The term with each reduction of floats marked to go in order, as Python's would."""

        def marked(term: Term, arguments: list[Term]) -> Term:
            detail = True if term.kind in REDUCTIONS and term.dtype.kind == "f" else term.detail
            return self._terms.term(term.kind, term.dtype, *arguments, detail=detail)

        return root.rebuilt(marked)

    def distance(
        self, loops: Sequence[Number], along: Sequence[Number], value: Any, least: int, text: str
    ) -> None:
        """Check that no value comes again within `least` steps of the loops `along`."""
        terms, counters, now = self._terms, self._steps(along), Number(self._index(value, text))
        self._distances.append(DistanceRule(counters, now.term, least))
        lengths = [Number(each.arguments[0]) for each in counters]
        step: Any = 0
        for counter, length in zip(counters, lengths, strict=True):
            step = self.add(self.mul(step, length), Number(counter))
        problem = f"{text} is {{}} in two steps that are fewer than {least} apart"
        outer = tuple(each for each in self._steps(loops) if each not in counters)
        for back in range(1, least):
            rest, earlier = self.sub(step, back), {}
            for counter, length in zip(counters[:0:-1], lengths[:0:-1], strict=True):
                earlier[counter] = self.remainder(rest, length).term
                rest = self.floor_div(rest, length)
            before = replaced(terms, now.term, {**earlier, counters[0]: rest.term})
            differs = self.choose(self.ge(step, back), self.ne(now, Number(before)), True)
            checked = self._checked(differs, now, problem).term
            self._assignments.append(Assignment((*outer, *counters), (), None, checked))

    def set(self, name: str, value: Any, index: Any = 0) -> None:
        register = self._registers[name]
        dtype, cell = as_dtype(register.dtype), self._in_range(index, register.length or 1, name)
        stored = self._terms.cast(self.cast(value, dtype).term, _widened(dtype))
        self._settings.append(Setting(name, cell.term, stored))

    def cycles(self, value: Any) -> None:
        self._cycles = self.cast(value, FLOAT64).term

    def energy(self, value: Any) -> None:
        self._energy = self.cast(value, FLOAT64).term

    def steps(self, loops: Sequence[Number]) -> Number:
        return Number(turns_of(self._terms, self._steps(loops)))

    def written_bytes(self) -> Any:
        counts = [
            self.mul(
                Number(turns_of(self._terms, (*each.loops, *each.entry))),
                each.target.dtype.itemsize,
            )
            for each in self._assignments
            if each.target is not None
        ]
        return reduce(self.add, counts, Number(self._terms.constant(0)))


def _holding(field: BitField) -> DType:
    """A small type that holds the values of an integer field."""
    dtype = holding(field.limits)
    return INDEX if dtype.itemsize == 8 and field.limits[1] < 1 << 63 else dtype


def _widened(dtype: DType) -> DType:
    """The type of the input that holds a field or a register of this type."""
    return FLOAT64 if working_dtype(dtype).kind == "f" else INDEX


def _as_value(term: Term) -> Element | Number:
    """An integer is a number as in Python. A float keeps its type."""
    return Number(term) if term.dtype == INDEX else Element(term)
