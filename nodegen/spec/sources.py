"""Tells whether a generated package is older than the spec files that its user edits."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from nodegen.cache import cache_folder
from nodegen.config import read_config
from nodegen.diagnostics import CommandError
from nodegen.spec.files import MARK, SPEC_FOLDER, find_specs, package_folder


def remember_specs(out: Path, places: Iterable[Path]) -> None:
    """Note the files and folders from which the package in `out` was generated.

    The note is in the user's cache, since a package is the same wherever its specs lie.
    """
    if note := _note_of(out):
        with suppress(OSError):
            note.write_text(json.dumps([str(place.resolve()) for place in places]), "ascii")


def require_fresh(packages: Iterable[str]) -> None:
    """Raise CommandError if the specs of a package have changed since it was generated."""
    for package in packages:
        folder = package_folder(package)
        places = _places_of(folder) if folder else ()
        if folder and places and _texts(places) != _texts([folder / SPEC_FOLDER]):
            listed = ", ".join(map(str, places))
            raise CommandError(
                f"error: {package} is older than its specs in {listed}; run `nodegen generate`"
            )


def _places_of(folder: Path) -> Sequence[Path]:
    """Where a package's specs are, by the project's settings or else by the note, if known."""
    config = read_config()
    if config.specs and config.out and config.out.name == folder.name:
        return config.specs
    if note := _note_of(folder):
        with suppress(OSError, ValueError):
            return [Path(place) for place in json.loads(note.read_bytes()) if Path(place).exists()]
    return ()


def _note_of(out: Path) -> Path | None:
    folder = cache_folder()
    return folder and folder / f"{hashlib.sha256(os.fsencode(out.resolve())).hexdigest()}.specs"


def _texts(places: Iterable[Path]) -> list[str]:
    texts = (path.read_text("utf-8-sig", errors="replace") for path in find_specs(places))
    return sorted(text.removeprefix(f"# {MARK}\n") for text in texts)
