"""Gives each operand of a program's device instructions its address."""

from itertools import groupby

import nodegen_runtime as rt
from nodegen_runtime.tooling import dims_in, ir_dims
from nodegen_toolkit.targets.encodings import Placed
from nodegen_toolkit.targets.instruction_set import instruction_set_of

_ALIGNMENT = 64


class Addresses:
    """Where a program's buffers lie, and its device instructions with their addresses.

    The host's memory starts with its arena. The weights that the device uses follow.
    """

    def __init__(self, program: rt.Program) -> None:
        _require_fixed_sizes(program)
        self.isa = instruction_set_of(program.ir)
        self._plans = program.plans
        self.weights: dict[rt.WeightVar, int] = {}
        self.host_bytes = program.plan.size
        working = [inst for inst in program.ir.body if not inst.is_no_op]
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


def _require_fixed_sizes(program: rt.Program) -> None:
    """A program whose sizes vary has other instructions for each run, so it has no one binary."""
    if not isinstance(program, rt.Program):
        found = type(program).__name__
        raise rt.CompileError(f"expected the Program that `compile` returns, found {found}")
    interface = [*program.inputs.values(), *program.outputs.values()]
    if varying := sorted({*dims_in(interface), *ir_dims(program.ir)}):
        names = ", ".join(map(repr, varying))
        raise rt.CompileError(f"a device's code needs fixed sizes, but these vary: {names}")
