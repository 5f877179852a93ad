"""A script that formats pieces of code: for each JSON list on a line of stdin, one to stdout."""

import gc
import json
import sys
from functools import lru_cache

import black
from black.mode import TargetVersion

_MODE = black.Mode(line_length=100, target_versions={TargetVersion.PY311})


@lru_cache(maxsize=4096)
def _formatted(piece: str) -> str:
    holder = "class _:\n" if piece.startswith(" ") else ""
    return black.format_str(holder + piece, mode=_MODE).removeprefix(holder)


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(5_000)
    # Black is slow the first time, and there is nothing else to do while the specs are read.
    _formatted('def warm(up: int = 1) -> None: """Up."""')
    for line in sys.stdin:
        print(json.dumps(list(map(_formatted, json.loads(line)))), flush=True)
