"""The rows of a timeline, as a structured array with one for each instruction that has run.

| Column | Meaning |
|---|---|
| `number` | The place of the instruction in the run. |
| `source` | The same for all rows that come from the same nodes. |
| `label` | The place in a list of what it does, in words. |
| `turn` | The same for all rows of one run of a segment. The host's rows each have their own. |
| `unit` | The place of its unit among the device's, or else HOST_WORK or LAUNCH. |
| `start`, `end`, `done` | When it starts, frees its unit, and has finished after the latency. |
| `energy` | The picojoules that it takes. |
"""

from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.simulation.ordering import Queues

HOST_WORK, LAUNCH = -1, -2
TIMES = "start", "end", "done"
_COUNTS = "number", "source", "label", "turn", "unit", *TIMES
ROW = np.dtype([*((each, np.int64) for each in _COUNTS), ("energy", np.float64)])


class Event(NamedTuple):
    """An instruction keeps its unit busy from the cycle `start` up to `end`."""

    inst: rt.Instruction
    unit: str
    start: int
    end: int


def timeline_rows(queues: Queues, starts: Array, durations: Array, sources: Array) -> Array:
    """A row for each instruction of a segment that has a unit."""
    numbers = np.flatnonzero(queues.runs_on < len(queues.units))
    latencies = np.array([unit.latency for unit in queues.units], np.int64)
    rows = np.zeros(len(numbers), ROW)
    rows["number"], rows["source"] = numbers, sources[numbers]
    rows["unit"], rows["start"] = queues.runs_on[numbers], starts[numbers]
    rows["end"] = rows["start"] + durations[numbers]
    rows["done"] = rows["end"] + latencies[rows["unit"]]
    return rows


def busy_cycles(rows: Array) -> int:
    return int((rows["end"] - rows["start"]).sum())


def cycles_in(rows: Array) -> int:
    """The cycles from the first start to the last finish, added up over the turns."""
    if not len(rows):
        return 0
    firsts = np.flatnonzero(np.diff(rows["turn"], prepend=-1))
    ends = np.maximum.reduceat(rows["done"], firsts)
    return int((ends - np.minimum.reduceat(rows["start"], firsts)).sum())
