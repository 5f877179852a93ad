"""Limits gradients before an optimizer sees them."""

from collections.abc import Sequence
from functools import reduce

from nodegen_ops import GraphBuilder
from nodegen_runtime import GraphError, TensorType, Value
from nodegen_runtime.tensor import working_dtype
from nodegen_toolkit.conversions import cast

_NORM = "gradient_norm"
_EPSILON = 1e-6
"""It is added to the norm before dividing, as in PyTorch's `clip_grad_norm_`."""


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
