"""Plans attention: where its heads lie, and how much memory a worker needs."""

import math
from typing import NamedTuple

from nodegen_c_ops import CAttentionInst
from nodegen_c_reference.fused import Strided
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.formulas.vectors import formula
from nodegen_toolkit.c_backend.planners.epilogues import epilogue
from nodegen_toolkit.c_backend.planners.factors import FLOATS, Matrices, Packing, float_packing
from nodegen_toolkit.c_backend.planners.plans import (
    Kernel,
    Target,
    in_lines,
    odd,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.products import panel_width
from nodegen_toolkit.c_backend.planners.strides import Axes, axes_of, dense_strides, spread

ATTENTION_ROWS = 32
"""The most queries that one task works on."""


class _Heads(NamedTuple):
    """Where each head of an attention operand lies."""

    start: int
    heads: Axes
    row: int
    column: int


@takes_varying_sizes
def attention(inst: CAttentionInst, target: Target) -> Kernel:
    query, key, value = map(Strided.of, (inst.query_view, inst.key_view, inst.value_view))
    stored = inst.result.shape
    places = [inst.perm.index(axis) for axis in range(len(stored))]
    shape = tuple(stored[place] for place in places)
    result = Strided(0, shape, tuple(dense_strides(stored)[place] for place in places))
    *batch, queries, _ = shape

    def matrices(view: Strided) -> _Heads:
        heads = axes_of(batch, spread(view.shape[:-2], view.strides[:-2], batch))
        return _Heads(view.start, heads, *view.strides[-2:])

    def packing(view: Strided) -> Packing:
        k, n = view.shape[-2:]
        return float_packing(Matrices(1, k, n, *view.strides[-2:]), panel_width(n, target))

    keys, values, heads = packing(key), packing(value), math.prod(batch)
    arguments = range(4, len(inst.operands))
    scores = epilogue(inst, inst.steps, arguments, (*batch, queries, keys.n), FLOAT32)
    is_shared = all(same(view.shape[-3:-2], (1,)) for view in (key, value))
    key_floats, value_floats = (in_lines(each.nbytes) // 4 for each in (keys, values))
    score_stride, sum_stride = odd(parts(keys.n, 16)) * 16, parts(values.n, 16) * 16
    query_stride = 0 if inst.scale == 1 else odd(parts(keys.k, 16)) * 16
    row_floats = ATTENTION_ROWS * (score_stride + sum_stride + query_stride)
    space_bytes = 64 + 4 * (key_floats + value_floats + row_floats)
    variables = {
        "query": matrices(query),
        "key": matrices(key),
        "value": matrices(value),
        "result": matrices(result),
        "keys": keys,
        "values": values,
        "heads": heads,
        "sharing": batch[-1] if is_shared else 1,
        "queries": queries,
        "most_rows": ATTENTION_ROWS,
        "key_floats": key_floats,
        "value_floats": value_floats,
        "score_stride": score_stride,
        "sum_stride": sum_stride,
        "query_stride": query_stride,
        "space_bytes": space_bytes,
        "scale": inst.scale,
        "scores": scores,
        "weights": formula(inst.weight_steps, [FLOAT32]),
        "has_weight_steps": bool(inst.weight_steps.steps),
        "ending": formula(inst.result_steps, [FLOAT32]),
    }
    return Kernel(
        "attention", variables, factors=(FLOATS.name,), scratch=target.threads * space_bytes
    )
