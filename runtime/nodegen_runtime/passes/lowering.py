"""Replaces nodes by their lowerings. One on 16-bit floats works in float32 and rounds once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from nodegen_runtime.editing import Transaction, erase_dead
from nodegen_runtime.errors import FORMULA_ERRORS, CompileError, GraphError
from nodegen_runtime.fields import flatten
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.operation import origin_of
from nodegen_runtime.opsets.opset import OpSet
from nodegen_runtime.sizes.holders import agree
from nodegen_runtime.tensor import DType, TensorType, is_half, working_dtype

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
            is_narrow = _can_widen(node) and fits(values)
            if is_narrow and (always_widen or _rounds_twice(node, transaction.added)):
                transaction.roll_back()
                values = []
                # A lowering that names a 16-bit type, or an op that needs one, stays as written.
                with suppress(*FORMULA_ERRORS):
                    values = _in_float32(function, node, build)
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


def _can_widen(node: Node) -> bool:
    has_halves = any(is_half(value.dtype) for value in node.inputs)
    return has_halves and not node.has_side_effects and not node._is_exact and not node._keeps_types


def _rounds_twice(node: Node, lowering: Sequence[Node]) -> bool:
    """Whether any op of a lowering computes with a 16-bit value that was itself rounded."""
    unrounded = set(node.inputs) - set(_rounded_results(node))
    for each in lowering:
        is_clean = all(value in unrounded for value in each.inputs if is_half(value.dtype))
        if not each._is_exact and not is_clean:
            return True
        if each._is_exact and is_clean:
            unrounded.update(each.results)
    return False


def _rounded_results(node: Node) -> Sequence[Value]:
    """The forward results that a gradient node reads, unless computing them again gains nothing."""
    if not isinstance(node, GradNode):
        return ()
    forward = node.forward_node()
    if forward._is_exact or forward.is_unique:
        return ()
    return node.inputs[len(forward.inputs) :][: len(forward.results)]


def _in_float32(
    function: Function, node: Node, lower: Callable[[Node], list[Value]]
) -> list[Value]:
    """The node's results, from what `lower` builds for a twin whose 16-bit floats are float32."""
    conversion = node.opset.conversion if isinstance(node.opset, OpSet) else None
    if conversion is None:
        raise GraphError("the op set has no op that converts")
    helpers: list[Node] = []

    def converted(value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        helpers.append(function.add(conversion([value], {"dtype": dtype})))
        return helpers[-1].results[0]

    def widened(value: Value) -> Value:
        return converted(value, working_dtype(value.dtype)) if is_half(value.dtype) else value

    twin = node.clone([widened(value) for value in node.inputs])
    halves = {value.dtype for value in node.inputs if is_half(value.dtype)}
    for value in twin.results:
        if value.dtype in halves:
            value.type = TensorType(working_dtype(value.dtype), value.shape)
    if _rounded_results(node) and (forward := _forward_of(twin)) is not None:
        helpers.append(function.add(forward))
        start = len(forward.inputs)
        twin.inputs[start : start + len(forward.results)] = map(widened, forward.results)

    values = lower(twin)
    erase_dead(function, [each for each in helpers if {*each.results}.isdisjoint(values)])
    return [
        converted(value, result.dtype) if value.dtype == working_dtype(result.dtype) else value
        for value, result in zip(values, node.results, strict=True)
    ]


def _forward_of(twin: Node) -> Node | None:
    """The forward node of a widened gradient node, or None if the op takes no float32."""
    try:
        return twin.forward_node() if isinstance(twin, GradNode) else None
    except GraphError:
        return None
