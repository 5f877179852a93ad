"""Counts the cycles of a compiled program on its device."""

from collections.abc import Iterator, Sequence

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.addresses import Addresses, addresses_of
from nodegen_toolkit.targets.binary import Binary
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation.operands import cycles_of, note_operands
from nodegen_toolkit.targets.simulation.ordering import Queues
from nodegen_toolkit.targets.simulation.schedule import start_cycles
from nodegen_toolkit.targets.simulation.shadows import Shadows
from nodegen_toolkit.targets.simulation.simulator import Simulator
from nodegen_toolkit.targets.simulation.timeline import Timeline, timeline_rows


def timeline(program: rt.Program) -> Timeline:
    """Count the cycles of `program` on its device, and return the `Timeline`.

    The program's sizes must be fixed. Work for the device inside a branch or a loop raises
    `CompileError`. In a pack without `device` nothing is run, and instructions need no encodings.
    Otherwise the code is assembled and simulated, with zeros for its inputs.
    """
    layout = addresses_of(program)
    instructions = [placed.inst for segment in layout.segments for placed in segment]
    names: dict[tuple[str, ...], int] = {}
    sources = np.array([names.setdefault(rt.origins(e), len(names)) for e in instructions], int)
    parts, now, first = [_rows_of(layout.isa, [])], 0, 0
    for segment, rows in zip(layout.segments, _segment_rows(program, layout), strict=True):
        rows["number"] += first
        rows["source"] = sources[rows["number"]]
        for column in ("start", "end", "done"):
            rows[column] += now
        parts.append(rows)
        now, first = int(rows["done"].max(initial=now)), first + len(segment)
    units = [unit.name for unit in layout.isa.units]
    return Timeline(units, np.concatenate(parts), instructions.__getitem__)


def _segment_rows(program: rt.Program, layout: Addresses) -> Iterator[Array]:
    """The rows of each segment's own timeline."""
    if layout.isa.device is None:
        return (_rows_of(layout.isa, segment) for segment in layout.segments)
    binary = Binary(program)
    simulator = Simulator(layout.isa, {HOST: binary.image})
    return (simulator.run(code).rows for code in binary.segments)


def _rows_of(isa: InstructionSet, segment: Sequence[Placed]) -> Array:
    """Schedule instructions whose operands tell all that they touch, on interlocked units."""
    queues = Queues(isa, np.array([isa.unit_number(type(each.inst)) for each in segment], int))
    shadows, order = Shadows(isa, queues, segment), np.arange(len(segment))
    for number, placed in enumerate(segment):
        note_operands(shadows, number, placed)
    durations = np.array([cycles_of(isa, placed.inst) for placed in segment], np.int64)
    waits = np.maximum(queues.waits_for_room(), shadows.needs)
    return timeline_rows(queues, start_cycles(queues, order, waits, durations), durations, order)
