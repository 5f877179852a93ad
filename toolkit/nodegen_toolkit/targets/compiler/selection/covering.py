"""Covers a wanted nest of loops with commands of one variant. It serves products, maps and copies.

Each loop of the hardware takes one turn, or the innermost turns of some wanted loops. That gives
equations for its length, its strides and its guards, which are solved as far as they go before the
next choice. The loops that are left become rows of a table, or else commands of their own.

Take a copy of 6 planes of 5 rows of 100 bytes, by a command that moves up to 20 `rows` of `run`
bytes. Its inner loop takes the bytes, so `run` is 100. If each plane begins where the last ended,
planes and rows form a *chain*, of which the outer loop takes all the rows and a *part* of the
planes. With a part of 3, `rows` is 15 and there are two commands. With 4, a *rest* of 2 planes gets
a cover of its own.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.formulas.polynomials import (
    Equation,
    Polynomial,
    Values,
    rounded_up,
    solve,
)
from nodegen_toolkit.targets.compiler.selection.completing import completed
from nodegen_toolkit.targets.compiler.selection.covers import Cover, Loop, Nest, Rest, priced

_Rests: TypeAlias = tuple[tuple[tuple[Loop, ...], tuple[int, ...]], ...]


class _State(NamedTuple):
    """A choice for some of the hardware's loops, which have `taken` these parts of wanted ones.

    `scales` has, for each bound, how many turns of the hardware make one step of its index.
    `turns` has those of each of the hardware's loops.
    """

    left: tuple[Loop, ...]
    taken: tuple[Loop, ...]
    rests: _Rests
    scales: tuple[int, ...]
    turns: tuple[int, ...]
    values: Values
    unsolved: list[Equation]


class _Level(NamedTuple):
    """The hardware's loop with some `number`, and how it moves each access and then each bound.

    Those moves are `known` numbers or `unknown`, each with its place in that list. `stepping` is
    how many loops from this one on can move a bound.
    """

    number: int
    known: list[tuple[int, int]]
    unknown: list[tuple[int, Polynomial]]
    stepping: int


_Take: TypeAlias = tuple[int, list[int], int]
"""Some turns in all: a chain of wanted loops that go on where the one before ends, and the turns
of the last of them."""


class Coverer:
    """Finds and remembers the covers of one variant, whose parameters have some values.

    `table_rows` is how many rows its table may have.
    """

    def __init__(self, variant: Variant, values: Values, table_rows: int) -> None:
        self.variant, self._table_rows = variant, table_rows
        self._values = variant.pinned | values
        self._covers: dict[Nest, Cover | None] = {}
        strides = zip(*(each.strides for each in variant.accesses), strict=True)
        self._strides = list(strides)
        self._levels = cache(self._new_levels)
        self._order = sorted(range(len(variant.loops)), key=self._rank)

    def _rank(self, number: int) -> tuple[int, ...]:
        """Loops of a fixed length go first, and then those whose strides have few unknowns."""
        loop, strides = self.variant.loops[number], self._strides[number]
        degrees = [max((len(own) for own, _ in each.products), default=0) for each in strides]
        return (
            loop.extent.number is None,
            sum(degrees),
            sum(e.number or 0 for e in strides),
            -number,
        )

    def cover(self, nest: Nest) -> Cover | None:
        """The cover with the fewest cycles, of those that need no more commands than an earlier."""
        if nest not in self._covers:
            self._covers[nest] = self._best(nest)
        return self._covers[nest]

    def _best(self, nest: Nest) -> Cover | None:
        best: Cover | None = None

        def fewest() -> float:
            return math.inf if best is None else best.turns

        for guards in product(*(bound.guards for bound in nest.bounds)):
            if len(set(guards)) < len(guards):
                continue
            ones = (1,) * len(guards), (1,) * len(self._order)
            start = _State(nest.loops, (), (), *ones, self._values, [])
            levels = self._levels(guards)
            for state in self._states(nest, levels, start, fewest) if levels else [start]:
                least = math.prod([loop.extent for loop in state.left]) + len(state.rests)
                if least >= fewest():
                    continue
                cover = self._finished(nest, guards, state)
                if cover and (
                    best is None or (cover.cycles, cover.turns) < (best.cycles, best.turns)
                ):
                    best = cover
                if best is not None and best.turns == 1:
                    return best
        return best

    def _new_levels(self, guards: Sequence[int]) -> list[_Level]:
        levels, stepping = list[_Level](), 0
        for number in reversed(self._order):
            steps = [self.variant.guards[each].steps[number] for each in guards]
            moves = list(enumerate([*self._strides[number], *steps]))
            known = [(place, e.number) for place, e in moves if e.number is not None]
            unknown = [(place, e) for place, e in moves if e.number is None]
            stepping += any(steps)
            levels.insert(0, _Level(number, known, unknown, stepping))
        return levels

    def _states(
        self, nest: Nest, levels: Sequence[_Level], state: _State, fewest: Callable[[], float]
    ) -> Iterator[_State]:
        """The choices for some loops of the hardware that may leave under `fewest()` turns."""
        level, loops = levels[0], state.left
        if nest.bounds and sum([any(each.steps) for each in loops]) > level.stepping:
            return
        number, inner_levels = level.number, levels[1:]
        loop, domains = self.variant.loops[number], self.variant.domains
        for count, chain, part in self._takes(nest, level, loops):
            if not inner_levels:
                extents = [e.extent for n, e in enumerate(loops) if n not in chain]
                if (
                    math.prod(extents) * (loops[chain[-1]].extent // part if chain else 1)
                    >= fewest()
                ):
                    continue
            per = loop.per.number
            length = loop.extent if per else loop.extent - loop.per * Polynomial.of(count)
            equations = [(length, count * (per or 0))]
            if chain:
                moves = loops[chain[0]].strides + loops[chain[-1]].steps
                equations += [(each, moves[place]) for place, each in level.unknown]
            values = dict(state.values)
            unsolved = solve(equations + state.unsolved, values, domains)
            if unsolved is not None:
                turns = (*state.turns[:number], count, *state.turns[number + 1 :])
                left, taken, rests, scales = _after(state, chain, part) if chain else state[:4]
                after = _State(left, taken, rests, scales, turns, values, unsolved)
                if inner_levels:
                    yield from self._states(nest, inner_levels, after, fewest)
                else:
                    yield after

    def _takes(self, nest: Nest, level: _Level, loops: Sequence[Loop]) -> list[_Take]:
        """What a loop of the hardware may take, the most turns first."""
        own = self.variant.loops[level.number]
        fixed = own.extent.number and own.extent.number // (own.per.number or 1)
        takes: list[_Take] = [] if fixed not in (None, 1) else [(1, [], 1)]
        may_sum, limit = nest.sums == "in turn" or own.is_reduced, own.limit
        for first, loop in enumerate(loops):
            strides = loop.strides
            if not (may_sum or strides[TARGET]) or _differs(strides, level.known):
                continue
            chain, inner = [first], 1
            while True:
                last = loops[chain[-1]]
                if not _differs(strides + last.steps, level.known):
                    for part in _parts(last, inner, limit, bool(fixed)):
                        takes.append((inner * part, chain, part))
                inner *= last.extent
                if 2 * inner > limit or (following := _following(loops, chain)) is None:
                    break
                chain = [*chain, following]
        return sorted(takes, key=operator.itemgetter(0), reverse=True)

    def _finished(self, nest: Nest, guards: Sequence[int], state: _State) -> Cover | None:
        moved = [each.strides for each in state.left] + [offsets for _, offsets in state.rests]
        if any(any(each.steps) for each in state.left):
            return None
        if nest.sums == "at once" and not all(strides[TARGET] for strides in moved):
            return None
        equations = list(state.unsolved)
        for number, bound, scale in zip(guards, nest.bounds, state.scales, strict=True):
            guard = self.variant.guards[number]
            for end, wanted, is_needed in (
                (guard.low, bound.low, bound.low > 0),
                (guard.high, bound.high, bound.is_cut),
            ):
                if end is None and is_needed:
                    return None
                equations += [] if end is None else [(end, wanted * scale)]
        rests = []
        for loops, offsets in state.rests:
            rest = self.cover(nest._replace(loops=tuple(each for each in loops if each.extent > 1)))
            if rest is None:
                return None
            rests.append(Rest(rest, offsets))
        for unrolled, rows in self._shares(nest, state.left):
            table, count = self.variant.table, math.prod(each.extent for each in rows)
            own = [*equations, (table.rows, count)] if table else equations
            values = completed(self.variant, dict(state.values), own, guards, state.turns)
            if values is not None and self._keeps_distances(values, state.turns, rows):
                return priced(self.variant, values, unrolled, rows, rests)
        return None

    def _shares(self, nest: Nest, left: Sequence[Loop]) -> Iterator[tuple[list[Loop], list[Loop]]]:
        """Ways to share loops out between commands and rows of the table, the most rows first."""
        variant, staged = self.variant, self.variant.staged
        # The staged operand changes least often, and then the target most often.
        loops = sorted(
            left, key=lambda e: (staged is None or not e.strides[staged], bool(e.strides[TARGET]))
        )
        if variant.table is None:
            yield loops, []
            return
        own = [each.row_address is not None for each in variant.accesses]
        fitting = [
            each
            for each in loops
            if all(has or not stride for has, stride in zip(own, each.strides, strict=True))
            and (nest.sums == "in turn" or each.strides[TARGET])
        ]
        for start in range(len(fitting) + 1):
            rows = fitting[start:]
            if math.prod(each.extent for each in rows) <= self._table_rows:
                yield [each for each in loops if all(each is not row for row in rows)], rows

    def _keeps_distances(self, values: Values, turns: Sequence[int], rows: Sequence[Loop]) -> bool:
        variant, values = self.variant, self.variant.defaults | values
        for along, steps, symbol, least in variant.distances:
            loops = [(turns[n], e.value(values)) for n, e in zip(along, steps, strict=True)]
            for access, each in enumerate(variant.accesses):
                if symbol is not None and each.row_address == symbol:
                    loops += [
                        (e.extent, e.strides[access] // variant.unit_of(access, symbol))
                        for e in rows
                    ]
            if _repeats_within(loops, least):
                return False
        return True


def _differs(moves: Sequence[int], known: Sequence[tuple[int, int]]) -> bool:
    for place, move in known:  # noqa: SIM110, since `any` takes three times as long
        if place < len(moves) and moves[place] != move:
            return True
    return False


def _parts(loop: Loop, inner: int, limit: int, is_fixed: bool) -> list[int]:
    """How many turns of a wanted loop are worth trying, after `inner` turns of those inside it."""
    most = limit // inner
    if is_fixed:
        return [most] if most > 1 and limit % inner == 0 and loop.extent % most == 0 else []
    if loop.extent <= most:
        return [loop.extent]
    # The greatest length that a field holds is often odd, which would misalign all that follows.
    sizes = range(most, 1, -1)
    divisor = next((e for e in islice(sizes, 4096) if loop.extent % e == 0), 0)
    others = [] if any(loop.steps) or most < 2 else [most, 1 << most.bit_length() - 1]
    return [each for each in dict.fromkeys([divisor, *others]) if each > 1]


def _following(loops: Sequence[Loop], chain: Sequence[int]) -> int | None:
    """The loop that goes on in each operand where the last of a chain ends."""
    last = loops[chain[-1]]
    if any(last.steps):
        return None
    strides = tuple([stride * last.extent for stride in last.strides])
    for number, loop in enumerate(loops):
        if loop.strides == strides and number not in chain:
            # A bound can count the turns of the whole chain only if no other loop moves it.
            others = [each for each in loops if each is not loop]
            is_alone = all(
                step == 1 and not any(each.steps[bound] for each in others)
                for bound, step in enumerate(loop.steps)
                if step
            )
            return number if is_alone else None
    return None


def _after(
    state: _State, chain: Sequence[int], part: int
) -> tuple[tuple[Loop, ...], tuple[Loop, ...], _Rests, tuple[int, ...]]:
    """The `left`, `taken`, `rests` and `scales` once a loop of the hardware has taken a chain."""
    *inner, last = map(state.left.__getitem__, chain)
    others = tuple([each for number, each in enumerate(state.left) if number not in chain])
    whole, remainder = divmod(last.extent, part)
    rests, scales = state.rests, state.scales
    if remainder:
        loops = (*state.taken, *inner, *others, last._replace(extent=remainder))
        rests += ((loops, tuple(stride * whole * part for stride in last.strides)),)
    if whole > 1:
        strides, steps = (tuple(each * part for each in own) for own in (last.strides, last.steps))
        others += (Loop(whole, strides, steps),)
    if inner and scales:
        turns = math.prod(each.extent for each in inner)
        scales = tuple(e * turns if step else e for e, step in zip(scales, last.steps, strict=True))
    own = last if part == last.extent else last._replace(extent=part)
    return others, (*state.taken, *inner, own), rests, scales


def _repeats_within(loops: Sequence[tuple[int, int]], least: int) -> bool:
    """Whether an address that has these extents and steps comes again within `least` turns."""
    for back in range(len(loops)):
        extent, step = loops[back]
        inner = [each for each in loops[back + 1 :] if each[0] > 1]
        if extent < 2:
            continue
        # Compare the last turns before this loop moves on with the first turns after it has.
        turns = math.prod(each for each, _ in inner)
        places = np.arange(max(turns - least, 0), min(turns + least, extent * turns))
        addresses = places // turns * step
        for each, own in reversed(inner):
            places, addresses = places // each, addresses + places % each * own
        if any((addresses[gap:] == addresses[:-gap]).any() for gap in range(1, least)):
            return True
    return False


class Coverers:
    """The coverers of a machine's variants, which remember what they have found."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._coverers: dict[tuple[object, ...], Coverer] = {}
        self.works: dict[object, Any] = {}
        """Where the layers keep what they have made of the covers."""
        self._table_loads: dict[tuple[str, int], Cover | None] = {}

    def of(self, variant: Variant, values: Values) -> Coverer:
        key = variant, *sorted(values.items())
        if key not in self._coverers:
            table = variant.table
            rows = (
                self.machine.isa.memories[table.memory].nbytes // table.format.nbytes
                if table
                else 0
            )
            self._coverers[key] = Coverer(variant, values, rows)
        return self._coverers[key]

    def table_load(self, cover: Cover) -> Cover | None:
        """The commands that bring the table of a cover from the host."""
        assert cover.variant.table is not None
        key = memory, nbytes = cover.variant.table.memory, cover.table_bytes
        if key not in self._table_loads:
            found = []
            for variant in self.machine.table_loads(memory):
                whole = rounded_up(nbytes, variant.granule(TARGET))
                loops = (Loop(whole, (1, 1)),)[: whole > 1]
                found.append(self.of(variant, {}).cover(Nest(loops, (), "in turn")))
            self._table_loads[key] = min(filter(None, found), key=lambda e: e.cycles, default=None)
        return self._table_loads[key]

    def cycles(self, cover: Cover) -> float:
        """The cycles of a cover with those of loading its table."""
        load = self.table_load(cover) if cover.variant.table else cover
        return (
            math.inf if load is None else cover.cycles + (load.cycles if load is not cover else 0)
        )
