"""Where the generator keeps what makes its next run faster."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs


def cache_folder() -> Path | None:
    """The user's cache folder, or None if it cannot be written, which only costs time."""
    folder = platformdirs.user_cache_path("nodegen") / "generate"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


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
    return results
