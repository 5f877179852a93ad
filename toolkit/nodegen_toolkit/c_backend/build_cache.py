"""The folder of builds that processes share, and the limit on its size.

It needs no lock. Files arrive whole, by renaming, and a build that is gone is made again.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from nodegen_runtime import CompileError
from nodegen_toolkit.files.private import private_folder

_LIMIT_VARIABLE = "NODEGEN_C_CACHE_SIZE"
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_NO_EXECUTION = getattr(os, "ST_NOEXEC", 0)
"""The flag of a `noexec` mount, which only Linux reports."""
_STAGING_PREFIX = "tmp"
_STALE_SECONDS = 24 * 60 * 60
"""A staging folder that is this old was left by a process that was killed."""
_SCANS_TO_FILL = 64
"""A process scans the cache again once it has added 1/64 of the room that was left."""
_bytes_until_scan: dict[tuple[Path, int], int] = {}
"""For each folder and limit. A scan of a large cache takes longer than a build."""


def cache_folder() -> Path | None:
    """The user's cache, or None if it cannot be written, is open to others or cannot hold code."""
    folder = private_folder(platformdirs.user_cache_path("nodegen").absolute() / "c")
    return None if folder is None or os.statvfs(folder).f_flag & _NO_EXECUTION else folder


def key(*texts: str) -> str:
    """A file name for whatever is made from these texts."""
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()[:32]


@contextmanager
def staging_folder(folder: Path | None) -> Iterator[Path]:
    """A temporary folder. From one within the cache, finished files can be renamed into that."""
    # A forked child would remove a `TemporaryDirectory` when it exits.
    staging = tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=folder)
    try:
        yield Path(staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def size_limit() -> int:
    """The most bytes of builds to keep."""
    text = os.environ.get(_LIMIT_VARIABLE) or "1G"
    found = re.fullmatch(r"([0-9]{1,20}) ?([KMG]?)B?", text.strip().upper())
    if found is None:
        raise CompileError(
            f"{_LIMIT_VARIABLE}: expected a whole number of bytes, perhaps with K, M or G, "
            f"as in 500M; found {text!r}"
        )
    return int(found[1]) * _UNITS[found[2]]


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def is_whole(path: Path) -> bool:
    """Whether a build matches its checksum. Loading one that is cut short would crash."""
    try:
        return _digest(path) == path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return False


def store(built: Path, path: Path) -> None:
    """Move a build and its checksum from a staging folder, unless another process was first."""
    if not is_whole(path):
        checksum = built.with_suffix(".sha256")
        checksum.write_bytes(_digest(built))
        # The checksum goes last, since `trim` finds files by their builds.
        built.replace(path)
        checksum.replace(path.with_suffix(".sha256"))


def mark_used(path: Path) -> None:
    """Set a build's time of access for `trim`, since most file systems keep it only roughly."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def trim(folder: Path, limit: int, added: int, kept: Collection[Path]) -> None:
    """Keep the cache within its limit, now that `added` bytes have been stored in it."""
    left = _bytes_until_scan.get((folder, limit), 0) - added
    if left <= 0:
        left = (limit - _remove_old(folder, limit, kept)) // _SCANS_TO_FILL
    _bytes_until_scan[folder, limit] = left


def _remove_old(folder: Path, limit: int, kept: Collection[Path]) -> int:
    """Remove stale staging folders, and the least recently used builds past the limit.

    It returns the bytes of the builds that are left.
    """
    builds, stale = [], time.time() - _STALE_SECONDS
    for entry in list(os.scandir(folder)):
        with suppress(OSError):
            if entry.name.endswith(".so"):
                builds.append((entry.stat().st_atime_ns, entry.stat().st_size, entry.name))
            elif entry.name.startswith(_STAGING_PREFIX) and entry.stat().st_mtime < stale:
                shutil.rmtree(entry)
    total = sum(size for _, size, _ in builds)
    for _, size, name in sorted(builds):
        if total <= limit:
            break
        if (path := folder / name) not in kept:
            total -= size
            for each in (path, path.with_suffix(".sha256")):
                with suppress(OSError):
                    each.unlink()
    return total


def remember(name: str, text: str) -> None:
    """Keep a short text beside the builds, if that can be done."""
    if (folder := cache_folder()) and recalled(name) != text:
        with suppress(OSError), staging_folder(folder) as staging:
            (staging / name).write_bytes(text.encode())
            (staging / name).replace(folder / name)


def recalled(name: str) -> str | None:
    """The text that `remember` kept under that name, if there is one."""
    if folder := cache_folder():
        with suppress(OSError):
            return (folder / name).read_text(encoding="utf-8", errors="replace")
    return None
