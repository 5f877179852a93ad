"""Turns a function, and those that it calls, into C that runs their kernels in order."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen_ops import IfInst, InsertTensorInst, LoopInst, MeasureInst, ScanInst
from nodegen_runtime.tooling import (
    dims_in,
    dims_of_instruction,
    found_dims,
    interface_of,
    new_dims,
    same,
)
from nodegen_toolkit.c_backend.bundles import control
from nodegen_toolkit.c_backend.bundles.bounds import Bounds, at, bounded_copy, least, most, type_at
from nodegen_toolkit.c_backend.bundles.statements import Statements, has_elements
from nodegen_toolkit.c_backend.bundles.text import quoted, size_text
from nodegen_toolkit.c_backend.bundles.variants import Sizes, Variant, variants_of
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.c_backend.formulas.expressions import ctype
from nodegen_toolkit.c_backend.planners.plans import Kernel, in_lines
from nodegen_toolkit.c_backend.translation import CFunction

_NAMED_ORIGINS = 3


class Routine(NamedTuple):
    """A function in C, which tries the statements of its `variants` in turn.

    Under the condition `is_idle` it has nothing to do. `kept` has the place, the offset and the
    bytes of each state tensor that a second attempt would need as it was.
    """

    name: str
    title: str
    tensors: dict[str, rt.TensorType]
    given: list[rt.Dim]
    found: list[rt.Dim]
    is_idle: str
    variants: list[list[str]]
    kept: list[tuple[int, int, str]]
    memory_bytes: int


class Schedule:
    """`routines` come after those that they call. `missing` lists what has no C form."""

    def __init__(self, backend: rt.Backend, weights: WeightsFile, bounds: Bounds) -> None:
        self._backend, self._weights, self._bounds = backend, weights, bounds
        self._callees: dict[tuple[rt.Function, str], control.Callee] = {}
        self._opsets: dict[str, rt.OpSet] = {}
        self.routines: list[Routine] = []
        self.kernels: dict[CFunction, Kernel] = {}
        self.scratch_bytes = 0
        self.missing: dict[str, None] = {}
        self.refusals: list[str] = []

    @property
    def memory_bytes(self) -> int:
        """The scratch memory and then the last routine's. C has no empty arrays."""
        return in_lines(max(self.scratch_bytes + self.routines[-1].memory_bytes, 1))

    def add(
        self, function: rt.Function, tensors: Mapping[str, rt.TensorType], given: Mapping[str, Any]
    ) -> Routine:
        """`tensors` are its placeholders in their order. `given` has sizes that a caller bounds."""
        work, sizes = bounded_copy(function, self._bounds, given)
        types = {name: type_at(type, sizes) for name, type in tensors.items()}
        for type in types.values():
            most(type.nbytes)
        work.opsets = self._opsets = self._opsets | work.opsets
        found = found_dims(work)
        dims = {name: dim for name, dim in dims_in(sizes.values()).items() if name not in found}
        # Only a run tells whether a result is empty if the function finds sizes.
        counts = [1] if found else [type.size for type in work.outputs.values()] or [1]

        def has_nothing_to_do(sizes: Sizes) -> bool:
            return all(at(count, sizes) == 0 for count in counts)

        variants = variants_of(work, self._backend, has_nothing_to_do, self.refusals)
        written = [self._statements(each, list(types), list(dims)) for each in variants]
        memory_bytes, kept = max(each.memory_bytes for each in written), []
        for place, (name, type) in enumerate(types.items()):
            if found and len(variants) > 1 and name in work.inputs and name in work.outputs:
                kept.append((place, memory_bytes, size_text(type.nbytes)))
                memory_bytes += in_lines(most(type.nbytes))
        emptiness = dict.fromkeys(f"{size_text(count)} == 0" for count in counts)
        routine = Routine(
            name=f"function_{len(self.routines)}",
            title=quoted(function.name),
            tensors=types,
            given=list(dims.values()),
            found=list(found.values()),
            is_idle="" if any(map(least, counts)) else " && ".join(emptiness),
            variants=[each.lines for each in written],
            kept=kept,
            memory_bytes=memory_bytes,
        )
        self.routines.append(routine)
        return routine

    def _callee(self, body: rt.Body, given: Mapping[str, Any]) -> control.Callee:
        sizes = {name: getattr(size, "key", size) for name, size in given.items()}
        key = body.function, repr(sizes)
        if key not in self._callees:
            routine = self.add(body.function, body.parameters | body.results, given)
            types, count = list(routine.tensors.values()), len(body.parameters)
            self._callees[key] = control.Callee(
                routine.name, types[:count], types[count:], routine.memory_bytes
            )
        return self._callees[key]

    def _statements(self, variant: Variant, tensors: list[str], given: list[str]) -> Statements:
        out = Statements(variant, tensors, given, self._weights)
        if any(inst.predicate is not None for inst in variant.ir):
            _clear(out, variant.ir)
        for inst in variant.ir.body:
            if not inst.is_no_op and (new_dims(inst) or not _does_nothing(inst)):
                out.line(f"/* {_described(inst)} */")
                with ExitStack() as inside:
                    if inst.predicate is not None:
                        flags = f"{out.address(inst.predicate)}, {size_text(inst.predicate.size)}"
                        inside.enter_context(out.block(f"if (any({flags}))"))
                    self._write(out, inst, variant)
                out.learn(new_dims(inst))
        return out

    def _write(self, out: Statements, inst: rt.Instruction, variant: Variant) -> None:
        if isinstance(inst, IfInst):
            control.branch(out, self._callee, inst)
        elif isinstance(inst, LoopInst):
            control.loop(out, self._callee, inst)
        elif isinstance(inst, ScanInst):
            control.scan(out, self._callee, inst)
        elif isinstance(inst, MeasureInst):
            number = f"*({ctype(inst.input.dtype)} *)({out.address(inst.input)})"
            out.settle(inst.size, number)
        elif inst in variant.translation.kernels:
            function, kernel = (
                variant.translation.functions[inst],
                variant.translation.kernels[inst],
            )
            self.kernels[function] = kernel
            self.scratch_bytes = max(self.scratch_bytes, in_lines(most(kernel.scratch)))
            self._call(out, inst, function.name, kernel)
        else:
            self.missing[_described(inst)] = None

    def _call(self, out: Statements, inst: rt.Instruction, name: str, kernel: Kernel) -> None:
        weights = kernel.weights
        replaced = weights.operands if weights and weights.replaces_operands else ()
        arguments = [
            "0" if index in replaced else out.address(buffer)
            for index, buffer in enumerate(inst.operands)
        ]
        arguments.append(
            f"run->weights + {self._weights.packed(inst, weights)}" if weights else "0"
        )
        arguments += ["sizes"] if dims_of_instruction(inst) else []
        # Kernels take no empty operand.
        has_work = [has_elements([buffer]) for buffer in _deciding(inst)]
        with ExitStack() as inside:
            if has_work and all(has_work):
                either = dict.fromkeys(" && ".join(each) for each in has_work)
                test = next(iter(either)) if len(either) == 1 else f"({') || ('.join(either)})"
                inside.enter_context(out.block(f"if ({test})"))
            assured = has_work[0] if len(has_work) == 1 else []
            if needed := [
                each for each in has_elements(inst.inputs + inst.outputs) if each not in assured
            ]:
                out.require(" && ".join(needed))
            out.line(f"RUN({name}, {', '.join(arguments)});")


def _deciding(inst: rt.Instruction) -> list[rt.Buffer]:
    """The operands that leave an instruction nothing to do if all of them are empty."""
    return [inst.src] if isinstance(inst, InsertTensorInst) else list(inst.outputs)


def _does_nothing(inst: rt.Instruction) -> bool:
    return bool(inst.outputs) and all(same(buffer.size, 0) for buffer in _deciding(inst))


def _clear(out: Statements, ir: rt.IRFunction) -> None:
    """What a predicate leaves unwritten is zero, as it is in a program."""
    out.line(f"CLEAR(memory, {out.arena_bytes});")
    inputs, outputs, _ = interface_of(ir)
    for weight in ir.placeholders:
        if weight.placeholder in outputs and weight.placeholder not in inputs:
            out.line(f"CLEAR({out.address(weight)}, {size_text(weight.nbytes)});")


def _described(inst: rt.Instruction) -> str:
    """It is safe within a comment."""
    origins = rt.origins(inst)
    names = ", ".join(map(quoted, origins[:_NAMED_ORIGINS]))
    more = f" and {len(origins) - _NAMED_ORIGINS} more" if len(origins) > _NAMED_ORIGINS else ""
    types = "".join(f" {buffer.type}" for buffer in inst.outputs[:1])
    return f"{inst.kind}{types}, from {names}{more}"
