"""Serves specs/training.yaml."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.builder import BaseGraphBuilder
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.storage import PlaceholderNode
from nodegen_runtime.ops.autodiff import check_values, standard_builder
from nodegen_runtime.ops.numerics import widened
from nodegen_runtime.ops.slicing import check_indices
from nodegen_runtime.tensor import FLOAT, Array


def _labelled(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    check_indices(labels, probabilities.shape[1], negative=False)
    return np.arange(len(labels)), labels


def cross_entropy(dest: Array, probabilities: Array, labels: Array) -> None:
    dest[...] = -np.log(widened(probabilities[_labelled(probabilities, labels)])).sum()


def cross_entropy_grad(
    probabilities: Array, labels: Array, dest_grad: Array, probabilities_grad: Array
) -> None:
    picks = _labelled(probabilities, labels)
    probabilities_grad[...] = 0
    probabilities_grad[picks] = -dest_grad / probabilities[picks]


def differentiate(
    self: BaseGraphBuilder,
    loss: Value,
    learning_rate: Value | float,
    *,
    momentum: float = 0.0,
    l1_decay: float = 0.0,
    l2_decay: float = 0.0,
    batch_size: int = 1,
    weights: Sequence[Value] | None = None,
    name: str | None = None,
) -> Function:
    """A copy of this function, in its module, that also takes one SGD step to lower `loss`.

    It updates `weights`, by default the trainable placeholders that the loss depends on. With
    momentum, each has a placeholder `<weight>.velocity`, which `Bindings.allocate` sets to zero.
    """
    source, module = self.function, self.function.module
    check_values("differentiate", source, [loss])
    if isinstance(learning_rate, Value):
        check_values("differentiate", source, [learning_rate])
    weights = _checked(source, _trainable(source, loss) if weights is None else weights)
    members = {
        "momentum": momentum,
        "l1_decay": l1_decay,
        "l2_decay": l2_decay,
        "batch_size": batch_size,
    }
    known = set(module.placeholders)
    copies: dict[Any, Value] = {}
    function = source.clone(f"{source.name}_train" if name is None else name, copies)
    g = standard_builder(function)
    if isinstance(learning_rate, Value):
        learning_rate = copies.get(learning_rate, learning_rate)
    try:
        grads = g.gradients(copies.get(loss, loss), weights)
        for weight, grad in zip(weights, grads, strict=True):
            _descend(g, weight, grad, learning_rate, members)
    except GraphError:
        for node in reversed(function.ordered()):
            function.erase(node)
        del module.functions[function.name]
        for added in module.placeholders.keys() - known:
            del module.placeholders[added]
        raise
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


def _descend(
    g: Any, weight: Value, grad: Value, rate: Value | float, members: dict[str, Any]
) -> None:
    if isinstance(rate, Value) and rate.dtype != weight.dtype and rate.dtype in FLOAT:
        rate = g.convert_to(rate, weight.dtype)
    velocity = None
    if members["momentum"]:
        name = f"{weight.node.name}.velocity"
        shared = g.function.module.placeholders.get(name)
        velocity = shared.result if shared else g.placeholder(name, *weight.type)
    updated, step = g.sgd(weight, grad, rate, velocity, **members, name=f"{weight.node.name}.sgd")
    if velocity is not None:
        g.save(velocity, step)
    g.save(weight, updated)
