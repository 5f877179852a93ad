"""Writes the table and the page of a sweep."""

import csv
import io
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from nodegen.sweeping.figures import Figures
from nodegen.sweeping.grid import Point

TABLE, PAGE = "points.csv", "report.html"
_FIGURES = {
    "cycles": "cycles",
    "device_cycles": "device_cycles",
    "host_cycles": "host_cycles",
    "launches": "launches",
    "energy_pj": "energy",
    "area_mm2": "area",
}
"""The key in `Figures` for each column."""
_OTHER_COLUMNS = "pareto", "bottleneck", "problem"


class Row(NamedTuple):
    """A point with its `figures`, or else the `problem` that kept it from being built."""

    point: Point
    figures: Figures | None
    problem: str = ""


class Results:
    """The `rows` of a sweep, in which some `params` were `swept`."""

    def __init__(self, rows: Sequence[Row], params: Sequence[str], swept: Sequence[str]) -> None:
        self.rows, self.params, self.swept = rows, params, swept
        self.built = {number: row.figures for number, row in enumerate(rows) if row.figures}
        self.has_energy = any(each["energy"] for each in self.built.values())
        self.has_area = any(each["area"] is not None for each in self.built.values())
        costs = np.array([self._costs(*each) for each in self.built.items()], float)
        self.front = [
            number
            for number, own in zip(self.built, costs, strict=True)
            if not ((costs <= own).all(axis=1) & (costs < own).any(axis=1)).any()
        ]
        """The places of the rows on the Pareto front, which no other beats in all costs."""

    def _costs(self, number: int, figures: Figures) -> list[float]:
        """Without an area, each swept param stands for what the hardware costs."""
        sizes = [self.rows[number].point.params[name] for name in self.swept]
        hardware = [figures["area"] or 0] if self.has_area else sizes
        return [figures["cycles"], figures["energy"] or 0, *hardware]

    def table(self) -> bytes:
        text, taken = io.StringIO(), {*_FIGURES, *_OTHER_COLUMNS}
        writer = csv.writer(text)
        headings = [f"params.{name}" if name in taken else name for name in self.params]
        writer.writerow([*headings, *_FIGURES, *_OTHER_COLUMNS])
        for number, (point, figures, problem) in enumerate(self.rows):
            own: dict[str, Any] = {**(figures or {})}
            values = [*map(point.params.get, self.params), *map(own.get, _FIGURES.values())]
            words = own.get("bottleneck", ""), problem
            writer.writerow(
                [*map(_rounded, values), int(number in self.front), *map(_inert, words)]
            )
        return text.getvalue().encode(errors="backslashreplace")

    def page(self, title: str) -> bytes:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        environment.filters.update(rounded=_rounded, in_one_line=in_one_line)
        points = [
            {"settings": row.point.settings, "params": row.point.params, **figures, "row": number}
            for number, figures in self.built.items()
            for row in [self.rows[number]]
        ]
        plotly = import_module("plotly.offline").get_plotlyjs()
        template = environment.get_template("report.html.j2")
        text = template.render(title=title, results=self, points=points, plotly=plotly)
        return text.encode(errors="backslashreplace")


def first_error(problem: str) -> str:
    """Of a list of errors in specs, the first one and the line that counts them all."""
    first, *others = re.split(r"\n(?=.*:\d+: error: )", problem)
    return f"{first}\n{problem.splitlines()[-1]}" if others else problem


def in_one_line(problem: str) -> str:
    """A message without the lines of source that it quotes."""
    lines = [each for each in problem.splitlines() if each[5:7] != " |"]
    return " ".join(" | ".join(lines).removeprefix("error: ").split())


def _rounded(number: float | None) -> float | None:
    """A float without the last digits, which sums of decimal fractions get wrong."""
    return float(f"{number:.12g}") if isinstance(number, float) else number


def _inert(text: str) -> str:
    """A cell that no spreadsheet takes for a formula, also if it cuts lines at semicolons."""
    return re.sub(r"""(^|;)(?=[\s"]*[-=+@])""", r"\1'", in_one_line(text))
