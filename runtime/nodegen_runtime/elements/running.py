"""Runs nests in NumPy, a block at a time, so that temporaries stay small and in cache.

In a block, each counter has an axis of its own, and a term is an array that broadcasts to them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.elements.planning import Loops
from nodegen_runtime.errors import RunError
from nodegen_runtime.formulas.numpy_primitives import numpy_function
from nodegen_runtime.formulas.terms import ZERO, Linear, Nest, Term, identity, linear
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import Array, DType, Shape

_LEAST_BLOCK, _LARGEST_BLOCK = 1 << 13, 1 << 16
_INNER_RUN = 64
"""Outer loops leave a reduction this much of a block, so that it reads whole cache lines."""
_SHORT_RUN = 16
"""NumPy is slow along a shorter axis, so such a reduction takes one turn at a time."""
_SHORT_ROW = 8


def run(loops: Loops, operands: Sequence[Array]) -> None:
    arrays = list(operands)
    for number, type in list(enumerate(loops.types))[len(operands) :]:
        is_table = number in loops.tables
        arrays.append(loops.tables[number] if is_table else np.zeros(type.shape, type.dtype))
    memory = sum(array.nbytes for array in operands)
    with np.errstate(all="ignore"):
        for nest in loops.nests:
            Block(Run(nest, arrays, memory)).through(nest.steps)


class Run:
    """What all blocks of a nest share. `room` is how many elements one may have."""

    def __init__(self, nest: Nest, arrays: list[Array], memory: int) -> None:
        self.nest, self.arrays = nest, arrays
        terms = list(nest.value.walk())
        widest = min(max(len(term.counters) for term in terms), 2)
        large = sum(len(term.counters) >= widest for term in terms)
        self.room = min(max(memory // (4 * large), _LEAST_BLOCK), _LARGEST_BLOCK)
        counters = _counters(nest.steps)[::-1]
        if nest.adds:
            # NumPy is slow along a short last axis, and this order is free to choose.
            counters.sort(key=lambda each: (each.length or _INNER_RUN) < _INNER_RUN)
        self.axes = {counter: axis for axis, counter in enumerate(counters)}
        reduced = [term.arguments[0].length for term in terms if term.kind in REDUCTIONS]
        longest = max((_INNER_RUN if each is None else each for each in reduced), default=1)
        self.inner_run = min(longest, _INNER_RUN) if longest >= _SHORT_RUN else 1
        self.places: dict[Term, Linear] = {}


def _counters(steps: Sequence[Term]) -> list[Term]:
    return [step for step in steps if step.kind == "counter"]


class Block:
    """Some turns of the loops around a term, which NumPy works out at once.

    The conditions around it mark the elements that the formula really reaches. Only those can fail
    a check.
    """

    def __init__(self, run: Run, outer: Block | None = None, condition: Any = None) -> None:
        self._run = run
        self._spans: dict[Term, Span] = outer._spans if outer else {}
        self._values: dict[Term, Any] = dict(outer._values) if outer else {}
        self._conditions: tuple[Any, ...] = outer._conditions if outer else ()
        if condition is not None and not condition.all():
            self._conditions += (condition,)

    def _active(self, marks: Any) -> Any:
        for condition in self._conditions:
            marks = marks & condition
        return marks

    def _along(self, counter: Term, inner: int) -> Iterator[Block]:
        """The blocks of one more loop. `inner` is how many elements further loops would like."""
        count = self.value(counter.arguments[0])
        longest = int(np.where(self._active(np.True_), count, 0).max())
        taken = math.prod(span.stop - span.start for span in self._spans.values())
        size = max(self._run.room // (taken * inner), 1)
        # A reduction's axis goes before all that are in use.
        free = 1 + max((span.axis for span in self._spans.values()), default=-1)
        axis = self._run.axes.get(counter, free)
        for start in range(0, longest, size):
            span = Span(start, min(start + size, longest), axis)
            block = type(self)(self._run, self, span.values < count if np.ndim(count) else None)
            block._spans = self._spans | {counter: span}
            yield block

    def through(self, steps: Sequence[Term]) -> None:
        """Run the nest from some step on."""
        if not steps:
            self._write()
        elif steps[0].kind != "counter":
            condition = self.value(steps[0])
            if condition.any():
                type(self)(self._run, self, condition).through(steps[1:])
        else:
            lengths = [each.length or _INNER_RUN for each in _counters(steps[1:])]
            for block in self._along(steps[0], math.prod(lengths) * self._run.inner_run):
                block.through(steps[1:])

    def _write(self) -> None:
        nest = self._run.nest
        array, value = self._run.arrays[nest.tensor], self.value(nest.value)
        if not nest.adds:
            box: Any = (*(slice(*self._spans[each][:2]) for each in nest.steps), ...)
            array[box] = value
            return
        spans = [self._spans[each] for each in reversed(self._run.axes)]
        active = self._active(np.ones([span.stop - span.start for span in spans], bool))
        places = offsets(array.shape, [self.value(index) for index in nest.indices])
        places, value = (np.broadcast_to(each, active.shape)[active] for each in (places, value))
        np.add.at(array.reshape(-1), places, value)

    def value(self, term: Term) -> Any:
        if term.kind == "constant":
            return term.detail
        if term not in self._values:
            self._values[term] = self._work_out(term)
        return self._values[term]

    def _work_out(self, term: Term) -> Any:
        match term.kind:
            case "counter":
                return self._spans[term].values
            case "load":
                return self._load(term)
            case "check":
                return self._check(self.value(term.arguments[0]), *term.detail)
            case "choose":
                return self._choose(*term.arguments)
            case kind if kind in REDUCTIONS:
                return self._reduce(term)
        function = numpy_function(term.kind, term.dtype)
        return np.asarray(function(*map(self.value, term.arguments)))

    def _load(self, term: Term) -> Any:
        array, places = self._run.arrays[term.detail], self._run.places
        if term not in places:
            places[term] = flat_index(array.shape, term.arguments)
        view = viewed(array, places[term], self._spans)
        if view is not None:
            return view
        return gathered(array, term, [self.value(each) for each in term.arguments], self._spans)

    def _check(self, index: Array, size: int, what: str) -> Array:
        if index.min() < 0 or index.max() >= size:
            is_wrong = self._active((index < 0) | (index >= size))
            if is_wrong.any():
                wrong = np.broadcast_to(index, is_wrong.shape)[is_wrong].flat[0]
                raise RunError(
                    f"index {wrong} is out of range for a dimension of size {size} ({what})"
                )
        return index

    def _choose(self, test: Term, then: Term, otherwise: Term) -> Any:
        condition = self.value(test)
        if condition.all() or not condition.any():
            return self.value(then if condition.all() else otherwise)
        sides = type(self)(self._run, self, condition), type(self)(self._run, self, ~condition)
        return np.where(condition, sides[0].value(then), sides[1].value(otherwise))

    def _total_dtype(self, reduction: Term) -> DType:
        is_long = reduction.dtype == np.float32 and reduction.kind in ("sum", "prod")
        return np.dtype(np.float64) if is_long else reduction.dtype

    def _reduce(self, term: Term) -> Any:
        counter, element = term.arguments
        ufunc: Any = numpy_function(REDUCTIONS[term.kind], term.dtype)
        dtype = self._total_dtype(term)
        nothing = np.array(identity(term.kind, term.dtype), term.dtype)
        reduce: Callable[..., Any] = partial(ufunc.reduce, axis=0, dtype=dtype)
        total = nothing.astype(dtype)
        for block in self._along(counter, 1):
            values, span = block.value(element), block._spans[counter]
            if len(block._conditions) > len(self._conditions):
                values = np.where(block._conditions[-1], values, nothing)
            if values.ndim <= span.axis or len(values) == 1:
                values = np.broadcast_to(values, np.broadcast(values, span.values).shape)
            if term.detail:
                total = _in_order(ufunc, total, values)
            else:
                total = ufunc(total, values[0] if len(values) == 1 else reduce(values))
        return np.asarray(total).astype(term.dtype, copy=False)


def _in_order(ufunc: np.ufunc, total: Array, values: Array) -> Any:
    """Go on reducing from `total`, one element after another, which `reduce` does not promise."""
    shape = np.broadcast_shapes(np.shape(total), values.shape)
    steps = np.broadcast_to(values, shape).astype(total.dtype)
    steps[0] = ufunc(total, steps[0])
    return ufunc.accumulate(steps, axis=0, out=steps)[-1]


class Span(NamedTuple):
    """The values that a counter has in a block. They lie along `axis`, counted from the back."""

    start: int
    stop: int
    axis: int

    @property
    def values(self) -> Array:
        return np.arange(self.start, self.stop).reshape(-1, *(1,) * self.axis)


def flat_index(shape: Shape, indices: Sequence[Term]) -> Linear:
    """The position of an element in a contiguous tensor of that `shape`, given its `indices`.

    The position is the result's `constant`, plus each term of its `factors` times its factor.
    """
    total = ZERO
    for size, index in zip(shape, indices, strict=True):
        total = linear(index).plus(total, size)
    return total


def viewed(array: Array, place: Linear, spans: Mapping[Term, Span]) -> Array | None:
    """The block's elements of an array as a view, or None if no view can give them.

    That needs a place that moves evenly with the counters, and stays inside the array.
    """
    if not place.has_only_counters:
        return None
    rank = 1 + max((spans[counter].axis for counter in place.factors), default=-1)
    shape, strides, first, below, above = [1] * rank, [0] * rank, place.constant, 0, 0
    for counter, factor in place.factors.items():
        start, stop, axis = spans[counter]
        first += factor * start
        reach = factor * (stop - start - 1)
        below, above = below + min(reach, 0), above + max(reach, 0)
        shape[-1 - axis] = stop - start
        strides[-1 - axis] = factor * array.itemsize if reach else 0
    if first + below < 0 or first + above >= array.size:
        return None
    raw = array.reshape(-1).view(np.uint8)
    return np.ndarray(shape, array.dtype, raw, first * array.itemsize, strides)


def offsets(shape: Shape, indices: Sequence[Any]) -> Any:
    """The position of each element in the flat array, given an array of indices for each axis.

    The small parts are added first, so that only the last sum has the size of the block.
    """
    parts = [index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices[:-1])]
    return sum(sorted([*parts, *indices[-1:]], key=np.size), np.int64(0))


def gathered(array: Array, load: Term, indices: Sequence[Any], spans: Mapping[Term, Span]) -> Any:
    """The block's elements of an array, picked one by one or row by row.

    An index that is out of range gives any element, since a condition drops it anyway.
    """
    if not array.size:
        return np.zeros((), array.dtype)
    *leading, last = load.arguments
    is_row = last.kind == "counter" and not any(last in each.counters for each in leading)
    if is_row and spans[last].axis == 0 and spans[last].stop <= array.shape[-1] > _SHORT_ROW:
        table = array.reshape(-1, array.shape[-1])[:, spans[last].start : spans[last].stop]
        rows = np.clip(offsets(array.shape[:-1], indices[:-1]), 0, len(table) - 1)
        return table[rows[..., 0] if rows.ndim else rows]
    return array.reshape(-1).take(offsets(array.shape, indices), mode="clip")
