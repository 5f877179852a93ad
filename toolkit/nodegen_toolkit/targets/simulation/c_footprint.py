"""Writes the C that makes an assignment's checks beforehand, so that its own loops need none.

Each access gets loops of its own: only those that its address or its conditions depend on. A loop
along consecutive bytes becomes one range.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple, TypeAlias

from nodegen_runtime.formulas.terms import TRUTH, Linear, Term, Terms, linear
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_toolkit.targets.meanings import Assignment, Meaning, without_checks
from nodegen_toolkit.targets.simulation.c_writer import MemoryWriter, Toucher, step_along

_Context: TypeAlias = tuple[Term, ...]
"""The counters and the conditions around a term, outermost first."""


class _Check(NamedTuple):
    """A load or a "require", where it stands."""

    term: Term
    context: _Context


def can_check_beforehand(meaning: Meaning, assignment: Assignment) -> bool:
    """False if what an assignment writes may change which bytes it goes on to touch."""
    if assignment.target is None:
        return True
    checks = [*_checks(meaning.terms, assignment), _Check(assignment.target, ())]
    deciding = {part for each in checks for part in (each.term.arguments[0], *each.context)}
    loads = [term for part in deciding for term in part.walk() if term.kind == "load"]
    return meaning.memory_of(assignment.target) not in map(meaning.memory_of, loads)


def _checks(terms: Terms, assignment: Assignment) -> Iterator[_Check]:
    """All that an assignment checks, each after what it is worked out from."""
    seen: defaultdict[Term, list[_Context]] = defaultdict(list)

    def within(term: Term, context: _Context) -> Iterator[_Check]:
        if term.kind == "counter" or any(context[: len(each)] == each for each in seen[term]):
            return
        seen[term].append(context)
        if term.kind == "choose":
            condition, then, otherwise = term.arguments
            yield from within(condition, context)
            yield from within(then, (*context, condition))
            yield from within(otherwise, (*context, terms.apply("logical_not", condition)))
        elif term.kind in REDUCTIONS:
            counter, element = term.arguments
            yield from within(counter.arguments[0], context)
            yield from within(element, (*context, counter))
        else:
            for argument in term.arguments:
                yield from within(argument, context)
        if term.kind in ("load", "require"):
            yield _Check(term, context)

    counters = (*assignment.loops, *assignment.entry)
    for depth, counter in enumerate(counters):
        yield from within(counter.arguments[0], counters[:depth])
    for root in (assignment.value, *(assignment.target.arguments if assignment.target else ())):
        yield from within(root, counters)


class FootprintWriter:
    """Writes statements that return 1 if a check fails, and else note all the accesses.

    With `needs_apart`, they also return 1 if what is written may overlap what other turns read.
    """

    def __init__(self, writer: MemoryWriter, meaning: Meaning, touch: Toucher) -> None:
        self._writer, self._meaning, self._touch = writer, meaning, touch

    def write(self, assignment: Assignment, *, needs_apart: bool) -> None:
        writer, target, memory_of = self._writer, assignment.target, self._meaning.memory_of
        if needs_apart:
            writer.line("struct range reading = NO_RANGE, writing = NO_RANGE;")
        for term, context in _checks(self._meaning.terms, assignment):
            if term.kind == "require":
                self._require(term, context)
            else:
                is_near = target not in (None, term) and memory_of(term) == memory_of(
                    target or term
                )
                self._access(term, context, "reading" if needs_apart and is_near else "")
        if target is not None:
            context = (*assignment.loops, *assignment.entry)
            self._access(target, context, "writing" if needs_apart else "", writes=True)
        if needs_apart:
            writer.line("if (reading.start < writing.end && writing.start < reading.end) return 1;")

    def _plain(self, term: Term) -> Term:
        return without_checks(self._meaning.terms, term)

    def _require(self, term: Term, context: _Context) -> None:
        condition, steps = self._plain(term.arguments[0]), list(map(self._plain, context))
        with ExitStack() as blocks:
            self._enter(blocks, steps, condition.counters)
            self._writer.line(f"wrong |= !{self._writer.value(condition)};")
        self._writer.line("if (wrong) return 1;")

    def _access(self, load: Term, context: _Context, hull: str, *, writes: bool = False) -> None:
        writer, steps = self._writer, list(map(self._plain, context))
        address, size, last = _in_ranges(linear(self._plain(load.arguments[0])), load, steps)
        flush = f"if (run.start != run.end && {self._touch(load, writes)}"
        flush += "(s, run.start, run.end - run.start)) return 1;"
        writer.line("run = (struct range){0, 0};")
        with ExitStack() as blocks:
            self._enter(blocks, steps, frozenset().union(*(e.counters for e in address.factors)))
            length = f"least({writer.value(last.arguments[0])}, LONGEST) * " if last else ""
            writer.line(f"const long at = {writer.position(address)};")
            writer.line(f"if (at != run.end) {{ {flush} run.start = at; }}")
            writer.line(f"run.end = at + {length}{size};")
            if hull:
                writer.line(f"{hull} = spanning({hull}, run);")
        writer.line(flush)

    def _enter(self, blocks: ExitStack, steps: list[Term], needed: frozenset[Term]) -> None:
        """Open the loops that are `needed`. Each other one only has to turn at all."""
        writer, needed = self._writer, needed | _tied(steps)
        blocks.enter_context(writer.block(""))
        for step in steps:
            if step in needed:
                blocks.enter_context(writer.loop(step))
            elif step.dtype == TRUTH:
                blocks.enter_context(writer.block(f"if ({writer.value(step)})"))
            else:
                blocks.enter_context(writer.block(f"if ({writer.value(step.arguments[0])} > 0)"))


def _tied(steps: list[Term]) -> frozenset[Term]:
    """The counters that a condition, or the length of another loop, depends on."""
    parts = [step if step.dtype == TRUTH else step.arguments[0] for step in steps]
    return frozenset().union(*(part.counters for part in parts))


def _in_ranges(address: Linear, load: Term, steps: list[Term]) -> tuple[Linear, int, Term | None]:
    """Take the loops along consecutive bytes out of an address.

    Returns where a range starts, and its size. If a counter follows, the range has one such size
    for each of its turns.
    """
    size, free = load.dtype.itemsize, [each for each in steps if each not in _tied(steps)]
    while counter := next((e for e in free if step_along(address, e) == size), None):
        address = address.plus(Linear(0, {counter: 1}), -size)
        if not 0 < (counter.length or 0) * size <= 1 << 19:
            return address, size, counter
        size *= counter.length or 1
    return address, size, None
