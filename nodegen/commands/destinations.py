"""Checks where a command is to write, before its long work starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from nodegen.diagnostics import CommandError


def check_destinations(written: Iterable[Path | None], read: Iterable[Path | str | None]) -> None:
    """Refuse a file that cannot be written, or that would replace another of the command's."""
    taken = {os.path.realpath(each) for each in read if each}
    for path in filter(None, written):
        target = os.path.realpath(path)
        if target in taken:
            raise CommandError(f"{path}: error: the command reads or writes this file already")
        if os.path.isdir(target):
            raise CommandError(f"{path}: error: this is a folder, so give the name of a file")
        if not os.path.isdir(os.path.dirname(target)):
            raise CommandError(f"{path}: error: its folder does not exist")
        taken.add(target)
