"""Boils the timeline of a point down to what its row and its charts show."""

from collections import Counter
from typing import TypedDict

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets import Timeline
from nodegen_toolkit.targets.layer_reports import LayerReport, short_name
from nodegen_toolkit.targets.simulation.rows import HOST_WORK, busy_cycles, cycles_in

_STEPS, _DEVICE_STEPS = 60, 240
"""A timeline is cut into so many equal steps, and the device's share of it into so many more."""
_BUSY = 0.6
"""If no unit is busy for this share of the time, none is the bottleneck."""


class Layer(TypedDict):
    """A layer in all its runs, with its busiest `unit`. Moving its bytes takes `moving_cycles`."""

    name: str
    op: str
    cycles: int
    multiply_adds: int
    multipliers: int
    nbytes: int
    moving_cycles: int
    unit: str


class Steps(TypedDict):
    """Between each two `edges`: how many percent each unit is `busy`, and a place in `names`."""

    edges: list[int]
    busy: dict[str, list[int]]
    nodes: list[int]
    names: list[str]


class Figures(TypedDict):
    """All that is kept of a point. `energy` and `area` are None if the specs state none."""

    cycles: int
    device_cycles: int
    host_cycles: int
    launches: int
    energy: float | None
    area: float | None
    bottleneck: str
    layers: list[Layer]
    steps: Steps


def figures_of(timeline: Timeline, area: float | None) -> Figures:
    layers = [_layer(timeline, *each) for each in timeline._by_layer()]
    nodes = {short_name(names): part for names, part in timeline.by_node().items()}
    return Figures(
        cycles=timeline.cycles,
        device_cycles=timeline.device_cycles,
        host_cycles=timeline.host_cycles,
        launches=timeline.launches,
        energy=timeline.energy or None,
        area=area,
        bottleneck=" ".join([*_host_words(timeline, nodes), *_device_words(timeline, layers)]),
        layers=layers,
        steps=_steps(timeline, nodes),
    )


def _layer(timeline: Timeline, report: LayerReport, rows: Array) -> Layer:
    runs, units = len(np.unique(rows["turn"])), range(len(timeline.units))
    # A command that reaches the host is labelled with what it moves, as in "Load of inputs".
    moves = np.array([" of " in each for each in timeline._labels])[rows["label"]]
    busy = [busy_cycles(rows[rows["unit"] == unit]) for unit in units]
    return Layer(
        name=short_name(report.names),
        op=report.op,
        cycles=cycles_in(rows),
        multiply_adds=runs * report.multiply_adds,
        multipliers=report.multipliers,
        nbytes=runs * (report.activation_bytes + report.constant_bytes),
        moving_cycles=max(busy_cycles(rows[moves & (rows["unit"] == unit)]) for unit in units),
        unit=timeline.units[busy.index(max(busy))],
    )


def _host_words(timeline: Timeline, nodes: dict[str, Timeline]) -> list[str]:
    """A sentence on the host's work or on the launches, if either takes longer than the device."""
    host, device = timeline.host_cycles, timeline.device_cycles
    launching = timeline.cycles - device - host
    if device >= max(host, launching):
        return []
    share = f"{max(host, launching) / timeline.cycles:.0%} of the cycles"
    if launching > host:
        return [f"Launching is the bottleneck: {timeline.launches:,} of them take {share}."]
    name = max(nodes, key=lambda each: nodes[each].host_cycles)
    return [f"The host is the bottleneck: it takes {share}, above all for {name}."]


def _device_words(timeline: Timeline, layers: list[Layer]) -> list[str]:
    if not timeline.device_cycles:
        return ["The device takes no cycles."]
    unit = max(timeline.units, key=timeline.busy)
    busy = f"{unit} is busy {timeline.utilization(unit):.0%} of the time"
    work = Counter[str]()
    for _, rows in timeline._by_layer():
        own = rows[rows["unit"] == timeline.units.index(unit)]
        for label in np.unique(own["label"]).tolist():
            work[timeline._labels[label]] += busy_cycles(own[own["label"] == label])
    busy += f", above all with {work.most_common(1)[0][0]}" if work else ""
    words = [f"The device is bound by one unit: {busy}."]
    if timeline.utilization(unit) < _BUSY:
        words = [f"The device's units mostly wait for each other: even {busy}."]
    if peak := max((each["multipliers"] for each in layers), default=0):
        use = sum(each["multiply_adds"] for each in layers) / peak / timeline.device_cycles
        words.append(f"Its {peak:,} multipliers are {use:.0%} used.")
    for other, count in Counter(e["unit"] for e in layers if e["unit"] != unit).most_common(1):
        words.append(f"In {count} of {len(layers)} layers, {other} is the busiest unit.")
    return words


def _steps(timeline: Timeline, nodes: dict[str, Timeline]) -> Steps:
    rows, on_device = timeline.rows, timeline.rows[timeline.rows["unit"] >= 0]
    # The device's work may be a small share of the whole, and is what one zooms in on.
    firsts = np.flatnonzero(np.diff(on_device["turn"], prepend=-1))
    turns = [
        np.minimum.reduceat(on_device["start"], firsts),
        np.maximum.reduceat(on_device["done"], firsts),
    ]
    times, spent = _accumulated(*turns)
    fine = np.interp(np.linspace(0, spent[-1], _DEVICE_STEPS + 1), spent, times)
    even, ends = np.linspace(0, timeline.cycles, _STEPS + 1), times[:_STEPS]
    edges = np.unique(np.concatenate([even, fine, ends]).round().astype(int))

    def shares(own: Array) -> Array:
        busy: Array = np.diff(np.interp(edges, *_accumulated(own["start"], own["end"])))
        return busy / np.diff(edges)

    units = [*enumerate(timeline.units), (HOST_WORK, "(host)")]
    by_node = [[shares(e.rows[e.rows["unit"] == n]) for n, _ in units] for e in nodes.values()]
    return Steps(
        edges=edges.tolist(),
        busy={
            name: np.rint(100 * shares(rows[rows["unit"] == n])).astype(int).tolist()
            for n, name in units
        },
        nodes=np.sum(by_node, axis=1).argmax(axis=0).tolist(),
        names=list(nodes),
    )


def _accumulated(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The ends of some spans that do not overlap, and how much of the spans lies before each."""
    order = np.lexsort((ends, starts))
    times = np.append(0, np.stack([starts[order], ends[order]], axis=1))
    return times, np.append(0, np.cumsum(np.diff(times) * (np.arange(len(times) - 1) % 2)))
