"""Writes an assignment as the bodies of C functions: a fast one, and one that checks as it goes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from nodegen_runtime.formulas.terms import TRUTH, Term, Terms, linear
from nodegen_runtime.primitives import CONDITIONALS
from nodegen_toolkit.c_backend.formulas.expressions import ctype
from nodegen_toolkit.c_backend.planners.statements import Lanes
from nodegen_toolkit.targets.meanings import (
    Assignment,
    Meaning,
    inputs_in,
    replaced,
    without_checks,
)
from nodegen_toolkit.targets.simulation.c_footprint import FootprintWriter, can_check_beforehand
from nodegen_toolkit.targets.simulation.c_writer import (
    CheckingWriter,
    MemoryWriter,
    Toucher,
    step_along,
)
from nodegen_toolkit.targets.simulation.narrowing import narrowed

_LANES = 16
_MOST_FORKS = 3
"""Conditions on fields are tested outside the loops, which are written once for each outcome."""


class Functions(NamedTuple):
    """The C for one assignment, as lines that read its `parameters`.

    `checks` returns 1 if the `fast` lines may not run, and the `careful` ones must. Those alone are
    there if the checks cannot be made beforehand.
    """

    parameters: tuple[str, ...]
    checks: tuple[str, ...]
    fast: tuple[str, ...]
    careful: tuple[str, ...]


class AssignmentWriter:
    """Has the `functions` of an assignment, their `inputs`, and the `problems` that they report."""

    def __init__(
        self, meaning: Meaning, assignment: Assignment, memories: Mapping[str, int], touch: Toucher
    ) -> None:
        self._meaning, self._memories, self._terms = meaning, memories, meaning.terms
        roots = [*assignment.loops, assignment.value, *filter(None, [assignment.target])]
        self.inputs = inputs_in(*roots)
        careful = CheckingWriter(meaning, self.inputs, memories, touch)
        with ExitStack() as loops:
            self._open(loops, careful, assignment.loops)
            self._store(careful, assignment)
        self.problems = careful.problems
        checks, fast, self._needs_apart = self._writer(), self._writer(), False
        if can_check_beforehand(meaning, assignment):
            if assignment.target is not None:
                plain = assignment.changed(self._plain)
                fast = self._writer(has_guarded_loads=_has_guarded_loads(plain.value))
                self._forked(fast, plain, _MOST_FORKS)
            FootprintWriter(checks, meaning, touch).write(assignment, needs_apart=self._needs_apart)
        parameters = tuple(ctype(each.dtype) for each in self.inputs)
        self.functions = Functions(parameters, *(tuple(e.lines) for e in (checks, fast, careful)))

    def _writer(self, *, has_guarded_loads: bool = False) -> MemoryWriter:
        return MemoryWriter(
            self._meaning, self.inputs, self._memories, has_guarded_loads=has_guarded_loads
        )

    def _plain(self, term: Term) -> Term:
        terms = self._terms
        return narrowed(terms, _guards_outside(terms, without_checks(terms, term)))

    def _open(self, loops: ExitStack, writer: MemoryWriter, counters: Sequence[Term]) -> None:
        for counter in counters:
            loops.enter_context(writer.loop(counter))

    def _forked(self, writer: MemoryWriter, assignment: Assignment, forks: int) -> None:
        """Write the loops for each outcome of the conditions that would keep them from vectors."""
        value = assignment.value
        tests = [each.arguments[0] for each in value.walk() if each.kind in CONDITIONALS]
        test = next((each for each in tests if not each.counters and not each.has("load")), None)
        if test is None or not forks or not (value.height or assignment.entry):
            self._nest(writer, assignment)
            return
        for heading, outcome in ((f"if ({writer.value(test)})", True), ("else", False)):
            with writer.block(heading):
                settled = {test: self._terms.constant(outcome, TRUTH)}
                settle = partial(replaced, self._terms, changes=settled)
                self._forked(writer, assignment.changed(settle), forks - 1)

    def _nest(self, writer: MemoryWriter, assignment: Assignment) -> None:
        loops, entry, target, value = assignment
        assert target is not None
        is_row = (
            loops and step_along(linear(target.arguments[0]), loops[-1]) == target.dtype.itemsize
        )
        has_lanes = is_row and any(writer.goes_by_lanes(e, loops[-1]) for e in value.walk())
        with ExitStack() as blocks:
            if entry or not has_lanes:
                self._open(blocks, writer, loops)
                self._store(writer, assignment)
                return
            self._needs_apart = True
            self._open(blocks, writer, loops[:-1])
            length = writer.value(loops[-1].arguments[0])
            writer.line("long start = 0;")
            with writer.block(f"for (; start + {_LANES} <= {length}; start += {_LANES})"):
                self._store_lanes(writer, target, value, Lanes(loops[-1], _LANES))
            with writer.block(f"if (start < {length})"):
                rest = Lanes(loops[-1], _LANES, end=f"({length} - start)")
                self._store_lanes(writer, target, value, rest)

    def _store_lanes(self, writer: MemoryWriter, target: Term, value: Term, lanes: Lanes) -> None:
        writer.prepare(value, lanes)
        with writer.each_lane(lanes):
            stored = writer.value(value)
            writer.line(f"{writer.element(target.detail, target.arguments)} = {stored};")

    def _store(self, writer: MemoryWriter, assignment: Assignment) -> None:
        """Write one turn of the loops. An entry is worked out whole before it is stored."""
        _, entry, target, value = assignment
        if target is None:
            writer.value(value)
        elif not entry:
            stored = writer.value(value)
            writer.line(f"{_place(writer, target)} = {stored};")
        else:
            self._store_entry(writer, entry, target, value)

    def _store_entry(
        self, writer: MemoryWriter, entry: Sequence[Term], target: Term, value: Term
    ) -> None:
        shape = [each.length or 0 for each in entry]
        writer.line(f"{ctype(target.dtype)} entry{''.join(f'[{size}]' for size in shape)};")
        is_careful = isinstance(writer, CheckingWriter)
        if not is_careful and math.prod(shape) > 1:
            for part in linear(target.arguments[0]).factors:
                if part.counters.isdisjoint(entry):
                    writer.value(part)
        with ExitStack() as loops:
            self._open(loops, writer, entry[:-1])
            lanes = Lanes(entry[-1], shape[-1])
            loops.enter_context(writer.block(""))
            writer.line("const long start = 0;")
            if not is_careful:
                writer.prepare(value, lanes)
            loops.enter_context(writer.each_lane(lanes))
            stored = writer.value(value)
            writer.line(f"{_in_entry(writer, entry)} = {stored};")
        with ExitStack() as loops:
            self._open(loops, writer, entry)
            writer.line(f"{_place(writer, target)} = {_in_entry(writer, entry)};")


def _place(writer: MemoryWriter, target: Term) -> str:
    if isinstance(writer, CheckingWriter):
        return writer.checked_element(target, writes=True)
    return writer.element(target.detail, target.arguments)


def _in_entry(writer: MemoryWriter, entry: Sequence[Term]) -> str:
    return "entry" + "".join(f"[{writer.value(counter)}]" for counter in entry)


def _guards_outside(terms: Terms, root: Term) -> Term:
    """The term with each sum of `x if test else 0` under its test, if the loop cannot change it."""

    def moved(term: Term, arguments: list[Term]) -> Term:
        if term.kind == "sum" and arguments[1].kind == "choose":
            test, then, otherwise = arguments[1].arguments
            if arguments[0] not in test.counters and not test.has("load") and otherwise.number == 0:
                zero = terms.constant(0, term.dtype)
                return terms.choose(test, moved(term, [arguments[0], then]), zero)
        return terms.remade(term, arguments)

    return root.rebuilt(moved)


def _has_guarded_loads(value: Term) -> bool:
    """Whether a load stands under a condition that changes within the loops."""
    choices = [each.arguments for each in value.walk() if each.kind == "choose"]
    return any(test.counters and (a.has("load") or b.has("load")) for test, a, b in choices)
