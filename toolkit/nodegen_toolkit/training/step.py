"""Makes a training step of a function."""

from collections.abc import Sequence
from functools import reduce
from numbers import Real
from typing import NamedTuple

from nodegen_ops import GraphBuilder
from nodegen_runtime import Function, GraphError, PlaceholderNode, Size, TensorType, Value
from nodegen_runtime.editing import Transaction
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.tensor import FLOAT, working_dtype
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.training.autodiff import check_values, gradients
from nodegen_toolkit.training.optimizers import Optimizer
from nodegen_toolkit.training.running_statistics import use_batch_statistics

_NORM = "gradient_norm"
_EPSILON = 1e-6
"""It is added to the norm before dividing, as in PyTorch's `clip_grad_norm_`."""


class Settings(NamedTuple):
    learning_rate: Value | float
    optimizer: Optimizer
    clip_norm: float | None
    clip_value: float | None
    statistics_momentum: float | None


def training_step(
    builder: BaseGraphBuilder,
    loss: Value,
    settings: Settings,
    weights: Sequence[Value] | None,
    name: str | None,
) -> Function:
    """A copy of the builder's function, in its module, that also takes one step to lower `loss`."""
    source, rate = builder.function, settings.learning_rate
    check_values("differentiate", source, [loss, rate] if isinstance(rate, Value) else [loss])
    _check_numbers(settings)
    weights = _checked(source, _trainable(source, loss) if weights is None else weights)
    with Transaction(source.module):
        copies: dict[Value, Value] = {}
        function = source.clone(f"{source.name}_train" if name is None else name, copies)
        g, loss = GraphBuilder(function), copies.get(loss, loss)
        rate = copies.get(rate, rate) if isinstance(rate, Value) else rate
        if settings.statistics_momentum is not None:
            use_batch_statistics(g, loss, settings.statistics_momentum)
        grads = gradients(function, loss, weights)
        if settings.clip_value is not None:
            grads = clip_by_value(g, grads, settings.clip_value)
        if settings.clip_norm is not None:
            grads = clip_by_norm(g, grads, settings.clip_norm)
        # A pack's optimizer needs that pack's ops.
        callers_builder = type(builder)(function)
        for weight, grad in zip(weights, grads, strict=True):
            updated = settings.optimizer(callers_builder, weight, grad, _rate_for(g, rate, weight))
            if not isinstance(updated, Value) or updated.type != weight.type:
                raise GraphError(
                    f"differentiate: the optimizer must return the next value of {weight!r},"
                    f" found {updated!r}"
                )
            g.save(weight, updated)
    return function


def _check_numbers(settings: Settings) -> None:
    rate = settings.learning_rate
    is_a_float = isinstance(rate, Value) and rate.dtype in FLOAT and rate.ndim == 0
    if not is_a_float and not isinstance(rate, Real | Size):
        raise GraphError(
            f"differentiate: learning_rate expects a number or a float of rank 0, found {rate!r}"
        )
    for name, limit in (("clip_norm", settings.clip_norm), ("clip_value", settings.clip_value)):
        if limit is not None and not (isinstance(limit, Real) and limit > 0):
            raise GraphError(f"differentiate: {name} expects a positive number, found {limit!r}")
    share = settings.statistics_momentum
    if share is not None and not (isinstance(share, Real) and 0 <= share <= 1):
        raise GraphError(
            f"differentiate: statistics_momentum expects a number from 0 to 1, found {share!r}"
        )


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


def _rate_for(g: GraphBuilder, rate: Value | float, weight: Value) -> Value:
    """The learning rate as a value. It is float32 for a 16-bit weight, which would round it."""
    dtype = working_dtype(weight.dtype)
    return cast(g, rate, dtype) if isinstance(rate, Value) else g.scalar(rate, dtype)


def clip_by_value(g: GraphBuilder, gradients: Sequence[Value], limit: float) -> list[Value]:
    return [g.clip(gradient, -limit, limit) for gradient in gradients]


def clip_by_norm(g: GraphBuilder, gradients: Sequence[Value], limit: float) -> list[Value]:
    """Scale all by one factor, so that their joint norm is within the limit. Saves that norm."""
    wide = [cast(g, each, working_dtype(each.dtype)) for each in gradients]
    sums = [g.sum(g.mul(each, each), range(each.ndim)) for each in wide]
    norm = g.sqrt(reduce(g.add, [cast(g, each, "float64") for each in sums]))
    _save_norm(g, g.convert_to(norm, "float32"))
    factor = g.minimum(g.div(limit, g.add(norm, _EPSILON)), 1)
    scaled = [g.mul(each, cast(g, factor, each.dtype)) for each in wide]
    return [cast(g, new, old.dtype) for new, old in zip(scaled, gradients, strict=True)]


def _save_norm(g: GraphBuilder, norm: Value) -> None:
    known = g.function.module.placeholders.get(_NORM)
    if known and (known.type != TensorType("float32", ()) or known in g.function.storage()):
        raise GraphError(
            f"differentiate: clip_norm saves the output {_NORM!r}, but that name is taken"
        )
    g.save(_NORM, norm)
