"""Builds a function's nodes again, for other sizes."""

from collections.abc import Iterable, Mapping
from typing import Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.fields import grouped
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import PlaceholderNode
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
    return {dim.name: dim for node in function.finders for dim in new_dims(node)}


def resized(function: Function, sizes: Mapping[str, Any]) -> Function:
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
    needed = set(function.ordered([*function.effects, *function.finders]))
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
