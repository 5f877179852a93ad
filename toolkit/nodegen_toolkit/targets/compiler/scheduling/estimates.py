"""Estimates the cycles of a size of tile in closed form, and chooses its slots and its loop order.

For each tile of the result it counts the busiest unit, and work that cannot overlap. A tile at an
edge is charged as a whole one, since the search would otherwise favour sizes with many edges.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from itertools import permutations, product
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


class _Share(NamedTuple):
    """A choice of `slots` for one major and the buffers that fill it, or for all other buffers.

    They are filled anew for that `fraction` of the result's tiles, and each unit, and after them
    each bus, is then `busy` with that for some cycles. `nbytes` is what they take of each memory.
    """

    slots: dict[Buffer, int]
    is_single: bool
    fraction: float
    busy: list[float]
    traffic: float
    nbytes: dict[str, int]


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
    for turn in permutations([each for each in roles if each and each not in shared]):
        order = tuple(axis for role in (*shared, *turn) for axis in role)
        yield from _Loops(sizing, order).estimates(most_slots)


class _Loops:
    """One order of the loops over the result's tiles, inside which those of the reduction run."""

    def __init__(self, sizing: Sizing, order: tuple[int, ...]) -> None:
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
        choices = []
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
            choices.append([self._share(major, *each) for each in pairs if max(each) <= most_slots])
        found = [self._estimate(each) for each in product(*choices) if self._may_fit(each)]
        for key in (lambda each: each[:2], lambda each: each[1::-1]):
            for cycles, traffic, hidden, slots in sorted(found, key=key):
                if self._sizing.allocated(slots):
                    counts_in_order = tuple(slots.get(each, 1) for each in self._flow.buffers)
                    schedule = Schedule(self._sizing.sizes, self._order, counts_in_order)
                    yield Estimate(self._sizing.tiling, schedule, cycles, traffic, hidden)
                    break

    def _share(self, major: Buffer | None, count: int, kept: int) -> _Share:
        sizing, machine = self._sizing, self._coverers.machine
        slots, nbytes, busy = {}, dict[str, int](), [0.0] * (self._units + self._buses)
        traffic, fraction, requests = 0.0, 1.0, dict[Buffer, int]()
        for buffer in reversed(self._flow.buffers):
            if buffer.major is not major or not buffer.tasks:
                continue
            levels = self._fills[buffer]
            own = count if buffer is major else min(kept or min(count, 2), *levels.values())
            fills = min(each for held, each in levels.items() if held <= own)
            fills = min(fills, requests.get(buffer, fills))
            if buffer is major:
                fraction = fills / (self._tiles * self._steps)
            if buffer.has_slots:
                memory, slots[buffer] = buffer.place.memory, own
                nbytes[memory] = nbytes.get(memory, 0) + own * sizing.nbytes[buffer]
            for number, task in enumerate(buffer.tasks):
                runs = fills * (self._steps if number in buffer.repeated else 1)
                variant, cycles = sizing.works[task].cover.variant, sizing.works[task].cycles
                busy[variant.unit] += cycles * runs / (self._tiles * fraction)
                if (bus := machine.buses[variant.encoding]) is not None:
                    busy[self._units + bus] += cycles * runs / (self._tiles * fraction)
                for source in task.sources:
                    requests[source] = max(requests.get(source, 0), runs)
                    traffic += runs * self._moved(buffer) if source.is_on_host else 0
        return _Share(slots, count == 1, fraction, busy, traffic, nbytes)

    def _moved(self, buffer: Buffer) -> float:
        """The bytes of a buffer's tiles, on average."""
        sizing, counts = self._sizing, self._sizing.tiling.blocking.counts
        nbytes = float(sizing.nbytes.get(buffer, 0))
        for axis in buffer.axes:
            nbytes *= counts[axis] / (sizing.counts[axis] * sizing.sizes[axis])
        return nbytes * sizing.tiling.share_read(buffer, sizing.sizes)

    def _may_fit(self, shares: Sequence[_Share]) -> bool:
        used: dict[str, int] = {}
        for share in shares:
            for memory, nbytes in share.nbytes.items():
                used[memory] = used.get(memory, 0) + nbytes
        return all(nbytes <= self._sizing.rooms[name] for name, nbytes in used.items())

    def _estimate(self, shares: Sequence[_Share]) -> tuple[float, float, float, dict[Buffer, int]]:
        """The cycles, the traffic, the hidden cycles and the slots."""
        core, slots = self._core_unit, dict[Buffer, int]()
        # Each phase has its fraction of the tiles, each unit's work, and what cannot overlap.
        phases = [(1.0, [0.0] * len(shares[0].busy), 0.0)]
        traffic = in_turn = 0.0
        for share in shares:
            slots |= share.slots
            total = sum(share.busy[: self._units])
            traffic, in_turn = traffic + share.traffic, in_turn + total * share.fraction
            alone = total - share.busy[core] if share.is_single else 0
            with_it = [
                (part * share.fraction, list(map(operator.add, busy, share.busy)), serial + alone)
                for part, busy, serial in phases
            ]
            rest = 1 - share.fraction
            phases = with_it + [
                (part * rest, busy, serial) for part, busy, serial in phases if rest
            ]
        steady = sum(part * max(*busy, busy[core] + serial) for part, busy, serial in phases)
        cycles = min(steady * self._tiles + self._ends, in_turn * self._tiles)
        hidden = in_turn * self._tiles - cycles
        for task, load in self._tables:
            # A table has addresses, so there is one for each combination of slots.
            places = math.lcm(*(slots.get(each, 1) for each in task.buffers))
            cycles += load * min(places, self._tiles * self._steps)
        return cycles, traffic, hidden, slots
