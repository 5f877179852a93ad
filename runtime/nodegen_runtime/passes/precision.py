"""Makes the lowering of an op on 16-bit floats work in float32 and round once."""

from collections.abc import Callable, Sequence

from nodegen_runtime.editing import erase_dead
from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.opsets.opset import OpSet
from nodegen_runtime.tensor import DType, TensorType, is_half, working_dtype


def can_widen(node: Node) -> bool:
    has_halves = any(is_half(value.dtype) for value in node.inputs)
    return has_halves and not node.has_side_effects and not node._is_exact and not node._keeps_types


def rounds_twice(node: Node, lowering: Sequence[Node]) -> bool:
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


def in_float32(function: Function, node: Node, lower: Callable[[Node], list[Value]]) -> list[Value]:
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
