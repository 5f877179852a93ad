"""The lowering and the rules of specs/control.yaml."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.rewrites.subscripts import subscript
from nodegen_runtime.sizes.recording import Recording

if TYPE_CHECKING:
    from nodegen_runtime.rewrites.protocols import Builder

    class Scan(Protocol):
        sequences: tuple[Value, ...]
        state: tuple[Value, ...]
        arguments: tuple[Value, ...]
        values: tuple[Value, ...]
        body: Body


def unroll(g: Builder, node: Scan) -> list[Value]:
    state, rows = list(node.state), []
    for step in range(node.sequences[0].shape[0]):
        items = [subscript(g, each, step) for each in node.sequences]
        results = node.body.inlined(g.function, [*state, *items, *node.arguments])
        state = results[: len(state)]
        rows.append([g.reshape(each, (1, *each.shape)) for each in results[len(state) :]])
    if not rows:
        return [*state, *(g.splat(v.shape, 0, v.dtype) for v in node.values[len(state) :])]
    return [*state, *(g.concat(column, 0) for column in zip(*rows, strict=True))]


def take_known_branch(g: Builder, node: Node) -> list[Value] | None:
    condition, *arguments = node.inputs
    known = payload(condition)
    if known is None or node.members["found"]:
        return None
    taken: Body = node.members["then_branch" if known else "else_branch"]
    if taken.function.finders or not taken.is_cheap_to_copy:
        return None
    return taken.inlined(g.function, arguments)


def move_constants_in(g: Builder, node: Node) -> list[Value] | None:
    *others, arguments = node.grouped_inputs
    varying = [value for value in arguments if payload(value) is None]
    if len(varying) == len(arguments):
        return None
    members: dict[str, Any] = dict(node.members)
    for name, member in node.members.items():
        if isinstance(member, Body):
            if not member.is_cheap_to_copy:
                return None
            # The guards that copying leaves are on the body's sizes, and not on the caller's.
            with Recording():
                members[name] = _with_constants(member, arguments)
    return g.create(type(node), [*others, varying], members).results


def _with_constants(body: Body, arguments: tuple[Value, ...]) -> Body:
    """The body without those of its last parameters whose arguments are constants."""
    given = dict(zip(reversed(body.parameters), reversed(arguments), strict=False))
    function = Module().create_function(body.function.name)
    mapping = {}
    for name, placeholder in body.function.module.placeholders.items():
        is_constant = name in given and payload(given[name]) is not None
        source = given[name] if is_constant else placeholder.result
        mapping[placeholder.result] = function.module.adopt(source)
    function.add_copies(body.function, body.function.ordered(), mapping)
    return Body(function).in_place_of(body)
