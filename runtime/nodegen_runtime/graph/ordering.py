"""Puts the nodes of a function after those that they depend on."""

from collections.abc import Iterable, Reversible, Sequence
from itertools import pairwise
from typing import Protocol

from nodegen_runtime.errors import GraphError
from nodegen_runtime.forking import cached_property
from nodegen_runtime.graph.node import Node, Owner
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import dims_in


class _Function(Owner, Protocol):
    name: str
    size_finders: dict[Node, None]


class SizeSources:
    """Tells which nodes find the data-dependent dimensions in the members of another node.

    Its table is made on first use, since constant folding orders many small sets of nodes.
    """

    def __init__(self, finders: Reversible[Node]) -> None:
        self._finders = finders

    @cached_property
    def _finder_of(self) -> dict[str, Node]:
        return {dim.name: node for node in reversed(self._finders) for dim in new_dims(node)}

    def of(self, node: Node) -> list[Node]:
        found = {self._finder_of.get(name): None for name in dims_in(node.members.values())}
        return [each for each in found if each is not None and each is not node]


def in_order(function: _Function, roots: Iterable[Node], effects: Sequence[Node]) -> list[Node]:
    """The nodes of `function` that `roots` need. Raises GraphError if they form a cycle.

    Each comes after the nodes that it reads and those that find its sizes. Each of `effects` also
    comes after the one before it.
    """
    earlier = {second: first for first, second in pairwise(effects)}
    size_sources = SizeSources(function.size_finders) if function.size_finders else None
    done: dict[Node, None] = {}
    entered: set[Node] = set()
    for root in roots:
        stack = [root] if root.parent is function else []
        while stack:
            node = stack[-1]
            waiting = []
            for value in node.dependencies:
                if value.node not in done and value.node.parent is function:
                    waiting.append(value.node)
            if node in earlier and earlier[node] not in done:
                waiting.append(earlier[node])
            if size_sources is not None and node.members:
                waiting += [each for each in size_sources.of(node) if each not in done]
            if not waiting:
                done[stack.pop()] = None
            elif node in entered:
                raise GraphError(f"function {function.name!r} has a cycle through %{node.name}")
            else:
                entered.add(node)
                stack += reversed(waiting)
    return list(done)
