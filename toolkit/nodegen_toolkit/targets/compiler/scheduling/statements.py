"""Lists the statements of a schedule tile by tile, each with its slots and its addresses."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeAlias

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.scheduling.blocking import axis_of
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Task
from nodegen_toolkit.targets.compiler.scheduling.estimates import Schedule
from nodegen_toolkit.targets.compiler.scheduling.interleaving import Statement, interleaved
from nodegen_toolkit.targets.compiler.scheduling.sizing import Allocation, Sizing, Slots
from nodegen_toolkit.targets.compiler.scheduling.tiles import Picker, Tile, Tiling, picker
from nodegen_toolkit.targets.tiling import pieces

Span: TypeAlias = tuple[str, int, int]
"""A memory, the first byte that is meant, and the byte after the last."""


class Statements:
    """The statements of a schedule. Raises Unsupported if one of its tiles has no commands.

    The first tiles of its constants keep out of the spans that are `taken`, as far as they can. So
    they can be loaded while the layer before is still at work there.
    """

    def __init__(self, tiling: Tiling, schedule: Schedule, taken: Sequence[Span] = ()) -> None:
        self.tiling, self.schedule, self._taken = tiling, schedule, taken
        flow = tiling.blocking.flow
        self._constants = [
            each
            for each in flow.buffers
            if each.has_slots and flow.layer.algebra.is_known(each.term)
        ]
        self.slots, self.used = self._allocation()
        self._axes = {each: self._axes_of(each) for each in self.slots}
        self._held: dict[Buffer, dict[object, int]] = {each: {} for each in self.slots}
        self._turns = dict.fromkeys(self.slots, 0)
        self._turns |= {
            each: _first_slot(each, self.slots[each], taken)[1] for each in self._constants
        }
        self._pieces = list(map(pieces, tiling.blocking.counts, schedule.sizes))
        self._listed: list[Statement] = []
        self._checked: set[object] = set()
        whole = Tile((0,) * len(schedule.sizes), tiling.blocking.counts)
        for tile in self._tiles(whole, schedule.order):
            self._fill(flow.result, 0, tile)
        self.statements, self.cycles = interleaved(self._constants_first(), tiling.options.coverers)

    def _allocation(self) -> Allocation:
        sizing = Sizing(self.tiling, self.schedule.sizes)
        counts = dict(zip(sizing.flow.buffers, self.schedule.slots, strict=True))
        first = None if sizing.missing() else sizing.allocated(counts)
        if first is None:
            raise Unsupported("its tiles do not fit the memories")
        ends = {memory: end for memory, _, end in sorted(self._taken, key=lambda each: each[2])}
        skips = [{}, *({memory: end} for memory, end in ends.items())] if ends else []
        others = (sizing.allocated(counts, *e) for e in product(range(len(sizing.nbytes)), skips))
        return min(
            [first, *filter(None, others)],
            key=lambda own: sum(_first_slot(e, own[0][e], self._taken)[0] for e in self._constants),
        )

    @cached_property
    def bus_cycles(self) -> float:
        """How long its statements that read or write the host's memory take."""
        return sum(each.work.cover.cycles for each in self.statements if None in each.slots)

    def has_to_wait(self, taken: Sequence[Span]) -> bool:
        """Whether the first slot of a constant lies in one of some spans."""
        return any(_first_slot(e, self.slots[e], taken) != (0, 0) for e in self._constants)

    def _constants_first(self) -> list[Statement]:
        """The statements, with the first load of each constant before all that needs a tensor."""
        firsts = {each.task.target: each for each in reversed(self._listed)}
        early = {id(e) for buffer in self._constants if (e := firsts[buffer]).is_load}
        return sorted(self._listed, key=lambda each: id(each) not in early)

    def taken_at_end(self) -> list[Span]:
        """The slots that are in use from the last statement of the layer's main work on."""
        spans, flow = [], self.tiling.blocking.flow
        for statement in reversed(self.statements):
            for buffer, slot in zip(statement.task.buffers, statement.slots, strict=True):
                if slot and buffer.has_slots:
                    spans.append((*slot, slot[1] + self.slots[buffer].step))
            if statement.task is (flow.core or flow.tasks[-1]):
                break
        return spans

    def _axes_of(self, buffer: Buffer) -> tuple[Picker, Picker, list[int]]:
        """The axes by which a buffer's tiles differ: in place, in size, and in ending in pads."""
        blocking = self.tiling.blocking
        laid_out = sorted(set(map(axis_of, blocking.variables[buffer])))
        padded = [each for each in laid_out if each in blocking.padded & blocking.layer.reduced]
        return picker(buffer.varying), picker(laid_out), padded

    def _tiles(self, outer: Tile, axes: Sequence[int]) -> Iterator[Tile]:
        starts, extents = list(outer.starts), list(outer.sizes)
        for own in product(*map(self._pieces.__getitem__, axes)):
            for axis, (start, size) in zip(axes, own, strict=True):
                starts[axis], extents[axis] = start, size
            yield Tile(tuple(starts), tuple(extents))

    def _slot(self, buffer: Buffer, tile: Tile) -> int:
        """The first byte of a buffer's slot for a tile, which is filled unless it is there."""
        (varying, laid_out, padded), held = self._axes[buffer], self._held[buffer]
        (starts, sizes), counts = tile, self.tiling.blocking.counts
        ends = [starts[e] + sizes[e] == counts[e] for e in padded] if padded else ()
        key = varying(starts), laid_out(sizes), *ends
        if key not in held:
            start, step, count = self.slots[buffer]
            if len(held) == count:
                del held[next(iter(held))]
            held[key] = start + step * (self._turns[buffer] % count)
            self._turns[buffer] += 1
            self._fill(buffer, held[key], tile)
        return held[key]

    def _fill(self, buffer: Buffer, slot: int, tile: Tile) -> None:
        start, stop = buffer.repeated.start, buffer.repeated.stop
        for task in buffer.tasks[:start]:
            self._run(task, slot, tile)
        inner = self._tiles(tile, sorted(self.tiling.blocking.layer.reduced)) if stop else ()
        for number, each in enumerate(inner):
            for task in buffer.tasks[start:stop]:
                self._run(task, slot, each, is_first=task.sums == "by commands" and not number)
        for task in buffer.tasks[stop:]:
            self._run(task, slot, tile)

    def _run(self, task: Task, own: int, tile: Tile, is_first: bool = False) -> None:
        work = self.tiling.work(task, tile)
        if work is None:
            raise Unsupported(f"{task.matches[0].variant.name} cannot do a tile at an edge")
        slots: list[tuple[str, int] | None] = []
        starts, target = [], task.buffers[TARGET]
        for buffer in task.buffers:
            if buffer in self._held:
                start = own if buffer is target else self._slot(buffer, tile)
            else:
                start = self.tiling.start_in_whole(buffer, tile) if buffer.tensor else 0
            starts.append(start)
            slots.append(None if buffer.is_on_host else (buffer.place.memory, start))
        for each in (work, *work.pads):
            is_padding = each is not work
            if is_padding:
                slots, starts = [slots[TARGET], None], [starts[TARGET], 0]
            addresses = tuple(map(operator.add, starts, each.shifts))
            statement = Statement(task, each, tile, tuple(slots), addresses, is_first, is_padding)
            if (key := (each.cover, task, addresses)) not in self._checked:
                _check(statement)
                self._checked.add(key)
            self._listed.append(statement)


def _first_slot(buffer: Buffer, slots: Slots, taken: Sequence[Span]) -> tuple[int, int]:
    """The bytes of a buffer that would have to wait for some spans, and the slot to start with."""
    own = [span for span in taken if span[0] == buffer.place.memory]
    for number in range(slots.number):
        start = slots.start + slots.step * number
        if not any(low < start + slots.step and start < high for _, low, high in own):
            return 0, number
    return slots.step, 0


def _check(statement: Statement) -> None:
    cover, on_device = statement.work.cover, {}
    for access, (slot, address) in enumerate(
        zip(statement.slots, statement.addresses, strict=True)
    ):
        if slot is not None:
            on_device[access] = address
        elif (address - cover.reaches[access].low) % cover.reaches[access].step:
            raise Unsupported(f"{cover.variant.name} cannot address a tile on the host")
    if not cover.can_start_at(on_device):
        raise Unsupported(f"{cover.variant.name} cannot address a tile on the device")
