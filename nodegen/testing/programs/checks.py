"""Holds the C engine, and a device from outside, to NumPy on drawn programs."""

import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from pathlib import Path
from random import Random
from textwrap import indent
from typing import TypeAlias

from nodegen.testing.findings import Fault, Outcome, describe
from nodegen.testing.programs.blame import Verdict, verdict
from nodegen.testing.programs.differences import difference
from nodegen.testing.programs.drawing import Program, drawn, empty
from nodegen.testing.programs.kinds import Kind, kinds_of
from nodegen.testing.programs.outside import Command, Unusable, write_inputs
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.toolchain import has_compiler
from nodegen_toolkit.targets import InstructionSet, Simulator, StreamError
from nodegen_toolkit.targets.encodings import HOST

Device: TypeAlias = Callable[[bytes, Array], object]
NO_PROGRAM = "no valid program was drawn for it"


class DeviceFault(Fault):
    """A device differs from the specs in the instruction of some `name`."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def check_engines(isa: InstructionSet, name: str, rng: Random, draws: int) -> Outcome:
    """Run programs that have an instruction in both engines. Raises a Fault if they differ."""
    (kind,) = (each for each in kinds_of(isa) if each.name == name)
    check = partial(_in_c, isa)
    for number in range(draws):
        if (program := drawn(isa, kind, rng)) is None:
            return Outcome([] if number else [NO_PROGRAM], has_run=number > 0)
        if not has_compiler():
            return Outcome(["the simulator's C engine: there is no C compiler"])
        if problem := check(program):
            raise Fault(_described(isa, verdict(isa, check, program, problem), name))
    return Outcome([])


def _in_c(isa: InstructionSet, program: Program) -> str | None:
    simulator = Simulator(isa, {HOST: program.image.tobytes()}, engine="c")
    try:
        cycles = simulator.run(program.code).cycles
    except StreamError as error:
        return f"the simulator refuses in C what it runs in NumPy: {error}"
    if cycles != program.cycles:
        return f"the simulator counts {cycles} cycles in C, but {program.cycles} in NumPy"
    return difference(isa, program, simulator.memories, "the simulator's C engine")


def compare_device(
    isa: InstructionSet, device: Device, names: Sequence[str], seed: int, draws: int
) -> tuple[int, Counter[str]]:
    """Run so many programs on a device, and count them all and those with each instruction.

    The programs are drawn for the instructions with these `names` in turn. Raises a DeviceFault at
    the first that differs, and Unusable if the device cannot be tested.
    """
    uses: Counter[str] = Counter()
    check = partial(_on_device, isa, device)
    kinds = [kind for kind in kinds_of(isa) if kind.name in names]
    total = 0
    for program in islice(_programs(isa, kinds, seed), draws):
        if problem := check(program):
            if (nothing := empty(isa)) and (always := check(nothing)):
                raise Unusable(f"even on a program that does nothing, {always}")
            found = verdict(isa, check, program, problem)
            name = found.suspects[0].name
            raise DeviceFault(name, _described(isa, found, name) + _kept(device, found.program))
        uses.update({each.kind for each in isa.decode(program.code)})
        total += 1
    return total, uses


def _programs(isa: InstructionSet, kinds: list[Kind], seed: int) -> Iterator[Program]:
    """Programs for each kind in turn, until it has been missed more often than not."""
    misses: Counter[Kind] = Counter()
    for turn in count():
        if not (kinds := [kind for kind in kinds if 2 * misses[kind] <= turn]):
            return
        for kind in kinds:
            if program := drawn(isa, kind, Random(f"{seed} {kind.name} {turn}")):
                yield program
            else:
                misses[kind] += 1


def _on_device(isa: InstructionSet, device: Device, program: Program) -> str | None:
    host = program.image.copy()
    try:
        device(program.code, host)
    except Unusable as error:
        if isinstance(error.__cause__, OSError):
            raise
        raise Unusable(f"{error}\n{_listing(isa, program)}{_kept(device, program)}") from None
    except Exception as error:
        return f"the device fails: {describe(error)}"
    return difference(isa, program, {HOST: host}, "the device")


def _described(isa: InstructionSet, found: Verdict, name: str) -> str:
    lines = [found.problem, _listing(isa, found.program)]
    if others := [kind.name for kind in found.suspects if kind.name != name]:
        lines.append(f"  The fault may instead be in {' or '.join(others)}.")
    return "\n".join(lines)


def _listing(isa: InstructionSet, program: Program) -> str:
    return "  The program:\n" + indent(isa.disassemble(program.code), "    ").rstrip()


def _kept(device: Device, program: Program) -> str:
    """Keep the files of a program, and say how to use them."""
    folder = Path(tempfile.mkdtemp(prefix="nodegen-test-"))
    paths = write_inputs(folder, program.code, program.image)
    program.memories[HOST].tofile(folder / "host_expected.bin")
    text = f"\n  Its code, the host's memory and what is expected of that are in {folder}"
    if isinstance(device, Command):
        text += f"\n  To run it alone: {shlex.join([*device.words, *map(str, paths)])}"
    return text
