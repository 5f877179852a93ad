"""The record of when each instruction of a run kept its unit busy."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_runtime.forking import cached_property
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.simulation.ordering import Queues
from nodegen_toolkit.traces import Span, write_trace

_NAMES_SHOWN = 3
_ROW = np.dtype([(name, np.int64) for name in ("number", "source", "unit", "start", "end", "done")])
"""Rows with one `source` come from the same nodes. One is `done` after its unit's latency."""


class Event(NamedTuple):
    """An instruction keeps its unit busy from the cycle `start` up to `end`."""

    inst: rt.Instruction
    unit: str
    start: int
    end: int


def timeline_rows(queues: Queues, starts: Array, durations: Array, sources: Array) -> Array:
    """A row for each instruction that has a unit."""
    numbers = np.flatnonzero(queues.runs_on < len(queues.units))
    latencies = np.array([unit.latency for unit in queues.units], np.int64)
    rows = np.empty(len(numbers), _ROW)
    rows["number"], rows["source"] = numbers, sources[numbers]
    rows["unit"], rows["start"] = queues.runs_on[numbers], starts[numbers]
    rows["end"] = rows["start"] + durations[numbers]
    rows["done"] = rows["end"] + latencies[rows["unit"]]
    return rows


class Timeline:
    """When each instruction of a run keeps its unit busy. `str` gives a table.

    `timeline` and `Simulator.run` return one. The host's work takes no cycles.
    """

    def __init__(
        self, units: Sequence[str], rows: Array, instruction: Callable[[int], rt.Instruction]
    ) -> None:
        self.units = units
        """The names of the device's units."""
        self.rows, self._instruction = rows, instruction

    @cached_property
    def events(self) -> list[Event]:
        """For each instruction in order, a named tuple of `inst`, `unit`, `start` and `end`."""
        return [
            Event(self._instruction(number), self.units[unit], start, end)
            for number, _, unit, start, end, _ in self.rows.tolist()
        ]

    @property
    def cycles(self) -> int:
        """The number of cycles from the first start until the last instruction has finished."""
        return int(self.rows["done"].max() - self.rows["start"].min()) if len(self.rows) else 0

    def busy(self, unit: str) -> int:
        """The number of cycles in which `unit` is busy."""
        if unit not in self.units:
            raise rt.RunError(f"no unit is named {unit!r}; {choices(unit, self.units)}")
        own = self.rows["unit"] == self.units.index(unit)
        return int((self.rows["end"] - self.rows["start"])[own].sum())

    def utilization(self, unit: str) -> float:
        """The share of the cycles in which `unit` is busy, from 0 to 1."""
        return self.busy(unit) / (self.cycles or 1)

    def by_node(self) -> dict[tuple[str, ...], "Timeline"]:
        """A timeline for each node of the source graph.

        A key has the name of a node, or the names of several that are computed together.
        """
        rows = self.rows[np.argsort(self.rows["source"], kind="stable")]
        parts = np.split(rows, np.flatnonzero(np.diff(rows["source"])) + 1) if len(rows) else []
        timelines = {}
        for part in sorted(parts, key=lambda part: part["number"][0]):
            names = rt.origins(self._instruction(int(part["number"][0])))
            timelines[names] = Timeline(self.units, part, self._instruction)
        return timelines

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
