"""Attention. ONNX's function body has a NaN gradient for a query that may see no key."""

from __future__ import annotations

import math
from functools import reduce

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import BOOL
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.attention_steps import (
    after,
    attend,
    column,
    merge_heads,
    split_heads,
)
from nodegen_toolkit.onnx.converters.common import fitted
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def attention(g: GraphBuilder, op: Operator) -> Outputs:
    query = _with_heads(g, op, op["Q"], "q_num_heads")
    key = after(g, op.get("past_key"), _with_heads(g, op, op["K"], "kv_num_heads"))
    value = after(g, op.get("past_value"), _with_heads(g, op, op["V"], "kv_num_heads"))
    precision = op.attr("softmax_precision")
    result, *stages = attend(
        g,
        query,
        key,
        value,
        _bias(g, op, query, key.shape[2]),
        scale=op.attr("scale"),
        cap=op.attr("softcap"),
        may_be_blind=not _shows_first_key(op),
        precision=dtype_of(precision) if precision else None,
    )
    if op["Q"].ndim == 3:
        result = merge_heads(g, result)
    return result, key, value, stages[op.choice("qk_matmul_output_mode", 0, 1, 2, 3)]


def _with_heads(g: GraphBuilder, op: Operator, x: Value, attribute: str) -> Value:
    """As [batch, heads, positions, depth]."""
    heads = op.attr(attribute, 0)
    require(x.ndim == op["Q"].ndim and x.ndim in (3, 4), "Q, K and V all of rank 3 or of rank 4")
    return x if x.ndim == 4 else split_heads(g, x, heads, attribute)


def _shows_first_key(op: Operator) -> bool:
    """Whether every query is sure to see the first key, at any size and for any input."""
    if op.get("nonpad_kv_seqlen") or op.attr("left_window_size", -1) >= 0:
        return False
    mask = op.get("attn_mask")
    if mask is None:
        return True
    stored = payload(mask)
    if stored is None or not stored.size:
        return False
    return bool((stored[..., 0] != (False if mask.dtype in BOOL else -math.inf)).all())


def _bias(g: GraphBuilder, op: Operator, query: Value, keys: int) -> Value | None:
    """What is added to the scores: the mask, and minus infinity for each key out of sight."""
    mask, conditions = op.get("attn_mask"), _in_sight(g, op, query, keys)
    bias = g.scalar(0, query.dtype)
    if mask:
        require(mask.ndim > 0, "a mask with an axis for the keys")
        require(mask.shape[-1] <= keys, "a mask that is no longer than the keys")
        if mask.dtype in BOOL:
            mask = g.where(mask, bias, -math.inf)
        bias = cast(g, mask, query.dtype)
        # From opset 24 on, a short mask hides the keys past its end. Before, one column broadcasts.
        if op.version >= 24 or not same(mask.shape[-1], 1):
            pads = [0] * (2 * mask.ndim - 1) + [keys - mask.shape[-1]]
            bias = g.pad(bias, pads, "constant", -math.inf)
        fitted(bias, (*query.shape[:3], keys), "a mask")
    if conditions:
        return g.where(reduce(g.logical_and, conditions), bias, -math.inf)
    return bias if mask else None


def _in_sight(g: GraphBuilder, op: Operator, query: Value, keys: int) -> list[Value]:
    """The conditions on the positions of a query and of a key that it sees."""
    batch, _, queries, _ = query.shape
    query_places, key_places = column(g, queries), g.arange(keys)
    past, lengths, conditions = op.get("past_key"), op.get("nonpad_kv_seqlen"), []
    if lengths:
        lengths = g.reshape(lengths, [lengths.size, 1, 1, 1])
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
