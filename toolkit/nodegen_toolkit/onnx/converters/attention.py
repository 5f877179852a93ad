"""Attention, and the steps that all its forms share, on [batch, heads, positions, depth].

ONNX's function body is not used, since it has a NaN gradient for a query that may see no key.
"""

import math
from functools import reduce
from typing import NamedTuple

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import BOOL, DType
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import fitted, slice_axis
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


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
    """An operand of rank 3 or 4 as [batch, heads, positions, depth]."""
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
