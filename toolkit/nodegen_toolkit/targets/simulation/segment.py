"""Makes every check of a segment's code that needs no data, and works out its cycles."""

from collections.abc import Mapping
from functools import cache

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.encodings import Placed
from nodegen_toolkit.targets.energies import energy_of
from nodegen_toolkit.targets.errors import StreamError
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.meanings import Meaning, inputs_in
from nodegen_toolkit.targets.simulation import operands
from nodegen_toolkit.targets.simulation.evaluation import RowFault
from nodegen_toolkit.targets.simulation.ordering import Queues
from nodegen_toolkit.targets.simulation.registers import Inputs
from nodegen_toolkit.targets.simulation.schedule import MOST_CYCLES
from nodegen_toolkit.targets.stream import MOST_CODE_BYTES

MOST_WORK = 1 << 36
"""For one instruction, so that a wrong field cannot keep the simulator busy for hours."""


class Segment:
    """Decoded code, ready to run on `memories`. Raises StreamError if it is not valid.

    Unless it `needs_data`, a run only has to check and time it, and may leave wrong results.
    """

    def __init__(
        self,
        isa: InstructionSet,
        code: bytes,
        memories: Mapping[str, Array],
        needs_data: bool = True,
    ) -> None:
        if len(code) > MOST_CODE_BYTES:
            limit = f"the limit is {MOST_CODE_BYTES >> 20} MiB"
            raise StreamError(f"the code has {len(code):,} bytes, but {limit}")
        self.isa, self.memories, self.needs_data = isa, memories, needs_data
        self.stream = stream = isa.stream(code)
        stream.require_valid()
        classes = list(isa.encodings)
        self.meanings = {
            k: isa.meanings[classes[k]] for k in stream.batches if isa.has_meaning(classes[k])
        }
        """The meaning of each kind of instruction in the code that has one."""
        self.queues = Queues(isa, _units_of(isa)[stream.kinds])
        self.inputs = Inputs(stream, self.meanings)
        self.durations = np.zeros(len(stream), np.int64)
        """How long each instruction keeps its unit busy."""
        self.energies = np.zeros(len(stream))
        """The picojoules that each instruction takes."""
        self.placed: dict[int, Placed] = {}
        """Each instruction that has operands, by its number. Equal ones share an object."""
        faults = [self._check(kind) for kind in stream.batches]
        if any(faults):
            raise stream.error(*min(filter(None, faults)))

    def instruction(self, number: int) -> rt.Instruction:
        decoded = self.stream.decoded(number)
        return (self.placed.get(number) or decoded.encoding.build(decoded.fields)).inst

    def _check(self, kind: int) -> tuple[int, str] | None:
        """Check and time the instructions of a kind. Returns the first that fails, and why."""
        numbers = self.stream.batches[kind].numbers
        try:
            if kind in self.meanings:
                self.durations[numbers] = self._cycles(kind, self.meanings[kind])
                self.energies[numbers] = self._energy(kind)
            else:
                self._place(numbers.tolist())
        except RowFault as fault:
            return int(numbers[fault.row]), fault.problem
        return None

    def _cycles(self, kind: int, meaning: Meaning) -> Array:
        conditions = [condition for condition, _ in meaning.requires]
        evaluation = self.inputs.evaluation(
            kind, _inputs_in(*conditions, meaning.work, meaning.cycles)
        )
        for condition, text in meaning.requires:
            if not (holds := evaluation.value(condition)).all():
                row = int(holds.argmin())
                raise RowFault(row, f"it requires {text}{self._given(kind, condition, row)}")
        if (is_long := evaluation.value(meaning.work) > MOST_WORK).any():
            raise RowFault(int(is_long.argmax()), "its loops are past the limit of 2**36 turns")
        cycles: Array = np.ceil(evaluation.value(meaning.cycles))
        if not (is_valid := (cycles >= 0) & (cycles <= MOST_CYCLES)).all():
            raise RowFault(int(is_valid.argmin()), "its `cycles` are not from 0 to 2**40")
        return cycles

    def _energy(self, kind: int) -> Array:
        term = _energy_of(self.isa, kind)
        energy: Array = self.inputs.evaluation(kind, _inputs_in(term)).value(term)
        if not (is_valid := (energy >= 0) & np.isfinite(energy)).all():
            raise RowFault(int(is_valid.argmin()), "its `energy` is negative, or no finite number")
        return energy

    def _given(self, kind: int, condition: Term, row: int) -> str:
        """The values of the fields and registers in a condition, for a message."""
        values = []
        for term in inputs_in(condition):
            source, name, cell = self.meanings[kind].inputs[term.detail]
            is_array = (
                source != "field" and self.isa.device and self.isa.device.registers[name].length
            )
            if source != "is_set":
                label = f"{name}[{cell}]" if is_array else name
                values.append(f"{label}={self.inputs.column(kind, term)[row]}")
        return f", but has {' '.join(values)}" if values else ""

    def _place(self, numbers: list[int]) -> None:
        known: dict[bytes, tuple[Placed, int]] = {}
        for row, number in enumerate(numbers):
            if (word := self.stream.word(number)) not in known:
                try:
                    placed = operands.checked(self.stream.decoded(number), self.memories)
                    known[word] = placed, operands.cycles_of(self.isa, placed.inst)
                except (*FORMULA_ERRORS, rt.RunError) as error:
                    raise RowFault(row, str(error)) from None
            self.placed[number], self.durations[number] = known[word]


_inputs_in = cache(inputs_in)


@cache
def _energy_of(isa: InstructionSet, kind: int) -> Term:
    assert isa.device is not None
    return energy_of(isa.meanings[list(isa.encodings)[kind]], isa.device.energies)


@cache
def _units_of(isa: InstructionSet) -> Array:
    """The number of the unit for each kind of instruction."""
    return np.array([isa.unit_number(cls) for cls in isa.encodings], np.int32)
