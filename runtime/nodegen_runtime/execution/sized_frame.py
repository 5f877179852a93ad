"""A frame with room for a range of sizes. Its buffers stay where they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nodegen_runtime.errors import RunError
from nodegen_runtime.execution.effects import once
from nodegen_runtime.execution.frame import Arrays, Binder, Frame, Plans, aligned_zeros
from nodegen_runtime.ir.alias import resolve
from nodegen_runtime.ir.arena import Rooms
from nodegen_runtime.ir.function import dims_of_instruction
from nodegen_runtime.ir.instruction import Buffer, Instruction, Step, WeightVar, twin_of
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_runtime.members import new_dims
from nodegen_runtime.provenance import origins
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import Array, Shape, TensorType


class SizedArrays(Arrays):
    """Gives each buffer in the shape that it has at `sizes`."""

    def __init__(self, plans: Plans, state: Mapping[str, Array], rooms: Rooms) -> None:
        super().__init__(plans, state)
        self._rooms = rooms
        self.sizes: dict[str, int] = {}
        self._roots: dict[Buffer, Array] = {}
        self._places: dict[Buffer, tuple[Array, Any]] = {}
        self._varying: list[Buffer] = []

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.sizes.update(sizes)
        while self._varying:
            del self[self._varying.pop()]

    def root_bytes(self, buffer: Buffer) -> Array:
        """All the room that the buffer's root has."""
        root = resolve(buffer)[0]
        if root not in self._roots:
            need = root.nbytes
            room = self._rooms[need.key] if isinstance(need, Size) else need
            if not isinstance(root, WeightVar):
                start = self._plans[root.memory].offsets[root]
                raw = self._arenas[root.memory][start : start + room]
            elif root.placeholder in self._state or not dims_in([root.shape]):
                raw = super().__missing__(root).reshape(-1).view(np.uint8)
            else:
                raw = aligned_zeros(TensorType("uint8", (room,)))
            self._roots[root] = raw
        return self._roots[root]

    def __missing__(self, buffer: Buffer) -> Array:
        if buffer not in self._places:
            self._places[buffer] = self.root_bytes(buffer), resolve(buffer)[1]
        raw, offset = self._places[buffer]
        sizes = self.sizes
        shape = [size.at(sizes) if isinstance(size, Size) else size for size in buffer.type.shape]
        array = self[buffer] = np.ndarray(shape, buffer.dtype, raw, resolved(offset, sizes))
        self._varying.append(buffer)
        return array


class SizedFrame(Frame):
    """A frame whose sizes may change between runs and during one, within its `rooms`.

    `names` are those of `ir_dims`, in their order. `found` is called with each size that an
    instruction finds, before the frame takes it on.
    """

    memory: SizedArrays

    def __init__(
        self,
        body: list[Instruction],
        plans: Plans,
        binder: Binder,
        state: Mapping[str, Array],
        rooms: Rooms,
        names: Sequence[str],
    ) -> None:
        self.rooms, self._names = rooms, names
        self.found: Callable[[Dim, int], None] = lambda dim, size: None
        self._effects: Counter[tuple[str, ...]] = Counter()
        self._table = np.zeros(len(self._names), np.int64)
        super().__init__(body, plans, binder, state)

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.memory.resize(sizes)
        self._table[:] = [self.memory.sizes[name] for name in self._names]

    def _arrays(self, plans: Plans) -> Arrays:
        return SizedArrays(plans, self.state, self.rooms)

    def _bound(self, inst: Instruction, binder: Binder) -> Step:
        step = self._bound_for_sizes(inst, binder)
        is_on_host = not inst.is_no_op and not uses_device_memory(inst)
        if not inst.has_side_effects or not is_on_host or new_dims(inst):
            return step
        # Other variants know the instruction by the node that it came from.
        source = inst.kind, *origins(inst)[:1]
        self._effects[source] += 1
        return once(step, inst, (source, self._effects[source]), self.memory)

    def _bound_for_sizes(self, inst: Instruction, binder: Binder) -> Step:
        names = list(dims_of_instruction(inst))
        if not names:
            return super()._bound(inst, binder)
        if own := new_dims(inst):
            return lambda: self._finding(inst, binder, own)()
        sizes = self.memory.sizes
        bound_for: list[int] | None = None
        bound: Step

        def step() -> object:
            nonlocal bound_for, bound
            current = [sizes[name] for name in names]
            if current != bound_for:
                arrays = [self.memory[buffer] for buffer in inst.operands]
                bound, bound_for = binder.bind(on_integers(inst, sizes), arrays), current
            return bound()

        roots = [self.memory.root_bytes(buffer) for buffer in inst.operands]
        return binder.executor.bind_varying(inst, roots, self._table, step) or step

    def _finding(self, inst: Instruction, binder: Binder, own: Sequence[Dim]) -> Step:
        """Bind an instruction that finds the sizes of its `own` Dims, for one run."""
        names = {dim.name for dim in own}
        arrays: list[Any] = []
        for spec, buffer in zip(inst.operand_specs, inst.operands, strict=True):
            is_open = spec.writes and not names.isdisjoint(dims_in([buffer.shape]))
            arrays.append(_OpenResult(self, buffer, names) if is_open else self.memory[buffer])
        return binder.bind(on_integers(inst, self.memory.sizes), arrays)


class _OpenResult:
    """What a kernel gets for a result whose size it finds. It assigns `result[...] = array`.

    `shape` has the least that each such size may be, until one of the results tells it.
    """

    def __init__(self, frame: SizedFrame, buffer: Buffer, names: set[str]) -> None:
        self._frame, self._buffer, self._names = frame, buffer, names
        self.dtype = buffer.dtype

    @property
    def shape(self) -> Shape:
        shape: Shape = self._frame.memory[self._buffer].shape
        return shape

    def __setitem__(self, index: object, given: Any) -> None:
        frame, buffer, shape = self._frame, self._buffer, np.shape(given)
        if index is not ...:
            raise RunError(f"a result of type {buffer.type} is assigned whole, as `result[...]`")
        for dim, size in zip(buffer.shape, shape, strict=False):
            if isinstance(dim, Dim) and dim.name in self._names:
                frame.found(dim, size)
        if frame.memory[buffer].shape != shape:
            raise RunError(f"expected a result of type {buffer.type}, found shape {list(shape)}")
        frame.memory[buffer][...] = given


def on_integers(inst: Instruction, sizes: Mapping[str, int]) -> Instruction:
    """A detached copy of an instruction with an integer from `sizes` for each Dim.

    The copy is meant only to be bound or inspected.
    """
    members = {
        field.name: _member(field.type.name, inst.members[field.name], sizes)
        for field in inst.member_fields
    }
    return twin_of(inst, [_resized(buffer, sizes) for buffer in inst.operands], members)


def _resized(buffer: Buffer, sizes: Mapping[str, int]) -> Buffer:
    type = resolved(buffer.type, sizes)
    return buffer if type is buffer.type else Buffer(buffer.name, type)


def _member(type: str, member: Any, sizes: Mapping[str, int]) -> Any:
    return member if type in ("new_dim", "new_dims") else resolved(member, sizes)
