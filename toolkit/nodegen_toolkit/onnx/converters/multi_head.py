"""Attention and MultiHeadAttention of the domain `com.microsoft`, which mask in the same way."""

from __future__ import annotations

from functools import reduce

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.attention_steps import (
    Attended,
    after,
    attend,
    column,
    merge_heads,
    split_heads,
    split_last,
)
from nodegen_toolkit.onnx.converters.common import fitted, pick, slice_axis, stack
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def attention(g: GraphBuilder, op: Operator) -> Outputs:
    op.choice("do_rotary", 0)
    op.choice("past_present_share_buffer", 0)
    op.ignore("rotary_embedding_dim")  # It is for do_rotary.
    projected, past = g.fully_connected(op[0], op[1], op.get(2)), op.get(4)
    widths = op.attr("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    heads = op.attr("num_heads", 0)
    query, key, value = (split_heads(g, x, heads) for x in split_last(g, projected, widths))
    if past:
        require(past.ndim == 5 and past.shape[0] == 2, "a past of keys and values, of rank 5")
        key, value = after(g, pick(g, past, 0, 0), key), after(g, pick(g, past, 0, 1), value)
    result = merge_heads(g, _attend(g, op, query, key, value, op.get(3)).result)
    if not op.wants(1):
        return result
    return result, stack(g, [key, value])


def multi_head_attention(g: GraphBuilder, op: Operator) -> Outputs:
    if any(op.inputs[8:]):
        raise ModelError("past_sequence_length and cache_indirection are not supported")
    query, key, value = _operands(g, op, op.attr("num_heads", 0))
    # With other lengths, onnxruntime's kernels disagree on which keys come before a query.
    is_aligned = not op.attr("unidirectional") or query.shape[2] in (key.shape[2], 1)
    require(is_aligned, "a new key for each query, if it is unidirectional")
    if op.get(6) or op.get(7):
        # Without those outputs, onnxruntime does not read the past.
        require(op.wants(1) and op.wants(2), "the outputs present_key and present_value of a past")
        key, value = after(g, op[6], key), after(g, op[7], value)
    attended = _attend(g, op, query, key, value, op.get(4))
    return merge_heads(g, attended.result), key, value, attended.masked


def _operands(g: GraphBuilder, op: Operator, heads: int) -> list[Value]:
    """The queries, new keys and new values, with their bias added and their heads apart."""
    bias = op.get(3)
    if not op.get(2):
        packed, count = (op[1], 2) if op.get(1) else (op[0], 3)
        require(packed.ndim == 5 and packed.shape[2:4] == (heads, count), "values, or packed ones")
        require(not bias, "no bias for packed keys and values")
        parts = [g.transpose(pick(g, packed, 3, at), [0, 2, 1, 3]) for at in range(count)]
        return parts if count == 3 else [split_heads(g, op[0], heads), *parts]
    given = [op[0], op[1], op[2]]
    # Keys and values of rank 4 come from an earlier call, which has added their bias.
    is_cached = op[1].ndim == 4
    if is_cached:
        require(op[1].shape[1] == heads and op[2].ndim == 4, "keys and values for each head")
    if bias:
        require(bias.ndim == 1, "a bias of rank 1")
        widths = [x.shape[-1] * (heads if x.ndim == 4 else 1) for x in given]
        biases = split_last(g, bias, widths)
        given = [x if x.ndim == 4 else g.add(x, b) for x, b in zip(given, biases, strict=True)]
    query, *others = given
    return [
        split_heads(g, query, heads),
        *(x if is_cached else split_heads(g, x, heads) for x in others),
    ]


def _attend(
    g: GraphBuilder, op: Operator, query: Value, key: Value, value: Value, mask: Value | None
) -> Attended:
    """Masks lower a score by a finite amount, so a query that should see no key still sees some."""
    batch, _, queries, _ = query.shape
    keys, zero, added = key.shape[2], g.scalar(0, query.dtype), op.get(5)
    penalty, bias = op.attr("mask_filter_value", -10000.0), None
    if mask and (is_kept := _kept(g, mask, batch, queries, keys)):
        bias = g.where(is_kept, zero, penalty)
    if op.attr("unidirectional"):
        is_earlier = g.le(g.arange(keys), g.add(column(g, queries), keys - queries))
        bias = g.where(is_earlier, bias or zero, float(np.finfo(query.dtype).min))
    if added:
        require(added.ndim == 4, "an attention_bias of rank 4")
        fitted(added, (*query.shape[:3], keys), "an attention_bias")
        bias = g.add(added, bias) if bias else added
    return attend(g, query, key, value, bias, scale=op.attr("scale") or None)


def _kept(g: GraphBuilder, mask: Value, batch: int, queries: int, keys: int) -> Value | None:
    """Which keys are no padding, or None if the mask does not tell keys apart."""
    if mask.shape == (batch, keys):
        return g.reshape(g.gt(mask, 0), (batch, 1, 1, keys))
    if mask.shape == (batch, queries, keys):
        return g.reshape(g.gt(mask, 0), (batch, 1, queries, keys))
    if mask.shape in ((batch, 1), (1, 1)):
        return None
    # The longest form goes on with offsets that only kernels for packed batches read.
    if mask.shape not in ((batch,), (2 * batch,), (3 * batch + 2,)):
        raise ModelError(f"a mask of {mask.type} is not supported for {keys} keys")

    def bounds(start: int) -> Value:
        part = slice_axis(g, cast(g, mask, "int64"), 0, start, start + batch)
        return g.reshape(part, (batch, 1, 1, 1))

    conditions = [g.lt(g.arange(keys), bounds(0))]
    if mask.shape == (2 * batch,):
        conditions.append(g.ge(g.arange(keys), bounds(batch)))
    return reduce(g.logical_and, conditions)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.Attention": attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
}
