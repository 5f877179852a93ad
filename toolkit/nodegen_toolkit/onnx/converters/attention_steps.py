"""The steps that all attention ops share, on tensors of [batch, heads, positions, depth]."""

from __future__ import annotations

import math
from typing import NamedTuple

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import DType
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import slice_axis


class Attended(NamedTuple):
    """The result, and the scores at each step towards it."""

    result: Value
    products: Value
    capped: Value
    masked: Value
    weights: Value


def split_heads(g: GraphBuilder, x: Value, heads: int, attribute: str = "num_heads") -> Value:
    """From [batch, positions, heads * depth]."""
    require(x.ndim == 3, "queries, keys and values of rank 3")
    require(heads > 0 and x.shape[2] % heads == 0, f"a {attribute} that divides the last axis")
    return g.transpose(g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


def merge_heads(g: GraphBuilder, x: Value) -> Value:
    """To [batch, positions, heads * depth]."""
    batch, heads, positions, depth = x.shape
    return g.reshape(g.transpose(x, [0, 2, 1, 3]), (batch, positions, heads * depth))


def split_last(g: GraphBuilder, x: Value, widths: list[int]) -> list[Value]:
    """The queries, keys and values that lie side by side in the last axis."""
    require(len(widths) == 3 and sum(widths) == x.shape[-1], "Q, K and V that fill the last axis")
    return [slice_axis(g, x, -1, sum(widths[:at]), sum(widths[: at + 1])) for at in range(3)]


def after(g: GraphBuilder, past: Value | None, new: Value) -> Value:
    """The new keys or values after those of the past, if there is one."""
    return g.concat([past, new], 2) if past else new


def column(g: GraphBuilder, count: int) -> Value:
    """The positions of `count` queries as a column, which broadcasts against those of keys."""
    return g.reshape(g.arange(count), (count, 1))


def attend(
    g: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    *,
    scale: float | None,
    cap: float = 0,
    may_be_blind: bool = False,
    precision: DType | None = None,
    sinks: Value | None = None,
) -> Attended:
    """Weigh the values by the softmax of the scaled, capped and biased products.

    `may_be_blind` says that `bias` can hide all keys from a query, whose result is then 0.
    `precision` is the softmax's type. `sinks` has a score for each head, which takes a share of the
    softmax but has no value.
    """
    batch, heads, _, depth = query.shape
    require(key.shape[:3] == value.shape[:3], "a value for each key")
    require(
        key.shape[0] in (batch, 1) and heads % key.shape[1] == 0, "keys for each group of heads"
    )

    # Each side takes a root of the scale, so that the product overflows no sooner than it must.
    scale = 1 / math.sqrt(max(depth, 1)) if scale is None else scale
    root = math.sqrt(abs(scale))
    columns = g.transpose(_repeated(g, key, heads), [0, 1, 3, 2])
    products = g.matmul(g.mul(query, math.copysign(root, scale)), g.mul(columns, root))
    capped = g.mul(g.tanh(g.div(products, cap)), cap) if cap > 0 else products

    masked = scores = g.add(capped, bias) if bias else capped
    is_blind = None
    if bias and may_be_blind:
        is_blind = g.eq(g.amax(bias, [-1], keepdims=True), -math.inf)
        scores = g.add(capped, g.where(is_blind, 0, bias))

    def seeing(rows: Value) -> Value:
        return g.where(is_blind, 0, rows) if is_blind else rows

    weights = cast(g, _softmax(g, cast(g, scores, precision or scores.dtype), sinks), query.dtype)
    result = seeing(g.matmul(weights, cast(g, _repeated(g, value, heads), query.dtype)))
    return Attended(result, products, capped, masked, seeing(weights))


def _softmax(g: GraphBuilder, scores: Value, sinks: Value | None) -> Value:
    if sinks is None:
        return g.softmax(scores)
    extra = g.broadcast(g.reshape(sinks, (scores.shape[1], 1, 1)), (*scores.shape[:3], 1))
    return slice_axis(g, g.softmax(g.concat([scores, extra], 3)), 3, 0, scores.shape[3])


def _repeated(g: GraphBuilder, x: Value, heads: int) -> Value:
    """Each head once for every query head of its group."""
    batch, groups, *rest = x.shape
    if groups == heads:
        return x
    single = g.reshape(x, (batch, groups, 1, *rest))
    copies = g.broadcast(single, (batch, groups, heads // groups, *rest))
    return g.reshape(copies, (batch, heads, *rest))
