"""Estimates the cycles of a size of tile in closed form, and chooses its slots and its loop order.

For each tile of the result it counts the busiest unit, and work that cannot overlap. A tile at an
edge is charged as a whole one, since the search would otherwise favour sizes with many edges.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from itertools import permutations, product, starmap
from typing import NamedTuple

from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer
from nodegen_toolkit.targets.compiler.scheduling.sizing import Sizing
from nodegen_toolkit.targets.compiler.scheduling.tiles import Sizes, Tiling


class Schedule(NamedTuple):
    """The `sizes` of the tiles, the `order` of the loops over them, and each buffer's `slots`."""

    sizes: Sizes
    order: tuple[int, ...]
    slots: tuple[int, ...]


class Estimate(NamedTuple):
    tiling: Tiling
    schedule: Schedule
    cycles: float
    traffic: float
    """The bytes that are read from the host."""
    hidden: float
    """The cycles of the work that overlaps other work."""
    least: float
    """The cycles of the busiest unit or bus, if each tile at an edge takes only its share."""


class _Share(NamedTuple):
    """A choice of `slots` for one major and the buffers that fill it, or for all other buffers.

    They are filled anew for that `fraction` of the result's tiles, and each unit, and after them
    each bus, is then `busy` with that for some cycles. Done `in_turn`, that takes so long for each
    tile. Some of it may run `alone`, for want of a second slot. They take `nbytes` of each memory.
    """

    slots: dict[Buffer, int]
    fraction: float
    busy: list[float]
    in_turn: float
    alone: float
    traffic: float
    nbytes: dict[str, int]


class _Choice(NamedTuple):
    """Some shares together.

    Each of the `phases` has its fraction of the tiles, each unit's work, and what cannot overlap.
    """

    slots: dict[Buffer, int]
    phases: list[tuple[float, list[float], float]]
    in_turn: float
    traffic: float
    nbytes: dict[str, int]


class _Filling(NamedTuple):
    """How a `buffer` is filled once, which reads `moved` bytes for each source on the host.

    Each of its `tasks` has its sources, whether it is repeated, its cycles, and the places of its
    unit and its bus in `busy`.
    """

    buffer: Buffer
    moved: float
    tasks: list[tuple[list[Buffer], bool, float, list[int]]]


def _fillings(sizing: Sizing) -> dict[Buffer | None, list[_Filling]]:
    """The fillings for each major, and for no major, each before those of its sources."""
    machine = sizing.tiling.options.coverers.machine
    found: dict[Buffer | None, list[_Filling]] = {each: [] for each in (None, *sizing.flow.majors)}
    for buffer in reversed(sizing.flow.buffers):
        tasks, moved = [], 0.0
        for number, task in enumerate(buffer.tasks):
            work = sizing.works[task]
            places = [work.cover.variant.unit]
            if (bus := machine.buses[work.cover.variant.encoding]) is not None:
                places.append(len(machine.isa.units) + 1 + bus)
            tasks.append((task.sources, number in buffer.repeated, work.cycles, places))
            moved = _moved(sizing, buffer) if task.reads_host else moved
        if tasks:
            found[buffer.major].append(_Filling(buffer, moved, tasks))
    return found


def _moved(sizing: Sizing, buffer: Buffer) -> float:
    """The bytes of a buffer's tiles, on average."""
    nbytes, counts = float(sizing.nbytes.get(buffer, 0)), sizing.tiling.blocking.counts
    for axis in buffer.axes:
        nbytes *= counts[axis] / (sizing.counts[axis] * sizing.sizes[axis])
    return nbytes * sizing.tiling.share_read(buffer, sizing.sizes)


def estimates(sizing: Sizing, most_slots: float) -> Iterator[Estimate]:
    """For each order of the loops, the quickest choice of slots and the one that reads least."""
    blocking, core = sizing.tiling.blocking, sizing.flow.core
    roles = [
        tuple(e for e in role if sizing.counts[e] > 1 and e not in blocking.layer.reduced)
        for role in blocking.roles
    ]
    shared = [
        e for e in roles if core and all(set(e) <= core.buffers[n].axes for n in core.factors)
    ]
    fillings = _fillings(sizing)
    for turn in permutations([each for each in roles if each and each not in shared]):
        order = tuple(axis for role in (*shared, *turn) for axis in role)
        yield from _Loops(sizing, order, fillings).estimates(most_slots)


class _Loops:
    """One order of the loops over the result's tiles, inside which those of the reduction run."""

    def __init__(
        self, sizing: Sizing, order: tuple[int, ...], fillings: dict[Buffer | None, list[_Filling]]
    ) -> None:
        self._fillings = fillings
        self._sizing, self._order, self._flow = sizing, order, sizing.flow
        flow, counts = sizing.flow, sizing.counts
        self._tiles = math.prod(counts[each] for each in order)
        self._inner = tuple(each for each in sorted(flow.layer.reduced) if counts[each] > 1)
        self._steps = math.prod(counts[each] for each in self._inner)
        self._core_unit = sizing.works[flow.core or flow.tasks[-1]].cover.variant.unit
        self._coverers = sizing.tiling.options.coverers
        units = self._coverers.machine.isa.units
        self._units, self._buses = len(units) + 1, len(units) * any(each.bus for each in units)
        works = sizing.works.values()
        self._ends = sum(e.cycles for e in works if e.cover.variant.unit != self._core_unit)
        """The first loads and the last stores overlap nothing."""
        self._tables = [
            (task, self._coverers.cycles(cover) - cover.cycles)
            for task, (cover, *_) in sizing.works.items()
            if cover.variant.table
        ]
        self._fills = {each: self._fills_of(each) for each in (*sizing.nbytes, flow.result)}

    def _fills_of(self, buffer: Buffer) -> dict[int, int]:
        """How often a buffer is filled, by the least number of slots for which that holds."""
        is_inner = buffer.major or not buffer.varying.isdisjoint(self._inner)
        loops, counts = (*self._order, *(self._inner if is_inner else ())), self._sizing.counts
        held, outer = 1, self._tiles * (self._steps if is_inner else 1)
        fills = {1: outer}
        for axis in reversed(loops):
            outer //= counts[axis]
            if axis in buffer.varying:
                held *= counts[axis]
            else:
                fills[held] = outer * held
        return fills

    def estimates(self, most_slots: float) -> Iterator[Estimate]:
        choices = [_Choice({}, [(1.0, [0.0] * (self._units + self._buses), 0.0)], 0, 0, {})]
        for major in (None, *self._flow.majors):
            fills = self._fills[major or self._flow.result]
            counts = {
                *(fills if major else [1]),
                min(2, min(fills.values()) * (1 if major else self._steps)),
            }
            # A larger memory on the way may keep the tiles for which the last has no room.
            stages = [
                e for e in self._sizing.nbytes if major and e.major is major and e is not major
            ]
            kept = {held for each in stages for held in self._fills[each] if held > 2}
            pairs = [(e, n) for e in sorted(counts) for n in (0, *sorted(kept)) if not 0 < n <= e]
            shares = [self._share(major, *each) for each in pairs if max(each) <= most_slots]
            choices = list(filter(None, starmap(self._with, product(choices, shares))))
        found, fitting = list(map(self._estimate, choices)), None
        for key in (operator.itemgetter(0, 1), operator.itemgetter(1, 0)):
            for cycles, traffic, hidden, (slots, phases, *_) in sorted(found, key=key):
                if slots is fitting:
                    break
                if self._sizing.allocated(slots):
                    fitting = slots
                    counts_in_order = tuple([slots.get(each, 1) for each in self._flow.buffers])
                    schedule = Schedule(self._sizing.sizes, self._order, counts_in_order)
                    works = ([part * each for each in busy] for part, busy, _ in phases)
                    least = (
                        max(map(sum, zip(*works, strict=True))) * self._tiles * self._sizing.density
                    )
                    yield Estimate(self._sizing.tiling, schedule, cycles, traffic, hidden, least)
                    break

    def _share(self, major: Buffer | None, count: int, kept: int) -> _Share:
        slots, nbytes, busy = {}, dict[str, int](), [0.0] * (self._units + self._buses)
        traffic, fraction, sizes = 0.0, 1.0, self._sizing.nbytes
        requests: dict[Buffer, int] = {}
        for buffer, moved, tasks in self._fillings[major]:
            levels = self._fills[buffer]
            own = count if buffer is major else min(kept or min(count, 2), *levels.values())
            fills = requests.get(buffer, levels[1])
            for held, each in levels.items():
                if held <= own and each < fills:
                    fills = each
            if buffer is major:
                fraction = fills / (self._tiles * self._steps)
            if buffer in sizes:
                memory, slots[buffer] = buffer.place.memory, own
                nbytes[memory] = nbytes.get(memory, 0) + own * sizes[buffer]
            for sources, is_repeated, cycles, places in tasks:
                runs = fills * self._steps if is_repeated else fills
                for place in places:
                    busy[place] += cycles * runs / (self._tiles * fraction)
                for source in sources:
                    if source.is_on_host:
                        traffic += runs * moved
                    elif runs > requests.get(source, 0):
                        requests[source] = runs
        total = sum(busy[: self._units])
        alone = total - busy[self._core_unit] if count == 1 else 0
        return _Share(slots, fraction, busy, total * fraction, alone, traffic, nbytes)

    def _with(self, choice: _Choice, share: _Share) -> _Choice | None:
        """A choice with one more share, unless they cannot fit."""
        nbytes = dict(choice.nbytes)
        for memory, own in share.nbytes.items():
            nbytes[memory] = nbytes.get(memory, 0) + own
            if nbytes[memory] > self._sizing.rooms[memory]:
                return None
        phases, rest = [], 1 - share.fraction
        for part, busy, serial in choice.phases:
            both = list(map(operator.add, busy, share.busy))
            phases.append((part * share.fraction, both, serial + share.alone))
        if rest:
            phases += [(part * rest, busy, serial) for part, busy, serial in choice.phases]
        totals = choice.in_turn + share.in_turn, choice.traffic + share.traffic
        return _Choice(choice.slots | share.slots, phases, *totals, nbytes)

    def _estimate(self, choice: _Choice) -> tuple[float, float, float, _Choice]:
        """The cycles, the traffic, the hidden cycles and the choice itself."""
        (slots, phases, in_turn, traffic, _), core, steady = choice, self._core_unit, 0.0
        for part, busy, serial in phases:
            steady += part * max(*busy, busy[core] + serial)
        cycles = min(steady * self._tiles + self._ends, in_turn * self._tiles)
        hidden = in_turn * self._tiles - cycles
        for task, load in self._tables:
            # A table has addresses, so there is one for each combination of slots.
            places = math.lcm(*(slots.get(each, 1) for each in task.buffers))
            cycles += load * min(places, self._tiles * self._steps)
        return cycles, traffic, hidden, choice
