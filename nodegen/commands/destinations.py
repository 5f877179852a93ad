"""Checks where a command is to write, before its long work starts."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from nodegen.commands.models import data_files
from nodegen.diagnostics import CommandError
from nodegen_toolkit.files.destinations import check_named


def check_destinations(
    written: Iterable[Path | None],
    model: Path,
    read: Iterable[Path | None],
    new_folders: Sequence[Path] = (),
) -> None:
    """Refuse a file that cannot be written, or that would replace another of the command's.

    Those are the `model` with its external data, and the files in `read`. The command is going to
    make the `new_folders`.
    """
    paths = list(filter(None, written))
    # Only a file that exists can be the model's data, and finding those takes reading the model.
    data = data_files(model) if any(path.is_file() for path in paths) else []
    check_named(paths, [model, *data, *read, *new_folders])
    made = [folder.resolve() for folder in new_folders]
    for path in paths:
        if not path.resolve().parent.is_dir() and path.resolve().parent not in made:
            raise CommandError(f"{path}: error: its folder does not exist")
