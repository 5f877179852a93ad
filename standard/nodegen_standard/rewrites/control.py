"""The lowering and the rules of specs/control.yaml."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.guards import Recording
from nodegen_runtime.sizes.holders import dims_in
from nodegen_standard.rewrites.subscripts import subscript

if TYPE_CHECKING:
    import nodegen_ops as ops


def unroll(g: ops.GraphBuilder, node: ops.ScanNode) -> list[Value]:
    state, rows = list(node.state), []
    for step in range(node.sequences[0].shape[0]):
        items = [subscript(g, each, step) for each in node.sequences]
        results = node.body.inlined(g.function, [*state, *items, *node.arguments])
        state = results[: len(state)]
        rows.append([g.reshape(each, (1, *each.shape)) for each in results[len(state) :]])
    if not rows:
        return [*state, *(g.splat(v.shape, 0, v.dtype) for v in node.values[len(state) :])]
    return [*state, *(g.concat(column, 0) for column in zip(*rows, strict=True))]


def take_known_branch(g: ops.GraphBuilder, node: Node) -> list[Value] | None:
    condition, *arguments = node.inputs
    known = payload(condition)
    if known is None or node.members["found"]:
        return None
    taken: Body = node.members["then_branch" if known else "else_branch"]
    if taken.function.size_finders or not taken.is_cheap_to_copy:
        return None
    try:
        return taken.inlined(g.function, arguments)
    except GraphError:
        # The branch refuses these sizes, which is an error only if the If runs.
        return None


def move_constants_in(g: ops.GraphBuilder, node: Node) -> list[Value] | None:
    *others, arguments = node.grouped_inputs
    bodies = {name: member for name, member in node.members.items() if isinstance(member, Body)}
    # Places count from the end, since the arguments are each function's last parameters.
    places = range(-len(arguments), 0)
    constants = {
        place: arguments[place] for place in places if payload(arguments[place]) is not None
    }
    for body in bodies.values() if constants else ():
        # A parameter with a Dim has to stay, because its argument tells that size.
        types = list(body.parameters.values())
        constants = {at: value for at, value in constants.items() if not dims_in([types[at]])}
    if not constants or not all(body.is_cheap_to_copy for body in bodies.values()):
        return None
    # The guards that copying leaves are on the body's sizes, and not on the caller's.
    with Recording():
        moved = {name: _with_constants(body, constants) for name, body in bodies.items()}
    varying = [arguments[place] for place in places if place not in constants]
    return g.create(type(node), [*others, varying], node.members | moved).results


def _with_constants(body: Body, constants: Mapping[int, Value]) -> Body:
    """The body with constants in place of the parameters at these places."""
    names = list(body.parameters)
    given = {names[place]: value for place, value in constants.items()}
    function = Module().create_function(body.function.name)
    mapping = {}
    for name, placeholder in body.function.module.placeholders.items():
        mapping[placeholder.result] = function.module.adopt(given.get(name, placeholder.result))
    function.add_copies(body.function, body.function.ordered(), mapping)
    return Body(function).in_place_of(body)
