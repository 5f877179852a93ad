"""Boxes and arrows, and their form in Graphviz's language. Labels stay text whatever they hold."""

from collections.abc import Sequence
from typing import NamedTuple

from nodegen_toolkit.pictures.svg import printable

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
