"""Formats generated modules with black, a definition at a time.

Black is most of a run's time. So it runs in other processes, of which the first starts up while the
specs are read. They stay for this process's next package, and formatted pieces are remembered for
each output folder.
"""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Self, TypeAlias

from nodegen.cache import remembered
from nodegen.diagnostics import CommandError
from nodegen.emit.render import BREAK

_WORKER = Path(__file__).with_name("black_worker.py")
_PIECES_PER_WORKER = 40

Worker: TypeAlias = "subprocess.Popen[str]"
_idle: list[Worker] = []


def _take_worker() -> Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    # In a session of its own it does not see Ctrl-C. It ends when its input does.
    command, pipe = [sys.executable, "-P", str(_WORKER)], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)


def _stop(worker: Worker) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def _stop_idle_workers() -> None:
    while _idle:
        _stop(_idle.pop())


class Formatter:
    """A `with` block in which `format` can be called."""

    def __init__(self, remember_for: Path | None) -> None:
        self._remember_for = remember_for
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        self._workers.append(_take_worker())
        return self

    def __exit__(self, *error: object) -> None:
        while self._workers:
            _idle.append(self._workers.pop())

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
        while len(self._workers) < count:
            self._workers.append(_take_worker())
        try:
            return _ask(self._workers[:count], pieces)
        except BaseException:
            # An answer that is still on its way would be taken for the next one.
            while self._workers:
                _stop(self._workers.pop())
            raise


def _ask(workers: list[Worker], pieces: list[str]) -> dict[str, str]:
    shares = [(worker, pieces[index :: len(workers)]) for index, worker in enumerate(workers)]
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
