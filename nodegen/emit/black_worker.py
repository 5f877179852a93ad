"""A script that formats pieces of code: a JSON list on a line of stdin, and another to stdout."""

import gc
import json
import sys

import black
from black.mode import TargetVersion

_MODE = black.Mode(line_length=100, target_versions={TargetVersion.PY311})


def _formatted(piece: str) -> str:
    holder = "class _:\n" if piece.startswith(" ") else ""
    return black.format_str(holder + piece, mode=_MODE).removeprefix(holder)


if __name__ == "__main__":
    gc.freeze()
    # Black is slow the first time, and there is nothing else to do while the specs are read.
    _formatted('def warm(up: int = 1) -> None: """Up."""')
    pieces = json.loads(sys.stdin.readline() or "[]")
    print(json.dumps(list(map(_formatted, pieces))), flush=True)
