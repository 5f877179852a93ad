"""A graph as a diagram."""

from nodegen_runtime import ConstantNode, Function, Node
from nodegen_toolkit.pictures.diagram import STATE, Arrow, Box, Diagram
from nodegen_toolkit.text.literals import member_text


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
