"""`nodegen disassemble`: prints a listing of a device's code."""

from argparse import Namespace
from pathlib import Path

from nodegen.commands.code_files import instruction_set, opened, shown_name, write
from nodegen.diagnostics import CommandError
from nodegen_toolkit.files import read_limited
from nodegen_toolkit.targets import StreamError
from nodegen_toolkit.targets.listings import listing_of
from nodegen_toolkit.targets.stream import MOST_CODE_BYTES


def run(args: Namespace) -> int:
    isa = instruction_set(args)
    name = str(Path(args.file, "code.bin")) if Path(args.file).is_dir() else args.file
    with opened(name, args.out) as file:
        try:
            code = read_limited(file, MOST_CODE_BYTES)
        except OSError as error:
            raise CommandError(f"{shown_name(name)}: error: {error.strerror}") from None
    try:
        write(map(str.encode, listing_of(isa.stream(code))), args.out)
    except StreamError as error:
        raise CommandError(f"{shown_name(name)}: error: {error}") from None
    return 0
