"""The GraphBuilder's methods for training, whose work is done in the toolkit."""

from collections.abc import Sequence

from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.graph_builder import BaseGraphBuilder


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
) -> Function:
    """A copy of this function, in its module, that also takes one SGD step to lower `loss`.

    It updates `weights`, by default the trainable placeholders that the loss depends on. With
    momentum, each has a placeholder `<weight>.velocity`, which `Bindings.allocate` sets to zero.
    """
    from nodegen_toolkit.training import sgd

    settings = sgd.Settings(learning_rate, momentum, l1_decay, l2_decay, batch_size)
    return sgd.training_step(self.function, loss, settings, weights, name)
