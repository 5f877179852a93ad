"""Lets each side effect happen once in a run, even if a found size has it start again."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager

from nodegen_runtime.ir.instruction import Buffer, Instruction, Step
from nodegen_runtime.tensor import Array


class _Current(threading.local):
    written: dict[Hashable, list[Array]] | None = None
    """What each instruction with side effects has written in this thread's run."""


_current = _Current()


@contextmanager
def one_run() -> Iterator[None]:
    """A block for all attempts at one run. The programs that probe its sizes are part of it."""
    outer = _current.written
    _current.written = {} if outer is None else outer
    try:
        yield
    finally:
        _current.written = outer


def once(step: Step, inst: Instruction, key: Hashable, memory: Mapping[Buffer, Array]) -> Step:
    """A step that only writes its results again if this run has taken one with that `key`."""

    def replaying() -> None:
        written = _current.written
        if written is not None and key in written:
            for buffer, array in zip(inst.outputs, written[key], strict=True):
                memory[buffer][...] = array
            return
        # A program that the step runs has a run of its own.
        _current.written = None
        try:
            step()
        finally:
            _current.written = written
        if written is not None:
            written[key] = [memory[buffer].copy() for buffer in inst.outputs]

    return replaying
