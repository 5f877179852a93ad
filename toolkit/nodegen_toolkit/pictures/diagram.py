"""A graph or an IR function as boxes and arrows, and their form in Graphviz's language."""

from collections.abc import Sequence
from typing import NamedTuple

from nodegen_runtime import Buffer, ConstantNode, Function, IRFunction, Node, byte_range
from nodegen_toolkit.pictures.svg import printable
from nodegen_toolkit.text.literals import member_text

OP, STATE = "#e8f0fe", "#ceead6"


class Box(NamedTuple):
    lines: Sequence[str]
    colour: str = OP
    tooltip: str = ""


class Arrow(NamedTuple):
    """From one box to a later one, by their indices."""

    tail: int
    head: int
    dashed: bool = False


class Diagram(NamedTuple):
    name: str
    boxes: Sequence[Box]
    arrows: Sequence[Arrow]

    def to_dot(self) -> str:
        lines = ['node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=10]']
        for index, box in enumerate(self.boxes):
            looks = f'fillcolor="{box.colour}", tooltip={_quote(box.tooltip)}'
            lines.append(f"n{index} [label={_quote(*box.lines)}, {looks}]")
        for arrow in self.arrows:
            style = " [style=dashed]" if arrow.dashed else ""
            lines.append(f"n{arrow.tail} -> n{arrow.head}{style}")
        return "".join([f"digraph {_quote(self.name)} {{\n", *(f"  {x};\n" for x in lines), "}\n"])


def _quote(*lines: str) -> str:
    table = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line[:200]).translate(table) for line in lines) + '"'


def _is_empty(member: object) -> bool:
    return isinstance(member, tuple) and not member


def _constant_text(node: ConstantNode) -> str:
    return str(node.payload.flat[0] if node.type.size == 1 else node.type)


def graph_diagram(function: Function) -> Diagram:
    """A box for each node. Constants and overwritten placeholders are lines in their user's box."""
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    numbers: dict[Node, int] = {}

    def number(node: Node) -> int:
        if node not in numbers:
            numbers[node] = len(boxes)
            boxes.append(Box([node.name, str(node.results[0].type)], STATE))
        return numbers[node]

    for node in function.ordered():
        lines, tails, overwritten = [node.kind], {}, node.overwritten
        for name, value in zip(node.input_names, node.inputs, strict=True):
            if isinstance(value.node, ConstantNode):
                lines.append(f"{name}: {_constant_text(value.node)}")
            elif value in overwritten:
                lines.append(f"{name}: {value.name}")
            else:
                tails[number(value.node)] = False
        if node.predicate is not None:
            tails[number(node.predicate.node)] = True
        lines += [
            f"{k}={member_text(v, whole=False)}"
            for k, v in node.members.items()
            if not _is_empty(v)
        ]
        lines += [f"-> {value.type}" for value in node.results]
        numbers[node] = len(boxes)
        arrows += [Arrow(tail, len(boxes), dashed) for tail, dashed in tails.items()]
        box = Box(lines, tooltip=repr(node))
        boxes.append(box._replace(colour=STATE) if overwritten else box)
    return Diagram(function.name, boxes, arrows)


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
