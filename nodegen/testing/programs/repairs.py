"""Adds instructions to a program, and repairs what is wrong with them until they can run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import NoReturn

import numpy as np

from nodegen.testing.programs.kinds import Instruction, Kind, nearest
from nodegen.testing.programs.operands import NoInstruction, try_kernel
from nodegen.testing.programs.portability import SHIFTS
from nodegen.testing.programs.steering import Steering
from nodegen.testing.programs.trace import UNWRITTEN, Access, Step, Trace, computed, copied_by
from nodegen.testing.programs.turns import Turns
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import FLOAT, Array
from nodegen_toolkit.targets import InstructionSet
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.meanings import inputs_in, loads_in

_MOST_REPAIRS, _MOST_STEPS = 400, 60
_REACH = 1024
"""How many elements one step is asked to read or write for another."""


class Stuck(Exception):
    """The repairs lead to no valid program."""


class _Changed(Exception):
    """A repair has been made, so the step must be followed again."""


@dataclass
class Aim:
    """What a new step is for: to read or write some `places` of a `memory`, or nothing special."""

    memory: str | None = None
    places: Array = field(default_factory=lambda: np.zeros(0, int))
    writes: bool = False
    is_plain: bool = False
    """Whether its fields are 0 unless they need another value."""
    may_idle: bool = False
    """Whether a loop may have no turns."""
    load: Term | None = None
    """The one that is to read the places. Without it, the first access to the memory is meant."""
    patience: int = 8
    placed: set[object] = field(default_factory=set)
    """The accesses that have been given an address."""
    clip: Term | None = None
    """A minimum or a maximum in which one element is to lie just past the limit."""
    clip_patience: int = 12


class Draft(Trace):
    """A program that grows from a valid `start`, out of some `kinds` of instruction.

    No step has more than about `most_turns`, besides those of loops with a fixed length. In a plain
    draft, all steps are plain.
    """

    def __init__(
        self,
        isa: InstructionSet,
        start: Sequence[Instruction],
        image: Array,
        kinds: Sequence[Kind],
        rng: Random,
        most_turns: int,
        *,
        is_plain: bool,
    ) -> None:
        super().__init__(isa, start, image)
        self.kinds, self._rng, self._most_turns, self.is_plain = kinds, rng, most_turns, is_plain
        self._is_drawn, self._repairs = np.zeros(len(image), bool), 0
        self._steering = Steering(self, rng, self._is_drawn, self._add_setter, is_plain=is_plain)
        self._aims: dict[Step, Aim] = {}
        self._generator = np.random.default_rng(rng.getrandbits(32))
        self._bits, self._exponent = rng.choice([4, 7, 10, 16, 64]), rng.choice([-5, -5, -8, -13])
        while self.done < len(self.steps):
            self.advance()

    def add(self, kind: Kind, aim: Aim) -> Step:
        """Append a step, after any others that it needs. Raises Stuck if that fails."""
        added = self._insert(len(self.steps), kind, aim)
        while self.done < len(self.steps):
            step = self.steps[self.done]
            source = self.source(step)._replace(load=self.read)
            if step in self._aims:
                source = source._replace(
                    before_loop=self._check_loop,
                    require=self._check,
                    one_sided=self._check_side,
                    before_primitive=self._check_data,
                )
            try:
                self.advance(source)
                if step.kind.meaning is None and step in self._aims:
                    try_kernel(self.isa, Instruction(step.kind, step.fields), self.image)
            except NoInstruction:
                self._redraw(step)
                self._repairs += 1
            except _Changed:
                self.rewind(self.done)
                self._repairs += 1
            if self._repairs > _MOST_REPAIRS or len(self.steps) > _MOST_STEPS:
                raise Stuck
        return added

    def setter(self, step: Step, register: str, cell: int) -> Step | None:
        """New steps take no register from the start, which they could not change."""
        setter = super().setter(step, register, cell)
        return setter if (setter in self._aims) == (step in self._aims) else None

    # New steps

    def _insert(self, number: int, kind: Kind, aim: Aim) -> Step:
        self.rewind(number)
        step = Step(kind, {})
        self.steps.insert(number, step)
        self._aims[step] = aim
        aim.is_plain |= self.is_plain
        if (meaning := kind.meaning) and not aim.writes:
            loads = [load for _, load, writes in meaning.accesses() if not writes]
            aim.load = self._rng.choice(
                [e for e in loads if meaning.memory_of(e) == aim.memory] or [None]
            )
        if not aim.is_plain and (clips := _clips(kind)) and self._rng.random() < 0.7:
            aim.clip = self._rng.choice(clips)
        self._redraw(step)
        return step

    def _redraw(self, step: Step) -> None:
        kind, aim, rng = step.kind, self._aims[step], self._rng
        step.fields = kind.random_fields(rng, is_plain=aim.is_plain and bool(kind.meaning))
        aim.placed.clear()
        self.rewind(self.steps.index(step))
        cls = kind.encoding.instruction
        for coding, operand in zip(kind.encoding.operands, cls.operand_fields, strict=False):
            if isinstance(coding.address, str) and coding.address in kind.fields:
                address = rng.randrange(len(self.data[operand.memories[0] or HOST])) // 64 * 64
                step.fields[coding.address] = nearest(kind.fields[coding.address], address)

    def _add_setter(self, step: Step, register: str, cell: int) -> bool:
        """Put in a step that sets a register before one that reads it."""
        ways = [
            (kind, kind.meaning, setting)
            for kind in self.kinds
            if kind.meaning
            for setting in kind.meaning.settings
            if setting.register == register and setting.cell.number in (None, cell)
        ]
        if not ways:
            raise Stuck
        # One that sets many registers leaves more to choose, and one that reads needs more.
        weights = [len(kind.writes) ** 2 / (1 + len(kind.reads)) ** 2 for kind, _, _ in ways]
        ((kind, meaning, setting),) = self._rng.choices(ways, weights)
        setter = self._insert(self.steps.index(step), kind, Aim())
        setter.meaning = meaning
        self._steering.steer(setter, Turns(self.source(setter)), setting.cell, cell)
        return True

    def _add_writer(self, access: Access, missing: Array) -> NoReturn:
        """Put in a step that writes the first of some bytes, and those that lie near."""
        first, origins = missing.min(), self.origins[access.memory]
        reach = _REACH * access.term.dtype.itemsize
        places = np.arange(first, missing[missing < first + reach].max() + 1)
        is_needed = (origins[places] == UNWRITTEN) | np.isin(places, missing, kind="table")
        kinds = [kind for kind in self.kinds if access.memory in kind.writes]
        if not kinds:
            raise Stuck
        weights = [1 if kind.reads & self.isa.memories.keys() else 30 for kind in kinds]
        aim = Aim(access.memory, places[np.logical_and.accumulate(is_needed)], writes=True)
        aim.is_plain = self._rng.random() < 0.6
        self._insert(self.done, self._rng.choices(kinds, weights)[0], aim)
        raise _Changed

    # Repairs

    def _try(self, turns: Turns, row: int, term: Term, wanted: object) -> None:
        """Raise _Changed if a term can be steered to a value in one of some turns."""
        step = self.steps[self.done]
        turn = Turns(self.source(step)).taken([0], turns.taken([row]).counters)
        if self._steering.steer(step, turn, term, wanted):
            raise _Changed

    def _force(self, turns: Turns, row: int, term: Term, wanted: object) -> NoReturn:
        """Steer a term, or else draw again something that it depends on."""
        if self._rng.random() < 0.9 or (self.is_plain and self._repairs < _MOST_REPAIRS // 2):
            self._try(turns, row, term, wanted)
        step = self.steps[self.done]
        inputs = [step.meaning.inputs[each.detail] for each in inputs_in(term)]
        if not inputs:
            raise Stuck
        source, name, cell = self._rng.choice(inputs)
        if source != "field":
            self._add_setter(step, name, cell)
        elif name in step.fields:
            step.fields[name] = step.kind.draw(name, self._rng)
        raise _Changed

    def _cut(self, turns: Turns, row: int) -> None:
        """Raise _Changed if some loop can be made to end before a turn."""
        for counter, values in turns.counters.items():
            if values[row]:
                self._try(turns, row, counter.arguments[0], int(values[row]))

    def _check(self, turns: Turns, condition: Term) -> None:
        if not (holds := turns.value(condition)).all():
            self._force(turns, int(holds.argmin()), condition, True)

    def _check_loop(self, turns: Turns, counter: Term, lengths: Array) -> None:
        step, rng = self.steps[self.done], self._rng
        if step.kind.meaning is None and not 0 < lengths.sum() <= 4 * self._most_turns:
            raise NoInstruction
        if counter.length is not None or not len(lengths):
            return
        aim, short = self._aims[step], 1 if self.is_plain else rng.randint(1, 4)
        if not lengths.any() and not aim.may_idle and aim.patience:
            aim.patience -= rng.random() < 0.3
            self._try(turns, 0, counter.arguments[0], short)
        fixed = math.prod(each.length or 1 for each in turns.counters)
        if lengths.sum(dtype=float) > self._most_turns * fixed:
            spans = {e: values.max() for e, values in turns.counters.items() if e.length is None}
            spans[counter] = lengths.max()
            longest = max(spans, key=spans.__getitem__)
            self._force(turns, int(lengths.argmax()), longest.arguments[0], short)

    def touch(self, turns: Turns, term: Term, *, writes: bool) -> Access:
        step, access = self.steps[self.done], super().touch(turns, term, writes=writes)
        if step in self._aims:
            self._place(access, self._aims[step])
            self._check_inside(access)
        if not writes:
            self._check_read(step, access)
        return access

    def _place(self, access: Access, aim: Aim) -> None:
        """Give an access the address that its step is for, or a random one.

        A kernel's operands have random addresses already, but its inputs may do better.
        """
        step, (memory, term, turns, _, writes) = self.steps[self.done], access
        key = term if step.kind.meaning else (term.detail, writes)
        is_new = key not in aim.placed
        aim.placed.add(key)
        is_first = sum((e.memory, e.writes) == (memory, writes) for e in step.accesses) == 1
        is_meant = term is aim.load if aim.load else is_first
        if (memory, writes) == (aim.memory, aim.writes) and is_meant:
            self._cover(access, aim)
        elif (is_new and step.kind.meaning) or (is_new and not writes and memory != HOST):
            self._try(turns, 0, term.arguments[0], self._address(access))

    def _address(self, access: Access) -> int:
        """A random address, which is often one that a step has written."""
        rng, size = self._rng, len(self.data[access.memory])
        accesses = [each for step in self.steps[: self.done] for each in step.accesses]
        written = [e.places for e in accesses if e.writes and e.memory == access.memory]
        if written and rng.random() < (0.03 if access.memory == HOST else 0.5):
            return int(rng.choice(written).min())
        room = max(size - max(int(np.ptp(access.places)), 0), 1)
        address = rng.choices([rng.randrange(room), room - 1, 0], [18, *[not self.is_plain] * 2])[0]
        return address - address % rng.choice([1, 16, 16])

    def _cover(self, access: Access, aim: Aim) -> None:
        """Move an access to the places of an aim, and lengthen its loops to take in more."""
        step, turns, address = self.steps[self.done], access.turns, access.term.arguments[0]
        missed = aim.places[~np.isin(aim.places, access.places)] if aim.patience else aim.places[:0]
        if not len(missed):
            return
        aim.patience -= 1
        if missed[0] == aim.places[0]:
            self._try(turns, 0, address, int(missed[0]))
        for counter in reversed([each for each in turns.counters if each.length is None]):
            longer = turns.taken(np.zeros(_REACH, int), {counter: np.arange(_REACH)})
            addresses = (
                Turns(self.source(step)).taken(longer.rows * 0, longer.counters).column(address)
            )
            hits = missed.take(missed.searchsorted(addresses), mode="clip") == addresses
            if hits.any():
                length = hits.argmax() + np.append(hits[hits.argmax() :], False).argmin()
                self._try(turns, 0, counter.arguments[0], int(length))
        if step.kind.meaning is None and 2 * len(missed) > len(aim.places):
            raise NoInstruction
        aim.patience *= bool(missed[0] == aim.places[0])

    def _check_side(self, turns: Turns, choice: Term) -> None:
        """Take the other side of a condition if only that reads what a step is meant to."""
        step, (test, *sides) = self.steps[self.done], choice.arguments
        aim, holds = self._aims[step], turns.number(test)
        skipped = _loads_of(sides[holds]) - _loads_of(sides[not holds])
        # A plain step shows little unless it reads each memory that it takes its inputs from.
        inputs = step.kind.reads - step.kind.writes - {each.memory for each in step.accesses}
        is_input = any(step.meaning.memory_of(each) in inputs for each in skipped)
        is_meant = aim.load in skipped and not self.is_plain
        if aim.patience and (is_meant or (aim.is_plain and is_input)):
            aim.patience -= self._rng.random() < 0.3
            self._try(turns, 0, test, not holds)

    def _check_data(self, turns: Turns, term: Term) -> None:
        """See that the results of a step tell something about the elements that it reads."""
        aim = self._aims[self.steps[self.done]]
        if term is aim.clip and aim.clip_patience:
            self._pass_limit(turns, term, aim)
        elif term.kind == "mul" and aim.is_plain and aim.patience:
            elements, factor = _elements_first(term)
            if elements.has("load") and not factor.has("load") and not turns.value(factor).any():
                aim.patience -= 1
                self._try(turns, 0, factor, 1)

    def _pass_limit(self, turns: Turns, clip: Term, aim: Aim) -> None:
        """Bring an element just past a limit, where hardware is often off by one.

        That also puts others near it. With random scales nearly all would be 0, or be clipped.
        """
        aim.clip_patience -= 1
        value, limit = _elements_first(clip)
        wanted = turns.number(limit) + (1 if clip.kind == "minimum" else -1)
        if turns.number(value) != wanted:
            self._try(turns, 0, value, wanted)
            # A factor may be too coarse until the product is shifted further.
            if counts := [each.arguments[1] for each in value.walk() if each.kind in SHIFTS]:
                self._try(turns, 0, self._rng.choice(counts), self._rng.randrange(48))
        aim.clip = None

    def _check_inside(self, access: Access) -> None:
        places, size = access.places, len(self.data[access.memory])
        if places.min() < 0 or places.max() >= size:
            row = int(((places < 0) | (places >= size)).any(axis=1).argmax())
            if self._rng.random() < 0.2:
                self._cut(access.turns, row)
            self._force(access.turns, row, access.term.arguments[0], self._rng.randrange(size))

    def _check_read(self, step: Step, access: Access) -> None:
        """Draw the elements that are read for the first time, and see that all are fit to use."""
        memory, load, turns, places, _ = access
        origins = self.origins[memory][places]
        is_bad = (origins == UNWRITTEN).any(axis=1)
        is_copy = any(
            load in copied_by(each.value) for each in step.meaning.assignments if each.target
        )
        if not is_copy and not is_bad.any():
            is_fresh = ((origins > 0) & ~self._is_drawn.take(origins - 1, mode="clip")).all(axis=1)
            if step in self._aims and is_fresh.any():
                self._draw_elements(step.kind, load, origins[is_fresh] - 1)
            self._is_drawn[origins[origins > 0] - 1] = True
            if load.dtype in FLOAT and step.kind.meaning:
                sizes = np.abs(self.elements(memory, places, load.dtype).astype(float))
                is_usual = (sizes == 0) | (sizes > 2**-14) & (sizes < 2**10)
                is_whole = (origins == computed(load.dtype)).all(axis=1)
                is_bad = ~(is_whole | is_usual & (origins >= -1).all(axis=1))
        if is_bad.any() and step in self._aims:
            row, aim = int(is_bad.argmax()), self._aims[step]
            # A step that reads another's results must not have them overwritten first.
            if self._rng.random() < (0.8 if aim.memory == memory else 0.15):
                aim.patience *= aim.memory != memory
                self._cut(turns, row)
            self._add_writer(access, places[is_bad].ravel())

    def _draw_elements(self, kind: Kind, load: Term, addresses: Array) -> None:
        """Fill some elements of the image. The image starts as random bytes, which suit tables."""
        dtype, count, integers = load.dtype, len(addresses), self._generator.integers
        if dtype in FLOAT:
            # Sums of these and of their products are exact, in whatever order they are added.
            values: Array = integers(-255 * (self._bits != 7), 256, count) * 2.0**self._exponent
        elif load in _small_loads(kind) and self._rng.random() < 0.8:
            values = integers(-7 * (dtype.kind == "i" and load not in _indices(kind)), 8, count)
        elif dtype.kind == "i" and 8 < 8 * dtype.itemsize > self._bits:
            values = integers(-(1 << self._bits), 1 << self._bits, count)
        elif dtype.kind == "b":
            values = integers(0, 2, count)
        else:
            return
        self.image[addresses] = values.astype(dtype).view(np.uint8).reshape(addresses.shape)


@cache
def _clips(kind: Kind) -> list[Term]:
    """The minima and maxima of integers that depend on elements."""
    values = [each.value for each in kind.meaning.assignments] if kind.meaning else []
    terms = (term for value in values for term in value.walk())
    clips = (each for each in terms if each.kind in ("minimum", "maximum"))
    return [each for each in clips if each.dtype not in FLOAT and each.has("load")]


def _elements_first(term: Term) -> list[Term]:
    """The arguments of a term, with those that depend on elements first."""
    return sorted(term.arguments, key=lambda each: not each.has("load"))


@cache
def _indices(kind: Kind) -> set[Term]:
    """The loads that are part of an address, other than a table's entries."""
    targets = [e.target for e in kind.meaning.assignments if e.target] if kind.meaning else []
    terms = [*kind.terms, *(term for target in targets for term in target.walk())]
    tables = loads_in(each for each in terms if each.kind == "bitwise_and")
    return loads_in(e.arguments[0] for e in terms if e.kind == "load") - tables


@cache
def _small_loads(kind: Kind) -> set[Term]:
    """Those, and the loads that say how far to shift."""
    counts = loads_in(each.arguments[1] for each in kind.terms if each.kind in SHIFTS)
    return _indices(kind) | counts - loads_in(load.arguments[0] for load in counts)


@cache
def _loads_of(term: Term) -> set[Term]:
    return set(loads_in([term]))
