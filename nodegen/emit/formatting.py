"""Formats generated modules with black, one top-level definition at a time.

Black is most of a run's time, so formatted pieces are remembered for each output folder.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import black
from black.mode import TargetVersion

from nodegen.emit.cache import cache_folder
from nodegen.emit.render import BREAK

_MODE = black.Mode(line_length=100, target_versions={TargetVersion.PY311})


def format_files(files: Mapping[str, str], remember_for: Path | None) -> dict[str, str]:
    folder = remember_for and cache_folder()
    key = f"{remember_for and remember_for.resolve()} {version('black')} {_MODE.get_cache_key()}"
    store = folder and folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()}.json"
    known: dict[str, str] = {}
    if store:
        with suppress(OSError, ValueError):
            known = json.loads(store.read_bytes())
    used: dict[str, str] = {}

    def formatted(text: str) -> str:
        pieces = list(filter(None, map(str.strip, text.split(BREAK))))
        for piece in pieces:
            used[piece] = known.get(piece) or used.get(piece) or black.format_str(piece, mode=_MODE)
        return "\n\n".join(used[piece] for piece in pieces)

    output = {
        path: formatted(text) if path.endswith(".py") else text for path, text in files.items()
    }
    if store and used != known:
        with suppress(OSError):
            store.write_text(json.dumps(used), encoding="ascii")
    return output
