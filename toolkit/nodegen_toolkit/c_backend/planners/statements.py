"""Writes the terms of an `element` formula as C statements, in loops that a compiler vectorizes."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from nodegen_runtime import Size, TensorType
from nodegen_runtime.elements.running import flat_index
from nodegen_runtime.formulas.terms import FLOAT32, FLOAT64, Linear, Term, identity
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.formulas.expressions import applied, ctype, literal
from nodegen_toolkit.c_backend.formulas.regions import VectorRegion, is_vector_function, region_of
from nodegen_toolkit.c_backend.formulas.vectors import holder, storage, vector_lines
from nodegen_toolkit.c_backend.planners.plans import Target

_SHORT_SUM = 1024
"""Up to this many products are added in float32, as docs/reference/precision.md allows."""
_LONG_LOOP = 16


class Lanes(NamedTuple):
    """`width` values of a counter, from the C variable `start` on, that are worked out together.

    With `rows`, so are `height` values of that counter, from `top` on. `end` is the C for the
    number of lanes, if a block may have fewer than `width`.
    """

    counter: Term
    width: int
    rows: Term | None = None
    height: int = 1
    end: str = ""

    def affect(self, term: Term) -> bool:
        return self.counter in term.counters or self.rows in term.counters

    @property
    def place(self) -> str:
        return "[row][lane]" if self.rows else "[lane]"


def is_strided(term: Term, counter: Term, types: Sequence[TensorType]) -> bool:
    """Whether it is a load that does not go from one element to the next as a counter moves."""
    if term.kind != "load" or counter not in term.counters:
        return False
    factors = flat_index(types[term.detail].shape, term.arguments).factors
    moving = [each for each in factors if counter in each.counters]
    return moving != [counter] or not same(factors[counter], 1)


def _eager_parts(term: Term) -> Sequence[Term]:
    """The arguments that are worked out whenever the term is."""
    if term.kind in REDUCTIONS:
        return term.arguments[0].arguments
    return () if term.kind == "counter" else term.arguments[: 1 if term.kind == "choose" else None]


class Writer:
    """Collects `lines`. A term is worked out where it is first needed, and known in that block."""

    lane_pragma = ""

    def __init__(
        self, types: Sequence[TensorType], target: Target, *, has_guarded_loads: bool
    ) -> None:
        self._types, self._text, self._has_vectors = types, target.text, not target.is_plain
        self._has_guarded_loads = has_guarded_loads
        self.lines: list[str] = []
        self.names: ChainMap[Term, str] = ChainMap()
        self._numbers, self._depth = count(), 0

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    @contextmanager
    def block(self, heading: str, pragma: str = "") -> Iterator[None]:
        if self._has_guarded_loads and "for (" in heading:
            # GCC before 14 unrolls a short loop, vectorizes the one around it, and then mixes up
            # the loads under an `if` (its bug 114375). A volatile read there prevents that.
            self.line("(void)stored_zero;")
        if pragma:
            self.line(f"#pragma {pragma}")
        self.line(f"{heading} {{")
        self._depth, self.names = self._depth + 1, self.names.new_child()
        yield
        self._depth, self.names = self._depth - 1, self.names.parents
        self.line("}")

    @contextmanager
    def loop(self, counter: Term, pragma: str = "") -> Iterator[None]:
        """Open the loop of a counter.

        If its length is read from a tensor, it stops at the first bad index, since it might never
        end.
        """
        end, name = self.value(counter.arguments[0]), self.fresh("i")
        may_be_endless = counter.length is None and not pragma
        goes_on = f"{name} < {end}{' && !is_wrong' if may_be_endless else ''}"
        with self.block(f"for (long {name} = 0; {goes_on}; {name}++)", pragma):
            self.names[counter] = name
            yield

    @contextmanager
    def each_lane(self, lanes: Lanes, first: str = "0") -> Iterator[None]:
        heading = f"for (long lane = {first}; lane < {lanes.end or lanes.width}; lane++)"
        if lanes.rows:
            heading = f"UNROLL for (long row = 0; row < {lanes.height}; row++) {heading}"
        with self.block(heading, self.lane_pragma):
            self.names[lanes.counter] = "(start + lane)"
            if lanes.rows:
                self.names[lanes.rows] = "(top + row)"
            yield

    def element(self, tensor: int, indices: Sequence[Term]) -> str:
        return f"a{tensor}[{self.position(flat_index(self._types[tensor].shape, indices))}]"

    def position(self, place: Linear) -> str:
        """The C for an index or an address."""
        parts = [
            self._offset(term) + ("" if same(step, 1) else f" * {self._number(step)}")
            for term, step in place.factors.items()
        ]
        if not same(place.constant, 0) or not parts:
            parts.append(self._number(place.constant))
        return " + ".join(parts)

    def _number(self, number: int) -> str:
        """An integer as 64 bits hold it."""
        if isinstance(number, Size):
            return self._text(number)
        return literal(np.array(number % (1 << 64), np.uint64).view(np.int64))

    def _offset(self, term: Term) -> str:
        """A term of an index, with `hidden_zero` mixed in if it is computed.

        GCC 12 miscompiles a vectorized read whose index is a comparison's result: it takes true for
        -1. It also finds comparisons in much else, such as `minimum(i, 1)`. A zero that it cannot
        see through prevents that.
        """
        source = term.arguments[0] if term.kind == "cast" else term
        is_plain = source.kind in ("counter", "load", "size") and source.dtype.kind != "b"
        return self.value(term) if is_plain else f"({self.value(term)} ^ hidden_zero)"

    def value(self, term: Term) -> str:
        if term.kind == "constant":
            return literal(term.detail)
        if term.kind == "size":
            return self._text(term.detail)
        if term not in self.names:
            self.names[term] = self._work_out(term)
        return self.names[term]

    def _work_out(self, term: Term) -> str:
        if term.kind == "choose":
            return self._choose(term)
        if term.kind in REDUCTIONS:
            return self._reduce(term)
        if term.kind == "load":
            text = self.element(term.detail, term.arguments)
            text += " != 0" if term.dtype.kind == "b" else ""
        elif term.kind == "check":
            index, size = self.value(term.arguments[0]), self._text(term.detail[0])
            self.line(f"is_wrong |= (uint64){index} >= {size};")
            text = f"(uint64){index} < {size} ? {index} : 0"
        elif self._has_vectors and is_vector_function(term):
            # Not the C library's function, since a value must be the same wherever it stands.
            text = f"v_{term.kind}(splat({self.value(term.arguments[0])}))[0]"
        else:
            operands = [self.value(each) for each in term.arguments]
            if term.dtype.itemsize == 8 and term.arguments[0].kind == "constant":
                # A small literal is an `int`, and two of those would overflow.
                operands[0] = f"({ctype(term.arguments[0].dtype)}){operands[0]}"
            text = applied(term.kind, operands, term.arguments[-1].dtype, term.dtype)
        name = self.fresh("t")
        self.line(f"const {ctype(term.dtype)} {name} = {text};")
        return name

    def _choose(self, term: Term) -> str:
        condition, name = self.value(term.arguments[0]), self.fresh("t")
        self.line(f"{ctype(term.dtype)} {name};")
        for heading, side in zip((f"if ({condition})", "else"), term.arguments[1:], strict=True):
            with self.block(heading):
                self.line(f"{name} = {self.value(side)};")
        return name

    def _reduce(self, term: Term) -> str:
        counter, element = term.arguments
        name, start = self.fresh("total"), self._start(term)
        self.line(f"{ctype(start.dtype)} {name} = {literal(start)};")
        is_long = counter.length is None or example_of(counter.length) >= _LONG_LOOP
        can_split = term.kind == "sum" and is_long and not element.height and not term.detail
        is_plain = can_split and not element.has("check")
        with self.loop(counter, f"omp simd reduction(+: {name})" if is_plain else ""):
            self._combine(term, name)
        return f"(({ctype(term.dtype)}){name})"

    def _combine(self, term: Term, total: str, *, may_fuse: bool = False) -> None:
        element, dtype = term.arguments[1], self._start(term).dtype
        is_known = element in self.names
        if may_fuse and term.kind == "sum" and dtype == FLOAT32 and not (is_known or term.detail):
            text = f"MULTIPLY_ADD({', '.join(map(self.value, element.arguments))}, {total})"
        else:
            text = applied(REDUCTIONS[term.kind], [total, self.value(element)], dtype, dtype)
        self.line(f"{total} = {text};")

    def goes_by_lanes(self, term: Term, counter: Term) -> bool:
        """Whether it is a reduction that is best worked out for neighbours at the same time."""
        if term.kind not in REDUCTIONS or counter in term.arguments[0].counters:
            return False
        length = example_of(term.arguments[0].length)
        is_short = length is not None and length < _LONG_LOOP
        is_scattered = any(is_strided(each, counter, self._types) for each in term.walk())
        return counter in term.counters and (is_short or not is_scattered)

    def prepare(self, term: Term, lanes: Lanes, *, is_stored: bool = False) -> None:
        """Work out what all lanes share, each reduction that goes by lanes, and vector regions.

        A region has a function in it, or else is the long end of a value that `is_stored`.
        """
        pending, seen = [term], set()
        while pending:
            part = pending.pop()
            if part in seen or part in self.names or part.kind == "size":
                continue
            seen.add(part)
            if not lanes.affect(part):
                self.value(part)
            elif self.goes_by_lanes(part, lanes.counter):
                self.names[part] = self._reduce_lanes(part, lanes)
            elif region := self.vector_region(part, lanes, is_stored=is_stored and part is term):
                self.names[part] = self._in_vectors(region, lanes)
            else:
                pending += _eager_parts(part)

    def vector_region(self, term: Term, lanes: Lanes, *, is_stored: bool) -> VectorRegion | None:
        """The region that ends in a term, if it pays to work that out as vectors."""
        if not self._has_vectors:
            return None
        region = region_of(term, lambda each: lanes.affect(each) and each not in self.names)
        is_wide = lanes.width >= _LONG_LOOP
        return region if region.has_function or (is_stored and is_wide and region.is_long) else None

    def _in_vectors(self, region: VectorRegion, lanes: Lanes) -> str:
        """Put a region's leaves into arrays, and work it out on those. Returns a lane's value."""
        for leaf in region.leaves:
            self.prepare(leaf, lanes)
        count = f"{lanes.height} * {lanes.end or lanes.width}"
        place = f"[row * {lanes.width} + lane]" if lanes.rows else "[lane]"
        arrays = {leaf: self._array(leaf, lanes) for leaf in region.leaves if lanes.affect(leaf)}
        result = self._array(region.term, lanes)
        for name in arrays.values():
            # The last vector may have spare lanes, where a stray subnormal would slow it down.
            last = f"{name} + ({count} - 1) / LANES * LANES"
            self.line(f"__builtin_memset({last}, 0, LANES * sizeof *{name});")
        with self.each_lane(lanes):
            for leaf, name in arrays.items():
                self.line(f"{name}{place} = {self.value(leaf)};")
        with self.block(f"for (long at = 0; at < {count}; at += LANES)"):
            self.line("const long n = LANES;")
            for number, leaf in enumerate(region.leaves):
                kind = storage(leaf.dtype)
                vector = (
                    f"load_{kind}({arrays[leaf]} + at, n)"
                    if leaf in arrays
                    else f"splat_{kind}({self.value(leaf)})"
                )
                self.line(f"const {holder(leaf.dtype)} x{number} = {vector};")
            lines, value = vector_lines(region.term)
            for line in lines:
                self.line(line)
            self.line(f"store_{storage(region.term.dtype)}({result} + at, {value}, n);")
        return result + place

    def _array(self, term: Term, lanes: Lanes) -> str:
        """Declare an array of whole vectors, with an item of a term's type for each lane."""
        name, size = self.fresh("values"), f"({lanes.height * lanes.width} + LANES - 1) / LANES"
        self.line(f"_Alignas(64) {ctype(term.dtype)} {name}[{size} * LANES];")
        return name

    def _reduce_lanes(self, term: Term, lanes: Lanes) -> str:
        name, start = self.fresh("totals"), self._start(term)
        sizes = f"[{lanes.height}][{lanes.width}]" if lanes.rows else f"[{lanes.width}]"
        self.line(f"{ctype(start.dtype)} {name}{sizes};")
        with self.each_lane(lanes):
            self.line(f"{name}{lanes.place} = {literal(start)};")
        with self.loop(term.arguments[0]):
            self.prepare(term.arguments[1], lanes)
            with self.each_lane(lanes):
                self._combine(term, f"{name}{lanes.place}", may_fuse=True)
        return f"(({ctype(term.dtype)}){name}{lanes.place})"

    def _start(self, term: Term) -> Array:
        """What a reduction starts from, in the type that it is kept in."""
        counter, element = term.arguments
        is_short = (
            element.kind == "mul" and type(counter.length) is int and counter.length <= _SHORT_SUM
        )
        is_wide = term.kind == "prod" or (term.kind == "sum" and (term.detail or not is_short))
        dtype = FLOAT64 if is_wide and term.dtype == FLOAT32 else term.dtype
        return np.array(identity(term.kind, term.dtype), dtype)
