"""Formats generated modules with black, a definition at a time.

Black is most of a run's time. So it runs in other processes, of which the first starts up while the
specs are read, and formatted pieces are remembered for each output folder.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from nodegen.cache import remembered
from nodegen.diagnostics import CommandError
from nodegen.emit.render import BREAK

_WORKER = Path(__file__).with_name("black_worker.py")
_PIECES_PER_WORKER = 40


class Formatter(ExitStack):
    """A `with` block in which `format` can be called once."""

    def __init__(self, remember_for: Path | None) -> None:
        super().__init__()
        self._remember_for = remember_for
        self._first = self._start()

    def _start(self) -> "subprocess.Popen[str]":
        # In a session of its own it does not see Ctrl-C. It ends when its input does.
        command, pipe = [sys.executable, "-P", str(_WORKER)], subprocess.PIPE
        worker = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, start_new_session=True
        )
        self.enter_context(worker)
        self.callback(worker.kill)
        return worker

    def format(self, files: Mapping[str, str]) -> dict[str, str]:
        modules = {
            path: [piece.strip("\n") for piece in text.split(BREAK) if piece.strip()]
            for path, text in files.items()
            if path.endswith(".py")
        }
        pieces = [piece for each in modules.values() for piece in each]
        # Its file stands for its version, which is slow to look up.
        black = find_spec("black")
        tools = [_WORKER, Path(black.origin)] if black and black.origin else []
        done = remembered(self._remember_for, tools, pieces, self._black)
        return {**files, **{path: _joined(each, done) for path, each in modules.items()}}

    def _black(self, pieces: list[str]) -> dict[str, str]:
        count = min(os.cpu_count() or 1, 1 + len(pieces) // _PIECES_PER_WORKER)
        workers = [self._first, *(self._start() for _ in range(count - 1))]
        shares = [(worker, pieces[index::count]) for index, worker in enumerate(workers)]
        for worker, share in shares:
            print(json.dumps(share), file=worker.stdin, flush=True)
        done: dict[str, str] = {}
        for worker, share in shares:
            answer = worker.stdout and worker.stdout.readline()
            if not answer:
                raise CommandError("error: black failed on the generated code")
            done.update(zip(share, json.loads(answer), strict=True))
        return done


def _joined(pieces: list[str], formatted: Mapping[str, str]) -> str:
    """One blank line goes before a method, and two before anything else."""
    return "".join("\n" * (1 if p[0] == " " else 2) + formatted[p] for p in pieces).lstrip()
