"""Puts the nodes of a graph in an order in which each comes after those that it reads.

ONNX demands such an order, but onnxruntime does not, and its own tools write other ones.
"""

import heapq
from collections import ChainMap, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from nodegen_runtime import ModelError


def ordered(nodes: Sequence[NodeProto], defined: Container[str]) -> Iterator[NodeProto]:
    """Yield the nodes in a stable topological order. The caller adds outputs to `defined`."""
    for index, node in enumerate(nodes):
        if any(name and name not in defined for name in names_read([node])):
            yield from _sorted(nodes[index:], defined)
            return
        yield node


def _sorted(nodes: Sequence[NodeProto], defined: Container[str]) -> Iterator[NodeProto]:
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    lacking = [
        {name for name in names_read([node]) if name in producers and name not in defined}
        for node in nodes
    ]
    readers = defaultdict(list)
    for index, names in enumerate(lacking):
        for name in names:
            readers[name].append(index)
    ready = [index for index, names in enumerate(lacking) if not names]
    while ready:
        node = nodes[heapq.heappop(ready)]
        yield node
        for name in node.output:
            for index in readers.pop(name, ()):
                lacking[index].remove(name)
                if not lacking[index]:
                    heapq.heappush(ready, index)
    if readers:
        name, seen = min(readers), set()
        while name not in seen:
            seen.add(name)
            name = min(lacking[producers[name]])
        kind = nodes[producers[name]].op_type
        raise ModelError(f"the nodes form a cycle: {kind}'s output {name!r} depends on itself")


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    """The inputs of the nodes, and what their subgraphs take from outside."""
    found: set[str] = set()
    pending: list[tuple[GraphProto, ChainMap[str, None]]] = []
    for node in nodes:
        found.update(node.input)
        if node.attribute:
            pending += [(graph, ChainMap()) for graph in subgraphs(node)]
    while pending:
        graph, outer = pending.pop()
        inner = outer.new_child(dict.fromkeys(_names_defined(graph)))
        found.update(info.name for info in graph.output if info.name not in inner)
        for node in graph.node:
            found.update(name for name in node.input if name not in inner)
            pending += [(each, inner) for each in subgraphs(node)]
    return found


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.type == each.GRAPH]


def _names_defined(graph: GraphProto) -> Iterator[str]:
    yield from (each.name for each in (*graph.input, *graph.initializer))
    yield from (each.values.name for each in graph.sparse_initializer)
    yield from (name for node in graph.node for name in node.output)
