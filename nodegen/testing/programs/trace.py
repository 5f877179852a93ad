"""Follows a program step by step, and notes where each byte of the memories comes from.

It is a guide and no judge: the turns of an assignment all read the memories as they were before it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nodegen.testing.programs.kinds import Instruction, Kind
from nodegen.testing.programs.operands import operand_meaning
from nodegen.testing.programs.turns import Source, Turns
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import FLOAT, Array, DType
from nodegen_toolkit.targets import InstructionSet
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.meanings import Assignment, Meaning, loads_in
from nodegen_toolkit.targets.simulation.shadows import zeros

UNWRITTEN, INTEGER = 0, -1
FLOATS = ("float16", "bfloat16", "float32", "float64")


def computed(dtype: DType) -> Array:
    """The origins of the bytes of an element that an instruction has worked out."""
    if dtype not in FLOAT:
        return np.full(dtype.itemsize, INTEGER)
    return INTEGER - 1 - 8 * FLOATS.index(dtype.name) - np.arange(dtype.itemsize)


class Access(NamedTuple):
    """A load or a target, with a row of `places` for the bytes in each of its `turns`."""

    memory: str
    term: Term
    turns: Turns
    places: Array
    writes: bool


@dataclass(eq=False)
class Step:
    """An instruction whose fields may still change, and what it did when it was last followed."""

    kind: Kind
    fields: dict[str, Any]
    meaning: Meaning = field(init=False)
    accesses: list[Access] = field(default_factory=list)
    sets: dict[tuple[str, int], tuple[Term, Any]] = field(default_factory=dict)
    """For a register and a cell, the formula that it gets and its value."""
    overwritten: list[tuple[Array, Array, Array]] = field(default_factory=list)


class Trace:
    """The memories after the first `done` of the `steps`.

    A byte's origin is UNWRITTEN, one that `computed` gives, or 1 more than the address in `image`
    of which it is a copy. Copies are read from the image, so that can be filled in late.
    """

    def __init__(self, isa: InstructionSet, program: Iterable[Instruction], image: Array) -> None:
        self.steps = [Step(kind, dict(fields)) for kind, fields in program]
        self.isa, self.image, self.done = isa, image, 0
        sizes = {HOST: len(image)} | {name: each.nbytes for name, each in isa.memories.items()}
        self.data = {name: zeros(size, np.uint8, name) for name, size in sizes.items()}
        self.origins = {name: zeros(size, np.int32, name) for name, size in sizes.items()}
        self.origins[HOST] = np.arange(1, len(image) + 1, dtype=np.int32)
        self.largest = 0.0
        """The largest finite float that has been worked out."""

    def advance(self, source: Source | None = None) -> None:
        """Follow the next step. `source` may watch it, and stop it by raising."""
        step = self.steps[self.done]
        step.accesses, step.sets = [], {}
        step.meaning = step.kind.meaning or operand_meaning(
            self.isa, Instruction(step.kind, step.fields), self.data
        )
        turns = Turns(source or self.source(step)._replace(load=self.read))
        for condition, _ in step.meaning.requires:
            turns.source.require(turns, condition)
        for assignment in step.meaning.assignments:
            self._assign(step, Turns(turns.source), assignment)
        for register, cell, value in step.meaning.settings:
            step.sets[register, turns.number(cell)] = value, turns.number(value)
        self.done += 1

    def rewind(self, number: int) -> None:
        """Undo the steps from one on, with any that has been stopped halfway."""
        for step in reversed(self.steps[number:]):
            while step.overwritten:
                array, places, before = step.overwritten.pop()
                array[places] = before
        self.done = min(self.done, number)

    def source(self, step: Step) -> Source:
        """Gives the values in a step's formulas, and notes nothing."""
        return Source(partial(self._input, step), partial(self._peek, step))

    def setter(self, step: Step, register: str, cell: int) -> Step | None:
        """The last step before `step` that sets a register."""
        earlier = self.steps[: self.steps.index(step)]
        return next((each for each in reversed(earlier) if (register, cell) in each.sets), None)

    def elements(self, memory: str, places: Array, dtype: DType) -> Array:
        origins = self.origins[memory][places]
        raw = np.where(
            origins > 0, self.image.take(origins - 1, mode="clip"), self.data[memory][places]
        )
        return raw.view(dtype)[:, 0]

    def touch(self, turns: Turns, term: Term, *, writes: bool) -> Access:
        """Note an access of the step that is being followed."""
        step = self.steps[self.done]
        step.accesses.append(self.access(step, turns, term, writes=writes))
        return step.accesses[-1]

    def read(self, turns: Turns, load: Term) -> Array:
        access = self.touch(turns, load, writes=False)
        return self.elements(access.memory, self._inside(access), load.dtype)

    def access(self, step: Step, turns: Turns, term: Term, *, writes: bool = False) -> Access:
        places = turns.column(term.arguments[0])[:, None] + np.arange(term.dtype.itemsize)
        return Access(step.meaning.memory_of(term), term, turns, places, writes)

    def _inside(self, access: Access) -> Array:
        return access.places % len(self.data[access.memory])

    def _peek(self, step: Step, turns: Turns, load: Term) -> Array:
        access = self.access(step, turns, load)
        return self.elements(access.memory, self._inside(access), load.dtype)

    def _input(self, step: Step, term: Term) -> Any:
        source, name, cell = step.meaning.inputs[term.detail]
        if source == "field":
            return step.fields.get(name, 0)
        setter = self.setter(step, name, cell)
        return setter is not None and (source == "is_set" or setter.sets[name, cell][1])

    def _assign(self, step: Step, turns: Turns, assignment: Assignment) -> None:
        loops, entry, target, value = assignment
        for counter in (*loops, *entry):
            turns, _ = turns.looped(counter)
        turns.rows = np.arange(len(turns.rows))
        if target is None or not len(turns.rows):
            turns.column(value)
            return
        written, count = self.touch(turns, target, writes=True), len(step.accesses)
        origins = np.tile(computed(target.dtype), (len(turns.rows), 1))
        if value.kind == "scratch":
            origins[:], values = UNWRITTEN, np.zeros(len(turns.rows), target.dtype)
        else:
            values = turns.column(value)
        for read in step.accesses[count:]:
            if read.term in copied_by(value):
                origins[read.turns.rows] = self.origins[read.memory][self._inside(read)]
        if target.dtype in FLOAT and not copied_by(value):
            sizes = np.abs(values.astype(float))
            self.largest = sizes.max(initial=self.largest, where=np.isfinite(sizes))
        places, raw = self._inside(written), values.view(np.uint8).reshape(origins.shape)
        for array, new in (
            (self.data[written.memory], raw),
            (self.origins[written.memory], origins),
        ):
            step.overwritten.append((array, places, array[places]))
            array[places] = new


@cache
def copied_by(value: Term) -> set[Term]:
    """The loads whose bytes a value passes on unchanged, without looking at them."""
    copied, others, stack = set(), [], [value]
    while stack:
        term = stack.pop()
        is_wide = term.dtype.kind in "iu" and term.dtype.itemsize >= value.dtype.itemsize
        if term.kind == "choose":
            others.append(term.arguments[0])
            stack += term.arguments[1:]
        elif term.kind == "cast" and is_wide and term.arguments[0].dtype.kind in "iu":
            stack += term.arguments
        elif term.kind == "load" and term.dtype.itemsize == value.dtype.itemsize:
            copied.add(term)
            others += term.arguments
        else:
            others.append(term)
    return copied.difference(loads_in(others))
