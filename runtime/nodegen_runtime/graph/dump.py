"""A function as text and as Graphviz."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nodegen_runtime import dot
from nodegen_runtime.graph.storage import ConstantNode, StorageNode
from nodegen_runtime.members import show_members

if TYPE_CHECKING:
    from nodegen_runtime.graph.function import Function


def _content(node: StorageNode) -> str:
    is_scalar = isinstance(node, ConstantNode) and node.type.size == 1
    return str(node.payload.flat[0]) if isinstance(node, ConstantNode) and is_scalar else ""


def graph_text(function: Function) -> str:
    lines = [f"%{s.name} = {s.kind}({_content(s)}) : {s.type}" for s in function.storage()]
    lines += map(repr, function.ordered())
    return "".join([f"function {function.name} {{\n", *(f"  {line}\n" for line in lines), "}"])


def graph_dot(function: Function) -> str:
    nodes = [*function.storage(), *function.ordered()]
    ids = {node: f"n{number}" for number, node in enumerate(nodes)}
    statements = []
    for node in nodes:
        if isinstance(node, StorageNode):
            label = dot.quote(_content(node) or node.name, str(node.type))
            colour = "#ceead6" if node.is_mutable else "#f1f3f4"
            statements.append(f'{ids[node]} [label={label}, fillcolor="{colour}"]')
            continue
        members = [show_members({name: value}) for name, value in node.members.items()]
        label = dot.quote(node.kind, *members, *(str(value.type) for value in node.results))
        statements.append(f"{ids[node]} [label={label}, tooltip={dot.quote(node.name)}]")
        overwritten = node.overwritten
        for name, value in zip(node.input_names, node.inputs, strict=True):
            ends = [ids[value.node], ids[node]][:: -1 if value in overwritten else 1]
            label = dot.quote(name if len(node.inputs) - len(overwritten) > 1 else "")
            statements.append(f"{ends[0]} -> {ends[1]} [label={label}]")
        if node.predicate is not None:
            statements.append(f"{ids[node.predicate.node]} -> {ids[node]} [style=dashed]")
    return dot.digraph(function.name, statements)
