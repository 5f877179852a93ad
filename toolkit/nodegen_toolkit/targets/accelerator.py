"""The backend of a device that runs some nodes, while a host runs the rest."""

from collections.abc import Callable
from functools import partial
from itertools import groupby, product

import nodegen_runtime as rt
from nodegen_device_ops import RoutineInst, RoutineNode
from nodegen_ops import ReshapeNode
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.ir.memory import AllocActivationInst, DeallocActivationInst, uses_device_memory
from nodegen_runtime.opsets.builders import BaseIRBuilder
from nodegen_runtime.opsets.irgen import case_of, cases_for
from nodegen_runtime.opsets.opset import opsets_of
from nodegen_runtime.passes.backend import Veto, find_backend, verify_for_backends
from nodegen_runtime.passes.compilation import Compilation
from nodegen_runtime.tensor import DType
from nodegen_toolkit.c_backend.bundles.offloading import Device
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.targets.abilities import Abilities
from nodegen_toolkit.targets.borders import fewest_runs
from nodegen_toolkit.targets.bundling import BundledDevice
from nodegen_toolkit.targets.compiler.analysis.machine import Machine, machine_of
from nodegen_toolkit.targets.compiler.network.passes import compiler_passes
from nodegen_toolkit.targets.compiler.network.plans import Network
from nodegen_toolkit.targets.compiler.selection.multipliers import multiplies
from nodegen_toolkit.targets.executing import SegmentExecutor, needs_simulator
from nodegen_toolkit.targets.hosting import SharedExecutor, optimize_for_host
from nodegen_toolkit.targets.instruction_set import instruction_sets, transfers_by_route
from nodegen_toolkit.targets.signs import sign_levels
from nodegen_toolkit.targets.trials import FORMS, PARTITION, SIGNS, Levels, Trial

UNSUPPORTED = "the device has no instruction for it"
_ROUTINES = "any_device"
"""The backend that the op Routine belongs to."""


class Accelerator(rt.Backend):
    """The backend of a device that runs some nodes, while a host runs the rest.

    Extend it, and set `name` to the key under which a spec's `backends` lists your class. A node
    runs on the device if the specs give this backend an IRGen case or a kernel for it, or if its
    instruction has a memory, a unit or an encoding. `supports` and `why_not` narrow that choice.
    For a `device`, any other node runs there if the instructions' `does` can compute its formula.
    """

    host: str | rt.Backend = "interpreter"
    """The backend for all other nodes: "interpreter", "c", or an instance of either. Give it to the
    constructor, or set it in your class."""

    progress: Callable[[str, int, int], None] | None = None
    """If you set it, it is called as `progress(task, done, total)` while layers are compiled."""
    _networks: list[Network] | None = None
    """If it is set, it gains what the derived compiler has planned and tried."""

    def __init__(self, host: str | rt.Backend | None = None) -> None:
        if host is not None:
            self.host = host

    def why_not(self, node: rt.Node) -> str | None:
        """Return the reason why the device cannot run `node`, or None if it can.

        Override it to keep more nodes on the host, and leave the others to `super().why_not`.
        """
        opsets = _opsets(node)
        found = cases_for(opsets, self.name).get(type(node))
        if found is None:
            return UNSUPPORTED
        case = found[0]
        is_own_case = case.backend == self.name or case.is_on_device
        if not is_own_case and not _has_kernel(opsets, self.name, node.kind):
            return UNSUPPORTED
        if node.predicate is not None and (node.is_canonical or node.has_lowering):
            return "it has a predicate, which only the host can test"
        try:
            unmet = case.refusal and case.refusal(node)
        except FORMULA_ERRORS as error:
            raise rt.CompileError(f"the `supports` of {node} fail: {error}") from error
        return f"the device needs {unmet}" if unmet else None

    def edit_pipeline(self, passes: list[rt.Pass]) -> list[rt.Pass]:
        """Return `passes` with `signs` first, the compiler's before `irgen`, and `transfers`."""
        position = [each.name for each in passes].index("irgen")
        return [
            rt.GraphPass(
                SIGNS, lambda function: sign_levels(function, partial(self._multiplies, function))
            ),
            *passes[:position],
            *compiler_passes(self._new_network, self._is_open),
            rt.GraphPass(PARTITION, self._attach_host, required=True),
            rt.GraphPass("host", self._optimize_for_host),
            rt.Pass("lower_layouts", Compilation.lower, required=True),
            *passes[position:],
            rt.IRPass("transfers", self._add_transfers, required=True),
        ]

    def should_lower(self, node: rt.Node, has_case: bool) -> bool:
        """Whether to replace `node` by its lowering, which is so if neither side can run it."""
        if self._is_on_device(node):
            return False
        return case_of(node, cases_for(_opsets(node), self._host_name)) is None

    def _vetoes(self, function: rt.Function) -> Veto:
        abilities = Abilities(function, self._machine(function), self._is_on_device, self._is_open)
        return abilities.is_lost

    def order_nodes(self, scheduled: list[rt.Node]) -> list[rt.Node]:
        """Return the nodes in an order in which the work changes sides as rarely as it can."""
        return [node for run in fewest_runs(scheduled, self._is_on_device) for node in run.nodes]

    def generate(self, irgen: rt.IRGen, node: rt.Node) -> bool:
        """Emit the instructions of `node` for the side that runs it, and return True."""
        if isinstance(node, RoutineNode):
            self._end_segment(irgen)
            irgen.emit(node, _ROUTINES)
        elif self._is_on_device(node):
            irgen._is_in_segment = True
            irgen.emit(node, self.name)
        elif isinstance(node, ReshapeNode) and (held := _held_by_device(irgen, node.input)):
            view = BaseIRBuilder(irgen.ir).create_tensor_view(held, node.result.type)
            irgen.register(node.result, view)
        else:
            self._end_segment(irgen)
            if node._function_fields:
                # The functions that it calls have the device's memories to themselves.
                _spill(irgen)
            irgen.emit(node, self._host_name)
        # Copy a result that the host reads at once. A later copy would interrupt the host's work.
        for result in node.results:
            readers = [user for user in result.uses if not isinstance(user, ReshapeNode)]
            if _held_by_device(irgen, result) and not all(map(self._is_on_device, readers)):
                irgen.buffer(result)
        return True

    def verify(self, ir: rt.IRFunction) -> None:
        """Make the `backend_verify` checks of the device and of the host on the final IR."""
        verify_for_backends(ir, [self.name, self._host_name, _ROUTINES])

    def load(self, ir: rt.IRFunction) -> rt.Executor:
        """Return an executor that runs the device's kernels, and hands the rest to the host."""
        is_on_device = device_work(ir, self.name)
        executor = SharedExecutor(ir, self.name, is_on_device, find_backend(ir, self.host))
        samples = {type(inst): inst for inst in ir.body}.values()
        if any(needs_simulator(isa, each) for isa in instruction_sets(ir) for each in samples):
            return SegmentExecutor(ir, self.name, executor)
        return executor

    def _in_bundle(self, host: rt.Backend, weights: WeightsFile) -> Device:
        return BundledDevice(self, host, weights)

    @property
    def _host_name(self) -> str:
        return self.host if isinstance(self.host, str) else self.host.name

    def _refusal(self, node: rt.Node) -> str | None:
        """What `why_not` says. It is not asked about routines, whose nodes it has let through."""
        if isinstance(node, RoutineNode):
            return None if node.device == self.name else f"it is a routine for {node.device}"
        return self.why_not(node)

    def _is_on_device(self, node: rt.Node) -> bool:
        return self._refusal(node) is None

    def _end_segment(self, irgen: rt.IRGen) -> None:
        if irgen._is_in_segment and self._machine(irgen.ir):
            _spill(irgen)
        irgen._is_in_segment = False

    def _multiplies(self, function: rt.Function, activations: DType, weights: DType) -> bool:
        """Whether the device multiplies levels of two types, by derived code or by a case."""
        machine = self._machine(function)
        if machine and multiplies(machine, activations, weights):
            return True
        cases = cases_for(opsets_of(function), self.name).values()
        if machine and not any(e.backend == self.name or e.is_on_device for e, _ in cases):
            return False
        kinds = (Levels(activations, weights, each, each) for each in (True, False))
        trials = (Trial(function, *each) for each in product(kinds, FORMS))
        return any(trial.on(self, self._is_on_device).product for trial in trials)

    def _new_network(self, function: rt.Function) -> Network | None:
        machine = self._machine(function)
        if machine is None:
            return None
        network = Network(function, machine, self.progress)
        if self._networks is not None:
            self._networks.append(network)
        return network

    def _add_transfers(self, ir: rt.IRFunction) -> None:
        _select_transfers(ir)
        routines = [each for each in ir.body if isinstance(each, RoutineInst)]
        if routines and (machine := self._machine(ir)):
            for each in routines:
                _align_operands(ir, each, machine.host_alignment)

    def _machine(self, function: rt.Function | rt.IRFunction) -> Machine | None:
        sets = [e for e in instruction_sets(function) if e.device and e.device.name == self.name]
        return machine_of(sets[0]) if sets and sets[0].meanings else None

    def _is_open(self, node: rt.Node) -> bool:
        return node.opset is not None and self._refusal(node) == UNSUPPORTED

    def _attach_host(self, function: rt.Function) -> None:
        for opset in find_backend(function, self.host).own_opsets:
            function.attach(opset)

    def _optimize_for_host(self, function: rt.Function) -> None:
        host = find_backend(function, self.host)
        for run in fewest_runs(function.ordered(), self._is_on_device):
            # The functions that a node calls are shared out when their own turn comes.
            for calls, nodes in groupby(run.nodes, lambda node: bool(node._function_fields)):
                pure = [n for n in nodes if not n.has_side_effects and n.predicate is None]
                if pure and not calls and not run.is_on_device:
                    optimize_for_host(function, pure, host)


def device_work(ir: rt.IRFunction, backend: str) -> Callable[[rt.Instruction], bool]:
    """Return a test for the instructions of `ir` that the named backend's device runs."""
    sets, kernels = instruction_sets(ir), rt.backend_kernels(ir, backend)

    def is_on_device(inst: rt.Instruction) -> bool:
        is_own = inst.only_backend == backend or type(inst) in kernels
        return is_own or uses_device_memory(inst) or any(isa.runs(inst) for isa in sets)

    return is_on_device


def _has_kernel(opsets: list[rt.OpSet], backend: str, kind: str) -> bool:
    return any(
        kernel.backend == backend and kernel.instruction.kind == kind
        for opset in opsets
        for kernel in opset.kernels
    )


def _held_by_device(irgen: rt.IRGen, value: rt.Value) -> rt.Buffer | None:
    buffer = irgen.ir.value_buffers.get(value)
    return buffer if buffer is not None and buffer.memory else None


def _spill(irgen: rt.IRGen) -> None:
    """Bring all that the device holds for later nodes to the host, since a new segment starts."""
    buffers = irgen.ir.value_buffers
    for value in [each for each, buffer in buffers.items() if buffer.memory]:
        if any(not user.results or user.results[0] not in buffers for user in value.uses):
            irgen.register(value, irgen.buffer(value))
    irgen._transferred = {key: each for key, each in irgen._transferred.items() if not each.memory}


def _opsets(node: rt.Node) -> list[rt.OpSet]:
    return opsets_of(node.parent) if isinstance(node.parent, rt.Function) else []


def _select_transfers(ir: rt.IRFunction) -> None:
    """Replace each copy by the `transfer` instruction for its memories, if there is one."""
    transfers = transfers_by_route(instruction_sets(ir))
    for inst in ir.body:
        if not isinstance(inst, rt.CopyInst):
            continue
        if cls := transfers.get((inst.src.memory, inst.dest.memory)):
            transfer = cls(inst.operands)
            transfer.predicate = inst.predicate
            ir.insert(transfer, inst)
            ir.erase(inst)


def _align_operands(ir: rt.IRFunction, routine: RoutineInst, alignment: int) -> None:
    """Have the host copy each view that starts where the device cannot address it."""
    for number, view in enumerate(list(routine.operands)):
        if rt.byte_range(view).start % alignment:
            own = rt.Activation(ir.buffer_names.legal(f"{view.name}.aligned"), view.type)
            ir.insert(AllocActivationInst((own,)), routine)
            ir.insert(DeallocActivationInst((own,)), routine.next)
            if routine.operand_specs[number].writes:
                ir.insert(rt.CopyInst((view, own)), routine.next)
            else:
                ir.insert(rt.CopyInst((own, view)), routine)
            routine.set_operand(number, own)
