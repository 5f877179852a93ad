"""Takes one frame through the instructions of final IR."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.execution.frame import Binder, Frame, failure
from nodegen_runtime.execution.hooks import Debugger, Hook
from nodegen_runtime.forking import add_locks
from nodegen_runtime.ir.function import IRFunction, interface_of
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.tensor import Array, plain_bools

_IDLE_FRAMES = 8
F = TypeVar("F", bound=Frame)


class Interrupt(BaseException):
    """Ends a run that is to start again. No kernel catches it by mistake."""


class IdleFrames(Generic[F]):
    """The frames that no run is using. Several threads may take and give back at once."""

    _lock: threading.Lock

    def __init__(self) -> None:
        add_locks(self, "_lock")
        self._frames: list[F] = []

    def take(self, state: Mapping[str, Array]) -> F | None:
        """A frame that is bound to just these arrays, if there is one."""
        with self._lock:
            for frame in reversed(self._frames):
                if frame.holds(state):
                    self._frames.remove(frame)
                    return frame
            # A frame for other state gives way, so that old bindings do not pile up arenas.
            del self._frames[:-1]
        return None

    def keep(self, frame: F) -> None:
        with self._lock:
            self._frames.append(frame)
            del self._frames[:-_IDLE_FRAMES]


class Runner:
    """Runs final IR in the frames that it is given.

    `weights` has the buffer of each placeholder, and `body` the instructions that do work.
    """

    def __init__(self, ir: IRFunction, binder: Binder) -> None:
        self.ir, self.binder = ir, binder
        self.body = [inst for inst in ir.body if not inst._is_idle]
        self.weights = {weight.placeholder: weight for weight in ir.placeholders}
        self.outputs = list(interface_of(ir).outputs)
        self._leaves_gaps = _leaves_gaps(ir)

    def hooks(self, hook: Hook | None, debug: bool) -> list[Hook]:
        if hook is not None and not isinstance(hook, Hook):
            raise RunError(f"a hook is an instance of Hook, found {hook!r}")
        hooks: list[Hook] = [Debugger(self.ir)] if debug else []
        return hooks if hook is None else [*hooks, hook]

    def run_in(
        self,
        frame: Frame,
        feeds: Mapping[str, Array],
        state: Mapping[str, Array],
        hooks: list[Hook],
    ) -> dict[str, Array]:
        weights, memory = self.weights, frame.memory
        if self._leaves_gaps:
            memory.erase(weights[name] for name in self.outputs if name not in state)
        for name, array in feeds.items():
            if name in weights:
                memory[weights[name]][...] = plain_bools(array)
        with np.errstate(all="ignore"):
            if hooks:
                _execute_with_hooks(frame, hooks)
            else:
                _execute(frame)
        return {name: memory[weights[name]].copy() for name in self.outputs if name not in state}


def _execute(frame: Frame) -> None:
    steps = frame.steps if frame.run_ahead is None else _left_over(frame, frame.run_ahead)
    for inst, step in steps:
        try:
            step()
        except Exception as error:
            raise failure(inst, error) from error


def _left_over(frame: Frame, run_ahead: Callable[[int], int]) -> Iterator[tuple[Instruction, Step]]:
    """Lets the executor take the steps that it can, and gives each other one in its turn."""
    index = run_ahead(0)
    while index < len(frame.steps):
        yield frame.steps[index]
        index = run_ahead(index + 1)


def _execute_with_hooks(frame: Frame, hooks: list[Hook]) -> None:
    for inst, step in frame.steps:
        taken_over = [hook.before(inst, frame.memory) for hook in hooks]
        try:
            if not any(taken_over):
                step()
        except Exception as error:
            raise failure(inst, error) from error
        for hook in reversed(hooks):
            hook.after(inst, frame.memory)


def _leaves_gaps(ir: IRFunction) -> bool:
    """Whether a run may read memory that it has not written, and so another run's data."""
    if ir.graph is None or any(node.is_unique for node in ir.graph.nodes):
        return True
    return any(inst.predicate is not None for inst in ir)
