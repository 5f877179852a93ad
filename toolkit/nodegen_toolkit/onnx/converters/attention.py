"""Attention. ONNX's function body has a NaN gradient for a query that may see no key."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.opdef import BOOL, require
from nodegen_toolkit.onnx.converters.common import cast, fitted, reshape
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def attention(g: GraphBuilder, op: Operator) -> Outputs:
    query = _with_heads(g, op, op["Q"], "q_num_heads")
    key = _after(g, op.get("past_key"), _with_heads(g, op, op["K"], "kv_num_heads"))
    value = _after(g, op.get("past_value"), _with_heads(g, op, op["V"], "kv_num_heads"))
    batch, heads, queries, depth = query.shape
    require(key.shape[:3] == value.shape[:3], "a value for each key")
    require(
        key.shape[0] in (1, batch) and heads % key.shape[1] == 0, "keys for each group of heads"
    )

    # Each side takes a root of the scale, so that the product overflows no sooner than it must.
    scale = op.attr("scale", 1 / math.sqrt(max(depth, 1)))
    root = math.sqrt(abs(scale))
    columns = g.transpose(_repeated(g, key, heads), [0, 1, 3, 2])
    products = g.matmul(g.mul(query, math.copysign(root, scale)), g.mul(columns, root))
    cap = op.attr("softcap")
    capped = g.mul(g.tanh(g.div(products, cap)), cap) if cap > 0 else products

    bias, masked, scores, is_blind = _bias(g, op, products), capped, capped, None
    if bias:
        masked = scores = g.add(capped, bias)
        is_blind = g.eq(g.amax(bias, [-1], keepdims=True), -math.inf)
        if op.is_constant(is_blind) and not op.array(is_blind).any():
            is_blind = None
        else:
            scores = g.add(capped, g.where(is_blind, 0, bias))

    def seeing(rows: Value) -> Value:
        return g.where(is_blind, 0, rows) if is_blind else rows

    precision = op.attr("softmax_precision")
    weights = g.softmax(cast(g, scores, dtype_of(precision)) if precision else scores)
    weights = cast(g, weights, query.dtype)
    result = seeing(g.matmul(weights, cast(g, _repeated(g, value, heads), query.dtype)))
    if op["Q"].ndim == 3:
        merged = (batch, queries, heads * value.shape[3])
        result = g.reshape(g.transpose(result, [0, 2, 1, 3]), merged)
    stages = products, capped, masked, seeing(weights)
    return result, key, value, stages[op.choice("qk_matmul_output_mode", 0, 1, 2, 3)]


def _with_heads(g: GraphBuilder, op: Operator, x: Value, attribute: str) -> Value:
    """As [batch, heads, positions, depth]."""
    heads = op.attr(attribute, 0)
    require(x.ndim == op["Q"].ndim and x.ndim in (3, 4), "Q, K and V all of rank 3 or of rank 4")
    if x.ndim == 4:
        return x
    require(heads > 0 and x.shape[2] % heads == 0, f"a {attribute} that divides the last axis")
    return g.transpose(g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


def _after(g: GraphBuilder, past: Value | None, new: Value) -> Value:
    return g.concat([past, new], 2) if past else new


def _repeated(g: GraphBuilder, x: Value, heads: int) -> Value:
    """Each head once for every query head of its group."""
    batch, groups, *rest = x.shape
    if groups == heads:
        return x
    single = g.reshape(x, (batch, groups, 1, *rest))
    copies = g.broadcast(single, (batch, groups, heads // groups, *rest))
    return g.reshape(copies, (batch, heads, *rest))


def _bias(g: GraphBuilder, op: Operator, scores: Value) -> Value | None:
    """What is added to the scores: the mask, and minus infinity for each key out of sight."""
    mask, conditions = op.get("attn_mask"), _in_sight(g, op, scores)
    bias = g.scalar(0, scores.dtype)
    if mask:
        require(mask.ndim > 0, "a mask with an axis for the keys")
        if mask.dtype in BOOL:
            mask = g.where(mask, bias, -math.inf)
        bias = cast(g, mask, scores.dtype)
        if (missing := scores.shape[3] - mask.shape[-1]) > 0:
            bias = g.pad(bias, [0] * (2 * mask.ndim - 1) + [missing], "constant", -math.inf)
        fitted(bias, scores.shape, "a mask")
    if conditions:
        return g.where(reduce(g.logical_and, conditions), bias, -math.inf)
    return bias if mask else None


def _in_sight(g: GraphBuilder, op: Operator, scores: Value) -> list[Value]:
    """The conditions on the positions of a query and of a key that it sees."""
    batch, _, queries, keys = scores.shape
    query_places, key_places = op.constant(np.arange(queries)[:, None]), op.constant(
        np.arange(keys)
    )
    past, lengths, conditions = op.get("past_key"), op.get("nonpad_kv_seqlen"), []
    if lengths:
        lengths = reshape(g, lengths, [lengths.size, 1, 1, 1])
        conditions.append(g.lt(key_places, fitted(lengths, (batch, 1, 1, 1), "nonpad_kv_seqlen")))
    if past:
        query_places = g.add(query_places, past.shape[2])
    elif lengths:
        query_places = g.add(query_places, g.sub(lengths, queries))
    left, right = op.attr("left_window_size", -1), op.attr("right_window_size", -1)
    require(min(left, right) >= -1, "window sizes of at least -1")
    if op.attr("is_causal"):
        right = 0
    if left >= 0:
        conditions.append(g.le(g.sub(query_places, key_places), left))
    if right >= 0:
        conditions.append(g.le(g.sub(key_places, query_places), right))
    return conditions


CONVERTERS: dict[str, Converter] = {"Attention": attention}
