"""Makes a training step of a function."""

from collections.abc import Sequence
from typing import NamedTuple

from nodegen_ops import GraphBuilder
from nodegen_runtime import Function, GraphError, PlaceholderNode, Value
from nodegen_runtime.editing import Transaction
from nodegen_runtime.opdef import FLOAT
from nodegen_toolkit.training.autodiff import check_values, gradients


class Settings(NamedTuple):
    learning_rate: Value | float
    momentum: float
    l1_decay: float
    l2_decay: float
    batch_size: int


def training_step(
    source: Function,
    loss: Value,
    settings: Settings,
    weights: Sequence[Value] | None,
    name: str | None,
) -> Function:
    """A copy of `source`, in its module, that also takes one step to lower `loss`."""
    rate = settings.learning_rate
    check_values("differentiate", source, [loss, rate] if isinstance(rate, Value) else [loss])
    weights = _checked(source, _trainable(source, loss) if weights is None else weights)
    with Transaction(source.module):
        copies: dict[Value, Value] = {}
        function = source.clone(f"{source.name}_train" if name is None else name, copies)
        if isinstance(rate, Value):
            settings = settings._replace(learning_rate=copies.get(rate, rate))
        grads = gradients(function, copies.get(loss, loss), weights)
        for weight, grad in zip(weights, grads, strict=True):
            _descend(GraphBuilder(function), weight, grad, settings)
    return function


def _trainable(function: Function, loss: Value) -> list[Value]:
    read = {loss, *(value for node in function.ordered([loss.node]) for value in node.inputs)}
    placeholders = function.module.placeholders.values()
    return [node.result for node in placeholders if node.trainable and node.result in read]


def _checked(function: Function, weights: Sequence[Value]) -> list[Value]:
    check_values("differentiate", function, weights)
    if not weights:
        raise GraphError(
            "differentiate: nothing to train; the loss must depend on a placeholder that was made"
            " with trainable=True"
        )
    written = {value for node in function.effects for value in node.overwritten}
    for weight in weights:
        if not isinstance(weight.node, PlaceholderNode) or weight.dtype not in FLOAT:
            raise GraphError(f"differentiate: a weight must be a float placeholder, not {weight!r}")
        if weight in written:
            raise GraphError(f"differentiate: {function.name!r} already writes to {weight!r}")
    return list(dict.fromkeys(weights))


def _descend(g: GraphBuilder, weight: Value, grad: Value, settings: Settings) -> None:
    rate = settings.learning_rate
    if isinstance(rate, Value) and rate.dtype != weight.dtype and rate.dtype in FLOAT:
        rate = g.convert_to(rate, weight.dtype)
    velocity = None
    if settings.momentum:
        name = f"{weight.node.name}.velocity"
        shared = g.function.module.placeholders.get(name)
        velocity = shared.result if shared else g.placeholder(name, *weight.type)
    updated, step = g.sgd(
        weight,
        grad,
        rate,
        velocity,
        momentum=settings.momentum,
        l1_decay=settings.l1_decay,
        l2_decay=settings.l2_decay,
        batch_size=settings.batch_size,
        name=f"{weight.node.name}.sgd",
    )
    if velocity is not None:
        g.save(velocity, step)
    g.save(weight, updated)
