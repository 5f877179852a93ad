"""Puts the nodes of a function after those that they depend on."""

from collections.abc import Iterable, Mapping, Reversible, Sequence
from typing import Protocol

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Node, Owner
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import dims_in


class _Function(Owner, Protocol):
    name: str


def in_order(
    roots: Iterable[Node], function: _Function, earlier: Mapping[Node, Sequence[Node]]
) -> list[Node]:
    """The nodes of `function` that `roots` need. Raises GraphError if they form a cycle.

    Each comes after the nodes that it reads, and after those that `earlier` has for it.
    """
    done: dict[Node, None] = {}
    entered: set[Node] = set()
    for root in roots:
        stack = [root] if root.parent is function else []
        while stack:
            node = stack[-1]
            waiting = [
                value.node
                for value in node.dependencies
                if value.node not in done and value.node.parent is function
            ]
            if node in earlier:
                waiting += [each for each in earlier[node] if each not in done]
            if not waiting:
                done[stack.pop()] = None
            elif node in entered:
                raise GraphError(f"function {function.name!r} has a cycle through %{node.name}")
            else:
                entered.add(node)
                stack += reversed(waiting)
    return list(done)


def size_sources(nodes: Iterable[Node], finders: Reversible[Node]) -> dict[Node, list[Node]]:
    """For each node that has found sizes in its members, the other nodes that find them."""
    finder_of = {dim.name: node for node in reversed(finders) for dim in new_dims(node)}
    if not finder_of:
        return {}
    sources = {}
    for node in nodes:
        found = {finder_of.get(name): None for name in dims_in(node.members.values())}
        if others := [each for each in found if each is not None and each is not node]:
            sources[node] = others
    return sources
