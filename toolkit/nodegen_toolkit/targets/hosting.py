"""Lets a host backend optimize and run its share of a program."""

from collections.abc import Callable, Sequence

import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.opdef import Array, Step
from nodegen_runtime.tooling import opsets_of


def optimize_for_host(function: rt.Function, nodes: list[rt.Node], host: rt.Backend) -> None:
    """Apply the host's own rules and passes to `nodes`.

    They run on a copy of just those nodes, so that the host cannot fuse one with a device's node.
    The optimized copy then takes their place.
    """
    part, inside = rt.Module().create_function("host"), set(nodes)
    copies = _stand_ins(part.module, nodes)
    originals = {copy: value for value, copy in copies.items()}
    part.add_copies(function, nodes, copies)
    results = [value for node in nodes for value in node.results]
    saves: dict[rt.Value, rt.SaveNode] = {}
    for value in results:
        if not inside.issuperset(value.uses):
            output = part.module.create_placeholder(f"out {len(saves)}", *value.type)
            saves[value] = part.add(rt.SaveNode((copies[value], output)))

    rt.run_passes(part, _passes_of(host, part), host)

    kept = [node for node in part.ordered() if not isinstance(node, rt.SaveNode)]
    function.add_copies(part, kept, originals)
    for value in results:
        twin = saves[value].input if value in saves else copies[value]
        if twin in originals or value in saves:
            value.replace_all_uses_with(originals.get(twin) or function.module.adopt(twin))
    editing.erase_dead(function, nodes[::-1])


def _stand_ins(module: rt.Module, nodes: list[rt.Node]) -> dict[rt.Value, rt.Value]:
    """A new placeholder for each value but a constant that the nodes read from other nodes."""
    inside = set(nodes)
    stand_ins: dict[rt.Value, rt.Value] = {}
    for value in (value for node in nodes for value in node.dependencies):
        is_outside = value.node not in inside and not isinstance(value.node, rt.ConstantNode)
        if is_outside and value not in stand_ins:
            stand_ins[value] = module.create_placeholder(f"in {len(stand_ins)}", *value.type)
    return stand_ins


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
