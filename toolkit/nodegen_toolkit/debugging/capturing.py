"""Copies the values of the final graph out of a running program."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import BOOL, Array
from nodegen_toolkit.debugging.operands import Part, Source

_Due: TypeAlias = dict[rt.Instruction, list[tuple[rt.Value, Part]]]


class Capture(rt.Hook):
    """A hook that copies each value's bytes from the operands that `sources` names for it.

    `running` is the instruction that has started and not ended, as after a failure.
    """

    def __init__(self, sources: Mapping[rt.Value, Source]) -> None:
        self.running: rt.Instruction | None = None
        self._sources = sources
        self._bytes = {value: np.zeros(value.nbytes, np.uint8) for value in sources}
        self._missing = {value: len(source.parts) for value, source in sources.items()}
        self._before: _Due = defaultdict(list)
        self._after: _Due = defaultdict(list)
        for value, source in sources.items():
            due = self._after if source.is_written else self._before
            for part in source.parts:
                due[part.inst].append((value, part))

    def before(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> bool:
        self._copy(self._before, inst, memory)
        self.running = inst
        return False

    def after(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> None:
        self.running = None
        self._copy(self._after, inst, memory)

    def arrays(self) -> dict[rt.Value, Array]:
        """The values that were seen whole."""
        return {
            value: (raw != 0 if value.dtype in BOOL else raw.view(value.dtype)).reshape(value.shape)
            for value, raw in self._bytes.items()
            if not self._missing[value]
        }

    def _copy(self, due: _Due, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> None:
        for value, part in due.get(inst, ()):
            buffer = inst.operands[inst.operand_names.index(part.operand)]
            raw = memory[buffer].reshape(-1).view(np.uint8)
            whole, piece = self._sources[value].home, part.home
            start, end = max(whole.start, piece.start), min(whole.end, piece.end)
            if start < end:
                shared = raw[start - piece.start : end - piece.start]
                self._bytes[value][start - whole.start : end - whole.start] = shared
            self._missing[value] -= 1
