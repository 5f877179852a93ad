"""Reads files up to a limit, and writes them so that a kill or a full disk loses nothing."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_CHUNK_BYTES = 1 << 24
_LONGEST_STEM = 50
"""So many characters of a file's name fit into a temporary name, in any encoding."""


def read_limited(file: BinaryIO, limit: int) -> bytes:
    """All the bytes of an open file. Raises OSError if there are more than `limit`."""
    size = os.fstat(file.fileno()).st_size
    parts: list[bytes] = []
    total = 0
    # A pipe does not tell its size, and `read` sets aside as much memory as it is asked for.
    while max(size, total) <= limit:
        part = file.read(max(size - total, _CHUNK_BYTES))
        if not part:
            return b"".join(parts)
        parts.append(part)
        total += len(part)
    raise OSError(errno.EFBIG, f"the file is past the limit of {limit >> 20:,} MiB")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new, open file, which takes the place of `path` if the block ends without an error.

    A symbolic link is followed, and the earlier file's permissions are kept. A device or a pipe
    cannot be replaced, so it is written directly. An OSError from the writing names `path`.
    """
    target = Path(os.path.realpath(path))
    staged = target.parent / f"{target.name[:_LONGEST_STEM]}.{secrets.token_hex(8)}.tmp"
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with _moving(staged, target), staged.open("wb") as file:
                yield file
    except OSError as error:
        if error.filename not in (None, str(staged), str(target)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _moving(staged: Path, target: Path) -> Iterator[None]:
    """Create `staged`, and after the block either rename it to `target` or remove it."""
    staged.touch(exist_ok=False)
    try:
        yield
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)
