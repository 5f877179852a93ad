"""Reads a file that may be too large, or may never end."""

import errno
import os
from typing import BinaryIO

_CHUNK_BYTES = 1 << 24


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
