"""Draws valid programs in which an instruction runs, and its results reach the host's memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from nodegen.testing.programs.kinds import Instruction, Kind, kinds_of
from nodegen.testing.programs.portability import portable
from nodegen.testing.programs.repairs import Aim, Draft, Stuck
from nodegen.testing.programs.tokens import with_tokens
from nodegen.testing.programs.trace import Step
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets import InstructionSet, Simulator, StreamError
from nodegen_toolkit.targets.encodings import HOST

_ATTEMPTS = 24
_HOST_BYTES = 1 << 16
_MOST_TURNS = 256
_LONGEST_CHAIN = 4
_MOST_PROBES = 4
_MOST_RELAYED = 32
"""How many bytes of a result are shown if that takes more than one instruction."""


class Program(NamedTuple):
    """Valid `instructions`, their `code` with tokens, and what it makes of the host's `image`."""

    instructions: Sequence[Instruction]
    image: Array
    code: bytes
    memories: dict[str, Array]
    cycles: int


def judged(
    isa: InstructionSet, instructions: Sequence[Instruction], image: Array
) -> Program | None:
    """The program of some instructions as NumPy runs it, or None if the simulator refuses it."""
    simulator = Simulator(portable(isa), {HOST: image.tobytes()}, engine="numpy")
    try:
        code = b"".join(each.word() for each in with_tokens(isa, instructions, _idle(isa)))
        cycles = simulator.run(code).cycles
    except (Stuck, StreamError):
        return None
    return Program(instructions, image, code, simulator.memories, cycles)


def drawn(
    isa: InstructionSet, kind: Kind, rng: Random, *, is_plain: bool = False
) -> Program | None:
    """A random program that has a kind of instruction, or None if none is found.

    A plain one has no more instructions, turns and fields other than 0 than it needs.
    """
    for attempt in range(_ATTEMPTS):
        # Later attempts have more room, in case the instruction needs it.
        size = _HOST_BYTES << (4 if rng.random() < 0.1 or attempt > _ATTEMPTS // 2 else 0)
        image = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, size, np.uint8)
        draft = _draft(isa, [], image, rng, _MOST_TURNS << attempt // 3, is_plain)
        with suppress(Stuck), np.errstate(all="ignore"):
            if draft.kinds and not is_plain and (kind.is_end or rng.random() < 0.4):
                # An earlier result shows whether the instruction keeps or replaces what it should.
                rivals = [each for each in draft.kinds if each.writes & kind.writes]
                step = draft.add(rng.choice(rivals or draft.kinds), Aim())
            if not kind.is_end:
                step = draft.add(kind, Aim(may_idle=not is_plain and rng.random() < 0.15))
            if draft.steps and attempt < _ATTEMPTS - 4:
                _show(draft, step, rng, _LONGEST_CHAIN)
            if program := _finished(draft):
                return program
    return None


def empty(isa: InstructionSet) -> Program | None:
    """The program with no instruction, other than the one that must end it."""
    with suppress(Stuck):
        return _finished(_draft(isa, [], np.zeros(_HOST_BYTES, np.uint8), Random(0), 1, True))
    return None


def probed(isa: InstructionSet, program: Program, number: int, rng: Random) -> Program | None:
    """A program up to one of its instructions, and then plain ones in place of the rest.

    Each of those shows one element that the rest reads, from a memory that the instruction writes.
    """
    start, image = program.instructions[: number + 1], program.image
    with suppress(Stuck), np.errstate(all="ignore"):
        rest = _draft(isa, program.instructions, image, rng, _MOST_TURNS, True).steps[number + 1 :]
        draft = _probe(isa, start, image, rng)
        reads = [each for step in rest for each in step.accesses if not each.writes]
        elements = [
            (written.memory, places)
            for written in (each for step in draft.steps for each in step.accesses if each.writes)
            for read in reads
            if read.memory == written.memory and read.memory in start[-1].kind.writes
            for places in written.places[np.isin(written.places, read.places).any(axis=1)]
        ]
        # Loops have shrunk as far as they can, so their last turn is the likeliest to be wrong.
        others = rng.sample(elements[:-1], min(len(elements[:-1]), _MOST_PROBES - 1))
        for memory, places in [*elements[-1:], *others]:
            _show_places(draft, memory, places, rng, _LONGEST_CHAIN)
        return _finished(draft)
    return None


def overwritten(
    isa: InstructionSet, program: Program, number: int, rng: Random
) -> Iterator[tuple[Program, Program]]:
    """Pairs of plain programs that write a place and show it, and so should give the same.

    Between those steps, the second also writes the last element that one instruction of a program
    writes. The two addresses differ in one bit, so that they are the same if a wire is missing.
    """
    with np.errstate(all="ignore"):
        step = _draft(isa, program.instructions, program.image, rng, _MOST_TURNS, True).steps[
            number
        ]
    for memory, _, _, places, _ in (e for e in step.accesses if e.writes and e.memory != HOST):
        for bit in reversed(range((isa.memories[memory].nbytes - 1).bit_length())):
            draft, shown = _probe(isa, [], program.image, rng), places[-1] ^ 1 << bit
            with suppress(Stuck), np.errstate(all="ignore"):
                draft.add(step.kind, Aim(memory, shown, writes=True))
                start = len(draft.steps)
                draft.add(step.kind, Aim(memory, places[-1], writes=True))
                stop = len(draft.steps)
                _show_places(draft, memory, shown, rng, _LONGEST_CHAIN)
                if both := _finished(draft):
                    code = [*both.instructions[:start], *both.instructions[stop:]]
                    without = judged(isa, code, both.image)
                    if without and np.array_equal(both.memories[HOST], without.memories[HOST]):
                        yield without, both


def _probe(isa: InstructionSet, start: Sequence[Instruction], image: Array, rng: Random) -> Draft:
    """A plain draft that takes the simplest way between any memories, which hides the least."""
    draft, memories = _draft(isa, start, image.copy(), rng, _MOST_TURNS, True), {
        HOST,
        *isa.memories,
    }
    draft.kinds = [
        kind
        for kind in draft.kinds
        if not any(
            len(other.terms) < len(kind.terms)
            for other in draft.kinds
            if (other.reads & memories, other.writes) == (kind.reads & memories, kind.writes)
        )
    ]
    return draft


def _draft(
    isa: InstructionSet,
    start: Sequence[Instruction],
    image: Array,
    rng: Random,
    most_turns: int,
    is_plain: bool,
) -> Draft:
    kinds = [kind for kind in kinds_of(isa) if not kind.is_end]
    return Draft(isa, start, image, kinds, rng, most_turns, is_plain=is_plain)


def _finished(draft: Draft) -> Program | None:
    for kind in kinds_of(draft.isa):
        if kind.is_end:
            draft.add(kind, Aim())
    return judged(draft.isa, [Instruction(e.kind, e.fields) for e in draft.steps], draft.image)


def _show(draft: Draft, step: Step, rng: Random, links: int) -> None:
    """Add a chain of up to so many steps that take the results of one to the host."""
    written = [each for each in step.accesses if each.writes]
    readers = [kind for kind in draft.kinds if _reads_from(kind, step)]
    if not written and (kind := _towards_host(draft, readers, rng, links)):
        aim = Aim(may_idle=not draft.is_plain and rng.random() < 0.3)
        _show(draft, draft.add(kind, aim), rng, links - 1)
    for access in written[::-1][: 2 if links == _LONGEST_CHAIN else 1]:
        places = access.places[0] if draft.is_plain else np.unique(access.places)
        _show_places(draft, access.memory, places, rng, links)


def _show_places(draft: Draft, memory: str, unseen: Array, rng: Random, links: int) -> None:
    """The same for some bytes of a memory. A few steps may share the last link."""
    readers = [kind for kind in draft.kinds if memory in kind.reads and memory != HOST]
    for _ in range(1 if draft.is_plain else 3):
        if not len(unseen) or not (kind := _towards_host(draft, readers, rng, links)):
            return
        if HOST not in kind.writes:
            start = (
                0 if draft.is_plain else rng.randrange(len(unseen)) // _MOST_RELAYED * _MOST_RELAYED
            )
            aim = Aim(memory, unseen[start:][:_MOST_RELAYED], is_plain=rng.random() < 0.4)
            _show(draft, draft.add(kind, aim), rng, links - 1)
            return
        for read in draft.add(kind, Aim(memory, unseen)).accesses:
            if read.memory == memory and not read.writes:
                unseen = unseen[~np.isin(unseen, read.places)]


def _towards_host(draft: Draft, kinds: list[Kind], rng: Random, links: int) -> Kind | None:
    """One of some kinds, most likely one whose results soon reach the host."""
    distances = _distances(draft.isa)
    kinds = [kind for kind in kinds if distances.get(kind, links) < links]
    # Each further step may hide a wrong result, so plain programs all but never make a detour.
    weights = [(1000 if draft.is_plain else 8) ** -distances[each] for each in kinds]
    return rng.choices(kinds, weights)[0] if kinds else None


def _reads_from(kind: Kind, step: Step) -> bool:
    """Whether a kind of instruction reads a register that a step has set."""
    inputs = kind.meaning.inputs if kind.meaning else []
    return any(each.source == "register" and (each.name, each.cell) in step.sets for each in inputs)


@cache
def _distances(isa: InstructionSet) -> dict[Kind, int]:
    """How many more instructions it takes to bring the results of each kind to the host."""
    distances: dict[Kind, int] = {}
    places = {HOST}
    for distance in range(_LONGEST_CHAIN):
        found = [kind for kind in kinds_of(isa) if kind.writes & places and kind not in distances]
        distances |= dict.fromkeys(found, distance)
        places = {place for kind in found for place in kind.reads}
    return distances


@cache
def _idle(isa: InstructionSet) -> dict[str, Instruction]:
    """For each unit that has one, an instruction that touches no memory and no register."""
    found: dict[str, Instruction] = {}
    rng, image = Random(0), np.zeros(_HOST_BYTES, np.uint8)
    for kind in kinds_of(isa):
        for is_plain in [True] + [False] * _ATTEMPTS:
            if kind.unit and kind.unit.signals and kind.unit.name not in found and not kind.is_end:
                draft = _draft(isa, [], image, rng, _MOST_TURNS, is_plain)
                with suppress(Stuck), np.errstate(all="ignore"):
                    step = draft.add(kind, Aim(may_idle=True))
                    if len(draft.steps) == 1 and not step.accesses and not step.sets:
                        found[kind.unit.name] = Instruction(kind, step.fields)
    return found
