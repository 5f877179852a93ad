"""Puts the loads of a layer in among its other statements, so that they overlap, and times it all.

Both keep their own order. Of the next load and the next other statement, the one that can start
first goes first. So a unit that both loads and stores is not held up by a store that must wait.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nodegen_toolkit.targets.compiler.scheduling.dataflow import Task
from nodegen_toolkit.targets.compiler.scheduling.tiles import Tile, Work
from nodegen_toolkit.targets.compiler.selection.covering import Coverers


class Statement(NamedTuple):
    """A task on one tile. `slots` has the first byte of each access's slot on the device, or None.

    `addresses` has the byte at which each starts. On the host that counts from the start of the
    tensor, or of a constant's tile. A statement that `is_first` overwrites its target, and one that
    `is_padding` reads a constant in the place of its tensor.
    """

    task: Task
    work: Work
    tile: Tile
    slots: tuple[tuple[str, int] | None, ...]
    addresses: tuple[int, ...]
    is_first: bool
    is_padding: bool

    @property
    def is_load(self) -> bool:
        """Whether it only fills a slot from the host."""
        slots = self.slots
        return self.task.begins_target and len(slots) > 1 and bool(slots[0]) and not any(slots[1:])


def interleaved(
    statements: Sequence[Statement], coverers: Coverers
) -> tuple[list[Statement], float]:
    """The statements in the order of the code, and the cycles until all have finished."""
    streams: tuple[list[Statement], list[Statement]] = [], []
    needs: tuple[list[int], list[int]] = [], []
    """For each statement of a stream, how many of the other must go before it."""
    uses: tuple[dict[object, int], dict[object, int]] = {}, {}
    for statement in statements:
        side, needed = statement.is_load, 0
        streams[side].append(statement)
        for slot in filter(None, statement.slots):
            needed = max(needed, uses[not side].get(slot, 0))
            uses[side][slot] = len(streams[side])
        needs[side].append(needed)
    clock, done, order = _Clock(coverers), [0, 0], list[Statement]()
    for _ in statements:
        start, first = math.inf, 0
        for side in (False, True):
            if done[side] < len(streams[side]) and needs[side][done[side]] <= done[not side]:
                own = clock.start_of(streams[side][done[side]])
                start, first = (own, side) if own < start else (start, first)
        order.append(streams[first][done[first]])
        clock.run(order[-1], start)
        done[first] += 1
    return order, max(clock.free)


class _Clock:
    """When each unit and each bus is free, and when each slot was last written and last used."""

    def __init__(self, coverers: Coverers) -> None:
        self._coverers = coverers
        self._latencies = [*(each.latency for each in coverers.machine.isa.units), 0]
        self.free = [0.0] * len(self._latencies)
        self._written, self._used = defaultdict[object, float](float), defaultdict[object, float](
            float
        )
        self._tables: set[object] = set()
        self._buses: dict[int | None, float] = {}

    def start_of(self, statement: Statement) -> float:
        target, *sources = statement.slots
        variant = statement.work.cover.variant
        start = max(self.free[variant.unit], self._used[target] if target else 0)
        if self._buses:
            start = max(start, self._buses.get(self._coverers.machine.buses[variant.encoding], 0))
        for slot in sources:
            if slot and self._written[slot] > start:
                start = self._written[slot]
        return start

    def run(self, statement: Statement, start: float) -> None:
        cover, slots = statement.work.cover, statement.slots
        unit, cycles = cover.variant.unit, cover.cycles
        if cover.variant.table and (cover, slots) not in self._tables:
            self._tables.add((cover, slots))
            cycles = self._coverers.cycles(cover)
        self.free[unit] = start + cycles
        if (bus := self._coverers.machine.buses[cover.variant.encoding]) is not None:
            self._buses[bus] = start + cycles
        self._written[slots[0]] = end = start + cycles + self._latencies[unit]
        for slot in slots:
            if end > self._used[slot]:
                self._used[slot] = end
