"""Counts the cycles of a compiled program on its device."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

import nodegen_runtime as rt
from nodegen_device_ops import RoutineInst
from nodegen_runtime.operation import origin_of
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.addresses import addresses_of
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
    isa, names = layout.isa, dict[tuple[str, ...], int]()
    binary = Binary(program) if isa.device else None
    simulator = Simulator(isa, {HOST: binary.image}) if binary else None
    parts, now, firsts, owners = [_rows_of(isa, [])], 0, [0], []
    for number, segment in enumerate(layout.segments):
        if binary and simulator:
            rows = simulator.run(binary.segments[number]).rows
            owners.append(binary._codes[number].owners)
        else:
            rows = _rows_of(isa, segment)
            owners.append(np.arange(len(segment)))
        sources = np.array([names.setdefault(rt.origins(e.inst), len(names)) for e in segment])
        rows["source"] = sources[owners[-1][rows["number"]]]
        rows["number"] += firsts[-1]
        for column in ("start", "end", "done"):
            rows[column] += now
        parts.append(rows)
        now = int(rows["done"].max(initial=now))
        firsts.append(firsts[-1] + len(owners[-1]))
    stream_of = lru_cache(1)(isa.stream)

    def instruction(number: int) -> rt.Instruction:
        """The instruction of the IR, or a command of a routine with that routine's origins."""
        place = bisect_right(firsts, number) - 1
        inst = layout.segments[place][int(owners[place][number - firsts[place]])].inst
        if binary is None or not isinstance(inst, RoutineInst):
            return inst
        decoded = stream_of(binary.segments[place]).decoded(number - firsts[place])
        command = decoded.encoding.build(decoded.fields).inst
        command._origin = origin_of(inst)
        return command

    return Timeline([unit.name for unit in isa.units], np.concatenate(parts), instruction)


def _rows_of(isa: InstructionSet, segment: Sequence[Placed]) -> Array:
    """Schedule instructions whose operands tell all that they touch, on interlocked units."""
    queues = Queues(isa, np.array([isa.unit_number(type(each.inst)) for each in segment], int))
    shadows, order = Shadows(isa, queues, segment), np.arange(len(segment))
    for number, placed in enumerate(segment):
        note_operands(shadows, number, placed)
    durations = np.array([cycles_of(isa, placed.inst) for placed in segment], np.int64)
    waits = np.maximum(queues.waits_for_room(), shadows.needs)
    return timeline_rows(queues, start_cycles(queues, order, waits, durations), durations, order)
