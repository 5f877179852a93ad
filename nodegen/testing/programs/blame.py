"""Shrinks a program that fails, and finds the kind of instruction that is to blame."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple, TypeAlias

from nodegen.testing.programs.drawing import Program, drawn, judged, overwritten, probed
from nodegen.testing.programs.kinds import Instruction, Kind, kinds_of, nearest
from nodegen_toolkit.targets import BitField, InstructionSet
from nodegen_toolkit.targets.encodings import HOST

Check: TypeAlias = Callable[[Program], str | None]
"""Says what goes wrong with a program, or gives None."""

_MOST_CANDIDATES = 600
_TRIALS = 6


class Verdict(NamedTuple):
    """A small `program` with its `problem`. No program tells the `suspects` apart."""

    suspects: Sequence[Kind]
    """The likeliest comes first."""
    program: Program
    problem: str


def verdict(isa: InstructionSet, check: Check, program: Program, problem: str) -> Verdict:
    """Find out why a program has a problem."""
    rng = Random(0)
    found = _suspected(isa, check, *_shrunk(isa, check, program, problem), rng)
    # A write to the wrong place looks like a read from the wrong place, until that place is shown.
    for number, (kind, _) in enumerate(found.program.instructions):
        if kind in found.suspects and len(found.suspects) > 1:
            for without, both in overwritten(isa, found.program, number, rng):
                if (damage := check(both)) and not check(without):
                    return Verdict([kind], both, damage)
    return found


def _suspected(
    isa: InstructionSet, check: Check, program: Program, problem: str, rng: Random
) -> Verdict:
    """The verdict on a program that cannot shrink any more.

    A result reaches the host only by way of several instructions. If plain programs go wrong too,
    they show which kind is always there. If not, plain instructions can be trusted to show what
    each instruction of this program has done, and the first that has done wrong is to blame.
    """
    kinds = [each.kind for each in program.instructions]
    own = [kind for kind in dict.fromkeys(kinds) if not kind.is_end] or kinds
    if len(own) == 1:
        return Verdict(own, program, problem)
    plain = _plain_runs(isa, check, own, rng)
    if any(found for _, found in plain):
        plain += _plain_runs(isa, check, kinds_of(isa), rng)
        # If no one kind explains all failures, the fault is in hardware that several share.
        writers = [kind for kind in reversed(own) if _writes_memory(isa, kind)]
        suspects = _always_there(isa, plain) or writers or own
        if suspects[0] not in own:
            program, problem = next((p, e) for p, e in plain if e and suspects[0] in _kinds(p))
        return Verdict(suspects, program, problem)
    numbers = [number for number, kind in enumerate(kinds) if _writes_memory(isa, kind)]
    for number in numbers[:-1]:
        probes = (probed(isa, program, number, rng) for _ in range(_TRIALS))
        if any(probe and check(probe) for probe in probes):
            return Verdict(_with_inseparable(isa, kinds[number], own), program, problem)
    last = kinds[numbers[-1]] if numbers else own[-1]
    return Verdict(_with_inseparable(isa, last, own), program, problem)


def _with_inseparable(isa: InstructionSet, kind: Kind, kinds: Sequence[Kind]) -> list[Kind]:
    """A kind, and those of some others that set its registers or alone can read its results."""
    registers, results = kind.reads - {HOST, *isa.memories}, kind.writes - {HOST}
    readers = [each for each in kinds_of(isa) if each.reads & results and each is not kind]
    others = [each for each in kinds if each.writes & registers or readers == [each]]
    return list(dict.fromkeys([kind, *others]))


def _plain_runs(
    isa: InstructionSet, check: Check, kinds: Sequence[Kind], rng: Random
) -> list[tuple[Program, str | None]]:
    programs = [drawn(isa, kind, rng, is_plain=True) for kind in kinds for _ in range(_TRIALS)]
    return [(program, check(program)) for program in programs if program]


def _always_there(isa: InstructionSet, runs: Sequence[tuple[Program, str | None]]) -> list[Kind]:
    """The kinds that write memories, and that the most failures have and few successes.

    The most intricate comes first.
    """
    failures = {kind: sum(kind in _kinds(p) for p, e in runs if e) for kind in kinds_of(isa)}
    uses = {kind: sum(kind in _kinds(p) for p, _ in runs) for kind in failures}
    most = max(failures.values())
    rates = {kind: most / uses[kind] for kind in failures if failures[kind] == most}
    kinds = [kind for kind in rates if rates[kind] >= 0.75 * max(rates.values())]
    kinds = [kind for kind in kinds if _writes_memory(isa, kind)]
    return sorted(kinds, key=lambda kind: -len(kind.terms))


def _kinds(program: Program) -> set[Kind]:
    return {each.kind for each in program.instructions}


def _writes_memory(isa: InstructionSet, kind: Kind) -> bool:
    return bool(kind.writes & {HOST, *isa.memories})


def _shrunk(
    isa: InstructionSet, check: Check, program: Program, problem: str
) -> tuple[Program, str]:
    """Drop instructions and simplify fields, for as long as the program stays valid and fails."""
    left = _MOST_CANDIDATES

    def adopt(instructions: list[Instruction]) -> bool:
        nonlocal program, problem, left
        left -= 1
        smaller = judged(isa, instructions, program.image) if instructions and left > 0 else None
        if smaller is None or (found := check(smaller)) is None:
            return False
        program, problem = smaller, found
        return True

    before = None
    while program is not before:
        before = program
        for count in (8, 2, 1):
            for start in reversed(range(len(program.instructions))):
                if start % count == 0 or count == 2:
                    adopt([*program.instructions[:start], *program.instructions[start + count :]])
        for number in reversed(range(len(program.instructions))):
            for name, field in program.instructions[number].kind.fields.items():
                code = list(program.instructions)
                kind, fields = code[number]
                for value in _simpler(field, fields[name]):
                    code[number] = Instruction(kind, {**fields, name: value})
                    if adopt(code):
                        break
    return program, problem


def _simpler(field: BitField, value: Any) -> Iterator[Any]:
    """Some values for a field that are simpler than the one that it has, the simplest first."""
    if field.type == "float":
        yield from {1.0} - {value}
        return
    steps = dict.fromkeys(nearest(field, e) for e in (0, 1, 2, value // 2, value - field.scale))
    yield from (each for each in steps if abs(each) < abs(value))
