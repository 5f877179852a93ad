"""The record of when each instruction of a run kept its unit busy."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_runtime.forking import cached_property
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.layer_reports import LayerReport, short_name
from nodegen_toolkit.targets.simulation.explaining import explanation
from nodegen_toolkit.targets.simulation.rows import HOST_WORK, LAUNCH, Event, busy_cycles, cycles_in
from nodegen_toolkit.traces import Span, write_trace


class Timeline:
    """When each instruction of a run keeps its unit busy. `str` gives a table.

    `timeline` and `Simulator.run` return one. The host and the device take turns. In a pack without
    `device`, the host's work and the launches take no cycles.
    """

    def __init__(
        self,
        units: Sequence[str],
        rows: Array,
        instruction: Callable[[int], rt.Instruction],
        labels: Sequence[str] = (),
        reports: Mapping[int, LayerReport] = {},
    ) -> None:
        self.units = units
        """The names of the device's units."""
        self.rows, self._instruction = rows, instruction
        self._labels, self._reports = labels, reports

    @cached_property
    def events(self) -> list[Event]:
        """For each instruction of the device, a named tuple of `inst`, `unit`, `start`, `end`."""
        return self._events_of(self.rows[self.rows["unit"] >= 0], self.units)

    def _events_of(self, rows: Array, units: Sequence[str]) -> list[Event]:
        return [
            Event(self._instruction(number), units[unit], start, end)
            for number, unit, start, end in rows[["number", "unit", "start", "end"]].tolist()
        ]

    @property
    def cycles(self) -> int:
        """The cycles in all, which are those of the device, of the host and of the launches."""
        return cycles_in(self.rows)

    @property
    def device_cycles(self) -> int:
        """The cycles of the segments, each from its first start until all of it has finished."""
        return cycles_in(self.rows[self.rows["unit"] >= 0])

    @property
    def host_cycles(self) -> int:
        """The cycles of the host's work."""
        return busy_cycles(self.rows[self.rows["unit"] == HOST_WORK])

    @property
    def energy(self) -> float:
        """The picojoules in all, by the spec's own figures. It is 0 if that states none."""
        return float(self.rows["energy"].sum())

    @property
    def launches(self) -> int:
        """How often the host of a `device` starts it on a segment."""
        return int((self.rows["unit"] == LAUNCH).sum())

    @property
    def layers(self) -> list[LayerReport]:
        """A report for each layer of the derived compiler, once for each time that it has run."""
        runs = np.unique(self.rows[self.rows["unit"] >= 0][["turn", "source"]])
        return [self._reports[each] for _, each in runs.tolist() if each in self._reports]

    def busy(self, unit: str) -> int:
        """The number of cycles in which `unit` is busy."""
        if unit not in self.units:
            raise rt.RunError(f"no unit is named {unit!r}; {choices(unit, self.units)}")
        return busy_cycles(self.rows[self.rows["unit"] == self.units.index(unit)])

    def utilization(self, unit: str) -> float:
        """The share of the device's cycles in which `unit` is busy, from 0 to 1."""
        return self.busy(unit) / (self.device_cycles or 1)

    def by_node(self) -> dict[tuple[str, ...], "Timeline"]:
        """A timeline for each node of the source graph.

        A key has the name of a node, or the names of several that are computed together.
        """
        parts: dict[tuple[str, ...], list[Array]] = {}
        for part in sorted(self._by_source(), key=lambda part: part["number"][0]):
            parts.setdefault(rt.origins(self._instruction(int(part["number"][0]))), []).append(part)
        shared = self._instruction, self._labels, self._reports
        return {
            names: Timeline(self.units, np.concatenate(e), *shared) for names, e in parts.items()
        }

    def _by_source(self) -> list[Array]:
        rows = self.rows[np.argsort(self.rows["source"], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(rows["source"])) + 1) if len(rows) else []

    def table(self, limit: int | None = 25) -> str:
        """A table of the `limit` source nodes that take longest, and then one of the units.

        With a `limit` of None, all nodes are listed. If the spec states energies, those follow.
        """
        return "\n".join([*self._node_rows(limit), "", *self._unit_rows(), *self._energy_rows()])

    def _node_rows(self, limit: int | None) -> list[str]:
        columns = [*self.units, *["host"] * bool(self.launches or self.host_cycles)]
        width = max([6, *map(len, columns)]) + 2
        headings = "".join(each.rjust(width) for each in columns)
        lines = [f"{'cycles':>12}{headings}  source nodes"]
        parts = sorted(self.by_node().items(), key=lambda item: -item[1].cycles)
        shown = parts[:limit]
        for names, part in shown:
            busy = [*map(part.busy, self.units), part.host_cycles][: len(columns)]
            shares = "".join(f"{each / (part.cycles or 1):{width}.0%}" for each in busy)
            lines.append(f"{part.cycles:12,}{shares}  {short_name(names)}")
        if len(shown) < len(parts):
            lines.append(f"{'':{12 + len(headings)}}  and {len(parts) - len(shown):,} more")
        return lines

    def _unit_rows(self) -> list[str]:
        lines = [f"{'cycles':>12}{'busy':>8}  unit"]
        for unit in self.units:
            lines.append(f"{self.busy(unit):12,}{self.utilization(unit):8.1%}  {unit}")
        totals = [(self.cycles, "in all")]
        if self.launches or self.host_cycles:
            launching = self.cycles - self.device_cycles - self.host_cycles
            totals[:0] = [
                (self.device_cycles, "on the device"),
                (self.host_cycles, "on the host"),
                (launching, f"for {self.launches:,} launch{'es' * (self.launches != 1)}"),
            ]
        return [*lines, *(f"{cycles:12,}{'':8}  {what}" for cycles, what in totals)]

    def _energy_rows(self) -> list[str]:
        lines = ["", f"{'pJ':>16}  modelled energy"]
        for number, name in (*enumerate(self.units), (HOST_WORK, "on the host")):
            if energy := self.rows["energy"][self.rows["unit"] == number].sum():
                lines.append(f"{energy:16,.0f}  {name}")
        return [*lines, f"{self.energy:16,.0f}  in all"] if self.energy else []

    def explain(self, limit: int | None = 3) -> str:
        """Say where the cycles go in the `limit` slowest layers of the derived compiler.

        Each has its tiles, its bytes against the least possible, the use of the multipliers, and
        what its main unit does and waits for. With a `limit` of None, all layers are explained.
        """
        layers = sorted(self._by_layer(), key=lambda each: cycles_in(each[1]), reverse=True)
        return "\n\n".join(
            explanation(*each, self.rows, self.units, self._labels) for each in layers[:limit]
        )

    def _by_layer(self) -> list[tuple[LayerReport, Array]]:
        """Each layer of the derived compiler, with its rows on the device."""
        on_device = [each[each["unit"] >= 0] for each in self._by_source()]
        layers = [e for e in on_device if len(e) and e["source"][0] in self._reports]
        return [(self._reports[each["source"][0]], each) for each in layers]

    def write_chrome_trace(self, path: str | PathLike[str]) -> None:
        """Write JSON for chrome://tracing or Perfetto, where a cycle shows as a microsecond."""
        rows = self.rows[self.rows["unit"] != LAUNCH]
        units = [*self.units, *["host"] * bool(self.host_cycles)]
        spans = [
            Span(inst, unit, start, end - start, row % len(units))
            for (inst, unit, start, end), row in zip(
                self._events_of(rows, units), rows["unit"].tolist(), strict=True
            )
        ]
        write_trace(path, spans, units)

    def __str__(self) -> str:
        return self.table()
