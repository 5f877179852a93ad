"""Finds out whether tiles of one size are possible: their commands, and their place in memory.

Each buffer has some *slots*, which its tiles take in turn: one, two so that a tile can be loaded
while another is in use, or enough to keep the tiles that an outer loop will need again.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Task
from nodegen_toolkit.targets.compiler.scheduling.tiles import Sizes, Tile, Tiling, Work


class Slots(NamedTuple):
    """That `number` of slots lie `step` bytes apart, from the byte `start` on."""

    start: int
    step: int
    number: int


Allocation: TypeAlias = tuple[dict[Buffer, Slots], dict[str, int]]


class Sizing:
    """One size of tile in one style. `counts` has the number of tiles along each axis."""

    def __init__(self, tiling: Tiling, sizes: Sizes) -> None:
        self.tiling, self.sizes, self.flow = tiling, sizes, tiling.blocking.flow
        self.rooms = tiling.options.rooms
        self.counts = [-(-n // size) for n, size in zip(tiling.blocking.counts, sizes, strict=True)]
        self.nbytes = tiling.nbytes(sizes)
        self.first = Tile((0,) * len(sizes), sizes)
        self.works: dict[Task, Work] = {}

    @property
    def density(self) -> float:
        """The share of all tiles that the layer would fill, if those at the edges were whole."""
        whole = math.prod(self.counts) * math.prod(self.sizes)
        return math.prod(self.tiling.blocking.counts) / whole

    def may_finish_in(self, cycles: float) -> bool:
        """False if a task has no work, or if a unit needs more even with no tile filled twice.

        The tasks that run most often are tried first, since finding their work takes long.
        """
        runs = {
            task: math.prod(map(self.counts.__getitem__, axes))
            for task, axes in self.flow.repeats.items()
        }
        busy: defaultdict[int, float] = defaultdict(float)
        for task in sorted(runs, key=runs.__getitem__, reverse=True) if cycles > 0 else ():
            work = self.tiling.work(task, self.first)
            if work is None:
                return False
            busy[unit := work.cover.variant.unit] += work.cover.cycles * runs[task]
            if busy[unit] > cycles:
                return False
        return cycles > 0

    def missing(self, most: float = math.inf) -> list[Task]:
        """Find the work of each task on the first tile, and return those that have none.

        It stops once over `most` are missing. The core is the likeliest, and so goes first.
        """
        tiling, count = self.tiling, 0
        for task in dict.fromkeys(filter(None, (self.flow.core, *self.flow.tasks))):
            work = tiling.work(task, self.first)
            is_whole = work and tiling.options.coverers.cycles(work.cover) < math.inf
            if work and is_whole and self._is_aligned(task, work):
                self.works[task] = work
            elif (count := count + 1) > most:
                break
        self.works = {each: self.works[each] for each in self.flow.tasks if each in self.works}
        return [each for each in self.flow.tasks if each not in self.works]

    def _is_aligned(self, task: Task, work: Work) -> bool:
        """Whether the first tiles of the whole tensors start where a command can."""
        for buffer, reach, shift in zip(task.buffers, work.cover.reaches, work.shifts, strict=True):
            if buffer.tensor is None or reach.step == 1:
                continue
            start = self.tiling.start_in_whole(buffer, self.first)
            steps = [
                self.tiling.wholes[buffer].strides.get(((axis, 1),), 0) * size
                for axis, size in enumerate(self.sizes)
                if self.counts[axis] > 1
            ]
            if math.gcd(start + shift - reach.low, *steps) % reach.step:
                return False
        return True

    @cached_property
    def _reaches(self) -> list[tuple[Buffer, tuple[int, int, int]]]:
        """Each buffer with the `Reach` that its slots have in all work, the least far first."""
        found: dict[Buffer, tuple[int, int, int]] = {}
        for task, (cover, shifts, _, _) in self.works.items():
            for buffer, reach, shift in zip(task.buffers, cover.reaches, shifts, strict=True):
                low, high, step = found.get(buffer) or (0, reach.high - shift, 1)
                low, high = max(low, reach.low - shift), min(high, reach.high - shift)
                found[buffer] = low, high, math.lcm(step, reach.step)
        return sorted([(each, found[each]) for each in self.nbytes], key=lambda each: each[1][1])

    def allocated(
        self, counts: Mapping[Buffer, int], first: int = 0, skipped: Mapping[str, int] = {}
    ) -> Allocation | None:
        """Each buffer's slots and the bytes used of each memory, or None if they do not fit.

        The buffers that instructions reach least far go first, turned so that they start with the
        one at the place `first`. They start after the `skipped` bytes of each memory.
        """
        slots, used = {}, dict.fromkeys(self.rooms, 0) | dict(skipped)
        for buffer, (low, high, step) in (*self._reaches[first:], *self._reaches[:first]):
            memory, count, nbytes = buffer.place.memory, counts[buffer], self.nbytes[buffer]
            start, size = rounded_up(max(used[memory], low), step), rounded_up(nbytes, step)
            last = start + size * (count - 1)
            slots[buffer], used[memory] = Slots(start, size, count), last + nbytes
            if last > high or used[memory] > self.rooms[memory]:
                return None
        for cover in (each.cover for each in self.works.values()):
            table = cover.variant.table
            if table and used[table.memory] + cover.table_bytes > self.rooms[table.memory]:
                return None
        return slots, used
