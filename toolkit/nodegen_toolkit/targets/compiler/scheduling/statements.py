"""Lists the statements of a schedule tile by tile, each with its slots and its addresses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.scheduling.blocking import axis_of
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Task
from nodegen_toolkit.targets.compiler.scheduling.estimates import Schedule
from nodegen_toolkit.targets.compiler.scheduling.interleaving import Statement, interleaved
from nodegen_toolkit.targets.compiler.scheduling.sizing import Sizing
from nodegen_toolkit.targets.compiler.scheduling.tiles import Tile, Tiling
from nodegen_toolkit.targets.tiling import pieces


class Statements:
    """The statements of a schedule. Raises Unsupported if one of its tiles has no commands."""

    def __init__(self, tiling: Tiling, schedule: Schedule) -> None:
        self.tiling, self.schedule = tiling, schedule
        flow, sizing = tiling.blocking.flow, Sizing(tiling, schedule.sizes)
        counts = dict(zip(flow.buffers, schedule.slots, strict=True))
        allocation = None if sizing.missing() else sizing.allocated(counts)
        if allocation is None:
            raise Unsupported("its tiles do not fit the memories")
        self.slots, self.used = allocation
        self._axes = {each: self._axes_of(each) for each in self.slots}
        self._held: dict[Buffer, dict[object, int]] = {each: {} for each in self.slots}
        self._turns = dict.fromkeys(self.slots, 0)
        self._checked: set[object] = set()
        self._listed: list[Statement] = []
        whole = Tile((0,) * len(schedule.sizes), tiling.blocking.counts)
        for tile in self._tiles(whole, schedule.order):
            self._fill(flow.result, None, tile)
        self.statements, self.cycles = interleaved(self._listed, tiling.options.coverers)

    def _axes_of(self, buffer: Buffer) -> tuple[list[int], list[int], list[int]]:
        """The axes by which a buffer's tiles differ: in place, in size, and in ending in pads."""
        blocking = self.tiling.blocking
        laid_out = sorted(set(map(axis_of, blocking.variables[buffer])))
        padded = [each for each in laid_out if each in blocking.padded & blocking.layer.reduced]
        return sorted(buffer.varying), laid_out, padded

    def _tiles(self, outer: Tile, axes: Sequence[int]) -> Iterator[Tile]:
        counts, sizes = self.tiling.blocking.counts, self.schedule.sizes
        for own in product(*(pieces(counts[each], sizes[each]) for each in axes)):
            starts, extents = list(outer.starts), list(outer.sizes)
            for axis, (start, size) in zip(axes, own, strict=True):
                starts[axis], extents[axis] = start, size
            yield Tile(tuple(starts), tuple(extents))

    def _slot(self, buffer: Buffer, tile: Tile) -> int | None:
        """The first byte of a buffer's slot for a tile, which is filled unless it is there."""
        if buffer.is_on_host:
            return None
        (varying, laid_out, padded), held = self._axes[buffer], self._held[buffer]
        (starts, sizes), counts = tile, self.tiling.blocking.counts
        ends = [starts[each] + sizes[each] == counts[each] for each in padded]
        key = *(starts[each] for each in varying), *(sizes[each] for each in laid_out), *ends
        if key not in held:
            start, step, count = self.slots[buffer]
            if len(held) == count:
                del held[next(iter(held))]
            held[key] = start + step * (self._turns[buffer] % count)
            self._turns[buffer] += 1
            self._fill(buffer, held[key], tile)
        return held[key]

    def _fill(self, buffer: Buffer, slot: int | None, tile: Tile) -> None:
        start, stop = buffer.repeated.start, buffer.repeated.stop
        for task in buffer.tasks[:start]:
            self._run(task, slot, tile)
        inner = self._tiles(tile, sorted(self.tiling.blocking.layer.reduced)) if stop else ()
        for number, each in enumerate(inner):
            for task in buffer.tasks[start:stop]:
                self._run(task, slot, each, is_first=task.sums == "by commands" and not number)
        for task in buffer.tasks[stop:]:
            self._run(task, slot, tile)

    def _run(self, task: Task, own: int | None, tile: Tile, is_first: bool = False) -> None:
        work = self.tiling.work(task, tile)
        if work is None:
            raise Unsupported(f"{task.matches[0].variant.name} cannot do a tile at an edge")
        slots, addresses = [], []
        for buffer, shift in zip(task.buffers, work.shifts, strict=True):
            slot = own if buffer is task.target else self._slot(buffer, tile)
            slots.append(None if slot is None else (buffer.place.memory, slot))
            start = self.tiling.start_on_host(buffer, tile) if buffer.tensor else slot or 0
            addresses.append(start + shift)
        statement = Statement(task, work.cover, tile, tuple(slots), tuple(addresses), is_first)
        self._check(statement)
        self._listed.append(statement)

    def _check(self, statement: Statement) -> None:
        cover, on_device = statement.cover, {}
        for access, (slot, address) in enumerate(
            zip(statement.slots, statement.addresses, strict=True)
        ):
            if slot is not None:
                on_device[access] = address
            elif (address - cover.reaches[access].low) % cover.reaches[access].step:
                raise Unsupported(f"{cover.variant.name} cannot address a tile on the host")
        if (key := (cover, *on_device.values())) not in self._checked:
            if not cover.can_start_at(on_device):
                raise Unsupported(f"{cover.variant.name} cannot address a tile on the device")
            self._checked.add(key)
