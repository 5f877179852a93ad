"""Runs what instructions do in NumPy, where there is no C compiler.

Many turns of an assignment's loops are worked out at once, on the memories as they were before the
first. That is right up to the first turn that reads what an earlier one writes, so the next try
starts there.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.meanings import Assignment, Meaning
from nodegen_toolkit.targets.simulation import faults
from nodegen_toolkit.targets.simulation.evaluation import Evaluation, RowFault, first_marked
from nodegen_toolkit.targets.simulation.segment import Segment
from nodegen_toolkit.targets.simulation.shadows import Shadows

_MOST_ROWS = 1 << 12
_FEW = 256


class NumpyEngine:
    """Runs the instructions of a segment that have meanings."""

    def __init__(self, segment: Segment, shadows: Shadows) -> None:
        self.segment, self.shadows = segment, shadows
        self._inputs = {
            kind: {term: segment.inputs.column(kind, term) for term in meaning.assigned_from()}
            for kind, meaning in segment.meanings.items()
        }

    def run(self, numbers: Array) -> None:
        """Run some instructions in turn. Raises StreamError at the first that fails."""
        stream = self.segment.stream
        for number, kind in zip(numbers.tolist(), stream.kinds[numbers].tolist(), strict=True):
            meaning, row = self.segment.meanings[kind], stream.batches[kind].numbers.searchsorted(
                number
            )
            inputs = {term: column[row] for term, column in self._inputs[kind].items()}
            try:
                for assignment in meaning.assignments:
                    _Assigning(self, number, meaning, assignment, inputs).run()
            except RowFault as fault:
                raise stream.error(number, fault.problem) from None


class _Assigning:
    """One assignment of one instruction. A row is an element of the entry that a turn stores."""

    def __init__(
        self,
        engine: NumpyEngine,
        number: int,
        meaning: Meaning,
        assignment: Assignment,
        inputs: Mapping[Term, Any],
    ) -> None:
        self._segment, self._shadows, self._number = engine.segment, engine.shadows, number
        self._meaning, self._assignment, self._inputs = meaning, assignment, inputs
        self._shape = [each.length or 0 for each in assignment.entry]
        self._width = math.prod(self._shape)
        self._reads: list[tuple[str, Array]] = []
        self._written: tuple[Array, Array] | None = None
        """The bytes that the rows write, in order, and the first turn that writes each."""
        self._turn_of_row = np.zeros(0, int)

    def run(self) -> None:
        for count, counters in self._turns(self._assignment.loops, 1, {}):
            start, size = 0, count
            while start < count:
                size = min(size, count - start)
                try:
                    self._at_once(size, {k: v[start : start + size] for k, v in counters.items()})
                except RowFault as fault:
                    size = fault.row // self._width
                    if not size:
                        raise
                else:
                    start, size = start + size, size + size // 2 + 1

    def _turns(
        self, loops: Sequence[Term], count: int, outer: dict[Term, Array]
    ) -> Iterator[tuple[int, dict[Term, Array]]]:
        """The values of all counters, for a limited number of turns at a time."""
        if not loops:
            yield count, outer
            return
        lengths = Evaluation.of(count, {**self._inputs, **outer}).value(loops[0].arguments[0])
        lengths = np.broadcast_to(np.maximum(lengths, 0), count)
        ends, most = np.cumsum(lengths), max(_MOST_ROWS // self._width, 1)
        for start in range(0, ends[-1], most):
            turns = np.arange(start, min(start + most, ends[-1]))
            parents = ends.searchsorted(turns, "right")
            counters = {counter: values[parents] for counter, values in outer.items()}
            counters[loops[0]] = turns - (ends - lengths)[parents]
            yield from self._turns(loops[1:], len(turns), counters)

    def _at_once(self, count: int, counters: Mapping[Term, Array]) -> None:
        """Carry out some turns, or raise RowFault and change nothing."""
        _, entry, target, value = self._assignment
        rows = count * self._width
        known = {**self._inputs, **{k: v.repeat(self._width) for k, v in counters.items()}}
        indices = np.indices((count, *self._shape)).reshape(-1, rows)
        known.update(zip(entry, indices[1:], strict=True))
        self._reads, self._written, self._turn_of_row = [], None, indices[0]
        evaluation = Evaluation.of(rows, known, read=self._read)
        if target is None:
            evaluation.value(value)
            self._note_reads()
            return
        addresses = np.broadcast_to(evaluation.value(target.arguments[0]), rows)
        places = addresses[:, None] + np.arange(target.dtype.itemsize)
        if count > 1:
            written, first = np.unique(places, return_index=True)
            self._written = written, first // places.shape[1] // self._width
            # The addresses themselves may come from what is written.
            evaluation = Evaluation.of(rows, known, read=self._read)
            evaluation.value(target.arguments[0])
        values = np.broadcast_to(evaluation.value(value), rows)
        memory = self._require_inside(target, addresses, np.True_, writes=True)
        self._note_reads()
        self._segment.memories[memory][places] = values.copy().view(np.uint8).reshape(places.shape)
        cells = places // self._shadows.memories[memory].footprint.grain
        self._shadows.wait(self._number, memory, cells, writes=True)
        self._shadows.mark(self._number, memory, cells, writes=True)

    def _note_reads(self) -> None:
        for memory, cells in self._reads:
            self._shadows.wait(self._number, memory, cells, writes=False)
            self._shadows.mark(self._number, memory, cells, writes=False)

    def _require_inside(self, load: Term, addresses: Array, active: Any, *, writes: bool) -> str:
        """The name of a load's memory, in which the `active` addresses must lie."""
        memory = self._meaning.memory_of(load)
        last = len(self._segment.memories[memory]) - load.dtype.itemsize
        if (is_outside := ((addresses < 0) | (addresses > last)) & active).any():
            row, address = first_marked(is_outside, addresses)
            raise RowFault(row, faults.outside(self._segment, memory, address, writes=writes))
        return memory

    def _read(self, load: Term, addresses: Array, active: Any) -> Array:
        memory = self._require_inside(load, addresses, active, writes=False)
        data, shadow = self._segment.memories[memory], self._shadows.memories[memory]
        addresses, active = np.broadcast_arrays(np.atleast_1d(addresses), active)
        ordered, size = _in_order(addresses[active]), load.dtype.itemsize
        if not len(ordered):
            return np.zeros((), load.dtype)
        target, grain = self._assignment.target, shadow.footprint.grain
        if self._written and target is not None and memory == self._meaning.memory_of(target):
            written, turns = self._written
            if ordered[0] <= written[-1] and written[0] < ordered[-1] + size:
                self._require_fresh(_bytes_from(addresses, size), active, written, turns)
        cells = _bytes_from(ordered, size)[::grain] // grain
        if shadow.filled is not None and not shadow.filled[cells].all():
            is_empty = np.isin(addresses, ordered[~shadow.filled[cells].all(axis=0)]) & active
            row, address = first_marked(is_empty, addresses)
            raise RowFault(row, faults.unwritten(self._segment, memory, address))
        self._reads.append((memory, cells))
        elements = np.ndarray((len(data) - size + 1,), load.dtype, data, 0, (1,))
        values: Array = elements[addresses if active.all() else np.where(active, addresses, 0)]
        return values

    def _require_fresh(self, places: Array, active: Array, written: Array, turns: Array) -> None:
        """Raise RowFault at the first row that reads what an earlier turn writes."""
        found = np.minimum(written.searchsorted(places), len(written) - 1)
        is_stale = (written[found] == places) & active & (turns[found] < self._turn_of_row)
        if is_stale.any():
            raise RowFault(first_marked(is_stale, places)[0])


def _bytes_from(addresses: Array, size: int) -> Array:
    """The address of each byte of some elements, along a new first axis."""
    places: Array = np.add.outer(np.arange(size), addresses)
    return places


def _in_order(addresses: Array) -> Array:
    """Some addresses in order. If there are many that lie close, each is given only once."""
    if len(addresses) < _FEW or np.ptp(addresses) > 16 * len(addresses):
        return np.sort(addresses)
    least = int(addresses.min())
    return np.flatnonzero(np.bincount(addresses - least)) + least
