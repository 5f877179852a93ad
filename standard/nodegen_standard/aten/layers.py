"""Attention, and the other layers that are products."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime import Value
from nodegen_standard.aten.arguments import aten_axes
from nodegen_standard.aten.gradients import pulled_back
from nodegen_standard.rewrites.subscripts import subscript

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder


def attention(
    g: GraphBuilder,
    result: Any,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool | None,
) -> list[Value]:
    """The result, and the logarithm of each row's sum. A row that sees nothing gives zeros."""
    if query.ndim > 2 and key.shape[-3] not in (1, query.shape[-3]):
        heads = g.div(g.arange(query.shape[-3]), query.shape[-3] // key.shape[-3])
        key, value = (g.gather(each, heads, -3) for each in (key, value))
    factor = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = g.mul(g.matmul(query, key, False, True), factor)
    if is_causal:
        rows, columns = scores.shape[-2:]
        scores = g.where(
            g.le(g.arange(columns), g.reshape(g.arange(rows), [rows, 1])), scores, -math.inf
        )
    if attn_mask is None:
        mixed = g.matmul(g.softmax(scores), value)
    else:
        zero = g.scalar(0, scores.dtype)
        bias = g.where(attn_mask, zero, -math.inf) if attn_mask.dtype == np.bool_ else attn_mask
        is_blind = g.eq(g.amax(bias, [-1], True), -math.inf)
        scores = g.add(scores, g.where(is_blind, zero, g.convert_to(bias, scores.dtype)))
        mixed = g.where(is_blind, zero, g.matmul(g.softmax(scores), value))
    return [mixed, g.amax(g.sub(scores, g.log_softmax(scores)), [-1])]


def attention_backward(
    g: GraphBuilder,
    result: Any,
    grad_out: Value,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    out: object,
    logsumexp: object,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> list[Value]:
    query, key, value = inputs = [g.detach(each) for each in (query, key, value)]
    mixed, _ = attention(g, result, query, key, value, attn_mask, 0, is_causal, scale, None)
    return pulled_back(g, mixed, grad_out, inputs)


def trilinear(g: GraphBuilder, result: Any, i1: Value, i2: Value, i3: Value, *axes: Any) -> Value:
    """Each factor lacks some axes of the product, and some of those are summed."""
    *lacking, summed, _ = axes
    letters = string.ascii_lowercase[: i1.ndim + len(lacking[0])]
    *factors, kept = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in each)
        for each in (*lacking, summed)
    )
    return g.einsum([i1, i2, i3], f"{','.join(factors)}->{kept}")


def _norm(g: GraphBuilder, value: Value, p: float, axes: Sequence[int] = (-1,)) -> Value:
    """As in PyTorch, its gradient is zero where an element or the norm is."""

    def power(base: Value, exponent: float) -> Value:
        is_zero = g.eq(base, 0)
        safe = g.where(is_zero, 1, base)
        raised = g.sqrt(safe) if exponent == 0.5 else g.pow(safe, exponent)
        return g.where(is_zero, 0 if exponent > 0 else math.inf, raised)

    if math.isinf(p):
        # A NaN becomes the norm, and must not spread to the gradients of the other elements.
        extreme, is_nan = g.amax if p > 0 else g.amin, g.isnan(value)
        of_numbers = extreme(g.abs(g.where(is_nan, 0, value)), axes)
        return g.where(g.amax(is_nan, axes), math.nan, of_numbers)
    if p in (0, 1):
        return g.sum(g.abs(value) if p else g.convert_to(g.ne(value, 0), value.dtype), axes)
    return power(g.sum(g.mul(value, value) if p == 2 else power(g.abs(value), p), axes), 1 / p)


def vector_norm(g: GraphBuilder, result: Any, self: Value, ord: float, dim: Any) -> Value:
    return _norm(g, g.convert_to(self, result.dtype), ord, aten_axes(self.ndim, dim))


def distances(
    g: GraphBuilder, result: Any, x1: Value, x2: Value, p: float, compute_mode: object
) -> Value:
    rows, columns = subscript(g, x1, np.s_[..., None, :]), subscript(g, x2, np.s_[..., None, :, :])
    return _norm(g, g.sub(rows, columns), p)


def pairwise_distances(g: GraphBuilder, result: Any, self: Value, p: float) -> Value:
    pairs = np.triu_indices(int(self.shape[0]), 1)
    first, second = (g.gather(self, g.constant("rows", each)) for each in pairs)
    return _norm(g, g.sub(first, second), p)
