"""Lets a program run the instructions that have no kernel, since they say what they do.

They work on memories and registers that no buffer stands for, so their segment runs as a whole.
"""

import threading
from collections.abc import Sequence
from functools import partial

import nodegen_runtime as rt
from nodegen_device_ops import RoutineInst
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.addresses import Addresses, Code, placed_operands
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.errors import StreamError
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation.simulator import Simulator


def needs_simulator(isa: InstructionSet, inst: rt.Instruction) -> bool:
    """Whether an instruction says what it does by the device's fields, or is a routine of such."""
    return isa.has_meaning(type(inst)) or (isinstance(inst, RoutineInst) and isa.runs(inst))


class SegmentExecutor(rt.Executor):
    """Simulates each segment that has such an instruction, and leaves all else to `others`."""

    def __init__(self, ir: rt.IRFunction, backend_name: str, others: rt.Executor) -> None:
        self.backend_name, self._others, self._layout = backend_name, others, Addresses(ir)
        others._backend_kernels = rt.backend_kernels(ir, backend_name)
        isa = self._layout.isa
        self._segments: dict[rt.Instruction, _Segment] = {}
        for placed in self._layout.segments:
            if any(needs_simulator(isa, each.inst) for each in placed):
                segment = _Segment(placed, self._layout.encoded(placed))
                self._segments.update((each.inst, segment) for each in placed)
        self._binding = threading.local()
        """Has the `run` that is being bound. An arena's instructions are bound in their order."""

    def bind(self, inst: rt.Instruction, arrays: Sequence[Array]) -> Step:
        segment = self._segments.get(inst)
        if segment is None:
            return self._others.bind(inst, arrays)
        is_first = inst is segment.placed[0].inst
        if is_first:
            self._binding.run = _Run(self._layout, segment, self._simulator_for(segment))
        run, results = self._binding.run, []
        for buffer, array in zip(inst.operands, arrays, strict=True):
            if buffer.memory is None and buffer in placed_operands(inst):
                run.shared[buffer] = array
                results += [buffer] if segment.last_writers.get(buffer) is inst else []
        return partial(run.step, results, is_first=is_first)

    def _simulator_for(self, segment: "_Segment") -> Simulator:
        """A new simulator for an arena's first segment, which the later ones share."""
        if segment is next(iter(self._segments.values())):
            images = {HOST: bytes(self._layout.host_bytes)}
            self._binding.simulator = Simulator(self._layout.isa, images, self.backend_name)
        simulator: Simulator = self._binding.simulator
        return simulator

    def engine(self, inst: rt.Instruction) -> str:
        return self.backend_name if inst in self._segments else self._others.engine(inst)


class _Segment:
    def __init__(self, placed: Sequence[Placed], code: Code) -> None:
        self.placed, self.code = placed, code
        self.last_writers = {buffer: inst for inst, _ in placed for buffer in inst.outputs}


class _Run:
    """A segment that is bound to the arrays of the buffers that it has `shared` with the host."""

    def __init__(self, layout: Addresses, segment: _Segment, simulator: Simulator) -> None:
        self._layout, self._segment = layout, segment
        self._simulator = simulator
        self.shared: dict[rt.Buffer, Array] = {}

    def step(self, results: Sequence[rt.Buffer], *, is_first: bool) -> None:
        """The first instruction runs them all. Each hands over the results that it has finished."""
        image = self._simulator.memories[HOST]
        if is_first:
            for buffer, array in self.shared.items():
                self._layout.in_image(buffer, image)[...] = array
            try:
                self._simulator.run_placed(self._segment.code.bytes, self._segment.code.placed)
            except StreamError as error:
                raise StreamError(f"in the segment that it starts, {error}") from error.__cause__
        for buffer in results:
            self.shared[buffer][...] = self._layout.in_image(buffer, image)
