"""The GraphBuilder's methods for training, whose work is done in the toolkit."""

from collections.abc import Callable, Sequence

from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.builders import BaseGraphBuilder


def gradients(self: BaseGraphBuilder, loss: Value, values: Sequence[Value]) -> list[Value]:
    """The gradient of a one-element `loss` with respect to each of `values`.

    It is zeros for an integer value, and for one that the loss does not depend on.
    """
    from nodegen_toolkit.training import autodiff

    return autodiff.gradients(self.function, loss, values)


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
    optimizer: Callable[..., Value] | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    statistics_momentum: float | None = None,
) -> Function:
    """A copy of this function, in its module, that also takes one step to lower `loss`.

    It updates `weights`, by default the trainable placeholders that the loss depends on. The step
    is SGD's, or that of an `optimizer` such as `nodegen_toolkit.training.AdamW()`. Either keeps its
    state in placeholders `<weight>.<name>`, which `Bindings.allocate` sets to zero.

    `clip_value` limits each element of the gradients, and `clip_norm` their joint norm. With
    `statistics_momentum`, batch normalizations use the batch and keep running statistics.
    """
    from nodegen_toolkit.training import optimizers, step

    sgd = optimizers.SGD(momentum, l1_decay, l2_decay, batch_size)
    chosen = optimizers.chosen(optimizer, sgd)
    settings = step.Settings(learning_rate, chosen, clip_norm, clip_value, statistics_momentum)
    return step.training_step(self, loss, settings, weights, name)
