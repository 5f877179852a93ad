"""Decides whether a file may be replaced or removed. Whatever writes files asks here.

- A file that the user has named may be replaced, unless the same command reads or writes it too.
- A file whose name nodegen has chosen may be replaced only if nodegen wrote it, and nobody has
  edited it since. A folder's record of checksums shows that, or the seal at the end of a page. In a
  generated package it is the first line, which says not to edit.
"""

import errno
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from nodegen_toolkit.files.writing import Batch, Content

_SEAL = "\n<!-- nodegen {} -->\n"


def check_named(written: Iterable[Path | None], read: Iterable[Path | str | None]) -> None:
    """Raise OSError for a file that cannot be written, or is another of the command's files."""
    taken = {_identity(Path(each)) for each in read if each}
    for path in filter(None, written):
        if _identity(path) in taken:
            raise _refusal(path, "the command reads or writes this file already")
        if path.is_dir():
            raise _refusal(path, "this is a folder, so give the name of a file")
        taken.add(_identity(path))


def check_chosen(path: Path, is_own: bool) -> None:
    """Raise OSError if something lies at `path`, unless it `is_own` by its record, seal or mark."""
    if os.path.lexists(path) and not is_own:
        raise _refusal(
            path, "nodegen did not write this, or it has been edited since; move it away first"
        )


def sealed(page: bytes) -> bytes:
    """An HTML page with a checksum at its end, by which `is_sealed` knows it."""
    return page + _SEAL.format(hashlib.sha256(page).hexdigest()).encode()


def is_sealed(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    return content == sealed(content[: -len(sealed(b""))])


class RecordedFolder:
    """The files that one `owner`, such as a bundle, keeps in a folder. It leaves all others alone.

    Their checksums are in the file `.OWNER.sha256`, as `sha256sum` writes them.
    """

    def __init__(self, folder: Path, owner: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
        self._folder, self._record = folder, folder / f".{owner}.sha256"
        self._pending = folder / f".{owner}.new.sha256"
        """It covers the old files and the new ones while they change places."""
        self._lines = {*_lines_of(self._record), *_lines_of(self._pending)}
        self.names = {line.partition("  ")[2] for line in self._lines}
        """The files that the owner has written before, as paths within the folder."""

    def check(self, names: Collection[str] = ()) -> None:
        """Raise OSError if writing these files would lose one of the user's, or an edit."""
        for name in sorted({*names, *self.names}):
            path = self._folder / name
            check_chosen(path, path.is_file() and _line(name, content_of(path)) in self._lines)

    def write(self, files: Mapping[str, Content], keystone: str | None = None) -> None:
        """Put these files in the place of the earlier ones, all or none.

        The `keystone` leaves first and arrives last, so no mixture that a kill leaves has it.
        """
        self.check(files)
        with Batch() as batch:
            staged = {name: batch.stage(self._folder / name, files[name]) for name in files}
            lines = {_line(name, content_of(each.path)) for name, each in staged.items()}
            batch.put(batch.stage(self._pending, _listing(self._lines | lines)))
            if keystone:
                batch.remove(staged[keystone].target)
            for name in self.names - {*files}:
                batch.remove(self._folder / name)
            for name in staged.keys() - {keystone}:
                batch.put(staged[name])
            batch.put(batch.stage(self._record, _listing(lines)))
            batch.remove(self._pending)
            if keystone:
                batch.put(staged[keystone])
        for name in self.names - {*files}:
            with suppress(OSError):
                for folder in list(Path(name).parents)[:-1]:
                    (self._folder / folder).rmdir()


def content_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            yield piece


def _identity(path: Path) -> object:
    """What two names of one file share, on a file system that ignores case too."""
    facts = path.stat() if path.exists() else None
    return (facts.st_dev, facts.st_ino) if facts else os.path.realpath(path)


def _refusal(path: Path, problem: str) -> OSError:
    return FileExistsError(errno.EEXIST, problem, str(path))


def _lines_of(record: Path) -> list[str]:
    """A record's lines, but for any that names a file outside its folder."""
    lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
    paths = {line: Path(line.partition("  ")[2]) for line in lines}
    return [line for line, p in paths.items() if p.parts and not p.anchor and ".." not in p.parts]


def _line(name: str, content: Content) -> str:
    digest = hashlib.sha256()
    for piece in content:
        digest.update(piece)
    return f"{digest.hexdigest()}  {name}"


def _listing(lines: Iterable[str]) -> Content:
    return [f"{line}\n".encode() for line in sorted(lines, key=lambda line: line.split()[::-1])]
