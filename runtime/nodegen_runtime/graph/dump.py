"""A function as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.storage import ConstantNode

if TYPE_CHECKING:
    from nodegen_runtime.graph.function import Function


def scalar_text(node: Node) -> str:
    """The value of a constant with one element, and nothing for any other node."""
    if isinstance(node, ConstantNode) and node.type.size == 1:
        return str(node.payload.flat[0])
    return ""


def graph_text(function: Function) -> str:
    lines = [f"%{s.name} = {s.kind}({scalar_text(s)}) : {s.type}" for s in function.storage()]
    lines += map(repr, function.ordered())
    return "".join([f"function {function.name} {{\n", *(f"  {line}\n" for line in lines), "}"])
