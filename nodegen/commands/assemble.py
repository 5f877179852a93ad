"""`nodegen assemble`: turns a listing into a device's code."""

import codecs
import io
import sys
from argparse import Namespace
from functools import partial

from nodegen.commands.code_files import instruction_set, opened, shown_name, write
from nodegen.commands.subjects import reporting
from nodegen.diagnostics import CommandError
from nodegen_toolkit.targets.listings import LONGEST_LINE


def run(args: Namespace) -> int:
    if args.out is None and sys.stdout.isatty():
        raise CommandError("error: code is not for a terminal, so give `--out FILE`")
    isa = instruction_set(args)
    with opened(args.file, args.out) as file, reporting():
        # PowerShell saves what a command prints as UTF-16.
        is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8", "replace") as text:
            lines = iter(partial(text.readline, LONGEST_LINE + 2), "")
            code = isa.assemble(lines, path=shown_name(args.file))
    write([code], args.out)
    return 0
