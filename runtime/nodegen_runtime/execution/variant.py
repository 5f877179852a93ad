"""One compilation of a function whose sizes vary. It serves all sizes that pass its guards."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from functools import partial

from nodegen_runtime.errors import GraphError, RunError
from nodegen_runtime.execution.feeds import check_bounds
from nodegen_runtime.execution.frame import Binder
from nodegen_runtime.execution.hooks import Hook
from nodegen_runtime.execution.running import IDLE_FRAMES, Interrupt, Runner
from nodegen_runtime.execution.sized_frame import SizedFrame
from nodegen_runtime.ir.arena import Rooms
from nodegen_runtime.ir.function import IRFunction, ir_dims
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import Array

_SPARE_BYTES = 1 << 16
"""With this much on top, small buffers seldom outgrow a frame."""


class Unfit(Interrupt):
    """An instruction found a size that breaks a guard."""


class _Outgrown(Interrupt):
    """An instruction found a size that the frame has no room for."""


class Variant(Runner):
    """`fixed` has the sizes that were compiled in. `dims` has the user's Dims, for their bounds."""

    def __init__(
        self, ir: IRFunction, binder: Binder, fixed: Mapping[str, int], dims: Mapping[str, Dim]
    ) -> None:
        super().__init__(ir, binder)
        self._fixed, self._users_dims, self._dims = fixed, dims, ir_dims(ir)
        self._found = {dim.name for inst in self.body for dim in new_dims(inst)}
        buffers = [*ir.placeholders, *(inst.operands[0] for inst in ir if inst.is_declaration)]
        self._needs = {each.nbytes for each in buffers if isinstance(each.nbytes, Size)}
        self._rooms: dict[int, int] = dict.fromkeys(self._needs, -1)
        self._lock = threading.Lock()
        self._frames: list[SizedFrame] = []

    def admits(self, sizes: Mapping[str, int]) -> bool:
        """Whether nothing that is known so far speaks against it."""
        for name, size in self._fixed.items():
            if sizes.get(name, size) != size:
                return False
        known = sizes.keys()
        return all(
            guard.holds(sizes) for guard in self.ir.guards if guard.size.dims.keys() <= known
        )

    def run(
        self,
        feeds: Mapping[str, Array],
        state: dict[str, Array],
        sizes: dict[str, int],
        hooks: list[Hook],
    ) -> dict[str, Array]:
        """Adds the sizes that it finds to `sizes`. Raises Unfit, with the state as it was."""
        if missing := [n for n in self._dims if n not in sizes and n not in self._found]:
            raise RunError(f"no feed tells the size {missing[0]!r}")
        written = [name for name in self.outputs if name in state] if self._found else []
        before = {name: state[name].copy() for name in written}
        given = dict(sizes)
        while True:
            frame = self._acquire(state, sizes)
            frame.resize({name: given.get(name, dim.min) for name, dim in self._dims.items()})
            frame.found = partial(self._note, frame, dict(given), sizes)
            try:
                return self.run_in(frame, feeds, state, hooks)
            except Interrupt as interrupt:
                for name, array in before.items():
                    state[name][...] = array
                if not isinstance(interrupt, _Outgrown):
                    raise
            finally:
                with self._lock:
                    self._frames = [*self._frames, frame][-IDLE_FRAMES:]

    def _note(
        self, frame: SizedFrame, known: dict[str, int], seen: dict[str, int], dim: Dim, size: int
    ) -> None:
        """`known` has the sizes of this attempt, and `seen` those of earlier ones too."""
        check_bounds(self._users_dims[dim.name], size, "its result")
        if known.setdefault(dim.name, size) != size:
            raise RunError(f"it finds that {dim.name} is {size}, but that is {known[dim.name]}")
        seen[dim.name] = size
        if not self.admits(known):
            raise Unfit
        if not _has_room(frame.rooms, (n for n in self._needs if dim.name in n.dims), known):
            raise _Outgrown
        frame.resize({dim.name: size})

    def _acquire(self, state: dict[str, Array], sizes: Mapping[str, int]) -> SizedFrame:
        with self._lock:
            if not self._frames or not _has_room(self._rooms, self._needs, sizes):
                self._rooms = self._grown(sizes)
            rooms = self._rooms
            self._frames = [frame for frame in self._frames if frame.rooms is rooms]
            for frame in reversed(self._frames):
                if frame.holds(state):
                    self._frames.remove(frame)
                    return frame
            del self._frames[:-1]
        return SizedFrame(self.body, self.ir, self.binder, state, rooms)

    def _grown(self, sizes: Mapping[str, int]) -> dict[int, int]:
        """A buffer that is too small gets twice its need. Examples stand in for unknown sizes."""
        expected = {name: sizes.get(name, dim.example) for name, dim in self._dims.items()}
        grown: dict[int, int] = {}
        for need in self._needs:
            try:
                nbytes = max(need.at(expected), 0)
            except (ZeroDivisionError, GraphError):
                # The examples do not go with this run's sizes.
                nbytes = 0
            if nbytes > self._rooms[need]:
                grown[need] = int(max(min(2 * nbytes + _SPARE_BYTES, need.bounds[1]), nbytes))
        return self._rooms | grown if grown else self._rooms


def _has_room(rooms: Rooms, needs: Iterable[Size], sizes: Mapping[str, int]) -> bool:
    """For the buffers whose sizes are all known."""
    known = sizes.keys()
    return all(need.at(sizes) <= rooms[need] for need in needs if need.dims.keys() <= known)
