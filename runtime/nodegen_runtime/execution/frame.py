"""The memory of one run, and the steps that are bound to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import CompileError, NodegenError, RunError, SizeError
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.alias import resolve
from nodegen_runtime.ir.arena import ALIGNMENT, ArenaPlan
from nodegen_runtime.ir.instruction import Buffer, Instruction, Step, WeightVar, twin_of
from nodegen_runtime.tensor import Array, TensorType, plain_bools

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


class Arrays(dict[Buffer, Array]):
    """The array of each buffer: in an arena, a payload, or a placeholder's own."""

    def __init__(self, plans: Plans, state: Mapping[str, Array]) -> None:
        self._plans, self._state = plans, state
        self._arenas = {
            memory: aligned_zeros(TensorType("uint8", (plan.size,)))
            for memory, plan in plans.items()
        }

    def erase(self, outputs: Iterable[Buffer]) -> None:
        """Fill the arenas and some placeholders with zeros."""
        for arena in self._arenas.values():
            arena.fill(0)
        for buffer in outputs:
            self[buffer][...] = 0

    def __missing__(self, buffer: Buffer) -> Array:
        root, offset = resolve(buffer)
        if not isinstance(root, WeightVar):
            address = self._plans[root.memory].offsets[root] + offset
            array = np.ndarray(buffer.shape, buffer.dtype, self._arenas[root.memory], address)
        elif root is not buffer:
            raw = self[root].reshape(-1).view(np.uint8)
            array = np.ndarray(buffer.shape, buffer.dtype, raw, offset)
        elif root.payload is not None:
            array = plain_bools(root.payload)
        elif root.placeholder in self._state:
            array = self._state[root.placeholder]
        else:
            array = aligned_zeros(root.type)
        self[buffer] = array
        return array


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


class Frame:
    """The memory and the bound steps of a program, which one run at a time uses.

    `state` holds the caller's arrays that it is bound to.
    """

    def __init__(
        self, body: list[Instruction], plans: Plans, binder: Binder, state: Mapping[str, Array]
    ) -> None:
        self.state = dict(state)
        self.memory = self._arrays(plans)
        self.steps: list[tuple[Instruction, Step]] = []
        for inst in body:
            step = self._bound(inst, binder)
            if inst.predicate is not None:
                step = _guarded(step, self.memory, inst.predicate)
            self.steps.append((inst, step))
        self.run_ahead = binder.executor.run_ahead([step for _, step in self.steps])

    def holds(self, state: Mapping[str, Array]) -> bool:
        """Whether it is bound to just these arrays."""
        held = self.state
        return len(held) == len(state) and all(held.get(n) is a for n, a in state.items())

    def _arrays(self, plans: Plans) -> Arrays:
        return Arrays(plans, self.state)

    def _bound(self, inst: Instruction, binder: Binder) -> Step:
        return binder.bind(inst, [self.memory[buffer] for buffer in inst.operands])


def _guarded(step: Step, memory: Arrays, predicate: Buffer) -> Step:
    return lambda: memory[predicate].any() and step()


def failure(inst: Instruction, error: Exception) -> RunError:
    """What a kernel raised, as an error that names its instruction."""
    cause = str(error) if isinstance(error, NodegenError) else f"{type(error).__name__}: {error}"
    kind = SizeError if isinstance(error, SizeError) else RunError
    return kind(f"{inst.kind}: {cause}\n  in {inst}")
