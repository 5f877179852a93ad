"""Reductions."""

import math
from collections.abc import Callable, Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.tensor import FLOAT
from nodegen_standard.functions import axis_index
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters import integers
from nodegen_toolkit.onnx.converters.common import reshape, root, slice_axis
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

_Reduce = Callable[["GraphBuilder", Value, Sequence[int], bool], Value]


def _reduction(function: _Reduce, for_integers: _Reduce | None = None) -> Converter:
    def convert(g: GraphBuilder, op: Operator) -> Outputs:
        x, is_noop = op[0], op.attr("noop_with_empty_axes")
        axes = op.ints("axes") or ([] if is_noop else range(x.ndim))
        unique = sorted({axis_index(axis, x.ndim) for axis in axes})
        chosen = function if x.dtype in FLOAT else for_integers or function
        return cast(g, chosen(g, x, unique, bool(op.attr("keepdims"))), x.dtype)

    return convert


def _log_sum(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return g.log(g.sum(x if x.dtype in FLOAT else cast(g, x, "float64"), axes, keep))


def _log_sum_exp(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    peak = g.amax(x, axes, keepdims=True)
    # The result does not depend on the shift, whose two gradients would only nearly cancel.
    shift = g.detach(g.where(g.isinf(peak), 0, peak))
    result = g.log(g.sum(g.exp(g.sub(x, shift)), axes, keep))
    return g.add(result, reshape(g, shift, result.shape))


def _log_add_exp(g: GraphBuilder, first: Value, second: Value) -> Value:
    is_first = g.gt(first, second)
    high, low = g.where(is_first, first, second), g.where(is_first, second, first)
    gap = g.where(g.logical_and(g.eq(low, high), g.isinf(high)), -math.inf, g.sub(low, high))
    return g.add(high, g.log1p(g.exp(gap)))


def log_cum_sum_exp(g: GraphBuilder, op: Operator) -> Outputs:
    """A prefix scan in rounds that double each element's reach, so rounding errors stay few."""
    x, axis = op[0], axis_index(op.attr("axis"), op[0].ndim)
    size, run = x.shape[axis], 1
    while run < size:
        earlier, later = slice_axis(g, x, axis, 0, size - run), slice_axis(g, x, axis, run, size)
        x = g.concat([slice_axis(g, x, axis, 0, run), _log_add_exp(g, earlier, later)], axis)
        run *= 2
    return x


def top_k(g: GraphBuilder, op: Operator) -> Outputs:
    # Sorted is one of the orders that an unsorted result may have.
    op.ignore("sorted")
    (k,) = op.sizes("K" if op.version >= 10 else "k")
    return g.topk(op[0], k, op.attr("axis"), bool(op.attr("largest", 1)))


CONVERTERS: dict[str, Converter] = {
    "GlobalAveragePool": lambda g, op: g.mean(op[0], range(2, op[0].ndim), keepdims=True),
    "GlobalMaxPool": lambda g, op: g.amax(op[0], range(2, op[0].ndim), keepdims=True),
    "LogCumSumExp": log_cum_sum_exp,
    "ReduceL1": _reduction(lambda g, x, *how: g.sum(g.abs(x), *how)),
    "ReduceL2": _reduction(lambda g, x, *how: root(g, g.sum(g.mul(x, x), *how)), integers.norm),
    "ReduceLogSum": _reduction(_log_sum),
    "ReduceLogSumExp": _reduction(_log_sum_exp, integers.log_sum_exp),
    "ReduceMax": _reduction(lambda g, x, *how: g.amax(x, *how)),
    "ReduceMean": _reduction(lambda g, x, *how: g.mean(x, *how), integers.mean),
    "ReduceMin": _reduction(lambda g, x, *how: g.amin(x, *how)),
    "ReduceProd": _reduction(lambda g, x, *how: g.prod(x, *how)),
    "ReduceSum": _reduction(lambda g, x, *how: g.sum(x, *how)),
    "ReduceSumSquare": _reduction(lambda g, x, *how: g.sum(g.mul(x, x), *how)),
    "TopK": top_k,
}
