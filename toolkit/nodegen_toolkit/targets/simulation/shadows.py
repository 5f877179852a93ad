"""Notes who last read and wrote each cell of the memories, and so what each instruction needs."""

from collections.abc import Mapping, Sequence

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.forking import cached_property
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation.footprints import Footprint, Use, footprints
from nodegen_toolkit.targets.simulation.ordering import Queues


def zeros(count: int, dtype: type, memory: str) -> Array:
    """An array for a memory, which takes no room until it is used."""
    try:
        return np.zeros(count, dtype)
    except MemoryError:
        size = f"{count * np.dtype(dtype).itemsize:,} bytes"
        raise rt.RunError(
            f"this machine cannot hold the {size} that the memory {memory!r} takes to simulate"
        ) from None


class Shadow:
    """What is known of one memory during a segment. Its cells are of one size, or lie between ends.

    The first `supplied` bytes count as written. If that is None, all do.
    """

    def __init__(
        self, name: str, footprint: Footprint, nbytes: int, ends: set[int], supplied: int | None
    ) -> None:
        self.name, self.footprint, self._grain = name, footprint, footprint.grain
        self._ends = [] if self._grain else sorted(ends)
        self._cell_at = {end: cell for cell, end in enumerate(self._ends)}
        self._count = -(-nbytes // self._grain) if self._grain else len(ends)
        self.latest = {use: zeros(self._count, np.int32, name) for use in footprint.uses}
        """For each use and cell, the position in its unit's queue of the last such instruction."""
        self.filled = None if supplied is None else zeros(self._count, np.bool_, name)
        """Whether each cell has been written."""
        if self.filled is not None and supplied:
            self.filled[: supplied // self._grain if self._grain else self._cell_at[supplied]] = (
                True
            )

    @cached_property
    def is_scratch(self) -> Array:
        """Whether each cell was last used as scratch, so that hardware may leave anything there."""
        return zeros(self._count, np.bool_, self.name)

    def cells(self, start: int, end: int) -> slice:
        """The cells of the bytes from `start` up to `end`."""
        if self._grain:
            return slice(start // self._grain, -(-end // self._grain))
        return slice(self._cell_at[start], self._cell_at[end])

    def address(self, cell: int) -> int:
        return cell * self._grain if self._grain else self._ends[cell]

    def touched(self, *, writes: bool) -> list[tuple[int, int]]:
        """The ranges of bytes that the segment has read, or those that it has written."""
        marks = np.zeros(self._count, bool)
        for use, latest in self.latest.items():
            if use.writes == writes:
                marks |= latest > 0
        return self._spans(np.flatnonzero(marks & ~self.is_scratch if writes else marks))

    def spans_of(self, written: Sequence[slice | Array]) -> list[tuple[int, int]]:
        """The ranges of bytes that some writes have left, given the cells of each."""
        parts = [np.arange(e.start, e.stop) if isinstance(e, slice) else e.ravel() for e in written]
        cells = np.unique(np.concatenate([np.zeros(0, int), *parts]))
        return self._spans(cells[~self.is_scratch[cells]])

    def _spans(self, cells: Array) -> list[tuple[int, int]]:
        """The ranges of bytes that some sorted cells make up."""
        firsts = cells[np.diff(cells, prepend=-2) > 1].tolist()
        lasts = cells[np.diff(cells, append=self._count + 1) > 1].tolist()
        pairs = zip(firsts, lasts, strict=True)
        return [(self.address(first), self.address(last + 1)) for first, last in pairs]


class Shadows:
    """The shadow of each memory by its name, and what instructions have been found to need.

    `placed` has the instructions with operands. `sizes` has the bytes of each memory, and
    `supplied` those that count as written, for each memory that otherwise holds nothing.
    """

    def __init__(
        self,
        isa: InstructionSet,
        queues: Queues,
        placed: Sequence[Placed],
        sizes: Mapping[str, int] | None = None,
        supplied: Mapping[str, int] = {},
    ) -> None:
        self.queues, self.names = queues, [HOST, *isa.memories]
        ends = {name: {0, supplied.get(name, 0)} for name in self.names}
        for memory, *span in (span for each in placed for span in each.spans()):
            ends[memory].update(span)
        self.memories = {}
        for name, footprint in footprints(isa).items():
            footprint = footprint if sizes else footprint._replace(grain=0)
            nbytes = sizes[name] if sizes else 0
            self.memories[name] = Shadow(name, footprint, nbytes, ends[name], supplied.get(name))
        self.needs = queues.no_waits()
        """How many of each unit's instructions must have finished, for the data to be right."""
        self.need_memories = queues.no_waits()
        """For each of those, the place in `names` of the memory that is the cause."""
        self.writes: list[tuple[str, slice | Array]] | None = None
        """If it is set, it gains the memory and the cells of each write."""

    def wait(self, number: int, memory: str, cells: slice | Array, *, writes: bool) -> None:
        """Note what an instruction needs before it can read or write some cells."""
        shadow, units = self.memories[memory], self.queues.units
        use = Use(int(self.queues.runs_on[number]), writes)
        has_latency = use.unit == len(units) or units[use.unit].latency > 0
        for earlier in shadow.footprint.conflicts(use, has_latency):
            if earlier.unit == len(units):
                continue
            positions = shadow.latest[earlier][cells]
            if earlier.unit == use.unit:
                positions = positions[positions != self.queues.positions[number]]
            if (latest := positions.max(initial=0)) > self.needs[earlier.unit, number]:
                self.needs[earlier.unit, number] = latest
                self.need_memories[earlier.unit, number] = self.names.index(memory)

    def note_write(self, memory: str, cells: slice | Array) -> None:
        if self.writes is not None:
            self.writes.append((memory, cells))

    def mark(self, number: int, memory: str, cells: slice | Array, *, writes: bool) -> None:
        """Note that an instruction has read or written some cells."""
        shadow, unit = self.memories[memory], int(self.queues.runs_on[number])
        shadow.latest[Use(unit, writes)][cells] = self.queues.positions[number]
        if writes:
            self.note_write(memory, cells)
            if shadow.filled is not None:
                shadow.filled[cells] = True
        if unit == len(self.queues.units):
            # It takes no time, so whoever waits for it waits for what it needs.
            for other, needed in enumerate(self.needs[:, number]):
                latest = shadow.latest[Use(other, writes)]
                latest[cells] = np.maximum(latest[cells], needed)
