"""Notes which instructions a device runs, and can run them from their encoded bytes."""

from collections.abc import Container, Sequence
from copy import copy

import nodegen_runtime as rt
from nodegen_runtime.ir.function import ir_dims
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.accelerator import device_work
from nodegen_toolkit.targets.addresses import Addresses
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.instruction_set import instruction_sets
from nodegen_toolkit.targets.simulation.simulator import Simulator


class DeviceWatch:
    """Has a `backend` that compiles as the given one does, and notes what its device runs.

    Instructions of the classes in `simulated` are encoded, and a simulator runs those bytes. That
    holds in called functions too, and leaves each result where a hook can see it.
    """

    def __init__(self, backend: rt.Backend, simulated: Container[type] = ()) -> None:
        self.has_run = False
        """Whether the device has run any instruction."""
        self.encoded: set[type] = set()
        """The classes of the instructions that have run, and that a simulator could run too."""
        self.simulated, self.backend = simulated, copy(backend)
        load = self.backend.load
        vars(self.backend)["load"] = lambda ir: _WatchedExecutor(self, ir, load(ir))


class _WatchedExecutor(rt.Executor):
    def __init__(self, watch: DeviceWatch, ir: rt.IRFunction, executor: rt.Executor) -> None:
        self._watch, self._executor = watch, executor
        self._is_on_device = device_work(ir, watch.backend.name)
        # IR whose sizes vary has no bytes, since `assemble` refuses it.
        sets = [] if ir_dims(ir) else instruction_sets(ir)
        self._encoded = {cls for isa in sets for cls in isa.encodings}
        self._simulated = {inst for inst in ir.body if sets and type(inst) in watch.simulated}
        executor._backend_kernels = rt.backend_kernels(ir, watch.backend.name)
        if self._simulated:
            self._layout = Addresses(ir)
            images = {HOST: bytes(self._layout.host_bytes)}
            owner = getattr(executor, "backend_name", None)
            self._simulator = Simulator(self._layout.isa, images, owner)

    def bind(self, inst: rt.Instruction, arrays: Sequence[Array]) -> Step:
        watch, cls = self._watch, type(inst)
        step = (self._from_bytes if inst in self._simulated else self._executor.bind)(inst, arrays)
        if not self._is_on_device(inst):
            return step
        # An instruction without a kernel has only what its executor does, such as real hardware.
        has_kernel = cls.numpy_kernel or cls.bind is not rt.Instruction.bind or cls.is_no_op
        is_encoded = cls in self._encoded and (has_kernel or cls in self._backend_kernels)

        def noted() -> object:
            watch.has_run = True
            if is_encoded:
                watch.encoded.add(cls)
            return step()

        return noted

    def bind_varying(
        self, inst: rt.Instruction, roots: Sequence[Array], sizes: Array, otherwise: Step
    ) -> Step | None:
        if self._is_on_device(inst):
            return None
        return self._executor.bind_varying(inst, roots, sizes, otherwise)

    def _from_bytes(self, inst: rt.Instruction, arrays: Sequence[Array]) -> Step:
        placed = Placed(inst, [self._layout.of(buffer) for buffer in inst.operands])
        memories = self._simulator.memories
        run = self._simulator.bind_alone(self._layout.isa.encode(*placed))
        twins = [
            self._layout.in_image(each, memories[each.memory or HOST]) for each in inst.operands
        ]

        def step() -> None:
            for twin, array in zip(twins, arrays, strict=True):
                twin[...] = array
            run()
            for twin, array, operand in zip(twins, arrays, inst.operand_specs, strict=True):
                if operand.writes:
                    array[...] = twin

        return step
