"""Counts the cycles of a compiled program on its device and its host."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.execution.frame import Frame, on_integers
from nodegen_runtime.execution.hooks import following_calls
from nodegen_runtime.forking import cached_property
from nodegen_runtime.ir.function import ir_dims
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.addresses import Addresses, addresses_of
from nodegen_toolkit.targets.compiler.code.linking import Purpose
from nodegen_toolkit.targets.costs import Costs
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.layer_reports import LayerReport
from nodegen_toolkit.targets.simulation.operands import cycles_of, note_operands
from nodegen_toolkit.targets.simulation.ordering import Queues
from nodegen_toolkit.targets.simulation.rows import HOST_WORK, LAUNCH, ROW, TIMES, timeline_rows
from nodegen_toolkit.targets.simulation.schedule import start_cycles
from nodegen_toolkit.targets.simulation.shadows import Shadows
from nodegen_toolkit.targets.simulation.simulator import Simulator
from nodegen_toolkit.targets.simulation.timeline import Timeline
from nodegen_toolkit.targets.stream import Stream


def timeline(
    program: rt.Program,
    feeds: Mapping[str, Any] | None = None,
    bindings: rt.Bindings | None = None,
) -> Timeline:
    """Count the cycles of `program` on its device and its host, and return the `Timeline`.

    In a pack with `device` the code is assembled and simulated. In any other pack instructions need
    no encodings, and the host's work is free.

    What a program does may depend on its inputs, if it has branches, loops, predicates or sizes
    that vary. Only such a program is run with `feeds` and `bindings`, as `Program.run` would, and
    that run is counted. By default its inputs are zeros, with the sizes of its last run.
    """
    layouts = addresses_of(program)
    counter = _Counter(layouts)
    has_choices = bool(layouts[1:] or ir_dims(program.ir))
    is_counted = counter.costs is not None or any(each.segments for each in layouts[1:])
    if feeds is not None or bindings is not None:
        has_predicates = any(inst.predicate is not None for inst in program.ir.body)
        has_choices, is_counted = has_choices or has_predicates or _has_open_sizes(program), True
    if has_choices and is_counted:
        with following_calls(counter):
            program.run(
                _zeros(program) if feeds is bindings is None else feeds, bindings, hook=counter
            )
    else:
        for inst in program.ir.body:
            counter.add(inst, {})
    return counter.timeline()


def _has_open_sizes(program: rt.Program) -> bool:
    """Whether other feeds may get other code."""
    return bool(dims_in(program.inputs.values()))


def _zeros(program: rt.Program) -> dict[str, Array]:
    variant = program._variants[0]
    sizes = {name: dim.example for name, dim in variant.dims.items()} | dict(variant._fixed)
    return {n: np.zeros(resolved(e, sizes).shape, e.dtype) for n, e in program.inputs.items()}


class _Counter(rt.Hook):
    """Collects the rows of the instructions that run. Each segment is timed once."""

    def __init__(self, layouts: Sequence[Addresses]) -> None:
        self._isa = isa = layouts[0].isa
        self.costs = isa.device and (isa.device.costs or Costs())
        self._host_energy = isa.device.energies.host_cycle if isa.device else 0
        self._layouts: dict[object, Addresses] = {each.ir: each for each in layouts}
        self._simulator_for = lru_cache(len(layouts))(lambda e: Simulator(isa, {HOST: e.image()}))
        self._timed: dict[rt.Instruction, _Timed] = {}
        self._sources: dict[object, int] = {}
        self._labels: dict[str, int] = {}
        self._reports: dict[int, LayerReport] = {}
        self._turns: list[rt.Instruction | _Timed] = []
        self._parts, self._firsts, self._now = [np.zeros(0, ROW)], [0], 0

    def after(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> None:
        self.add(inst, memory.sizes if isinstance(memory, Frame) else {})

    def add(self, inst: rt.Instruction, sizes: Mapping[str, int]) -> None:
        if inst.parent not in self._layouts:
            # It belongs to a variant for other sizes.
            self._layouts[inst.parent] = Addresses(cast(rt.IRFunction, inst.parent), isa=self._isa)
        layout = self._layouts[inst.parent]
        if inst in layout.firsts:
            if inst not in self._timed:
                self._timed[inst] = self._time(layout, layout.segments[layout.firsts[inst]])
            self._launch(self._timed[inst])
        elif self.costs and not (inst._is_idle or inst.is_no_op or self._isa.runs(inst)):
            cycles = self.costs.of_instruction(on_integers(inst, sizes) if sizes else inst)
            row = _row(HOST_WORK, self._source_of(rt.origins(inst)), cycles)
            row["energy"] = cycles * self._host_energy
            self._add_rows(row)
            self._add_turn(inst, 1)

    def _launch(self, timed: _Timed) -> None:
        if self.costs:
            self._add_rows(_row(LAUNCH, timed.first_source, math.ceil(self.costs.launch_cycles)))
        self._add_rows(timed.rows.copy())
        self._add_turn(timed, len(timed.owners))

    def _add_rows(self, rows: Array) -> None:
        rows["turn"] = len(self._parts)
        rows["number"] += self._firsts[-1]
        for column in TIMES:
            rows[column] += self._now
        self._parts.append(rows)
        self._now = int(rows["done"].max(initial=self._now))

    def _add_turn(self, turn: rt.Instruction | _Timed, count: int) -> None:
        self._turns.append(turn)
        self._firsts.append(self._firsts[-1] + count)

    def _source_of(self, key: object) -> int:
        return self._sources.setdefault(key, len(self._sources))

    def _time(self, layout: Addresses, segment: Sequence[Placed]) -> _Timed:
        timed = _Timed(self._isa, segment)
        if self._isa.device is None:
            timed.rows = _rows_of(self._isa, segment)
        else:
            timed.code, timed.owners, _, timed.purposes = layout.encoded(segment)
            simulator = self._simulator_for(layout)
            timed.rows = simulator.run_placed(timed.code, (), needs_data=False).rows
        rows, owners = timed.rows, timed.owners[timed.rows["number"]]
        sources = [self._source_of(rt.origins(each.inst)) for each in segment]
        if timed.purposes:
            sources = [self._source_of((timed, id(each.report))) for each in timed.purposes]
            self._reports |= {n: e.report for n, e in zip(sources, timed.purposes, strict=True)}
            # The simulator has given each row the kind of its instruction as its source.
            kinds = [cls.kind for cls in self._isa.encodings]
            pairs, places = np.unique(owners * len(kinds) + rows["source"], return_inverse=True)
            words = [
                f"{kinds[kind]} of {timed.purposes[owner].what}".removesuffix(" of ")
                for owner, kind in (divmod(each, len(kinds)) for each in pairs.tolist())
            ]
            labels = [self._labels.setdefault(each, len(self._labels)) for each in words]
            rows["label"] = np.array(labels, int)[places]
        rows["source"], timed.first_source = np.array(sources)[owners], sources[timed.owners[0]]
        return timed

    def timeline(self) -> Timeline:
        turns, firsts = self._turns, self._firsts

        def instruction(number: int) -> rt.Instruction:
            turn = turns[place := bisect_right(firsts, number) - 1]
            return turn.instruction(number - firsts[place]) if isinstance(turn, _Timed) else turn

        units, rows = [unit.name for unit in self._isa.units], np.concatenate(self._parts)
        return Timeline(units, rows, instruction, list(self._labels), self._reports)


class _Timed:
    """A segment with its rows. `owners` and `purposes` are those of its `code`, if it has that."""

    def __init__(self, isa: InstructionSet, segment: Sequence[Placed]) -> None:
        self._isa, self._segment = isa, segment
        self.rows, self.first_source = np.zeros(0, ROW), 0
        self.code, self.owners = b"", np.arange(len(segment))
        self.purposes: Sequence[Purpose] = ()

    @cached_property
    def _stream(self) -> Stream:
        return self._isa.stream(self.code)

    def instruction(self, number: int) -> rt.Instruction:
        """The instruction of the IR, or a command of a routine with the origins of its layer."""
        if not self.purposes:
            return self._segment[int(self.owners[number])].inst
        decoded = self._stream.decoded(number)
        command = decoded.encoding.build(decoded.fields).inst
        rt.set_origins(command, self.purposes[self.owners[number]].report.names)
        return command


def _row(unit: int, source: int, cycles: int) -> Array:
    row = np.zeros(1, ROW)
    row["unit"], row["source"], row["end"], row["done"] = unit, source, cycles, cycles
    return row


def _rows_of(isa: InstructionSet, segment: Sequence[Placed]) -> Array:
    """Schedule instructions whose operands tell all that they touch, on interlocked units."""
    queues = Queues(isa, np.array([isa.unit_number(type(each.inst)) for each in segment], int))
    shadows, order = Shadows(isa, queues, segment), np.arange(len(segment))
    for number, placed in enumerate(segment):
        note_operands(shadows, number, placed)
    durations = np.array([cycles_of(isa, placed.inst) for placed in segment], np.int64)
    waits = np.maximum(queues.waits_for_room(), shadows.needs)
    return timeline_rows(queues, start_cycles(queues, order, waits, durations), durations, order)
