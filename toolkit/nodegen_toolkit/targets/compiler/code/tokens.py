"""Orders the units of a device that does not interlock, with as few tokens as it can.

A vector clock says how many tasks of each unit another knows to have finished. A token is needed
only where that does not cover a task that touches the same bytes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from nodegen_toolkit.targets.compiler.analysis.machine import Machine

Span: TypeAlias = tuple[Hashable, int, int]
"""A memory or a region of one, its first byte that is meant, and the byte after the last."""
Source: TypeAlias = int | Literal["idle", "setter", "last"]


@dataclass(eq=False)
class Run:
    """Commands that follow each other on one `unit`: a call by its number, or one instruction.

    The first command sets the fields in `awaits`, and the last those in `signals`.
    """

    unit: int
    source: Source
    clock: list[int]
    awaits: list[str] = field(default_factory=list)
    signals: list[str] = field(default_factory=list)


class Tokens:
    """Collects the `runs` of a segment, each ordered after those that it must follow."""

    def __init__(self, machine: Machine, spans: Iterable[Span]) -> None:
        self._machine, self._units = machine, machine.isa.units
        self.runs: list[Run] = []
        self._queues: list[list[Run]] = [[] for _ in self._units]
        edges = sorted({(str(name), at) for name, *ends in spans for at in ends})
        self._cells = {edge: number for number, edge in enumerate(edges)}
        self._written = np.zeros((len(edges), len(self._units)), np.int64)
        """For each piece of memory, the place in each unit's queue of the last run to write it."""
        self._touched = self._written.copy()

    def add_call(self, unit: int, call: int, spans: Sequence[Span]) -> None:
        """Add a call that writes the first of some spans, and reads the others."""
        cells = [slice(*(self._cells[str(name), at] for at in ends)) for name, *ends in spans]
        needs = self._touched[cells[0]].max(axis=0)
        for each in cells[1:]:
            np.maximum(needs, self._written[each].max(axis=0), out=needs)
        place = self._add(unit, call, needs.tolist()).clock[unit]
        self._written[cells[0], unit] = place
        for each in cells:
            self._touched[each, unit] = place

    def add_alone(self, unit: int, source: Source) -> None:
        """Add an instruction that touches no memory."""
        self._add(unit, source, [0] * len(self._units))

    def end_on(self, unit: int) -> None:
        """Add the last instruction, which waits for all units."""
        needs = [len(each) for each in self._queues]
        # Some hardware cannot wait in its last instruction.
        if self._machine.idle[unit] and self._unmet(unit, needs):
            self._add(unit, "idle", needs)
        self._add(unit, "last", needs)

    def _clock(self, unit: int) -> list[int]:
        return self._queues[unit][-1].clock if self._queues[unit] else [0] * len(self._units)

    def _unmet(self, unit: int, needs: Sequence[int]) -> list[int]:
        return [other for other, known in enumerate(self._clock(unit)) if needs[other] > known]

    def _add(self, unit: int, source: Source, needs: Sequence[int]) -> Run:
        senders: dict[int, Run] = {}
        for other in self._unmet(unit, needs):
            sender = self._relayed(self._queues[other][needs[other] - 1], unit)
            rival = senders.get(sender.unit, sender)
            senders[sender.unit] = max(sender, rival, key=lambda each: each.clock[each.unit])
        run = Run(unit, source, list(self._clock(unit)))
        for sender in sorted(senders.values(), key=lambda each: -sum(each.clock)):
            if run.clock[sender.unit] < sender.clock[sender.unit]:
                own, theirs = self._units[unit], self._units[sender.unit]
                sender.signals.append(theirs.signals[own.name])
                run.awaits.append(own.awaits[theirs.name])
                run.clock = list(map(max, run.clock, sender.clock))
        run.clock[unit] += 1
        self.runs.append(run)
        self._queues[unit].append(run)
        return run

    def _relayed(self, run: Run, receiver: int) -> Run:
        """The earliest run that knows of one, on a unit that can send the receiver a token."""
        for unit in self._machine.token_paths[run.unit, receiver]:
            place, queue = run.clock[run.unit], self._queues[unit]
            first = len(queue)
            while first and queue[first - 1].clock[run.unit] >= place:
                first -= 1
            needs = [place * (each == run.unit) for each in range(len(self._units))]
            run = queue[first] if first < len(queue) else self._add(unit, "idle", needs)
        return run
