"""A graph as a diagram."""

from nodegen_runtime.graph.dump import scalar_text
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.members import show_members
from nodegen_runtime.pictures.diagram import STATE, Arrow, Box, Diagram


def _is_empty(member: object) -> bool:
    return isinstance(member, tuple) and not member


def graph_diagram(function: Function) -> Diagram:
    """Constants and overwritten placeholders are lines in their user's box, which keeps it calm."""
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
                lines.append(f"{name}: {scalar_text(value.node) or value.type}")
            elif value in overwritten:
                lines.append(f"{name}: {value.name}")
            else:
                tails[number(value.node)] = False
        if node.predicate is not None:
            tails[number(node.predicate.node)] = True
        lines += [show_members({k: v}) for k, v in node.members.items() if not _is_empty(v)]
        lines += [f"-> {value.type}" for value in node.results]
        numbers[node] = len(boxes)
        arrows += [Arrow(tail, len(boxes), dashed) for tail, dashed in tails.items()]
        box = Box(lines, tooltip=repr(node))
        boxes.append(box._replace(colour=STATE) if overwritten else box)
    return Diagram(function.name, boxes, arrows)
