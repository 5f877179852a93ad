"""Records what the bodies of loops and branches are called with, to serve as their samples."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.graph.body import Body
from nodegen_runtime.ir.instruction import Step, twin_of
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization.options import Progress
from nodegen_toolkit.quantization.preparing import MOVE_CONSTANTS, size_input
from nodegen_toolkit.quantization.samples import Feeds, Runs

MOST_CALLS, MOST_BYTES = 2048, 1 << 29
"""So many calls of each body are kept, and so many bytes of all."""


class _Reservoir:
    """Keeps a fair draw of a body's calls, within a number of bytes."""

    def __init__(self, most_bytes: int) -> None:
        self.calls: list[Feeds] = []
        self._room, self._count, self._random = most_bytes, 0, np.random.default_rng(0)
        self._is_full = False

    def offer(self, feeds: Feeds) -> None:
        self._count += 1
        place = self._random.integers(self._count) if self._is_full else len(self.calls)
        if place < len(self.calls) or not self._is_full:
            self.calls[place : place + 1] = [{name: np.array(e) for name, e in feeds.items()}]
            self._room -= sum(each.nbytes for each in feeds.values())
            self._is_full |= self._room <= 0 or len(self.calls) == MOST_CALLS


class _Recorder(rt.Backend, rt.Executor):
    """The interpreter, which also notes the calls of the named bodies."""

    takes_varying_sizes = True

    def __init__(self, names: Collection[str]) -> None:
        self.reservoirs = {name: _Reservoir(MOST_BYTES // len(names)) for name in names}

    def load(self, ir: rt.IRFunction) -> rt.Executor:
        return self

    def bind(self, inst: rt.Instruction, arrays: Sequence[Array]) -> Step:
        calls = {e.name: partial(self._call, inst.members[e.name]) for e in inst._function_fields}
        noting = twin_of(inst, inst.operands, inst.members | calls) if calls else inst
        return super().bind(noting, arrays)

    def _call(self, callee: "partial[list[Array]]", *arguments: Array) -> list[Array]:
        body: Body = callee.args[0]
        if body.function.name in self.reservoirs:
            sizes = {
                size_input(name): np.empty((0, n), bool) for name, n in body.outer_sizes.items()
            }
            feeds = dict(zip(body.parameters, arguments, strict=True))
            self.reservoirs[body.function.name].offer(feeds | sizes)
        return callee(*arguments)


def calls_of(
    function: rt.Function, names: Collection[str], runs: Runs, progress: Progress
) -> dict[str, Runs]:
    """The runs of each named body that the function calls, directly or not, in some of its own."""
    if not names:
        return {}
    recorder = _Recorder(names)
    program = rt.compile(function, recorder, skip=[MOVE_CONSTANTS])
    for done, feeds in enumerate(runs):
        progress("following calls", done, len(runs))
        program.run(feeds)
    progress("following calls", len(runs), len(runs))
    return {name: each.calls for name, each in recorder.reservoirs.items() if each.calls}
