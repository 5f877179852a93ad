"""Reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.opdef import FLOAT
from nodegen_runtime.standard import axis_index
from nodegen_toolkit.onnx.converters.common import cast, reshape, widened
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

_Reduce = Callable[["GraphBuilder", Value, Sequence[int], bool], Value]


def _reduction(function: _Reduce, *, real: bool = False) -> Converter:
    """With `real`, integers are reduced as floats."""

    def convert(g: GraphBuilder, op: Operator) -> Outputs:
        x, is_noop = op[0], op.attr("noop_with_empty_axes")
        axes = op.ints("axes") or ([] if is_noop else range(x.ndim))
        if real:
            x = widened(g, x) if x.dtype in FLOAT else g.convert_to(x, "float64")
        unique = sorted({axis_index(axis, x.ndim) for axis in axes})
        return cast(g, function(g, x, unique, bool(op.attr("keepdims"))), op[0].dtype)

    return convert


def _log_sum_exp(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    peak = g.amax(x, axes, keepdims=True)
    shift = g.where(g.isinf(peak), 0, peak)
    result = g.log(g.sum(g.exp(g.sub(x, shift)), axes, keep))
    return g.add(result, reshape(g, shift, result.shape))


def top_k(g: GraphBuilder, op: Operator) -> Outputs:
    # Sorted is one of the orders that an unsorted result may have.
    op.ignore("sorted")
    (k,) = op.ints("K" if op.version >= 10 else "k")
    return g.topk(op[0], k, op.attr("axis"), bool(op.attr("largest", 1)))


def _cumulative_members(op: Operator) -> tuple[int, bool, bool]:
    return op.array("axis").item(), bool(op.attr("exclusive")), bool(op.attr("reverse"))


CONVERTERS: dict[str, Converter] = {
    "CumProd": lambda g, op: g.cumprod(op[0], *_cumulative_members(op)),
    "CumSum": lambda g, op: g.cumsum(op[0], *_cumulative_members(op)),
    "GlobalAveragePool": lambda g, op: g.mean(op[0], range(2, op[0].ndim), keepdims=True),
    "GlobalMaxPool": lambda g, op: g.amax(op[0], range(2, op[0].ndim), keepdims=True),
    "ReduceL1": _reduction(lambda g, x, *how: g.sum(g.abs(x), *how)),
    "ReduceL2": _reduction(lambda g, x, *how: g.sqrt(g.sum(g.mul(x, x), *how)), real=True),
    "ReduceLogSum": _reduction(lambda g, x, *how: g.log(g.sum(x, *how)), real=True),
    "ReduceLogSumExp": _reduction(_log_sum_exp, real=True),
    "ReduceMax": _reduction(lambda g, x, *how: g.amax(x, *how)),
    "ReduceMean": _reduction(lambda g, x, *how: g.mean(x, *how), real=True),
    "ReduceMin": _reduction(lambda g, x, *how: g.amin(x, *how)),
    "ReduceProd": _reduction(lambda g, x, *how: g.prod(x, *how)),
    "ReduceSum": _reduction(lambda g, x, *how: g.sum(x, *how)),
    "ReduceSumSquare": _reduction(lambda g, x, *how: g.sum(g.mul(x, x), *how)),
    "TopK": top_k,
}
