"""Makes a step's batch normalizations use the batch, and keep running statistics."""

from collections.abc import Callable

from nodegen_ops import BatchNormalizationNode, ConvertToNode, GraphBuilder, ReshapeNode, ScanNode
from nodegen_runtime import Body, GraphError, Node, PlaceholderNode, Value
from nodegen_toolkit.conversions import cast


def use_batch_statistics(g: GraphBuilder, loss: Value, momentum: float) -> None:
    """Replace each batch normalization whose mean and variance are untrained placeholders."""
    function, written = g.function, g.function.outputs
    latest: dict[Value, Value] = {}
    needed = set(function.ordered([loss.node, *function.effects]))
    # The statistics move in the order in which the layers were applied, whatever reads them first.
    for node in filter(needed.__contains__, function.ordered()):
        if inner := _called_normalization(node, _is_state):
            raise GraphError(
                f"differentiate: %{inner.name} cannot keep running statistics inside {node.kind}"
                f" %{node.name}; move it out, or pass its mean and variance as constants"
            )
        if isinstance(node, BatchNormalizationNode):
            state = [_source(node.mean), _source(node.variance)]
            if all(_is_state(value) for value in state):
                _replace(g, node, state, latest, momentum)
            elif any(_is_state(value) for value in state):
                raise GraphError(
                    "differentiate: running statistics need a placeholder that is not trainable"
                    f" for both the mean and the variance, but only one is in {node}"
                )
    if not latest:
        raise GraphError(
            "differentiate: statistics_momentum needs a batch normalization whose mean and variance"
            " are placeholders that are not trainable; an exporter may have folded them into the"
            " convolutions, or `trainable` may have left them out"
        )
    for placeholder, value in latest.items():
        if placeholder.name in written:
            raise GraphError(f"differentiate: the function already writes to {placeholder!r}")
        g.save(placeholder, value)


def _source(value: Value) -> Value:
    """The value from before the conversions and reshapes that an import may have added."""
    while isinstance(value.node, ConvertToNode | ReshapeNode):
        value = value.node.input
    return value


def _is_state(value: Value) -> bool:
    return isinstance(value.node, PlaceholderNode) and not value.node.trainable


def _called_normalization(node: Node, is_state: Callable[[Value], bool]) -> Node | None:
    """Find a batch normalization in the functions that a node calls, which is passed some state."""
    inputs = node.inputs
    if isinstance(node, ScanNode):
        inputs = [*node.state, *node.sequences, *node.arguments]
    for body in (each for each in node.members.values() if isinstance(each, Body)):
        # A condition or a count of steps may come first, so the lists are paired from their ends.
        pairs = zip(reversed(body.parameters), reversed(inputs), strict=False)
        placeholders = body.function.module.placeholders
        state = {placeholders[name].result for name, value in pairs if is_state(_source(value))}
        for inner in body.function.nodes if state else ():
            if isinstance(inner, BatchNormalizationNode) and _source(inner.mean) in state:
                return inner
            if found := _called_normalization(inner, state.__contains__):
                return found
    return None


def _replace(
    g: GraphBuilder,
    node: BatchNormalizationNode,
    state: list[Value],
    latest: dict[Value, Value],
    momentum: float,
) -> None:
    """Put a training normalization in the node's place.

    `latest` has each statistic's newest value, since a layer that is applied twice moves it twice.
    """
    before = [latest.get(placeholder, placeholder) for placeholder in state]
    mean, variance = (_like(g, value, node.mean) for value in before)
    with g.predicated(node.predicate):
        result, *after = g.training_batch_normalization(
            node.input, node.scale, node.bias, mean, variance, node.axis, node.epsilon, momentum
        )
    for placeholder, old, new in zip(state, before, after, strict=True):
        new = _like(g, new, placeholder)
        if node.predicate is not None:
            new = g.where(g.amax(node.predicate, range(node.predicate.ndim)), new, old)
        latest[placeholder] = new
    node.result.replace_all_uses_with(result)
    g.function.erase(node)
    result.node.name = node.name


def _like(g: GraphBuilder, value: Value, other: Value) -> Value:
    value = cast(g, value, other.dtype)
    return value if value.shape == other.shape else g.reshape(value, other.shape)
