"""Finds out whether tiles of one size are possible: their commands, and their place in memory.

Each buffer has some *slots*, which its tiles take in turn: one, two so that a tile can be loaded
while another is in use, or enough to keep the tiles that an outer loop will need again.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Task
from nodegen_toolkit.targets.compiler.scheduling.tiles import Sizes, Tile, Tiling, Work
from nodegen_toolkit.targets.compiler.selection.covers import Reach


class Slots(NamedTuple):
    """That `number` of slots lie `step` bytes apart, from the byte `start` on."""

    start: int
    step: int
    number: int


Allocation: TypeAlias = tuple[dict[Buffer, Slots], Counter[str]]


class Sizing:
    """One size of tile in one style. `counts` has the number of tiles along each axis."""

    def __init__(self, tiling: Tiling, sizes: Sizes) -> None:
        self.tiling, self.sizes, self.flow = tiling, sizes, tiling.blocking.flow
        self.rooms = tiling.options.rooms
        self.counts = [-(-n // size) for n, size in zip(tiling.blocking.counts, sizes, strict=True)]
        self.nbytes = {e: tiling.nbytes(e, sizes) for e in self.flow.buffers if e.has_slots}
        self.works: dict[Task, Work] = {}
        self._reaches: dict[Buffer, Reach] = {}

    def fullness(self, slots: int = 1) -> float:
        """The share of the fullest memory that so many slots for each buffer would take."""
        used: Counter[str] = Counter()
        for buffer, nbytes in self.nbytes.items():
            used[buffer.place.memory] += nbytes * slots
        return max((n / (self.rooms[name] or 0.5) for name, n in used.items()), default=0)

    def missing(self) -> list[Task]:
        """Find the work of each task on the first tile, and return those that have none."""
        tiling, tile = self.tiling, Tile((0,) * len(self.sizes), self.sizes)
        for task in self.flow.tasks:
            work = tiling.work(task, tile)
            is_whole = work and tiling.options.coverers.cycles(work.cover) < math.inf
            if work and is_whole and self._is_aligned(task, work, tile):
                self.works[task] = work
                self._add_reaches(task, work)
        return [each for each in self.flow.tasks if each not in self.works]

    def _is_aligned(self, task: Task, work: Work, first: Tile) -> bool:
        """Whether the first tiles of the whole tensors start where a command can."""
        for buffer, reach, shift in zip(task.buffers, work.cover.reaches, work.shifts, strict=True):
            if buffer.tensor is None or reach.step == 1:
                continue
            start = self.tiling.start_in_whole(buffer, first)
            steps = [
                self.tiling.wholes[buffer].strides.get(((axis, 1),), 0) * size
                for axis, size in enumerate(self.sizes)
                if self.counts[axis] > 1
            ]
            if math.gcd(start + shift - reach.low, *steps) % reach.step:
                return False
        return True

    def _add_reaches(self, task: Task, work: Work) -> None:
        for buffer, reach, shift in zip(task.buffers, work.cover.reaches, work.shifts, strict=True):
            low, high, step = self._reaches.get(buffer) or (0, reach.high - shift, 1)
            own = max(low, reach.low - shift), min(high, reach.high - shift)
            self._reaches[buffer] = Reach(*own, math.lcm(step, reach.step))

    def allocated(
        self, counts: Mapping[Buffer, int], first: int = 0, skipped: Mapping[str, int] = {}
    ) -> Allocation | None:
        """Each buffer's slots and the bytes used of each memory, or None if they do not fit.

        The buffers that instructions reach least far go first, turned so that they start with the
        one at the place `first`. They start after the `skipped` bytes of each memory.
        """
        slots, used = {}, Counter[str](skipped)
        buffers = sorted(self.nbytes, key=lambda each: self._reaches[each].high)
        for buffer in (*buffers[first:], *buffers[:first]):
            (low, high, step), memory, count = (
                self._reaches[buffer],
                buffer.place.memory,
                counts[buffer],
            )
            start, size = (
                rounded_up(each, step) for each in (max(used[memory], low), self.nbytes[buffer])
            )
            last = start + size * (count - 1)
            slots[buffer], used[memory] = Slots(start, size, count), last + self.nbytes[buffer]
            if last > high or used[memory] > self.rooms[memory]:
                return None
        for cover in (each.cover for each in self.works.values()):
            table = cover.variant.table
            if table and used[table.memory] + cover.table_bytes > self.rooms[table.memory]:
                return None
        return slots, used
