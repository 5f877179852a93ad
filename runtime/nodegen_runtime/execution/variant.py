"""One compilation of a function whose sizes vary. It serves all sizes that pass its guards."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from functools import partial

from nodegen_runtime.errors import GraphError, RunError
from nodegen_runtime.execution.feeds import check_bounds
from nodegen_runtime.execution.frame import Binder
from nodegen_runtime.execution.hooks import Hook
from nodegen_runtime.execution.running import IdleFrames, Interrupt, Runner
from nodegen_runtime.execution.sized_frame import SizedFrame
from nodegen_runtime.forking import add_locks
from nodegen_runtime.ir.arena import Rooms, plan_memories
from nodegen_runtime.ir.function import IRFunction, ir_dims
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import Array

_SPARE_BYTES = 1 << 16
"""With this much on top, small buffers seldom outgrow a frame."""


class Unfit(Interrupt):
    """An instruction found a size that breaks a guard."""


class _Outgrown(Interrupt):
    """An instruction found a size that the frame has no room for."""


class Variant(Runner):
    """The IR of one compilation, with frames that grow to the sizes that it meets.

    `fixed` has the sizes that were compiled in. `dims` has the user's Dims, for their bounds.
    """

    _lock: threading.Lock

    def __init__(
        self, ir: IRFunction, binder: Binder, fixed: Mapping[str, int], dims: Mapping[str, Dim]
    ) -> None:
        super().__init__(ir, binder)
        self.fixed, self._users_dims, self._dims = fixed, dims, ir_dims(ir)
        self._found = {dim.name for inst in self.body for dim in new_dims(inst)}
        self._needed = _needed_from_feeds(self.body, self._dims.keys() - self._found)
        self.may_repeat_effects = bool(self._found) and any(i.has_side_effects for i in self.body)
        buffers = [*ir.placeholders, *(inst.operands[0] for inst in ir if inst.is_declaration)]
        needs = [each.nbytes for each in buffers]
        self._needs = [*{need.key: need for need in needs if isinstance(need, Size)}.values()]
        self._rooms: dict[str, int] = {}
        self._idle: IdleFrames[SizedFrame] = IdleFrames()
        add_locks(self, "_lock")

    def admits(self, sizes: Mapping[str, int]) -> bool:
        """Whether the sizes that are known so far agree with `fixed` and pass the guards."""
        for name, size in self.fixed.items():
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
        """Run once, and add the sizes that instructions find to `sizes`.

        If one of them breaks a guard, it puts the state back as it was and raises Unfit.
        """
        if missing := [name for name in self._needed if name not in sizes]:
            raise RunError(f"no feed tells the size {missing[0]!r}")
        written = [name for name in self.outputs if name in state] if self._found else []
        before = {name: state[name].copy() for name in written}
        given = dict(sizes)
        while True:
            rooms, idle = self._with_room_for(sizes)
            frame = idle.take(state) or self._new_frame(state, rooms)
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
                idle.keep(frame)

    def _note(
        self, frame: SizedFrame, known: dict[str, int], seen: dict[str, int], dim: Dim, size: int
    ) -> None:
        """Take on a size that an instruction has found, or interrupt the run if it does not fit.

        `known` has the sizes of this attempt, and `seen` those of earlier attempts too.
        """
        check_bounds(self._users_dims[dim.name], size, "its result")
        if known.setdefault(dim.name, size) != size:
            raise RunError(f"it finds that {dim.name} is {size}, but that is {known[dim.name]}")
        seen[dim.name] = size
        if not self.admits(known):
            raise Unfit
        if not _has_room(frame.rooms, (n for n in self._needs if dim.name in n.dims), known):
            raise _Outgrown
        frame.resize({dim.name: size})

    def _with_room_for(self, sizes: Mapping[str, int]) -> tuple[Rooms, IdleFrames[SizedFrame]]:
        """The rooms, and the frames that have them. Smaller frames go when the rooms grow."""
        with self._lock:
            is_first = len(self._rooms) < len(self._needs)
            if is_first or not _has_room(self._rooms, self._needs, sizes):
                self._rooms, self._idle = self._grown(sizes), IdleFrames()
            return self._rooms, self._idle

    def _new_frame(self, state: Mapping[str, Array], rooms: Rooms) -> SizedFrame:
        plans = plan_memories(self.ir, rooms)
        return SizedFrame(self.body, plans, self.binder, state, rooms, list(self._dims))

    def _grown(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Rooms that are large enough for some sizes, with examples for those not yet known.

        A buffer that is too small gets twice what it needs.
        """
        expected = {name: sizes.get(name, dim.example) for name, dim in self._dims.items()}
        grown: dict[str, int] = {}
        for need in self._needs:
            try:
                nbytes = max(need.at(expected), 0)
            except (ZeroDivisionError, GraphError):
                # The examples do not go with this run's sizes.
                nbytes = 0
            if nbytes > self._rooms.get(need.key, -1):
                room = min(2 * nbytes + _SPARE_BYTES, need.bounds[1])
                grown[need.key] = int(max(room, nbytes))
        return self._rooms | grown


def _needed_from_feeds(body: Iterable[Instruction], names: set[str]) -> list[str]:
    """`names`, and the Dims that an instruction passes to a function before any has found them."""
    found: set[str] = set()
    for inst in body:
        passed = dims_in(inst.members[field.name] for field in inst._function_fields)
        names.update(passed.keys() - found)
        found.update(dim.name for dim in new_dims(inst))
    return sorted(names)


def _has_room(rooms: Rooms, needs: Iterable[Size], sizes: Mapping[str, int]) -> bool:
    """Whether the rooms are large enough for each buffer whose sizes are all known."""
    known = sizes.keys()
    return all(need.at(sizes) <= rooms[need.key] for need in needs if need.dims.keys() <= known)
