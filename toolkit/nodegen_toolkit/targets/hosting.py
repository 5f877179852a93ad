"""Lets a host backend optimize and run its share of a program."""

from collections.abc import Callable, Sequence

import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.graph.copying import extract, inputs_of, read_elsewhere
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.opsets.opset import opsets_of
from nodegen_runtime.tensor import Array


def optimize_for_host(function: rt.Function, nodes: list[rt.Node], host: rt.Backend) -> None:
    """Apply the host's own rules and passes to `nodes`.

    They run on a copy of just those nodes, so that the host cannot fuse one with a device's node.
    The optimized copy then takes their place.
    """
    inputs, outputs = inputs_of(nodes), read_elsewhere(nodes)
    copies: dict[rt.Value, rt.Value] = {}
    part = extract(nodes, outputs, inputs, copies)
    rt.run_passes(part, _passes_of(host, part), host)

    originals = {copies[value]: value for value in inputs}
    kept = [node for node in part.ordered() if not isinstance(node, rt.SaveNode)]
    function.add_copies(part, kept, originals)
    saved = dict(zip(outputs, part.output_values.values(), strict=True))
    for value in (value for node in nodes for value in node.results):
        twin = saved.get(value, copies[value])
        if twin in originals or value in saved:
            value.replace_all_uses_with(originals.get(twin) or function.module.adopt(twin))
    editing.erase_dead(function, nodes[::-1])


def _passes_of(host: rt.Backend, function: rt.Function) -> list[str]:
    rules = [rule for opset in reversed(opsets_of(function)) for rule in opset.rules]
    own = [rule for rule in rules if rule.backend == host.name]
    stages = {stage: position for position, stage in enumerate(rt.STAGES)}
    own.sort(key=lambda rule: (stages.get(rule.stage, len(stages)), -rule.priority))
    return [*(rule.name for rule in own), "FoldConstants", "graph"]


class SharedExecutor(rt.Executor):
    """Runs the device's instructions by their kernels, and hands all others to the host."""

    def __init__(
        self,
        ir: rt.IRFunction,
        backend_name: str,
        is_on_device: Callable[[rt.Instruction], bool],
        host: rt.Backend,
    ) -> None:
        self.backend_name, self._is_on_device = backend_name, is_on_device
        share, hosted = ir.clone(ir.name), []
        for inst, twin in zip(ir.body, share.body, strict=True):
            # The program binds an external function itself, and the host is not given it.
            if is_on_device(inst) or hasattr(inst, "bind_external"):
                share.erase(twin)
            else:
                hosted.append(inst)
        for inst in share:
            if inst.is_declaration and inst.operands[0].memory:
                share.erase(inst)
        program = rt.compile(share, host, optimize=False)
        self._host = program.executor
        self._twins = dict(zip(hosted, program.ir.body, strict=True))

    def bind(self, inst: rt.Instruction, arrays: Sequence[Array]) -> Step:
        if inst in self._twins:
            return self._host.bind(self._twins[inst], arrays)
        return super().bind(inst, arrays)

    def engine(self, inst: rt.Instruction) -> str:
        if inst in self._twins:
            return self._host.engine(self._twins[inst])
        return self.backend_name if self._is_on_device(inst) else super().engine(inst)
