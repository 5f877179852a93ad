"""Puts into words where the cycles of a layer go."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.layer_reports import LayerReport, short_name
from nodegen_toolkit.targets.simulation.rows import cycles_in


def explanation(
    report: LayerReport, own: Array, rows: Array, units: Sequence[str], labels: Sequence[str]
) -> str:
    """Explain the layer that has the rows `own` among all `rows` of a timeline."""
    turns = np.unique(own["turn"])
    cycles, moved = cycles_in(own), report.activation_bytes + report.constant_bytes
    runs = f" in {len(turns):,} runs" if len(turns) > 1 else ""
    lines = [
        f"{short_name(report.names)} ({report.op}): {cycles:,} cycles{runs}",
        report.summary,
        f"moves {moved:,} bytes, of which {report.constant_bytes:,} are constants;"
        f" the least possible is {report.least_bytes:,}",
    ]
    if report.multiply_adds and report.multipliers:
        use = report.multiply_adds * len(turns) / (report.multipliers * (cycles or 1))
        lines.append(
            f"{report.multiply_adds:,} multiply-adds use {use:.0%} of the"
            f" {report.multipliers:,} that a cycle can do"
        )
    if report.unit < len(units):
        main, rows = own[own["unit"] == report.unit], rows[np.isin(rows["turn"], turns)]
        work = _added_up([labels[each] for each in main["label"]], main["end"] - main["start"])
        lines.append(f"{units[report.unit]} works {work}")
        awaited, gaps = _stalls(main, rows)
        causes = [f"{labels[each['label']]} on {units[each['unit']]}" for each in awaited]
        lines += [f"{units[report.unit]} waits {_added_up(causes, gaps)}"] if causes else []
    return "\n  ".join(lines)


def _stalls(own: Array, rows: Array) -> tuple[Array, Array]:
    """For each of some rows of one unit that has to wait: the row that it waits for, and how long.

    That is the last one to finish before it starts, or to free a bus just then.
    """
    queue = rows[rows["unit"] == own["unit"][0]]
    turns, firsts = np.unique(rows["turn"], return_index=True)
    begins = np.minimum.reduceat(rows["start"], firsts)[turns.searchsorted(queue["turn"])]
    gaps = queue["start"] - np.maximum(np.append(0, queue["end"][:-1]), begins)
    is_stalled = (gaps > 0) & (queue["source"] == own["source"][0])
    times = np.concatenate([rows["end"], rows["done"]])
    order = np.argsort(times, kind="stable")
    causes = order[times[order].searchsorted(queue["start"][is_stalled], "right") - 1]
    return rows[causes % len(rows)], gaps[is_stalled]


def _added_up(causes: Sequence[str], cycles: Array) -> str:
    totals = Counter[str]()
    for cause, each in zip(causes, cycles.tolist(), strict=True):
        totals[cause] += each
    parts = ", ".join(f"{each:,} for {cause}" for cause, each in totals.most_common() if each)
    return f"{totals.total():,} cycles: {parts}" if parts else "no cycles"
