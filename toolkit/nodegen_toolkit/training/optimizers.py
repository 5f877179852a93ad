"""Optimizers: functions that build one weight's update, and keep its state in placeholders."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from nodegen_ops import AdamNode, AdamWNode, GraphBuilder, SGDNode
from nodegen_runtime import GraphError, Module, Node, PlaceholderNode, TensorType, Value
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.tensor import DTypeLike, working_dtype
from nodegen_toolkit.conversions import cast

Optimizer: TypeAlias = Callable[[Any, Value, Value, Value], Value]
"""From a builder, a weight, its gradient and the learning rate to the weight's next value."""


def optimizer_state(
    weight: Value, name: str, dtype: DTypeLike | None = None, shape: Iterable[int] | None = None
) -> Value:
    """Return the placeholder in which an optimizer keeps some state for `weight` between steps.

    It is called `<weight>.<name>`, and is made on first use, so all training steps of the module
    share it. `dtype` and `shape` default to the weight's. The optimizer must save the next value
    into it. Raises `GraphError` if a placeholder of that name is trainable or has another type.
    """
    module = getattr(getattr(weight, "node", None), "parent", None)
    if not isinstance(module, Module) or not isinstance(weight.node, PlaceholderNode):
        raise GraphError(f"optimizer_state: a weight must be a placeholder, not {weight!r}")
    label = f"{weight.name}.{name}"
    wanted = TensorType(
        weight.dtype if dtype is None else dtype, weight.shape if shape is None else shape
    )
    known = module.placeholders.get(label)
    if known is None:
        return module.create_placeholder(label, *wanted)
    if known.trainable or known.type != wanted:
        found = "is trainable" if known.trainable else f"is {known.type}"
        raise GraphError(
            f"the optimizer needs {label!r} for a state of {wanted}, but that placeholder {found}"
        )
    return known.result


@dataclass(frozen=True)
class SGD:
    """The default optimizer, which `differentiate` makes from its arguments of these names."""

    momentum: float = 0.0
    l1_decay: float = 0.0
    l2_decay: float = 0.0
    batch_size: int = 1

    def __call__(
        self, builder: BaseGraphBuilder, weight: Value, gradient: Value, learning_rate: Value
    ) -> Value:
        # A pack may give a standard op's name another meaning, so its builder will not do.
        g, dtype = GraphBuilder(builder.function), working_dtype(weight.dtype)
        # 16 bits would round the rate, and float16 would make a small one zero.
        given = [cast(g, value, dtype) for value in (weight, gradient, learning_rate)]
        velocity = optimizer_state(weight, "velocity") if self.momentum else None
        previous = velocity and cast(g, velocity, dtype)
        name = f"{weight.name}.sgd"
        updated, step = g.create(SGDNode, [*given, previous], vars(self), name).results
        if velocity is not None:
            g.save(velocity, cast(g, step, velocity.dtype))
        return cast(g, updated, weight.dtype)


@dataclass(frozen=True, kw_only=True)
class Adam:
    """An `optimizer` for `differentiate` that steps as `torch.optim.Adam` does.

    `beta1` and `beta2` are the decay rates of the running means of the gradient and of its square.
    `epsilon` is added to the root of the second. `weight_decay` adds that multiple of the weight to
    the gradient.

    Each weight gets the placeholders `<weight>.first_moment`, `<weight>.second_moment` and
    `<weight>.steps`. The moments of a 16-bit weight are float32.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    _op: ClassVar[type[Node]] = AdamNode

    def __call__(
        self, builder: BaseGraphBuilder, weight: Value, gradient: Value, learning_rate: Value
    ) -> Value:
        """Add one weight's update to the builder's function, and return its next value."""
        # In float16, epsilon and the square of most gradients would be zero.
        g, dtype = GraphBuilder(builder.function), working_dtype(weight.dtype)
        given = [cast(g, value, dtype) for value in (weight, gradient, learning_rate)]
        state = [
            optimizer_state(weight, "first_moment", dtype),
            optimizer_state(weight, "second_moment", dtype),
            optimizer_state(weight, "steps", "int64", ()),
        ]
        name = f"{weight.name}.{self._op.default_name}"
        updated, *next_state = g.create(self._op, [*given, *state], vars(self), name).results
        for placeholder, value in zip(state, next_state, strict=True):
            g.save(placeholder, value)
        return cast(g, updated, weight.dtype)


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """An `optimizer` for `differentiate` that steps as `torch.optim.AdamW` does.

    It has the settings and the state of `Adam`. But `weight_decay` stays out of the gradient: each
    step shrinks the weight by the share `learning_rate * weight_decay`.
    """

    weight_decay: float = 0.01
    _op: ClassVar[type[Node]] = AdamWNode


def chosen(optimizer: Optimizer | None, sgd: SGD) -> Optimizer:
    """The optimizer that the arguments of `differentiate` ask for."""
    if optimizer is None:
        return sgd
    if isinstance(optimizer, type) or not callable(optimizer):
        raise GraphError(
            "differentiate: optimizer expects a function, or an object such as"
            f" nodegen_toolkit.training.AdamW(), found {optimizer!r}"
        )
    for name, default in vars(SGD()).items():
        if getattr(sgd, name) != default:
            raise GraphError(
                f"differentiate: {name} is for SGD, and an optimizer has no use for it"
            )
    return optimizer
