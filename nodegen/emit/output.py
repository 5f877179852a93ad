"""Brings a package's folder up to date, touching only files that the generator wrote."""

import difflib
import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from nodegen.cache import cache_folder
from nodegen.spec.files import LISTING, SPEC_FOLDER, is_generated
from nodegen_toolkit.files.destinations import check_chosen
from nodegen_toolkit.files.writing import Batch, is_temporary

_FOLDERS = ("", "families", "rules", SPEC_FOLDER)


def _present(out: Path) -> Iterator[Path]:
    return (
        path for folder in _FOLDERS for path in sorted((out / folder).glob("*")) if path.is_file()
    )


def changes(out: Path, files: Mapping[Path, str]) -> dict[Path, str | None]:
    """The files that differ from what they should be. An orphan should be None.

    Git may have given a checked-out file other line ends, which is no difference.
    """
    # A user's copy of a generated file has the mark too, but the package does not list it.
    listing = out / LISTING
    names = _contents(listing).decode(errors="replace").split("\n") if listing.is_file() else []
    listed = {out / name for name in names}
    found: dict[Path, str | None] = {}
    for path in (each for each in _present(out) if each not in files):
        if is_temporary(path) or (path in listed and is_generated(path)):
            found[path] = None
        elif path.parent.name == SPEC_FOLDER and path.suffix == ".yaml":
            # Whatever reads the package would take it for one of its specs.
            check_chosen(path, is_own=False)
    for path, text in files.items():
        if not path.is_file() or _contents(path) != text.encode():
            found[path] = text
    return found


def _contents(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def diff(path: Path, text: str | None) -> str:
    if text is None:
        return f"{path}: no spec generates this file\n"
    old = _contents(path).decode(errors="replace") if path.is_file() else ""
    lines = difflib.unified_diff(
        old.splitlines(True), text.splitlines(True), str(path), f"{path} (regenerated)"
    )
    return "".join(lines)


def write(out: Path, files: Mapping[Path, str]) -> dict[Path, str | None]:
    """Apply and return the changes. No file is replaced until all new ones are on disk."""
    from filelock import FileLock

    name = hashlib.sha256(os.fsencode(out.resolve())).hexdigest()
    with FileLock(Path(cache_folder() or tempfile.gettempdir(), f"nodegen-{name}.lock")):
        pending = changes(out, files)
        texts = {path: text for path, text in pending.items() if text is not None}
        for path in texts:
            check_chosen(path, is_own=path.is_file() and is_generated(path))
        with Batch() as batch:
            staged = [batch.stage(path, [text.encode()]) for path, text in texts.items()]
            for path in pending.keys() - texts.keys():
                batch.remove(path)
            for each in staged:
                batch.put(each)
        for path in pending:
            if path.suffix == ".py":
                # Python would trust old bytecode after a same-sized edit within one second.
                for compiled in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                    compiled.unlink(missing_ok=True)
    return pending
