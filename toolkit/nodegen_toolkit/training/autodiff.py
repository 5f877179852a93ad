"""Reverse-mode differentiation."""

from collections.abc import Sequence

from nodegen_ops import GraphBuilder, QuantizeNode
from nodegen_runtime import Function, GraphError, Node, Value
from nodegen_runtime.editing import Transaction
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.passes.lowering import expand
from nodegen_runtime.sizes.guards import Building
from nodegen_runtime.tensor import FLOAT
from nodegen_standard.activations import NO_ACTIVATION
from nodegen_toolkit.training.control import CALLING
from nodegen_toolkit.training.straight_through import (
    QUANTIZERS,
    levels_read_by,
    moves_levels,
    stand_in,
)

_MAX_DEPTH = 100


def check_values(caller: str, function: Function, values: Sequence[Value]) -> None:
    if not isinstance(values, list | tuple):
        raise GraphError(f"{caller}: expected a list of values, found {values!r}")
    for value in values:
        if not isinstance(value, Value) or value.node.parent not in (function, function.module):
            raise GraphError(f"{caller}: {value!r} is not a value of function {function.name!r}")


def gradients(function: Function, loss: Value, values: Sequence[Value]) -> list[Value]:
    """Add nodes to the function that give the gradient of `loss` for each of `values`."""
    check_values("gradients", function, [loss])
    check_values("gradients", function, values)
    if loss.size != 1 or loss.dtype not in FLOAT:
        raise GraphError(f"gradients: the loss must be one float, found {loss!r}; sum it first")
    with Transaction(function.module):
        one = GraphBuilder(function).splat(loss.shape, 1, loss.dtype)
        return _pulled_back(function, [(loss, one)], values)


def _pulled_back(
    function: Function, seeds: Sequence[tuple[Value, Value]], values: Sequence[Value]
) -> list[Value]:
    """The gradients of some values, given those of others that depend on them."""
    with Building() as recording:
        sweep = _Sweep(function, values)
        sweep.through(function.ordered(value.node for value, _ in seeds), 0, seeds)
        grads = [sweep.gradient(value) for value in values]
    function.guards.update(recording.guards)
    return grads


class _Sweep:
    """One backward pass, which collects the gradient of each value in `grads`.

    `varied` holds the float values that depend on those that the caller asked about. `levels` holds
    the quantized ones that do, whose gradients are float64.
    """

    def __init__(self, function: Function, values: Sequence[Value]) -> None:
        self.function, self.g = function, GraphBuilder(function)
        self.varied = {value for value in values if value.dtype in FLOAT}
        self.levels: set[Value] = set()
        self.grads: dict[Value, Value] = {}

    def gradient(self, value: Value) -> Value:
        return self.grads.get(value) or self.g.splat(value.shape, 0, value.dtype)

    def add(self, value: Value, grad: Value) -> None:
        earlier = self.grads.get(value)
        self.grads[value] = grad if earlier is None else self.g.add(earlier, grad)

    def through(
        self, nodes: list[Node], depth: int, seeds: Sequence[tuple[Value, Value]] = ()
    ) -> None:
        """Pass gradients back through ordered nodes."""
        active = []
        for node in nodes:
            reads_levels = self._reads_levels(node)
            if reads_levels or not self.varied.isdisjoint(node.inputs):
                self.varied.update(value for value in node.results if value.dtype in FLOAT)
                if isinstance(node, QUANTIZERS) or (reads_levels and moves_levels(node)):
                    self.levels.add(node.results[0])
                active.append(node)
        for value, grad in seeds:
            if value in self.varied or value in self.levels:
                self.add(value, grad)
        for node in reversed(active):
            if any(value in self.grads for value in node.results):
                self._back(node, depth)

    def _reads_levels(self, node: Node) -> bool:
        return bool(self.levels) and not self.levels.isdisjoint(levels_read_by(node))

    def _unless_skipped(self, node: Node, grad: Value) -> Value:
        """A skipped node passes on zeros, and not whatever its buffers held."""
        if node.predicate is not None:
            grad = self.g.where(self.g.amax(node.predicate, range(node.predicate.ndim)), grad, 0)
        return grad

    def _back(self, node: Node, depth: int) -> None:
        """Pass the gradients of a node's results on to its inputs."""
        if _ignores_its_activation(node):
            self._through_stand_in(node, *self._apart(node), depth)
        elif isinstance(node, QuantizeNode) or (self._reads_levels(node) and not node.has_lowering):
            self._straight_through(node, depth)
        elif type(node) in CALLING:
            grads = [self.grads.get(value) for value in node.results]
            wanted = [value for value in node.inputs if value in self.varied]
            for value, grad in CALLING[type(node)](self.g, node, grads, wanted, _pulled_back):
                self.add(value, self._unless_skipped(node, grad))
        elif node.gradient_node is not None and issubclass(node.gradient_node, GradNode):
            self._through_gradient_node(node, node.gradient_node)
        elif node.has_lowering and not node.has_side_effects and depth < _MAX_DEPTH:
            self._through_stand_in(node, *expand(self.function, node, always_widen=True), depth)
        else:
            raise GraphError(f"{node.kind} has no gradient, but the loss depends on {node}")

    def _through_gradient_node(self, node: Node, kind: type[GradNode]) -> None:
        """Pass a node's gradients back through the gradient op that its spec declares."""
        grad_node = kind.of(node, [self.gradient(value) for value in node.results])
        grad_node.predicate = node.predicate
        sources = self.function.add(grad_node).differentiated
        covered = {field.gradient_of for field in grad_node.result_fields}
        for label, value in zip(node.input_names, node.inputs, strict=True):
            if value in self.varied and label.partition("[")[0] not in covered:
                raise GraphError(f"{node.kind} has no gradient for its input {label!r}: {node}")
        for value, grad in zip(sources, grad_node.results, strict=True):
            if value in self.varied:
                self.add(value, self._unless_skipped(node, grad))

    def _through_stand_in(
        self, node: Node, values: list[Value], added: list[Node], depth: int
    ) -> None:
        """Pass a node's gradients back through other nodes that compute the same."""
        pairs = zip(values, node.results, strict=True)
        self.through(added, depth + 1, [(v, self.grads[r]) for v, r in pairs if r in self.grads])

    def _straight_through(self, node: Node, depth: int) -> None:
        """Pass a gradient back through a node that makes or reads levels, as if on floats."""
        floats = {value: self.g.convert_to(value, "float64") for value in levels_read_by(node)}
        self.varied.update(floats.values())
        with Transaction(self.function.module) as transaction, self.g.predicated(node.predicate):
            result = stand_in(self.g, node, floats)
        self.through(transaction.added, depth + 1, [(result, self.grads[node.results[0]])])
        for value, as_float in floats.items():
            if value in self.levels and as_float in self.grads:
                self.add(value, self.grads[as_float])

    def _apart(self, node: Node) -> tuple[list[Value], list[Node]]:
        """Build the op without its fused activation, and the activation after it."""
        members = node.members | NO_ACTIVATION
        activate = getattr(self.g, node.members["fused_activation"])
        with self.g.predicated(node.predicate):
            plain = self.g.create(type(node), node.grouped_inputs, members)
            result = activate(plain.results[0], *node.members["fused_activation_args"])
        return [result, *plain.results[1:]], [plain, result.node]


def _ignores_its_activation(node: Node) -> bool:
    """Whether the node has a fused activation that its gradient op does not account for."""
    is_ignored = getattr(node.gradient_node, "_ignores_activation", False)
    return is_ignored and node.members["fused_activation"] != "none"
