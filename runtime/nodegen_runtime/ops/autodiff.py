"""Reverse-mode differentiation, as methods of the GraphBuilder."""

from collections.abc import Sequence
from typing import Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.builder import BaseGraphBuilder
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.lowering import expand
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.tensor import FLOAT

_MAX_DEPTH = 100


def standard_builder(function: Function) -> Any:
    """A builder of the standard ops, whatever a pack has named its own."""
    return function.builder("nodegen_ops")


def check_values(caller: str, function: Function, values: Sequence[Value]) -> None:
    if not isinstance(values, list | tuple):
        raise GraphError(f"{caller}: expected a list of values, found {values!r}")
    for value in values:
        if not isinstance(value, Value) or value.node.parent not in (function, function.module):
            raise GraphError(f"{caller}: {value!r} is not a value of function {function.name!r}")


def gradients(self: BaseGraphBuilder, loss: Value, values: Sequence[Value]) -> list[Value]:
    """The gradient of a one-element `loss` with respect to each of `values`.

    It is zeros for an integer value, and for one that the loss does not depend on.
    """
    function = self.function
    check_values("gradients", function, [loss])
    check_values("gradients", function, values)
    if loss.size != 1 or loss.dtype not in FLOAT:
        raise GraphError(f"gradients: the loss must be one float, found {loss!r}; sum it first")
    before = set(function.nodes)
    try:
        sweep = _Sweep(function, values)
        sweep.add(loss, sweep.g.splat(loss.shape, 1, loss.dtype))
        sweep.through(function.ordered([loss.node]), 0)
    except GraphError:
        for node in reversed(function.nodes):
            if node not in before:
                function.erase(node)
        raise
    return [sweep.gradient(value) for value in values]


def unbroadcast(self: BaseGraphBuilder, grad: Value, like: Value) -> Value:
    """Bring a gradient to the shape of `like`: summed where that was broadcast, repeated where
    the gradient is."""
    g, both = standard_builder(self.function), broadcast_shapes(grad.shape, like.shape)
    if both is None or grad.dtype != like.dtype:
        raise GraphError(f"{grad!r} cannot be the gradient of {like!r}")
    target = (1,) * (len(both) - like.ndim) + like.shape
    if grad.shape != both:
        grad = g.broadcast(grad, both)
    if axes := [axis for axis, size in enumerate(target) if size != both[axis]]:
        grad = g.sum(grad, axes, keepdims=True)
    if grad.shape != like.shape:
        grad = g.reshape(grad, like.shape)
    return grad


class _Sweep:
    """`varied` holds the float values that depend on what the caller asked about."""

    def __init__(self, function: Function, values: Sequence[Value]) -> None:
        self.function, self.g = function, standard_builder(function)
        self.varied = {value for value in values if value.dtype in FLOAT}
        self.grads: dict[Value, Value] = {}

    def gradient(self, value: Value) -> Value:
        found: Value = self.grads.get(value) or self.g.splat(value.shape, 0, value.dtype)
        return found

    def add(self, value: Value, grad: Value) -> None:
        earlier = self.grads.get(value)
        self.grads[value] = grad if earlier is None else self.g.add(earlier, grad)

    def through(
        self, nodes: list[Node], depth: int, seeds: Sequence[tuple[Value, Value]] = ()
    ) -> None:
        """Pass gradients back through ordered nodes."""
        active = []
        for node in nodes:
            if not self.varied.isdisjoint(node.inputs):
                self.varied.update(value for value in node.results if value.dtype in FLOAT)
                active.append(node)
        for value, grad in seeds:
            if value in self.varied:
                self.add(value, grad)
        for node in reversed(active):
            if any(value in self.grads for value in node.results):
                self._back(node, depth)

    def _unless_skipped(self, node: Node, grad: Value) -> Value:
        """A skipped node passes on zeros, and not whatever its buffers held."""
        if node.predicate is not None:
            grad = self.g.where(self.g.amax(node.predicate, range(node.predicate.ndim)), grad, 0)
        return grad

    def _back(self, node: Node, depth: int) -> None:
        if node.gradient_node is not None:
            grad_node = node.gradient_node.of(node, [self.gradient(v) for v in node.results])
            grad_node.predicate = node.predicate
            sources = self.function.add(grad_node).differentiated
            covered = {field.name.removesuffix("_grad") for field in grad_node.result_fields}
            for label, value in zip(node.input_names, node.inputs, strict=True):
                if value in self.varied and label.partition("[")[0] not in covered:
                    raise GraphError(f"{node.kind} has no gradient for its input {label!r}: {node}")
            for value, grad in zip(sources, grad_node.results, strict=True):
                if value in self.varied:
                    self.add(value, self._unless_skipped(node, grad))
        elif node.has_lowering and not node.has_side_effects and depth < _MAX_DEPTH:
            values, added = expand(self.function, node)
            pairs = zip(values, node.results, strict=True)
            self.through(
                added, depth + 1, [(v, self.grads[r]) for v, r in pairs if r in self.grads]
            )
        else:
            raise GraphError(f"{node.kind} has no gradient, but the loss depends on {node}")
