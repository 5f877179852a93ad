"""Attention, MultiHeadAttention and GroupQueryAttention of the domain `com.microsoft`."""

import math
from functools import reduce

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.attention import (
    Attended,
    after,
    attend,
    column,
    merge_heads,
    split_heads,
    split_last,
)
from nodegen_toolkit.onnx.converters.common import fitted, pick, slice_axis, stack
from nodegen_toolkit.onnx.converters.normalization import root_mean_square
from nodegen_toolkit.onnx.converters.rotary import looked_up, rotated
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

PAST_KEY, PAST_VALUE, LAST_PLACES, TOTAL, COSINES, SINES, POSITIONS, BIAS, SINKS = range(3, 12)
KEY_SCALE, VALUE_SCALE, QUERY_NORM, KEY_NORM, QUERY_LENGTHS = range(12, 17)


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
    """Attend with a mask that lowers scores by a finite amount, so no query is without keys."""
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


def group_query_attention(g: GraphBuilder, op: Operator) -> Outputs:
    """Each sequence fills its cache from the front, up to the place that `seqlens_k` gives.

    So the new keys go to a different place in each sequence, and padding follows them.
    """
    _refuse_other_forms(op)
    query, key, value = _grouped_operands(g, op)
    batch, _, queries, _ = query.shape
    has_past = op.get(PAST_KEY) or op.get(PAST_VALUE)
    capacity = _cache_length(op, queries) if has_past else queries
    lengths = _lengths(g, op[LAST_PLACES], batch, capacity)
    # A padded prompt is shorter than its queries, and starts at 0 as well.
    starts = g.maximum(g.sub(lengths, queries), 0)
    places = g.add(starts, g.arange(queries))

    query, key = _normalized(g, op, query, key)
    query, key = _rotated(g, op, query, key, places)
    if has_past:
        key = _cached(g, op[PAST_KEY], key, starts, capacity)
        value = _cached(g, op[PAST_VALUE], value, starts, capacity)
    attended = attend(
        g,
        query,
        key,
        value,
        _bias(g, op, query, capacity, places, lengths),
        scale=op.attr("scale") or None,
        cap=op.attr("softcap", 0),
        sinks=_sinks(g, op, query),
    )
    return merge_heads(g, attended.result), key, value


def _refuse_other_forms(op: Operator) -> None:
    for name in ("k_quant_type", "v_quant_type"):
        op.choice(name, "NONE")
    for name in ("kv_cache_bit_width", "sliding_window_cache", "qk_output"):
        op.choice(name, 0)
    if op.get(KEY_SCALE) or op.get(VALUE_SCALE) or any(op.inputs[QUERY_LENGTHS:]):
        raise ModelError("k_scale, v_scale and query_seqlens are not supported")


def _grouped_operands(g: GraphBuilder, op: Operator) -> tuple[Value, Value, Value]:
    heads, groups = op.attr("num_heads", 0), op.attr("kv_num_heads", 0)
    require(heads > 0 and groups > 0, "num_heads and kv_num_heads")
    if op.get(1) or op.get(2):
        query, key, value = op[0], op[1], op[2]
    else:
        depth = op[0].shape[-1] // (heads + 2 * groups)
        query, key, value = split_last(g, op[0], [n * depth for n in (heads, groups, groups)])
    require(key.shape[:2] == query.shape[:2], "a new key for each query")
    key, value = (split_heads(g, x, groups, "kv_num_heads") for x in (key, value))
    return split_heads(g, query, heads), key, value


def _lengths(g: GraphBuilder, last_places: Value, batch: int, capacity: int) -> Value:
    """The length of each sequence, as [batch, 1].

    It comes from a table, since the look-up raises an error for a place outside the cache.
    """
    require(last_places.size == batch, "a seqlens_k for each sequence")
    places = g.reshape(cast(g, last_places, "int64"), (batch, 1))
    return g.gather(g.add(g.arange(capacity), 1), g.where(g.lt(places, 0), capacity, places))


def _normalized(g: GraphBuilder, op: Operator, query: Value, key: Value) -> tuple[Value, Value]:
    shared = op.attr("qk_norm_epsilon", 1e-6)
    query_epsilon, key_epsilon = (op.attr(f"{side}_norm_epsilon", shared) for side in "qk")
    if not op.get(QUERY_NORM) and not op.get(KEY_NORM):
        return query, key

    def normalized(x: Value, weights: Value, epsilon: float) -> Value:
        require(weights.shape == x.shape[3:], "a norm weight for each element of a head")
        return g.mul(g.div(x, root_mean_square(g, x, [3], epsilon)), weights)

    return (
        normalized(query, op[QUERY_NORM], query_epsilon),
        normalized(key, op[KEY_NORM], key_epsilon),
    )


def _rotated(
    g: GraphBuilder, op: Operator, query: Value, key: Value, places: Value
) -> tuple[Value, Value]:
    interleaved, queries = bool(op.attr("rotary_interleaved")), query.shape[2]
    if not op.attr("do_rotary"):
        return query, key
    if given := op.get(POSITIONS):
        require(given.shape == places.shape, "position_ids for each token")
        # For a prompt, onnxruntime counts on from the very first of them.
        given = cast(g, given, "int64")
        counted = g.add(g.slice(given, [0, 0], [1, 1]), g.arange(queries))
        places = g.where(g.eq(g.reshape(op[TOTAL], ()), queries), counted, given)
    angles = looked_up(g, [op[COSINES], op[SINES]], places)
    return rotated(g, query, angles, interleaved), rotated(g, key, angles, interleaved)


def _cache_length(op: Operator, queries: int) -> int:
    """The cache either grows by the new keys, or has room for them already."""
    require(op[PAST_KEY].ndim == 4 and op[TOTAL].size == 1, "a past of rank 4 and a total length")
    past, total = op[PAST_KEY].shape[2], op.sizes(TOTAL)[0]
    if total == past + queries:
        return past + queries
    require(total <= past, "a total_sequence_length of past and new keys, or within the past")
    return past


def _cached(g: GraphBuilder, past: Value, new: Value, starts: Value, capacity: int) -> Value:
    """For each sequence, the past up to its start, the new rows, and then zeros."""
    batch, heads, count, depth = new.shape
    joined = g.concat([past, new, g.splat((batch, heads, 1, depth), 0, new.dtype)], 2)
    places, length = g.arange(capacity), joined.shape[2]
    steps = g.sub(places, starts)
    sources = g.where(g.lt(steps, 0), places, g.add(g.minimum(steps, count), past.shape[2]))
    firsts = g.reshape(g.mul(g.arange(batch * heads), length), (batch, heads, 1))
    rows = g.add(firsts, g.reshape(sources, (batch, 1, capacity)))
    return g.gather(g.reshape(joined, (batch * heads * length, depth)), rows)


def _bias(
    g: GraphBuilder, op: Operator, query: Value, keys: int, places: Value, lengths: Value
) -> Value:
    """What is added to the scores: attention_bias, and minus infinity for keys out of sight."""
    batch, _, queries, _ = query.shape
    # Padding looks from the place of the last token, so that its window is never empty.
    places = g.minimum(places, g.sub(lengths, 1))
    distances = g.sub(g.reshape(places, (batch, 1, queries, 1)), g.arange(keys))
    is_causal, window = op.choice("causal", 1, 0), op.attr("local_window_size", -1)
    require(window == -1 or (is_causal and window > 0), "a causal window of some keys, or none")
    if is_causal:
        is_seen = g.ge(distances, 0)
    else:
        is_seen = g.lt(g.arange(keys), g.reshape(lengths, (batch, 1, 1, 1)))
    if window > 0:
        is_seen = g.logical_and(is_seen, g.lt(distances, window))
    bias = g.scalar(0, query.dtype)
    if added := op.get(BIAS):
        require(added.ndim == 4, "an attention_bias of rank 4")
        total = op.sizes(TOTAL)[0] if op.get(PAST_KEY) else keys
        require(total <= added.shape[3] <= keys, "an attention_bias for each key")
        # It need not cover the unused end of the cache.
        bias = g.pad(added, [0] * 7 + [keys - added.shape[3]])
        fitted(bias, (*query.shape[:3], keys), "an attention_bias")
    return g.where(is_seen, bias, -math.inf)


def _sinks(g: GraphBuilder, op: Operator, query: Value) -> Value | None:
    is_smooth = op.choice("smooth_softmax", -1, 0, 1) == 1
    return op.get(SINKS) or (g.splat(query.shape[1:2], 0, query.dtype) if is_smooth else None)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.Attention": attention,
    "com.microsoft.GroupQueryAttention": group_query_attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
}
