"""Gives each operand of a program's device instructions its address."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_device_ops import RoutineInst
from nodegen_runtime.ir.function import dims_of_instruction, ir_dims
from nodegen_runtime.ir.memory import AllocActivationInst, DeallocActivationInst
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.analysis.machine import machine_of
from nodegen_toolkit.targets.compiler.code.linking import Linked, Purpose, Region, linked
from nodegen_toolkit.targets.compiler.code.routines import Routine
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.encodings import Placed
from nodegen_toolkit.targets.errors import EncodingError
from nodegen_toolkit.targets.instruction_set import (
    InstructionSet,
    instruction_set_of,
    instruction_sets,
)
from nodegen_toolkit.targets.relocations import Relocation, relocations_of

_ALIGNMENT = 64


class Code(NamedTuple):
    """The `bytes` of a segment, which has the instructions `placed`, or else comes from routines.

    For each instruction, `owners` has its place in `placed`, or else that of one of `purposes`.
    """

    bytes: bytes
    owners: Array
    placed: Sequence[Placed]
    purposes: Sequence[Purpose] = ()


class Addresses:
    """Where the buffers of a function lie, and its device instructions with their addresses.

    Its share of the host's memory begins at `start`, with its arena. The weights that the device
    uses follow. Where the arena does not suit the device, each buffer that the device uses gets a
    place of its own.
    """

    def __init__(
        self,
        ir: rt.IRFunction,
        plans: Mapping[str | None, rt.ArenaPlan] | None = None,
        isa: InstructionSet | None = None,
        start: int = 0,
    ) -> None:
        self.ir, self.isa = ir, isa or instruction_set_of(ir)
        self._plans = plans or {
            name: rt.plan_arena(ir, name) for name in (None, *self.isa.memories)
        }
        self.weights: dict[rt.WeightVar, int] = {}
        self._activations: dict[rt.Buffer, int] = {}
        has_routines = any(isinstance(inst, RoutineInst) for inst in ir.body) and self.isa.device
        steps = [machine_of(self.isa).host_alignment] if has_routines else []
        self.alignment = math.lcm(_ALIGNMENT, *steps, *_host_steps(self.isa))
        self._uses_arena = self.isa.device is None and self.alignment == _ALIGNMENT
        self._start = rounded_up(start, self.alignment)
        # To a device, the address 0 may mean that there is no buffer.
        first = self._plans[None].size if self._uses_arena else self.alignment
        self.host_bytes = self._start + first
        # A fence of the host's has no work that would interrupt the device's.
        working = [
            inst
            for inst in ir.body
            if not (inst._is_idle if self.isa.runs(inst) else inst.is_no_op)
        ]
        self.segments = [
            [Placed(inst, self._addresses_of(inst)) for inst in instructions]
            for (is_on_device, _), instructions in groupby(working, self._side_of)
            if is_on_device
        ]
        """The runs of instructions that no work of the host interrupts. Routines order themselves
        by their own tokens, so they share no segment with other instructions."""
        self.firsts = {segment[0].inst: number for number, segment in enumerate(self.segments)}
        """The place of each segment, by its first instruction."""
        last = self.isa.device and self.isa.device.ends_with
        for segment in self.segments:
            if last and not isinstance(segment[-1].inst, last | RoutineInst):
                encoding = self.isa.encodings[last]
                fields = {field.name: field.read(encoding.pattern) for field in encoding.fields}
                segment.append(encoding.build(fields))

    def _side_of(self, inst: rt.Instruction) -> tuple[bool, object]:
        if not (self.isa.runs(inst) and isinstance(inst, RoutineInst)):
            return self.isa.runs(inst), None
        return True, machine_of(self.isa).joins_routines or inst

    def _addresses_of(self, inst: rt.Instruction) -> list[int]:
        """The commands of a routine become code, and so need no place in the host's memory."""
        placed = placed_operands(inst)
        return [self.of(each) if each in placed else 0 for each in inst.operands]

    def encoded(self, segment: Sequence[Placed]) -> Code:
        """The code of one of the segments. Raises EncodingError if a value fits no field."""
        if isinstance(segment[0].inst, RoutineInst):
            code, owners, purposes, _ = self._linked(segment)
            return Code(code, owners, (), purposes)
        code = b"".join(self.isa.encode(*each) for each in segment)
        return Code(code, np.arange(len(segment)), segment)

    def relocatable(self, segment: Sequence[Placed]) -> tuple[bytes, int, list[Relocation]]:
        """A segment's code, the number of its instructions, and its addresses on the host."""
        if isinstance(segment[0].inst, RoutineInst):
            code, owners, _, relocations = self._linked(segment)
            return code, len(owners), relocations
        code = self.encoded(segment).bytes
        return code, len(segment), relocations_of(segment, self.isa.encodings)

    def _linked(self, segment: Sequence[Placed]) -> Linked:
        regions = [
            [Region(self.of(each), each.nbytes) for each in placed_operands(inst)]
            for inst, _ in segment
        ]
        machine = machine_of(self.isa)
        for region in (each for own in regions for each in own):
            if region.address % machine.host_alignment:
                problem = f"must lie at multiples of {machine.host_alignment}"
                raise EncodingError(f"the operands of a routine {problem}")
        try:
            routines = [_routine_of(each.inst) for each in segment]
            return linked(machine, list(zip(routines, regions, strict=True)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # A text or a pickle may have been changed, or be from other specs.
            whose = f"commands for the device {machine.device.name}"
            raise EncodingError(f"a routine has what are not {whose}: {error!r}") from error

    def of(self, buffer: rt.Buffer) -> int:
        """The address of a buffer in its memory. One outside the arenas is placed on first use."""
        root, start, _ = rt.byte_range(buffer)
        is_weight = isinstance(root, rt.WeightVar)
        if not is_weight and (root.memory or self._uses_arena):
            return (
                self._plans[root.memory].offsets[root] + start + (0 if root.memory else self._start)
            )
        places: dict[Any, int] = self.weights if is_weight else self._activations
        if root not in places:
            places[root] = rounded_up(self.host_bytes, self.alignment)
            self.host_bytes = places[root] + root.nbytes
        return places[root] + start

    def image(self, before: bytes = b"") -> bytes:
        """The host's memory with the constants in their places, after the bytes `before` them."""
        image = bytearray(self.host_bytes)
        image[: len(before)] = before
        for weight, address in self.weights.items():
            if weight.payload is not None:
                image[address : address + weight.nbytes] = weight.payload.tobytes()
        return bytes(image)

    def in_image(self, buffer: rt.Buffer, image: Array) -> Array:
        """A buffer's elements in an image of its memory."""
        return np.ndarray(buffer.shape, buffer.dtype, image, self.of(buffer))


def placed_operands(inst: rt.Instruction) -> Sequence[rt.Buffer]:
    """The operands that a device reads or writes. A routine's are in the order of its regions."""
    if isinstance(inst, RoutineInst):
        return [inst.constants, *inst.values, *inst.tensors]
    return inst.operands


def _routine_of(inst: Any) -> Routine:
    return Routine.from_array(inst.commands.payload)


def _host_steps(isa: InstructionSet) -> Iterator[int]:
    """The steps in which fields count addresses in the host's memory."""
    for cls, encoding in isa.encodings.items():
        yield from (
            each.step * encoding.format.fields[each.field].scale for each in encoding.host_addresses
        )
        for operand, coding in zip(cls.operand_fields, encoding.operands, strict=False):
            if operand.memories[0] is None and isinstance(coding.address, str):
                yield encoding.format.fields[coding.address].scale


def addresses_of(program: rt.Program) -> list[Addresses]:
    """The addresses of a program's IR, and after them those of each function that it calls.

    If sizes vary, they are those of the last run. Raises CompileError unless they cover all work of
    the device.
    """
    if not isinstance(program, rt.Program):
        found = type(program).__name__
        raise rt.CompileError(f"expected the Program that `compile` returns, found {found}")
    callees = _called_functions(program)
    isa, layouts = instruction_set_of(program.ir, *callees), list[Addresses]()
    calls_device = any(isa.runs(inst) for ir in callees for inst in ir.body)
    for ir in (program.ir, *callees):
        require_encodable(ir, isa, calls_device=calls_device)
        if layouts:
            layouts.append(Addresses(ir, None, isa, layouts[-1].host_bytes))
        else:
            layouts.append(Addresses(ir, program.plans, isa))
    return layouts


def require_encodable(ir: rt.IRFunction, isa: InstructionSet, *, calls_device: bool) -> None:
    """Raise CompileError unless all the device's work in a function can be code of `isa`."""
    sets, has_dims, held = instruction_sets(ir), bool(ir_dims(ir)), set[rt.Buffer]()
    for inst in ir.body:
        if isinstance(inst, AllocActivationInst | DeallocActivationInst):
            held ^= {each for each in inst.operands if each.memory}
        if inst._function_fields and held and calls_device:
            name = min(each.name for each in held)
            problem = f"the device's memory holds {name!r} across a call, which may overwrite it"
        elif inst._is_idle or not any(each.runs(inst) for each in sets):
            continue
        elif not isa.runs(inst):
            problem = (
                f"a program has one instruction set, but {inst.kind} is not in that of"
                f" {isa.opset.name}"
            )
        elif has_dims and (varying := sorted(dims_of_instruction(inst))):
            names = ", ".join(map(repr, varying))
            problem = f"a device's code needs fixed sizes, but these vary: {names}"
        else:
            continue
        raise rt.CompileError(f"{problem}\n  in {inst}")


def _called_functions(program: Any) -> list[rt.IRFunction]:
    """The final IR of each function that a program calls, directly or not."""
    return [callee.__self__.ir for callee in program._variants[0].binder.bodies.values()]
