"""Finds the instruction set and the two files of `nodegen assemble` and `disassemble`."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path

import nodegen_runtime as rt
from nodegen.commands.subjects import import_packs
from nodegen.config import read_config
from nodegen.diagnostics import CommandError
from nodegen.spec.sources import require_fresh
from nodegen_toolkit.files import replacing
from nodegen_toolkit.files.destinations import check_named
from nodegen_toolkit.targets import InstructionSet
from nodegen_toolkit.targets.instruction_set import instruction_sets_in

STANDARD_STREAM = "-"


def instruction_set(args: Namespace) -> InstructionSet:
    """The instruction set of the package that the arguments name, or else of the project's."""
    if args.package and args.pack:
        raise CommandError("error: with --pack, give just one file; the output goes after --out")
    if args.package and Path(args.package).is_file():
        raise CommandError(f"error: give the package before {args.package}, or after --pack")
    name = args.pack or args.package or (read_config().out or Path()).name
    if not name:
        raise CommandError("error: name the package with the instruction set, as `--pack PACKAGE`")
    [pack] = import_packs([name], args.backend or rt.Backend.name)
    require_fresh([pack.__name__])
    isa = next(iter(instruction_sets_in([pack.__name__])), None)
    if isa is None or not isa.encodings:
        raise CommandError(f"error: no instruction of {name} has a `format` or an `encoding`")
    return isa


def opened(file: str, out: Path | None) -> BufferedReader:
    """The input, once it is known that `out` can be written without losing it."""
    is_piped = file == STANDARD_STREAM
    if out and str(out) != STANDARD_STREAM:
        check_named([out], ["/dev/stdin" if is_piped else file])
    return open(0 if is_piped else file, "rb", closefd=not is_piped)


def shown_name(file: str) -> str:
    return "<stdin>" if file == STANDARD_STREAM else file


def write(pieces: Iterable[bytes], out: Path | None) -> None:
    """Write a file whole or not at all, or else each piece to standard output as it comes."""
    if out and str(out) != STANDARD_STREAM:
        with replacing(out) as file:
            file.writelines(pieces)
        return
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
