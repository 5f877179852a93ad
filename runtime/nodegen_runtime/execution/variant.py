"""One compilation of a function whose sizes vary. It serves all sizes that pass its guards."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial

from nodegen_runtime.errors import RunError
from nodegen_runtime.execution.feeds import check_bounds
from nodegen_runtime.execution.frame import Binder
from nodegen_runtime.execution.hooks import Hook
from nodegen_runtime.execution.running import IDLE_FRAMES, Interrupt, Runner
from nodegen_runtime.execution.sized_frame import SizedFrame
from nodegen_runtime.ir.arena import plan_memories
from nodegen_runtime.ir.function import IRFunction, ir_dims
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import at_most
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import Array

_LEAST_ROOM = 4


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
        self._limits: dict[str, int] = {}
        self._sizes = {inst.operands[0].nbytes for inst in ir if inst.is_declaration}
        self._sizes |= {weight.nbytes for weight in ir.placeholders}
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
        if size > frame.limits[dim.name]:
            raise _Outgrown
        frame.resize({dim.name: size})

    def _acquire(self, state: dict[str, Array], sizes: Mapping[str, int]) -> SizedFrame:
        with self._lock:
            if any(sizes.get(name, 0) > self._limits.get(name, -1) for name in self._dims):
                self._limits = self._grown(sizes)
            limits = self._limits
            self._frames = [frame for frame in self._frames if frame.limits is limits]
            for frame in reversed(self._frames):
                if frame.holds(state):
                    self._frames.remove(frame)
                    return frame
            del self._frames[:-1]
        return SizedFrame(self.body, plan_memories(self.ir, limits), self.binder, state, limits)

    def _grown(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Room for twice the sizes, and for the earlier ones unless both together take far more."""
        fresh = {}
        for name, dim in self._dims.items():
            room = max(2 * sizes.get(name, dim.example), _LEAST_ROOM, dim.min)
            fresh[name] = room if dim.max is None else min(room, dim.max)
        if not self._limits:
            return fresh
        both = {name: max(room, self._limits[name]) for name, room in fresh.items()}
        is_modest = self._bytes(both) <= 8 * (self._bytes(fresh) + self._bytes(self._limits))
        return both if is_modest else fresh

    def _bytes(self, limits: Mapping[str, int]) -> int:
        return max(at_most(size, limits) for size in self._sizes)
