"""Copies a function into a module of its own: for other sizes, pruned, or only some nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.fields import grouped
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode, PlaceholderNode, SaveNode
from nodegen_runtime.members import new_dims, with_placed_dims
from nodegen_runtime.operation import origin_of
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.sizes.inferred import Evaluation
from nodegen_runtime.sizes.size import Dim


def dims_of(function: Function) -> dict[str, Dim]:
    """The Dims of the module's placeholders and of the function's members, by name."""
    shapes = [node.type.shape for node in function.module.placeholders.values()]
    members = [tuple(node.members.values()) for node in function.nodes if node.members]
    return dims_in([*shapes, *members, *(guard.size for guard in function.guards)])


def found_dims(function: Function) -> dict[str, Dim]:
    """The Dims whose sizes some node of the function finds when it runs, by name."""
    return {dim.name: dim for node in function.size_finders for dim in new_dims(node)}


def with_sizes(function: Function, sizes: Mapping[str, Any]) -> Function:
    """A copy of a function in a module of its own, with its Dims replaced.

    `sizes` has an integer or another size for the name of each Dim. Raises GraphError if a guard or
    an op refuses them.
    """
    copy = Module().create_function(function.name)
    require_guards(function, sizes)
    add_resized(copy, function, function.ordered(), sizes, {})
    return copy


def require_guards(function: Function, sizes: Mapping[str, Any]) -> None:
    """Check those of its guards whose sizes are all given."""
    for guard in function.guards:
        if guard.size.dims.keys() <= sizes.keys() and not guard.holds(sizes):
            raise GraphError(f"it was built for sizes with {guard}")


def pruned(function: Function) -> Function:
    """A copy of a function in a module of its own, without the nodes that nothing needs.

    It keeps all placeholders. A node that finds a size stays even if nothing uses its results,
    since other nodes may rely on a guard on that size.
    """
    copy = Module().create_function(function.name)
    storage = [node.result for node in function.module.placeholders.values()]
    mapping = {value: copy.module.adopt(value) for value in storage}
    needed = set(function.ordered([*function.effects, *function.size_finders]))
    copy.add_copies(function, [node for node in function.verify() if node in needed], mapping)
    return copy


def add_resized(
    target: Function,
    source: Function,
    nodes: Iterable[Node],
    sizes: Mapping[str, Any],
    mapping: dict[Value, Value],
) -> None:
    """Build ordered nodes of `source` in `target`. `mapping` has and gets their values' copies."""
    target.opsets.update(source.opsets)
    sizes = Evaluation(sizes)
    for node in nodes:
        for value in node.dependencies:
            if value not in mapping:
                mapping[value] = _storage(target.module, value, sizes)
        try:
            copy = _rebuilt(node, [mapping[value] for value in node.inputs], sizes)
        except (GraphError, ZeroDivisionError) as error:
            raise GraphError(f"%{node.name}: {error}") from None
        copy.predicate = node.predicate and mapping[node.predicate]
        copy._origin = origin_of(node)
        mapping.update(zip(node.results, target.add(copy).results, strict=True))


def _storage(module: Module, value: Value, sizes: Mapping[str, Any]) -> Value:
    node = value.node
    if not isinstance(node, PlaceholderNode):
        return module.adopt(value)
    shape = resolved(value.shape, sizes)
    return module.create_placeholder(node.name, value.dtype, shape, trainable=node.trainable)


def _rebuilt(node: Node, inputs: list[Value], sizes: Mapping[str, Any]) -> Node:
    members = {name: resolved(member, sizes) for name, member in node.members.items()}
    expected = [resolved(value.type, sizes) for value in node.results]
    if node._function_fields:
        members = with_placed_dims(node, members, expected)
    entries = grouped(node.input_fields, inputs, node.input_groups)
    copy = type(node)(entries, members, node.name)
    found = [value.type for value in copy.results]
    if found != expected:
        raise GraphError(f"{node.kind} gives {found}, but the graph was built for {expected}")
    return copy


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
