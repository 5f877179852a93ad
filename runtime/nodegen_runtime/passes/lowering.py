"""Replaces nodes by their lowerings."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nodegen_runtime.editing import Transaction
from nodegen_runtime.errors import FORMULA_ERRORS, CompileError, GraphError
from nodegen_runtime.fields import flatten
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.passes.precision import can_widen, in_float32, rounds_twice
from nodegen_runtime.provenance import origin_of
from nodegen_runtime.sizes.holders import agree

_MAX_DEPTH = 200


def as_results(node: Node, built: Any) -> list[Value]:
    """What a lowering or a rule gave for a node, as a flat list of values."""
    fields = node.result_fields
    if isinstance(built, Value):
        return [built]
    if built is None or isinstance(built, Node):
        return []
    if not isinstance(built, list | tuple):
        raise GraphError(f"expected values, found {built!r}")
    if all(isinstance(entry, Value) for entry in built):
        return list(built)
    values: list[Value] = flatten(node.kind, fields, built)[0]
    return values


def expand(
    function: Function, node: Node, *, always_widen: bool = False
) -> tuple[list[Value], list[Node]]:
    """Build a node's lowering beside it, and return its results and the list of new nodes.

    The node and its users stay as they are. A lowering on 16-bit floats is built in float32 if it
    would round twice, or if `always_widen` is set.
    """
    builder = node.opset and node.opset.builder(function)

    def build(subject: Node) -> list[Value]:
        return as_results(subject, subject.lower(builder))

    def fits(values: list[Value]) -> bool:
        return agree([getattr(v, "type", v) for v in values], [v.type for v in node.results])

    try:
        with Transaction(function.module) as transaction:
            values = build(node)
            is_narrow = can_widen(node) and fits(values)
            if is_narrow and (always_widen or rounds_twice(node, transaction.added)):
                transaction.roll_back()
                values = []
                # A lowering that names a 16-bit type, or an op that needs one, stays as written.
                with suppress(*FORMULA_ERRORS):
                    values = in_float32(function, node, build)
                if not fits(values):
                    transaction.roll_back()
                    values = build(node)
    except FORMULA_ERRORS as error:
        raise GraphError(f"in the lowering of {node}:\n{error}") from error
    except MemoryError:
        raise CompileError(f"this machine has too little memory to lower {node}") from None
    if not fits(values):
        raise GraphError(f"the lowering of {node} gives {[getattr(v, 'type', v) for v in values]}")
    added = transaction.added
    inherit(function, added, node)
    return values, added


def inherit(function: Function, added: list[Node], node: Node) -> None:
    """Give the nodes that stand in for `node` its origin, predicate and place among effects."""
    function.move_effects(added, node)
    for new in added:
        new._origin = origin_of(node)
        if node.predicate is not None:
            new.rewire(new.inputs, new.predicate or node.predicate)


def pass_name_on(node: Node, values: list[Value], added: list[Node]) -> None:
    """Let the name that a user gave a node live on in its replacement, for profiles and errors."""
    if values and values[0].node in added and not node.name.startswith(node.default_name):
        heir = next((new for new in reversed(added) if type(new) is type(node)), values[0].node)
        heir.name = node.name


def lower(
    function: Function, should_lower: Callable[[Node], bool], nodes: list[Node] | None = None
) -> list[Node]:
    """Lower `nodes`, or all, and what they become, as far as they should be.

    Gives the nodes that are new or changed.
    """
    touched: list[Node] = []
    nodes = function.nodes if nodes is None else nodes
    pending = [(node, 0) for node in reversed(nodes) if node.has_lowering]
    while pending:
        node, depth = pending.pop()
        if not should_lower(node):
            continue
        if depth > _MAX_DEPTH:
            raise CompileError(f"lowering does not end: {node.kind} keeps coming back")
        values, added = expand(function, node)
        pass_name_on(node, values, added)
        touched += added
        for old, new in zip(node.results, values, strict=True):
            touched += old.uses
            old.replace_all_uses_with(new)
        function.erase(node)
        touched += [value.node for value in node.dependencies]
        pending += [(new, depth + 1) for new in reversed(added) if new.has_lowering]
    return touched
