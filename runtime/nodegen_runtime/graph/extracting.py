"""Copies some nodes into a function of their own, to be run or compiled apart from the rest."""

from collections.abc import Sequence

from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode, SaveNode


def extract(
    nodes: Sequence[Node],
    results: Sequence[Value] | None = None,
    inputs: Sequence[Value] | None = None,
    mapping: dict[Value, Value] | None = None,
) -> Function:
    """A copy of some ordered nodes, which may be detached, as a function in a new module.

    It saves `results`, by default all those of the nodes, to the placeholders `result 0`,
    `result 1` and so on. It reads `inputs`, by default `inputs_of(nodes)`, from `input 0` and so
    on. `mapping` is filled with the copy of each value.
    """
    module, copies = Module(), {} if mapping is None else mapping
    function = module.create_function("extracted")
    for number, value in enumerate(inputs_of(nodes) if inputs is None else inputs):
        copies[value] = module.create_placeholder(f"input {number}", *value.type)
    for source in {node.parent: None for node in nodes}:
        if isinstance(source, Function):
            function.opsets.update(source.opsets)
    function.add_copies(function, list(nodes), copies)
    if results is None:
        results = [value for node in nodes for value in node.results]
    for number, value in enumerate(results):
        output = module.create_placeholder(f"result {number}", *value.type)
        function.add(SaveNode((copies.get(value) or module.adopt(value), output)))
    return function


def inputs_of(nodes: Sequence[Node], also: Sequence[Value] = ()) -> list[Value]:
    """Those values that the nodes read, or that are in `also`, which none of them yields.

    Constants are left out.
    """
    inside = set(nodes)
    read = dict.fromkeys([*(value for node in nodes for value in node.dependencies), *also])
    return [v for v in read if v.node not in inside and not isinstance(v.node, ConstantNode)]


def read_elsewhere(nodes: Sequence[Node], *, or_unread: bool = False) -> list[Value]:
    """The results of some nodes that other nodes read, and with `or_unread` the unused ones."""
    inside = set(nodes)
    results = [value for node in nodes for value in node.results]
    return [v for v in results if not inside.issuperset(v.uses) or (or_unread and not v.uses)]
