"""Writes the C that makes an assignment's checks beforehand, so that its own loops need none.

Each access gets loops of its own: only those that its conditions depend on, or along which its
address moves unevenly. The others are the axes of a box, which is touched as a few ranges of bytes.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple, TypeAlias

from nodegen_runtime.formulas.terms import TRUTH, Term, Terms
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.meanings import Assignment, Meaning, loads_in, replaced, without_checks
from nodegen_toolkit.targets.simulation.c_writer import MemoryWriter, Toucher

_Context: TypeAlias = tuple[Term, ...]
"""The counters and the conditions around a term, outermost first."""


class _Check(NamedTuple):
    """A load or a "require", where it stands."""

    term: Term
    context: _Context


class _Box(NamedTuple):
    """Ranges of `size` bytes, from `start` on. Each of the `axes` has a count and a step."""

    start: Term
    size: int
    axes: list[tuple[Term, Term]]

    @property
    def counters(self) -> frozenset[Term]:
        return self.start.counters.union(*(step.counters for _, step in self.axes))


def can_check_beforehand(meaning: Meaning, assignment: Assignment) -> bool:
    """False if what an assignment writes may change which bytes it goes on to touch."""
    if assignment.target is None:
        return True
    return meaning.memory_of(assignment.target) not in _steering(meaning, assignment)


@cache
def is_steered_by_data(isa: InstructionSet) -> bool:
    """Whether the contents of a memory may change what some instruction touches or checks."""
    return any(_steering(each, e) for each in isa.meanings.values() for e in each.assignments)


def _steering(meaning: Meaning, assignment: Assignment) -> set[str]:
    """The memories from which an assignment's addresses and checks are worked out."""
    checks = list(_checks(meaning.terms, assignment))
    checks += [_Check(assignment.target, ())] if assignment.target else []
    deciding = {part for each in checks for part in (each.term.arguments[0], *each.context)}
    return set(map(meaning.memory_of, loads_in(deciding)))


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
        box = _box(self._meaning.terms, self._plain(load.arguments[0]), load.dtype.itemsize, steps)
        touch = self._touch(load, writes)
        flush = f"if (run.start != run.end && {touch}(s, run.start, run.end - run.start)) return 1;"
        writer.line("run = (struct range){0, 0};")
        with ExitStack() as blocks:
            self._enter(blocks, _outermost(box.counters, steps), box.counters)
            writer.line(f"const long at = {writer.value(box.start)};")
            if not box.axes:
                writer.line(f"if (at != run.end) {{ {flush} run.start = at; }}")
                writer.line(f"run.end = at + {box.size};")
                if hull:
                    writer.line(f"{hull} = spanning({hull}, run);")
            else:
                self._touch_box(box, touch, f"&{hull}" if hull else "0")
        if not box.axes:
            writer.line(flush)

    def _touch_box(self, box: _Box, touch: str, hull: str) -> None:
        """Touch a box, unless it is the one that was touched last, which `run` remembers."""
        writer = self._writer
        axes = [f"{{{writer.value(count)}, {writer.value(step)}}}" for count, step in box.axes]
        is_rigid = not any(part.counters for axis in box.axes for part in axis)
        with writer.block("if (!run.end || at != run.start)" if is_rigid else ""):
            writer.line(f"struct axis axes[] = {{{', '.join(axes)}}};")
            arguments = f"s, {touch}, at, {box.size}, axes, {len(axes)}, {hull}"
            writer.line(f"if (touch_box({arguments})) return 1;")
            writer.line("run = (struct range){at, 1};")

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


def _box(terms: Terms, address: Term, size: int, steps: list[Term]) -> _Box:
    """Take out of an address the loops along which it moves evenly, if nothing else needs them."""
    axes: list[tuple[Term, Term]] = []
    tied = _tied(steps)
    for counter in reversed([each for each in steps if each.kind == "counter"]):
        step = _step(terms, address, counter) if counter not in tied else None
        if step is not None and counter in address.counters:
            axes.append((counter.arguments[0], step))
            address = replaced(terms, address, {counter: terms.constant(0)})
            tied |= step.counters
    # The axes of an entry are known to be one range.
    while axis := next((e for e in axes if e[1].number == size and (e[0].number or 0) > 0), None):
        axes.remove(axis)
        size *= axis[0].number
    return _Box(address, size, axes)


def _step(terms: Terms, address: Term, counter: Term) -> Term | None:
    """How far an address moves with each turn of a counter, if that is always the same."""
    if counter not in address.counters or address is counter:
        return terms.constant(int(address is counter))
    if address.kind not in ("add", "sub", "neg", "mul"):
        return None
    moving = [each for each in address.arguments if counter in each.counters]
    steps = [_step(terms, each, counter) for each in address.arguments]
    if address.kind == "mul":
        pairs = zip(steps, address.arguments, strict=True)
        steps = [step if each in moving else each for step, each in pairs]
    known = [each for each in steps if each is not None]
    if len(known) < len(steps) or (address.kind == "mul" and len(moving) > 1):
        return None
    return terms.apply(address.kind, *known)


def _outermost(counters: frozenset[Term], steps: list[Term]) -> list[Term]:
    """The steps with some loops moved to the front, so that the others repeat the same access."""

    def can_move(step: Term) -> bool:
        return step in counters and not (step.arguments[0].counters or step.has("load"))

    return sorted(steps, key=lambda step: not can_move(step))
