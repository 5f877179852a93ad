"""Gives each operand of a program's device instructions its address."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import nodegen_runtime as rt
from nodegen_runtime.ir.function import ir_dims
from nodegen_runtime.sizes.holders import dims_in
from nodegen_toolkit.targets.encodings import Placed
from nodegen_toolkit.targets.instruction_set import instruction_set_of, instruction_sets

_ALIGNMENT = 64


class Addresses:
    """Where a program's buffers lie, and its device instructions with their addresses.

    The host's memory starts with its arena. The weights that the device uses follow.
    """

    def __init__(
        self, ir: rt.IRFunction, plans: Mapping[str | None, rt.ArenaPlan] | None = None
    ) -> None:
        self.isa = instruction_set_of(ir)
        self._plans = plans or {
            name: rt.plan_arena(ir, name) for name in (None, *self.isa.memories)
        }
        self.weights: dict[rt.WeightVar, int] = {}
        self.host_bytes = self._plans[None].size
        # A fence of the host's has no work that would interrupt the device's.
        working = [
            inst
            for inst in ir.body
            if not (inst._is_idle if self.isa.runs(inst) else inst.is_no_op)
        ]
        self.segments = [
            [Placed(inst, [self.of(buffer) for buffer in inst.operands]) for inst in instructions]
            for is_on_device, instructions in groupby(working, self.isa.runs)
            if is_on_device
        ]
        """The runs of instructions that no work of the host interrupts."""

    def of(self, buffer: rt.Buffer) -> int:
        """The address of a buffer in its memory. A weight gets its place on first use."""
        root, start, _ = rt.byte_range(buffer)
        if not isinstance(root, rt.WeightVar):
            return self._plans[root.memory].offsets[root] + start
        if root not in self.weights:
            self.weights[root] = self.host_bytes + -self.host_bytes % _ALIGNMENT
            self.host_bytes = self.weights[root] + root.nbytes
        return self.weights[root] + start


def addresses_of(program: rt.Program) -> Addresses:
    """Return a program's addresses. Raises CompileError unless they cover all its device's work."""
    if not isinstance(program, rt.Program):
        found = type(program).__name__
        raise rt.CompileError(f"expected the Program that `compile` returns, found {found}")
    interface = [*program.inputs.values(), *program.outputs.values()]
    if varying := sorted({*dims_in(interface), *ir_dims(program.ir)}):
        names = ", ".join(map(repr, varying))
        raise rt.CompileError(f"a device's code needs fixed sizes, but these vary: {names}")
    layout, sets = Addresses(program.ir, program.plans), instruction_sets(program.ir)
    for ir in (program.ir, *_called_functions(program)):
        for inst in ir.body:
            if inst._is_idle or not any(isa.runs(inst) for isa in sets):
                continue
            if ir is not program.ir:
                raise rt.CompileError(
                    f"the device's work in the function {ir.name!r} cannot be encoded or counted,"
                    " since a branch or a loop calls it; unroll a Scan with the backend's"
                    f" `should_lower`, or keep these nodes on the host with `why_not`\n  in {inst}"
                )
            if not layout.isa.runs(inst):
                raise rt.CompileError(
                    f"a program has one instruction set, but {inst.kind} is not in that of"
                    f" {layout.isa.opset.name}\n  in {inst}"
                )
    return layout


def _called_functions(program: Any) -> list[rt.IRFunction]:
    """The final IR of each function that a program calls, directly or not."""
    return [callee.__self__.ir for callee in program._variants[0].binder.bodies.values()]
