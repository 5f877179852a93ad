"""One compilation of a function. It serves all sizes that pass its guards."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from nodegen_runtime.errors import GraphError, RunError
from nodegen_runtime.execution.feeds import check_bounds
from nodegen_runtime.execution.frame import Binder, Frame
from nodegen_runtime.execution.hooks import Hook
from nodegen_runtime.forking import add_locks, cached_property
from nodegen_runtime.ir.arena import ArenaPlan, Capacities, plan_memories
from nodegen_runtime.ir.function import IRFunction, interface_of, ir_dims
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import Array, plain_bools

_IDLE_FRAMES = 8
_SPARE_BYTES = 1 << 16
"""With this much on top, small buffers seldom outgrow a frame."""


class Restart(BaseException):
    """Ends a run, since a size that an instruction found breaks a guard or outgrows the frame.

    It is no `Exception`, so that no kernel catches it by mistake.
    """


class Variant:
    """The final IR of one compilation, with the frames that it runs in.

    `dims` has the user's Dims, for their bounds, and `fixed` the sizes that were compiled in.
    """

    _lock: threading.Lock

    def __init__(
        self,
        ir: IRFunction,
        binder: Binder,
        dims: Mapping[str, Dim] | None = None,
        fixed: Mapping[str, int] | None = None,
    ) -> None:
        self.ir, self.binder, self.dims, self._fixed = ir, binder, dims or {}, fixed or {}
        self._body = [inst for inst in ir.body if not inst._is_idle]
        self._weights = {weight.placeholder: weight for weight in ir.placeholders}
        self._outputs = list(interface_of(ir).outputs)
        self._leaves_gaps = _leaves_gaps(ir)
        self._idle: list[Frame] = []
        add_locks(self, "_lock")
        # All that follows is empty unless sizes vary.
        self._varying, body = (ir_dims(ir), self._body) if dims else ({}, [])
        self._found = {dim.name for inst in body for dim in new_dims(inst)}
        self._needed = _needed_from_feeds(body, self._varying.keys() - self._found)
        self.may_repeat_effects = bool(self._found) and any(i.has_side_effects for i in body)
        self._byte_counts = _varying_byte_counts(ir) if dims else []
        self._capacities: dict[str, int] = {}
        if not dims:
            # The one frame is bound now, so that `compile` reports what cannot run.
            self._idle.append(self._take_frame({}, {}))

    @cached_property
    def plans(self) -> dict[str | None, ArenaPlan]:
        """The plan of each memory, with room for each Dim to reach its `max` or its example."""
        return plan_memories(self.ir)

    def admits(self, sizes: Mapping[str, int]) -> bool:
        """Whether the sizes that are known so far agree with the fixed ones and pass the guards."""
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
        state: Mapping[str, Array],
        sizes: dict[str, int],
        hooks: Sequence[Hook],
    ) -> dict[str, Array]:
        """Run once, and add the sizes that instructions find to `sizes`.

        If one of them breaks a guard, it puts the state back as it was and raises Restart.
        """
        for name in self._needed:
            if name not in sizes:
                raise RunError(f"no feed tells the size {name!r}")
        before = {n: state[n].copy() for n in self._outputs if n in state} if self._found else {}
        given = sizes.copy()
        while True:
            frame, known = self._take_frame(state, sizes), given.copy()
            if self._varying:
                frame.resize({name: given.get(name, d.min) for name, d in self._varying.items()})
                frame.on_found = partial(self._note_found, frame, known, sizes)
            try:
                return self._run_in(frame, feeds, hooks)
            except Restart:
                for name, array in before.items():
                    state[name][...] = array
                if not self.admits(known):
                    raise
            finally:
                with self._lock:
                    self._idle.append(frame)
                    del self._idle[:-_IDLE_FRAMES]

    def _run_in(
        self, frame: Frame, feeds: Mapping[str, Array], hooks: Sequence[Hook]
    ) -> dict[str, Array]:
        weights, state = self._weights, frame.state
        if self._leaves_gaps:
            frame.erase(weights[name] for name in self._outputs if name not in state)
        for name, array in feeds.items():
            if name in weights:
                frame[weights[name]][...] = plain_bools(array)
        _run_quietly(frame, hooks)
        return {name: frame[weights[name]].copy() for name in self._outputs if name not in state}

    def _note_found(
        self, frame: Frame, known: dict[str, int], seen: dict[str, int], dim: Dim, size: int
    ) -> None:
        """Take on a size that an instruction has found, or raise Restart if it does not fit.

        `known` has the sizes of this attempt, and `seen` those of earlier attempts too.
        """
        check_bounds(self.dims[dim.name], size, "its result")
        if known.setdefault(dim.name, size) != size:
            raise RunError(f"it finds that {dim.name} is {size}, but that is {known[dim.name]}")
        seen[dim.name] = size
        affected = (count for count in self._byte_counts if dim.name in count.dims)
        if not self.admits(known) or not _fit(frame.capacities, affected, known):
            raise Restart
        frame.resize({dim.name: size})

    def _take_frame(self, state: Mapping[str, Array], sizes: Mapping[str, int]) -> Frame:
        """An idle or a new frame that is bound to just this state, and is large enough."""
        with self._lock:
            counts, capacities = self._byte_counts, self._capacities
            if counts and not (capacities and _fit(capacities, counts, sizes)):
                capacities = self._capacities = self._grown(sizes)
            for place in range(len(self._idle) - 1, -1, -1):
                if counts and self._idle[place].capacities is not capacities:
                    del self._idle[place]
                elif self._idle[place].holds(state):
                    return self._idle.pop(place)
            # A frame for other state gives way, so that old bindings do not pile up arenas.
            del self._idle[:-1]
        plans = plan_memories(self.ir, capacities) if counts else self.plans
        return Frame(self._body, plans, self.binder, state, list(self._varying), capacities)

    def _grown(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Capacities that are large enough for some sizes, with examples for those not yet known.

        A buffer that is too small gets twice what it needs.
        """
        expected = {name: sizes.get(name, dim.example) for name, dim in self._varying.items()}
        grown: dict[str, int] = {}
        for count in self._byte_counts:
            try:
                nbytes = max(count.at(expected), 0)
            except (ZeroDivisionError, GraphError):
                # The examples do not go with this run's sizes.
                nbytes = 0
            if nbytes > self._capacities.get(count.key, -1):
                ample = min(2 * nbytes + _SPARE_BYTES, count.bounds[1])
                grown[count.key] = int(max(ample, nbytes))
        return self._capacities | grown


_run_quietly = np.errstate(all="ignore")(Frame.run)
"""`Frame.run`, without NumPy's warnings. As a decorator, `errstate` costs less than as a block."""


def _varying_byte_counts(ir: IRFunction) -> list[Size]:
    """The distinct `nbytes` of the buffers whose sizes vary."""
    buffers = [*ir.placeholders, *(inst.operands[0] for inst in ir if inst.is_declaration)]
    counts = (buffer.nbytes for buffer in buffers)
    return [*{count.key: count for count in counts if isinstance(count, Size)}.values()]


def _fit(capacities: Capacities, counts: Iterable[Size], sizes: Mapping[str, int]) -> bool:
    """Whether each count of bytes whose Dims all have sizes is within its capacity."""
    known = sizes.keys()
    return all(n.at(sizes) <= capacities[n.key] for n in counts if n.dims.keys() <= known)


def _needed_from_feeds(body: Iterable[Instruction], names: set[str]) -> list[str]:
    """`names`, and the Dims that an instruction passes to a function before any has found them."""
    found: set[str] = set()
    for inst in body:
        passed = dims_in(inst.members[field.name] for field in inst._function_fields)
        names.update(passed.keys() - found)
        found.update(dim.name for dim in new_dims(inst))
    return sorted(names)


def _leaves_gaps(ir: IRFunction) -> bool:
    """Whether a run may read memory that it has not written, and so another run's data."""
    if ir.graph is None or any(node.is_unique for node in ir.graph.nodes):
        return True
    return any(inst.predicate is not None for inst in ir)
