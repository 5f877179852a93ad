"""Replaces files so that a kill or a full disk loses nothing, and keeps their permissions."""

import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TypeAlias

Content: TypeAlias = Iterable[bytes]
"""The bytes of a file, piece by piece."""

_LONGEST_STEM = 50
"""So many characters of a file's name fit into a temporary name, in any encoding."""


class Staged(NamedTuple):
    """A file that has been written aside, and the one that it is to replace."""

    path: Path
    target: Path


def is_temporary(path: Path) -> bool:
    """Whether a file has the name of one that is being written, which a kill may leave behind."""
    return re.fullmatch(r".*\.[0-9a-f]{16}\.tmp", path.name) is not None


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A new, open file, which takes the place of `path` if the block ends without an error.

    A symbolic link is followed. The file gets the permissions of the earlier one, or of `like`. A
    device or a pipe cannot be replaced, so it is written directly. An OSError names `path`.
    """
    target = Path(os.path.realpath(path))
    staged = _temporary(target)
    with _naming(path, staged, target):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        try:
            with _created(staged, like or target) as file:
                yield file
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)


class Batch:
    """A `with` block in which several files change, either all or none.

    `stage` writes a file aside, and `put` then renames it into its place.
    """

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._earlier: list[Path] = []
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self._undo.close()
        for path in () if error else self._earlier:
            path.unlink()

    def stage(self, path: Path, content: Content) -> Staged:
        """Write the next content of `path` beside it. Its folder is made if there is none."""
        target = Path(os.path.realpath(path))
        for folder in reversed(target.parents):
            if not folder.is_dir():
                folder.mkdir()
                self._undo.callback(folder.rmdir)
        staged = _temporary(target)
        self._undo.callback(staged.unlink, missing_ok=True)
        with _naming(path, staged), _created(staged, target) as file:
            file.writelines(content)
        return Staged(staged, target)

    def put(self, staged: Staged) -> None:
        self.remove(staged.target)
        with _naming(staged.target, staged.path):
            staged.path.rename(staged.target)
        self._undo.callback(staged.target.unlink)

    def remove(self, path: Path) -> None:
        if os.path.lexists(path):
            aside = _temporary(path)
            path.rename(aside)
            self._earlier.append(aside)
            self._undo.callback(aside.rename, path)


def _temporary(target: Path) -> Path:
    return target.parent / f"{target.name[:_LONGEST_STEM]}.{secrets.token_hex(8)}.tmp"


@contextmanager
def _naming(path: Path, *aliases: Path) -> Iterator[None]:
    """Have an OSError name `path`, if it names no file or one that stands in for it."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, *map(str, aliases)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _created(path: Path, like: Path) -> Iterator[BinaryIO]:
    """A new, open file. If `like` exists, it is at no time open to more people than that is."""
    wanted = like.stat() if like.is_file() else None
    path.touch(0o666 if wanted is None else 0o600, exist_ok=False)
    with path.open("wb") as file:
        yield file
    if wanted is not None:
        _copy_permissions(wanted, path)


def _copy_permissions(wanted: os.stat_result, path: Path) -> None:
    found = path.stat()
    # Only root can give a file away, and anyone else only to a group of their own.
    if found.st_gid != wanted.st_gid:
        with suppress(PermissionError):
            os.chown(path, -1, wanted.st_gid)
    if found.st_uid != wanted.st_uid:
        with suppress(PermissionError):
            os.chown(path, wanted.st_uid, -1)
    withheld = 0 if path.stat().st_gid == wanted.st_gid else stat.S_IRWXG
    path.chmod(stat.S_IMODE(wanted.st_mode) & ~withheld)
