"""Code that runs around each instruction: the hook interface, the profiler and the debugger."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from time import perf_counter

import numpy as np

from nodegen_runtime import toolkit_calls
from nodegen_runtime.errors import RunError
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Buffer, Instruction
from nodegen_runtime.ir.memory import AllocActivationInst, DeallocActivationInst
from nodegen_runtime.operation import describe_origins
from nodegen_runtime.tensor import Array, is_real


class Hook:
    """Code that runs around each instruction. Extend it, and pass it to `Program.run`.

    In both methods, `memory[buffer]` is the array of any buffer.
    """

    def before(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> bool:
        """Called when `inst` is about to run. Return True to take its place."""
        return False

    def after(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> None:
        """Called once `inst` has run."""


callees_hook = ContextVar[Hook | None]("callees_hook", default=None)


@contextmanager
def following_calls(hook: Hook) -> Iterator[None]:
    """A block in which a hook runs in the functions that loops and branches call."""
    token = callees_hook.set(hook)
    try:
        yield
    finally:
        callees_hook.reset(token)


class Profile(Hook):
    """The time that each instruction took, as `Program.profile` gives it. `str` gives a table."""

    def __init__(self, executor: Executor) -> None:
        self.events: list[tuple[Instruction, float, float]] = []
        """The instruction, its start and its duration in seconds, for each time that one ran."""
        self._engine: Callable[[Instruction], str] = executor.engine
        self._start = 0.0

    def before(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> bool:
        """Note the time at which `inst` starts."""
        self._start = perf_counter()
        return False

    def after(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> None:
        """Add an event for `inst`."""
        self.events.append((inst, self._start, perf_counter() - self._start))

    def table(self, limit: int | None = 25) -> str:
        """A table of the `limit` slowest instructions, and then of the total for each kind.

        An instruction's time is its median over the runs. With None, all instructions are listed.
        """
        times: dict[Instruction, list[float]] = {}
        for inst, _, duration in self.events:
            times.setdefault(inst, []).append(duration)
        medians = {inst: sorted(each)[len(each) // 2] for inst, each in times.items()}
        kinds: dict[tuple[str, str], list[float]] = {}
        for inst, seconds in medians.items():
            kinds.setdefault((self._engine(inst), inst.kind), []).append(seconds)
        total = sum(medians.values())

        def row(seconds: float, engine: str, text: str) -> str:
            return f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.1%}  {engine:7} {text}"

        heading = f"{'ms':>10} {'share':>6}  {'engine':7} "
        lines = [heading + "instruction"]
        for inst in sorted(medians, key=medians.__getitem__, reverse=True)[:limit]:
            types = ", ".join(str(buffer.type) for buffer in inst.outputs[:3])
            text = f"{inst.kind} %{inst.name} {types}{describe_origins(inst)}"
            lines.append(row(medians[inst], self._engine(inst), text))
        lines += ["", heading + "kind"]
        for (engine, kind), each in sorted(kinds.items(), key=lambda item: -sum(item[1])):
            lines.append(row(sum(each), engine, f"{kind} x {len(each)}"))
        return "\n".join([*lines, row(total, "", "total")])

    def write_chrome_trace(self, path: str | PathLike[str]) -> None:
        """Write the events as JSON for chrome://tracing or Perfetto."""
        spans = [
            (inst, self._engine(inst), (start - self.events[0][1]) * 1e6, duration * 1e6)
            for inst, start, duration in self.events
        ]
        toolkit_calls.write_chrome_trace(path, spans)

    def __str__(self) -> str:
        return self.table()


class Poison(Hook):
    """Fills each activation with 0xFF bytes, a NaN in any float type, when it is born or dies."""

    def __init__(self, ir: IRFunction) -> None:
        self._due: dict[Instruction, list[Buffer]] = {}
        pending: list[Buffer] = []
        for inst in ir:
            if isinstance(inst, AllocActivationInst | DeallocActivationInst):
                pending.append(inst.buffer)
            elif not inst.is_declaration and not inst._is_idle:
                self._due[inst], pending = pending, []

    def before(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> bool:
        for buffer in self._due[inst]:
            memory[buffer].reshape(-1).view(np.uint8).fill(0xFF)
        return False


class Debugger(Poison):
    """Also stops at the first instruction that yields a NaN."""

    def before(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> bool:
        super().before(inst, memory)
        self._runs = inst.predicate is None or bool(memory[inst.predicate].any())
        self._tainted = [b.name for b in inst.inputs if _has_nan(memory[b], poison=False)]
        return False

    def after(self, inst: Instruction, memory: Mapping[Buffer, Array]) -> None:
        for spec, buffer in zip(inst.operand_specs, inst.operands, strict=True):
            # An `inout` buffer may hold poison in the parts that later instructions fill.
            if self._runs and spec.writes and _has_nan(memory[buffer], poison=not spec.reads):
                source = f"; its input %{self._tainted[0]} has one too" if self._tainted else ""
                raise RunError(f"{inst.kind} yields a NaN in %{buffer.name}{source}\n  in {inst}")


def _has_nan(array: Array, *, poison: bool) -> bool:
    if not is_real(array.dtype):
        return False
    nans = np.isnan(array)
    return bool((nans if poison else nans & (array.view(f"i{array.itemsize}") != -1)).any())
