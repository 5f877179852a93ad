"""The memory of one run, and the steps that are bound to it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import CompileError, NodegenError, RunError, SizeError
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.execution.hooks import Hook
from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.alias import resolve, root_of
from nodegen_runtime.ir.arena import ALIGNMENT, ArenaPlan, Capacities
from nodegen_runtime.ir.function import dims_of_instruction
from nodegen_runtime.ir.instruction import Buffer, Instruction, Step, WeightVar, twin_of
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_runtime.members import new_dims
from nodegen_runtime.operation import origins
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import Array, Shape, TensorType, plain_bools

Externals: TypeAlias = Mapping[str, Callable[..., Any]]
"""The caller's functions by name, for instructions with a `bind_external` method."""
Callee: TypeAlias = Callable[..., list[Array]]
"""Runs a function that is a member. It takes the Body, and then the arguments."""
Plans: TypeAlias = Mapping[str | None, ArenaPlan]


def aligned_zeros(type: TensorType) -> Array:
    try:
        raw = np.zeros(type.nbytes + ALIGNMENT, np.uint8)
    except MemoryError:
        raise CompileError(f"this machine cannot allocate {type.nbytes} bytes") from None
    return np.ndarray(type.shape, type.dtype, raw, -raw.ctypes.data % ALIGNMENT)


def _aligned_bytes(count: int) -> Array:
    return aligned_zeros(TensorType("uint8", (count,)))


class Binder(NamedTuple):
    """What a program's instructions run on. `bodies` has the program of each function member."""

    executor: Executor
    externals: Externals
    bodies: Mapping[Function, Callee]

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        if inst._function_fields:
            inst = self._calling(inst)
        bind_external = getattr(inst, "bind_external", None)
        if bind_external:
            step: Step = bind_external(arrays, self.externals)
            return step
        return self.executor.bind(inst, arrays)

    def _calling(self, inst: Instruction) -> Instruction:
        """A copy of an instruction whose function members are callables from arrays to arrays."""
        copy = twin_of(inst, inst.operands, dict(inst.members))
        for field in inst._function_fields:
            body = inst.members[field.name]
            if body.function not in self.bodies:
                raise CompileError(f"{inst.kind} calls a function, which only a program can")
            copy.members[field.name] = partial(self.bodies[body.function], body)
        return copy


class Frame(dict[Buffer, Array]):
    """The array of each buffer, and the steps that are bound to them. One run at a time uses it.

    `state` has the caller's arrays that placeholders are bound to. `dims` are the names of
    `ir_dims`, in order. Their sizes may change between runs and during one, as long as each buffer
    stays within `capacities`: it keeps its place, and only its array takes another shape.
    """

    def __init__(
        self,
        body: Sequence[Instruction],
        plans: Plans,
        binder: Binder,
        state: Mapping[str, Array] | None = None,
        dims: Sequence[str] = (),
        capacities: Capacities | None = None,
    ) -> None:
        self.state, self.capacities = dict(state or {}), capacities or {}
        self.sizes = dict.fromkeys(dims, 0)
        self.on_found: Callable[[Dim, int], None] = lambda dim, size: None
        """Called with each size that an instruction finds. It resizes the frame, or raises."""
        self._plans, self._binder = plans, binder
        self._size_table = np.zeros(len(dims), np.int64)
        self._arenas = {memory: _aligned_bytes(plan.size) for memory, plan in plans.items()}
        self._weights: dict[Buffer, Array] = {}
        self._effects: Counter[tuple[str, ...]] = Counter()
        self.steps = [(inst, self._bind(inst)) for inst in body]
        self._run_ahead = binder.executor.run_ahead([step for _, step in self.steps])

    # Memory

    def __missing__(self, buffer: Buffer) -> Array:
        root, offset = resolve(buffer)
        shape: Sequence[int] = buffer.type.shape
        if sizes := self.sizes:
            shape = [size.at(sizes) if isinstance(size, Size) else size for size in shape]
            offset = resolved(offset, sizes)
        raw, start = self._place(root)
        array = self[buffer] = np.ndarray(shape, buffer.type.dtype, raw, start + offset)
        return array

    def _place(self, root: Buffer) -> tuple[Array, int]:
        """The bytes in which an activation or a weight lies, and where it starts in them."""
        if not isinstance(root, WeightVar):
            return self._arenas[root.memory], self._plans[root.memory].offsets[root]
        if root not in self._weights:
            if root.payload is not None:
                array = plain_bools(root.payload)
            elif root.placeholder in self.state:
                array = self.state[root.placeholder]
            else:
                array = _aligned_bytes(self._capacity(root))
            self._weights[root] = array.reshape(-1).view(np.uint8)
        return self._weights[root], 0

    def _capacity(self, root: Buffer) -> int:
        nbytes = root.nbytes
        return self.capacities[nbytes.key] if isinstance(nbytes, Size) else nbytes

    def _root_bytes(self, buffer: Buffer) -> Array:
        """All the bytes that are set aside for the root of a buffer."""
        root = root_of(buffer)
        raw, start = self._place(root)
        return raw[start : start + self._capacity(root)]

    def resize(self, sizes: Mapping[str, int]) -> None:
        """Give some Dims new sizes."""
        self.sizes.update(sizes)
        self._size_table[:] = [*self.sizes.values()]
        self.clear()

    def erase(self, outputs: Iterable[Buffer]) -> None:
        """Fill the arenas and some placeholders with zeros."""
        for arena in self._arenas.values():
            arena.fill(0)
        for buffer in outputs:
            self[buffer][...] = 0

    def holds(self, state: Mapping[str, Array]) -> bool:
        """Whether it is bound to just these arrays."""
        held = self.state
        if not state:
            return not held
        return len(held) == len(state) and all(held.get(n) is a for n, a in state.items())

    # Binding

    def _bind(self, inst: Instruction) -> Step:
        names = list(dims_of_instruction(inst)) if self.sizes else []
        if not names:
            step = self._binder.bind(inst, [self[buffer] for buffer in inst.operands])
        elif new_dims(inst):
            return partial(self._run_finder, inst)
        else:
            step = self._bind_varying(inst, names)
        if self.sizes and inst.has_side_effects and not (inst.is_no_op or uses_device_memory(inst)):
            # Other variants know the instruction by the node that it came from.
            source = inst.kind, *origins(inst)[:1]
            self._effects[source] += 1
            step = _once(step, inst, (source, self._effects[source]), self)
        predicate = inst.predicate
        return step if predicate is None else lambda: self[predicate].any() and step()

    def _bind_varying(self, inst: Instruction, names: Sequence[str]) -> Step:
        """The executor's one step for all sizes, or else one that binds again when they change."""
        sizes, binder = self.sizes, self._binder
        bound_for: list[int] | None = None
        bound: Step

        def step() -> object:
            nonlocal bound_for, bound
            current = [sizes[name] for name in names]
            if current != bound_for:
                arrays = [self[buffer] for buffer in inst.operands]
                bound, bound_for = binder.bind(on_integers(inst, sizes), arrays), current
            return bound()

        roots = [self._root_bytes(buffer) for buffer in inst.operands]
        return binder.executor.bind_varying(inst, roots, self._size_table, step) or step

    def _run_finder(self, inst: Instruction) -> None:
        """Bind and run an instruction that finds the sizes of data-dependent dimensions."""
        if inst.predicate is not None and not self[inst.predicate].any():
            return
        names = {dim.name for dim in new_dims(inst)}
        arrays: list[Any] = []
        for spec, buffer in zip(inst.operand_specs, inst.operands, strict=True):
            is_open = spec.writes and not names.isdisjoint(dims_in([buffer.shape]))
            arrays.append(_OpenResult(self, buffer, names) if is_open else self[buffer])
        self._binder.bind(on_integers(inst, self.sizes), arrays)()

    # Running

    def run(self, hooks: Sequence[Hook]) -> None:
        """Take all steps. Raises RunError if a kernel fails."""
        if hooks:
            return self._run_with_hooks(hooks)
        for inst, step in self._left_over(self._run_ahead) if self._run_ahead else self.steps:
            try:
                step()
            except Exception as error:
                raise failure(inst, error) from error

    def _left_over(self, run_ahead: Callable[[int], int]) -> Iterator[tuple[Instruction, Step]]:
        """Let the executor take the steps that it can, and yield each other one in its turn."""
        index = run_ahead(0)
        while index < len(self.steps):
            yield self.steps[index]
            index = run_ahead(index + 1)

    def _run_with_hooks(self, hooks: Sequence[Hook]) -> None:
        for inst, step in self.steps:
            taken_over = [hook.before(inst, self) for hook in hooks]
            try:
                if not any(taken_over):
                    step()
            except Exception as error:
                raise failure(inst, error) from error
            for hook in reversed(hooks):
                hook.after(inst, self)


class _OpenResult:
    """What a kernel gets for a result whose size it finds. It assigns `result[...] = array`.

    `shape` has the least that each such size may be, until one of the results tells it.
    """

    def __init__(self, frame: Frame, buffer: Buffer, names: set[str]) -> None:
        self._frame, self._buffer, self._names = frame, buffer, names
        self.dtype = buffer.dtype

    @property
    def shape(self) -> Shape:
        shape: Shape = self._frame[self._buffer].shape
        return shape

    def __setitem__(self, index: object, given: Any) -> None:
        frame, buffer, shape = self._frame, self._buffer, np.shape(given)
        if index is not ...:
            raise RunError(f"a result of type {buffer.type} is assigned whole, as `result[...]`")
        for dim, size in zip(buffer.shape, shape, strict=False):
            if isinstance(dim, Dim) and dim.name in self._names:
                frame.on_found(dim, size)
        if frame[buffer].shape != shape:
            raise RunError(f"expected a result of type {buffer.type}, found shape {list(shape)}")
        frame[buffer][...] = given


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


def failure(inst: Instruction, error: Exception) -> RunError:
    """What a kernel raised, as an error that names its instruction."""
    cause = str(error) if isinstance(error, NodegenError) else f"{type(error).__name__}: {error}"
    kind = SizeError if isinstance(error, SizeError) else RunError
    return kind(f"{inst.kind}: {cause}\n  in {inst}")


class _Current(threading.local):
    written: dict[Hashable, list[Array]] | None = None
    """What each instruction with side effects has written in this thread's run."""


_current = _Current()


@contextmanager
def one_run() -> Iterator[None]:
    """A block for all attempts at one run, in which each side effect happens only once.

    The programs that probe the run's sizes are part of it.
    """
    outer = _current.written
    _current.written = {} if outer is None else outer
    try:
        yield
    finally:
        _current.written = outer


def _once(step: Step, inst: Instruction, key: Hashable, memory: Mapping[Buffer, Array]) -> Step:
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
