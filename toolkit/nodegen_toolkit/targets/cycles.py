"""When each instruction runs, if units work at the same time wherever their data allows."""

import math
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import FORMULA_ERRORS, choices
from nodegen_toolkit.targets.addresses import addresses_of
from nodegen_toolkit.targets.encodings import Placed
from nodegen_toolkit.targets.instruction_set import InstructionSet, Timing
from nodegen_toolkit.traces import Span, write_trace

_MOST_CYCLES = 1 << 40
_NAMES_SHOWN = 3


class Event(NamedTuple):
    """An instruction keeps its unit busy from the cycle `start` up to `end`."""

    inst: rt.Instruction
    unit: str
    start: int
    end: int


class Timeline:
    """When each instruction of a run keeps its unit busy. `str` gives a table.

    `timeline` and `Simulator.run` return one. The host's work takes no cycles.
    """

    def __init__(self, units: Sequence[str], events: Iterable[Event]) -> None:
        self.units = units
        """The names of the device's units."""
        self.events = list(events)
        """For each instruction in order, a named tuple of `inst`, `unit`, `start` and `end`."""

    @property
    def cycles(self) -> int:
        """The number of cycles from the first start to the last end."""
        start = min((event.start for event in self.events), default=0)
        return max((event.end for event in self.events), default=0) - start

    def busy(self, unit: str) -> int:
        """The number of cycles in which `unit` is busy."""
        if unit not in self.units:
            raise rt.RunError(f"no unit is named {unit!r}; {choices(unit, self.units)}")
        return sum(event.end - event.start for event in self.events if event.unit == unit)

    def utilization(self, unit: str) -> float:
        """The share of the cycles in which `unit` is busy, from 0 to 1."""
        return self.busy(unit) / (self.cycles or 1)

    def by_node(self) -> dict[tuple[str, ...], "Timeline"]:
        """A timeline for each node of the source graph.

        A key has the name of a node, or the names of several that are computed together.
        """
        parts: dict[tuple[str, ...], Timeline] = {}
        for event in self.events:
            parts.setdefault(rt.origins(event.inst), Timeline(self.units, [])).events.append(event)
        return parts

    def table(self, limit: int | None = 25) -> str:
        """A table of the `limit` source nodes that take longest, and then one of the units.

        With a `limit` of None, all nodes are listed.
        """
        return "\n".join([*self._node_rows(limit), "", *self._unit_rows()])

    def _node_rows(self, limit: int | None) -> list[str]:
        width = max([6, *map(len, self.units)]) + 2
        headings = "".join(unit.rjust(width) for unit in self.units)
        lines = [f"{'cycles':>12}{headings}  source nodes"]
        parts = sorted(self.by_node().items(), key=lambda item: -item[1].cycles)
        shown = parts[:limit]
        for names, part in shown:
            shares = "".join(f"{part.utilization(unit):{width}.0%}" for unit in self.units)
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"{part.cycles:12,}{shares}  {', '.join(names[:_NAMES_SHOWN])}{more}")
        if len(shown) < len(parts):
            lines.append(f"{'':{12 + len(headings)}}  and {len(parts) - len(shown):,} more")
        return lines

    def _unit_rows(self) -> list[str]:
        lines = [f"{'cycles':>12}{'busy':>8}  unit"]
        for unit in self.units:
            lines.append(f"{self.busy(unit):12,}{self.utilization(unit):8.1%}  {unit}")
        return [*lines, f"{self.cycles:12,}{'':8}  in all"]

    def write_chrome_trace(self, path: str | PathLike[str]) -> None:
        """Write JSON for chrome://tracing or Perfetto, where a cycle shows as a microsecond."""
        units = list(self.units)
        spans = [
            Span(inst, unit, start, end - start, units.index(unit))
            for inst, unit, start, end in self.events
        ]
        write_trace(path, spans, units)

    def __str__(self) -> str:
        return self.table()


def timeline(program: rt.Program) -> Timeline:
    """Count the cycles of `program` on its device, and return the `Timeline`.

    Cycles do not depend on data, so nothing is run, and instructions need no encodings. The
    program's sizes must be fixed. Work for the device inside a branch or a loop raises
    `CompileError`.
    """
    layout = addresses_of(program)
    events: list[Event] = []
    now = 0
    for segment in layout.segments:
        scheduled = schedule(layout.isa, segment, now)
        now = max((event.end for event in scheduled), default=now)
        events += scheduled
    return Timeline(layout.isa.units, events)


def schedule(isa: InstructionSet, segment: Sequence[Placed], now: int = 0) -> list[Event]:
    """When each instruction of a segment runs, from the cycle `now` on.

    Each unit takes its instructions in order. One starts when the unit is free, when what it reads
    has been written, and when earlier instructions are done with what it overwrites. One that has
    no unit takes no time.
    """
    # The ends of all operands cut the memories into pieces, which are read and written whole.
    ends = {(memory, end) for each in segment for memory, *span in each.spans() for end in span}
    piece_at = {end: piece for piece, end in enumerate(sorted(ends))}
    # For each piece, the cycle at which its last write ends, and that at which its last use does.
    written, used = np.full((2, len(ends)), now, np.int64)
    free_at = dict.fromkeys(isa.units, now)
    events = []
    for placed in segment:
        inst, timing = placed.inst, isa.timings.get(type(placed.inst))
        accesses = [
            (slice(piece_at[memory, first], piece_at[memory, last]), operand.writes)
            for (memory, first, last), operand in zip(
                placed.spans(), inst.operand_specs, strict=True
            )
        ]
        start = now if timing is None else free_at[timing.unit]
        for pieces, writes in accesses:
            start = int((used if writes else written)[pieces].max(initial=start))
        end = start
        if timing is not None:
            end = free_at[timing.unit] = start + cycles_of(inst, timing)
            events.append(Event(inst, timing.unit, start, end))
        for pieces, writes in accesses:
            used[pieces] = np.maximum(used[pieces], end)
            if writes:
                written[pieces] = end
    return events


def cycles_of(inst: rt.Instruction, timing: Timing) -> int:
    try:
        cycles = math.ceil(timing.cycles(inst))
    except FORMULA_ERRORS as error:
        raise rt.RunError(f"the `cycles` of {inst.kind} fail: {error}\n  in {inst}") from error
    if not 0 <= cycles <= _MOST_CYCLES:
        raise rt.RunError(f"the `cycles` of {inst.kind} are not from 0 to 2**40\n  in {inst}")
    return cycles
