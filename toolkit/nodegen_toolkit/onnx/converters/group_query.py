"""GroupQueryAttention of the domain `com.microsoft`.

Each sequence of a batch fills its cache from the front, and `seqlens_k` is the place of its last
token. So the new keys go to a different place in each, and padding follows them.
"""

from __future__ import annotations

import math

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.attention_steps import (
    attend,
    merge_heads,
    split_heads,
    split_last,
)
from nodegen_toolkit.onnx.converters.common import fitted
from nodegen_toolkit.onnx.converters.normalization import root_mean_square
from nodegen_toolkit.onnx.converters.rotary import looked_up, rotated
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

PAST_KEY, PAST_VALUE, LAST_PLACES, TOTAL, COSINES, SINES, POSITIONS, BIAS, SINKS = range(3, 12)
KEY_SCALE, VALUE_SCALE, QUERY_NORM, KEY_NORM, QUERY_LENGTHS = range(12, 17)


def group_query_attention(g: GraphBuilder, op: Operator) -> Outputs:
    _refuse_other_forms(op)
    query, key, value = _operands(g, op)
    batch, _, queries, _ = query.shape
    has_past = op.get(PAST_KEY) or op.get(PAST_VALUE)
    room = _cache_length(op, queries) if has_past else queries
    lengths = _lengths(g, op[LAST_PLACES], batch, room)
    # A padded prompt is shorter than its queries, and starts at 0 as well.
    starts = g.maximum(g.sub(lengths, queries), 0)
    places = g.add(starts, g.arange(queries))

    query, key = _normalized(g, op, query, key)
    query, key = _rotated(g, op, query, key, places)
    if has_past:
        key = _cached(g, op[PAST_KEY], key, starts, room)
        value = _cached(g, op[PAST_VALUE], value, starts, room)
    attended = attend(
        g,
        query,
        key,
        value,
        _bias(g, op, query, room, places, lengths),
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


def _operands(g: GraphBuilder, op: Operator) -> tuple[Value, Value, Value]:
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


def _lengths(g: GraphBuilder, last_places: Value, batch: int, room: int) -> Value:
    """The length of each sequence, as [batch, 1].

    It comes from a table, since the look-up raises an error for a place outside the cache.
    """
    require(last_places.size == batch, "a seqlens_k for each sequence")
    places = g.reshape(cast(g, last_places, "int64"), (batch, 1))
    return g.gather(g.add(g.arange(room), 1), g.where(g.lt(places, 0), room, places))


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


def _cached(g: GraphBuilder, past: Value, new: Value, starts: Value, room: int) -> Value:
    """For each sequence, the past up to its start, the new rows, and then zeros."""
    batch, heads, count, depth = new.shape
    joined = g.concat([past, new, g.splat((batch, heads, 1, depth), 0, new.dtype)], 2)
    places, length = g.arange(room), joined.shape[2]
    steps = g.sub(places, starts)
    sources = g.where(g.lt(steps, 0), places, g.add(g.minimum(steps, count), past.shape[2]))
    firsts = g.reshape(g.mul(g.arange(batch * heads), length), (batch, heads, 1))
    rows = g.add(firsts, g.reshape(sources, (batch, 1, room)))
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


CONVERTERS: dict[str, Converter] = {"com.microsoft.GroupQueryAttention": group_query_attention}
