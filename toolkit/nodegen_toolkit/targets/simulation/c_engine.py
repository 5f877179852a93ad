"""Runs what instructions do in C, which is written and built once for an instruction set."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend import loading, toolchain
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation import c_source, faults
from nodegen_toolkit.targets.simulation.c_footprint import is_steered_by_data
from nodegen_toolkit.targets.simulation.c_source import Call
from nodegen_toolkit.targets.simulation.footprints import Use, footprints
from nodegen_toolkit.targets.simulation.segment import Segment
from nodegen_toolkit.targets.simulation.shadows import Shadows

_AT_A_TIME = 1 << 14
"""Python gets to handle Ctrl-C after this many instructions."""
_OUTSIDE = 1
_NOTE_WRITE = ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_long, ctypes.c_long)


class CEngine:
    """Runs the instructions of a segment that have meanings."""

    def __init__(self, segment: Segment, shadows: Shadows) -> None:
        self._segment, stream = segment, segment.stream
        self._calls, self._run = _built(segment.isa, toolchain.default_compiler())
        rows = np.empty(len(stream), np.int32)
        for batch in stream.batches.values():
            rows[batch.numbers] = np.arange(len(batch.numbers))
        memories = shadows.memories.values()
        # These follow `struct state` in simulator.c.j2, and stay alive while C has their addresses.
        self._arrays = [
            *(stream.kinds, rows, segment.queues.positions, shadows.needs, shadows.need_memories),
            *(segment.memories[each.name] for each in memories),
            *(each.filled for each in memories),
            *(latest for each in memories for latest in each.latest.values()),
            *(
                segment.inputs.column(call.kind, term) if call.kind in stream.batches else None
                for call in self._calls
                for term in call.inputs
            ),
        ]
        sizes = [len(segment.memories[each.name]) for each in memories]
        addresses = [0 if each is None else each.ctypes.data for each in self._arrays]
        self._note_write = _NOTE_WRITE(
            lambda memory, *ends: shadows.note_write(shadows.names[memory], slice(*ends))
        )
        hook = 0 if shadows.writes is None else ctypes.cast(self._note_write, ctypes.c_void_p).value
        skips_data = not (segment.needs_data or is_steered_by_data(segment.isa))
        words = [hook, skips_data, len(stream), *sizes, *addresses]
        self._state = np.array([0] * 6 + words, np.int64)

    def run(self, numbers: Array) -> None:
        """Run some instructions in turn. Raises StreamError at the first that fails."""
        for start in range(0, len(numbers), _AT_A_TIME):
            part = np.ascontiguousarray(numbers[start : start + _AT_A_TIME], np.int64)
            if self._run(self._state.ctypes.data, part.ctypes.data, len(part)):
                number, call, problem, cause, value = self._state[:5].tolist()
                raise self._segment.stream.error(number, self._why(call, problem, cause, value))

    def _why(self, call: int, problem: int, cause: int, value: int) -> str:
        term, writes = self._calls[call].problems[problem]
        if term.kind == "require":
            return str(term.detail).replace("{}", str(value))
        memory = self._segment.meanings[self._calls[call].kind].memory_of(term)
        if cause == _OUTSIDE:
            return faults.outside(self._segment, memory, value, writes=writes)
        return faults.unwritten(self._segment, memory, value)


@cache
def _built(isa: InstructionSet, compiler: str) -> tuple[list[Call], Callable[..., int]]:
    calls, text = source_of(isa)
    unit = toolchain.Unit(text, has_elements=True)
    (library,) = loading.load(toolchain.find_toolchain(compiler), [unit])
    library.run.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long
    return calls, library.run


def source_of(isa: InstructionSet) -> tuple[list[Call], str]:
    """The calls and the C of an instruction set. Only numbers reach the C, never a spec's names."""
    memories = {name: number for number, name in enumerate(footprints(isa))}
    touches: dict[tuple[str, Use], None] = {}

    def touch(memory: str, use: Use) -> str:
        touches[memory, use] = None
        return _touch_name(memories[memory], use)

    calls, functions = c_source.assignment_calls(isa, memories, touch)
    uses = [(name, use) for name, each in footprints(isa).items() for use in each.uses]
    text = c_source.rendered(
        "simulator.c",
        headers=c_source.headers(),
        memories=len(memories),
        uses=len(uses),
        columns=sum(len(call.inputs) for call in calls),
        touches=[_touch_context(isa, memories, uses, *each) for each in touches],
        functions=functions,
        calls=calls,
    )
    return calls, text


def _touch_name(memory: int, use: Use) -> str:
    return f"{'write' if use.writes else 'read'}_{memory}_on_{use.unit}"


def _touch_context(
    isa: InstructionSet, memories: dict[str, int], uses: list[tuple[str, Use]], name: str, use: Use
) -> dict[str, Any]:
    """What the template needs for the function that checks and notes one use of a memory."""
    footprint, has_unit = footprints(isa)[name], use.unit < len(isa.units)
    conflicts = footprint.conflicts(use, has_unit and isa.units[use.unit].latency > 0)
    return {
        "name": _touch_name(memories[name], use),
        "memory": memories[name],
        "is_host": name not in isa.memories,
        "grain": footprint.grain,
        "use": use,
        "own": uses.index((name, use)),
        "conflicts": [
            (uses.index((name, e)), e.unit) for e in conflicts if e.unit < len(isa.units)
        ],
    }
