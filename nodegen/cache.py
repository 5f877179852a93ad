"""Where the generator keeps what makes its next run faster."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from nodegen_toolkit.files.private import private_folder

MAX_BYTES = 128 << 20
_BLOCK_BYTES = 4096
"""Even an empty file takes about this much of a disk."""


def cache_folder() -> Path | None:
    """The user's cache folder, or None if it cannot be used, which only costs time."""
    return private_folder(platformdirs.user_cache_path("nodegen") / "generate")


def _trim(folder: Path) -> None:
    """Remove the files that were written longest ago, as far as the cache is past its limit."""
    files = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda f: -f[0].st_mtime)
    total = 0
    for facts, path in files:
        total += facts.st_size + _BLOCK_BYTES
        if total > MAX_BYTES:
            path.unlink()


def remembered(
    out: Path | None,
    tools: Iterable[str | Path],
    texts: Iterable[str],
    compute: Callable[[list[str]], Mapping[str, Any]],
) -> dict[str, Any]:
    """A result for each text. `compute` gets only those that the last run for `out` did not have.

    Results are plain data, and are forgotten when one of the files in `tools` changes.
    """
    folder, store = out and cache_folder(), None
    known: dict[str, Any] = {}
    if out and folder:
        key = repr([out.resolve(), *((tool, os.stat(tool).st_mtime_ns) for tool in tools)])
        store = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        with suppress(OSError, ValueError):
            known = json.loads(store.read_bytes())
    results = {text: known.get(text) for text in texts}
    if missing := [text for text in results if text not in known]:
        results.update(compute(missing))
    if store and results != known:
        with suppress(OSError):
            store.write_text(json.dumps(results), encoding="ascii")
            if not known:
                _trim(store.parent)
    return results
