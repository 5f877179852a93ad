"""An IR function as a diagram."""

from nodegen_runtime import Buffer, IRFunction, byte_range
from nodegen_toolkit.pictures.diagram import STATE, Arrow, Box, Diagram


def ir_diagram(ir: IRFunction) -> Diagram:
    """The working instructions, with an arrow from each write to the reads after it."""
    boxes = [Box([weight.name, str(weight.type)], STATE) for weight in ir.placeholders]
    writer: dict[Buffer, int] = {weight: i for i, weight in enumerate(ir.placeholders)}
    arrows = []
    for inst in ir.body:
        read = [byte_range(b).root for b in inst.inputs + inst.buffers[len(inst.operands) :]]
        tails = {writer[root] for root in read if root in writer}
        arrows += [Arrow(tail, len(boxes)) for tail in sorted(tails)]
        writer.update((byte_range(buffer).root, len(boxes)) for buffer in inst.outputs)
        pairs = zip(inst.operand_specs, inst.operands, strict=True)
        lines = [inst.kind, *(f"@{spec.kind} {buffer!r}" for spec, buffer in pairs)]
        boxes.append(Box(lines, tooltip=repr(inst)))
    return Diagram(ir.name, boxes, arrows)
