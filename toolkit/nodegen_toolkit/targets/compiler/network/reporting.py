"""Tells a user what the compiler has made of a layer."""

import math

import nodegen_runtime as rt
from nodegen_toolkit.targets.compiler.compiling import Compiled
from nodegen_toolkit.targets.compiler.network.plans import Plan
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer
from nodegen_toolkit.targets.compiler.selection.multipliers import multipliers
from nodegen_toolkit.targets.layer_reports import LayerReport


def report_of(plan: Plan) -> LayerReport:
    compiled, flow = plan.compiled, plan.compiled.tiling.blocking.flow
    nodes = [*plan.nodes, *([plan.piece.whole.node] if plan.piece else [])]
    on_device = [each for each in flow.tasks if not any(e.is_on_host for e in each.buffers)]
    main = (flow.core or (on_device or flow.tasks)[-1]).matches[0].variant
    return LayerReport(
        names=list(dict.fromkeys(name for node in nodes for name in rt.origins(node))),
        op=plan.op,
        summary=_summary(compiled),
        unit=main.unit,
        multiply_adds=flow.layer.multiply_adds,
        multipliers=multipliers(main),
        activation_bytes=compiled.emitted.activation_bytes,
        constant_bytes=compiled.emitted.constant_bytes,
        least_bytes=sum(_least_bytes(compiled, e) for e in flow.buffers if e.is_on_host),
    )


def _least_bytes(compiled: Compiled, buffer: Buffer) -> int:
    layer = compiled.tiling.blocking.layer
    count = math.prod(layer.axes[each].extent for each in layer.axes_of(buffer.term))
    if buffer.tensor is not None:
        count = math.prod(
            min(each.size, math.prod(layer.axes[axis].extent for axis, _ in each.factors))
            for each in buffer.tensor.dimensions
        )
    return count * buffer.place.dtype.itemsize


def _summary(compiled: Compiled) -> str:
    blocking, statements = compiled.tiling.blocking, compiled.statements
    axes = zip(blocking.layer.axes, statements.schedule.sizes, blocking.blocks, strict=True)
    tile = [
        f"{e.name}={min(size * block, e.extent)}/{e.extent}"
        for e, size, block in axes
        if e.extent > 1
    ]
    slots = [
        f"{_label(compiled, buffer)} {each.number}x{each.step} in {buffer.place.memory}"
        for buffer, each in statements.slots.items()
    ]
    kept = [
        f"{_label(compiled, each)} in {each.place.memory}"
        for each in compiled.tiling.wholes
        if not each.is_on_host
    ]
    parts = f"tile {' '.join(tile) or 'whole'}", f"slots {', '.join(slots) or 'none'}"
    return "; ".join([*parts, *[f"keeps {', '.join(kept)}"] * bool(kept)])


def _label(compiled: Compiled, buffer: Buffer) -> str:
    layer = compiled.tiling.blocking.layer
    if buffer.term in layer.tensors:
        return layer.tensors[buffer.term].value.name
    return "constant" if layer.algebra.is_known(buffer.term) else "result"
