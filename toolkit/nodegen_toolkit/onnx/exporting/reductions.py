"""Reductions and running products, which keep their meaning where onnxruntime's own would not.

Those pass over a NaN when they look for an extreme, and add and multiply integers as floats.
"""

import math
from collections.abc import Sequence
from functools import partial

import nodegen_ops as ops
from nodegen_runtime import Node
from nodegen_runtime.formulas.terms import identity
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import FLOAT, INT, working_dtype
from nodegen_standard.functions import axis_index, reduced_count
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Symbol
from nodegen_toolkit.onnx.exporting.sizes import SizedGraph, may_be_zero
from nodegen_toolkit.onnx.exporting.tensors import flipped

_Reduction = (
    ops.BatchedReduceAddNode
    | ops.BatchedReduceMeanNode
    | ops.BatchedReduceProdNode
    | ops.BatchedReduceMaxNode
    | ops.BatchedReduceMinNode
)
_Search = ops.ArgMaxNode | ops.ArgMinNode


def reduced(
    graph: SizedGraph, kind: str, x: Symbol, rank: int, axes: Sequence[int], keepdims: bool = True
) -> Symbol:
    """The "sum", "mean", "prod", "max" or "min" along some axes of a tensor of that rank."""
    if x.dtype in INT and kind in ("sum", "prod"):
        total = graph.cast(x, "int64")
        for axis in axes:
            running = _running(graph, kind, total, rank, axis)
            total = graph.op("Gather", running, graph.ints([-1]), axis=axis)
        return graph.cast(
            total if keepdims else graph.op("Squeeze", total, graph.ints(axes)), x.dtype
        )
    result = graph.op(f"Reduce{kind.capitalize()}", x, graph.ints(axes), keepdims=keepdims)
    if x.dtype in FLOAT and kind in ("max", "min"):
        return graph.op("Where", _has_nan(graph, x, axes, keepdims), math.nan, result)
    return result


def _has_nan(graph: SizedGraph, x: Symbol, axes: Sequence[int], keepdims: bool) -> Symbol:
    """Whether there is a NaN along the axes. Only then is the sum of magnitudes NaN."""
    total = graph.op("ReduceSum", graph.op("Abs", x), graph.ints(axes), keepdims=keepdims)
    return graph.op("IsNaN", total)


def _is_unread_at_nan(node: _Reduction | _Search, axes: Sequence[int]) -> bool:
    """Whether its users choose by `_has_nan` already, as they do in an export that was imported."""

    def chooses(user: Node) -> bool:
        value = user.inputs[0]
        for kind in (ops.IsNaNNode, ops.BatchedReduceAddNode, ops.AbsNode):
            if not isinstance(value.node, kind):
                return False
            if value.node.members not in ({}, {"axes": tuple(axes), "keepdims": node.keepdims}):
                return False
            value = value.node.inputs[0]
        return (
            value is node.input and isinstance(user, ops.SelectNode) and user.lhs is not node.result
        )

    return all(map(chooses, node.result.users))


def _running(graph: SizedGraph, kind: str, x: Symbol, rank: int, axis: int) -> Symbol:
    """Along an axis, the sums or the products of no elements, of one, of two, and so on."""
    padded = graph.padded(x, rank, {axis: (1, 0)}, identity(kind, x.dtype))
    if kind == "sum":
        return graph.op("CumSum", padded, graph.constant(axis, "int64"))
    # ONNX's CumProd is too new. onnxruntime crashes if it scans empty items along a later axis.
    swap = [{0: axis, axis: 0}.get(each, each) for each in range(rank)]
    items, types = graph.transpose(padded, swap), [(x.dtype, [None] * (rank - 1))] * 2
    (earlier, first), (item, second) = map(graph.subgraph_input, types)
    body = graph.subgraph(
        "product", [first, second], types, lambda: [graph.op("Mul", earlier, item)] * 2
    )
    inputs = [graph.op("Gather", items, graph.constant(0, "int64")), items]
    return graph.transpose(
        graph.add("Scan", inputs, [x.dtype] * 2, body=body, num_scan_inputs=1)[1], swap
    )


def reduction(kind: str, c: Context, node: _Reduction) -> Symbol:
    x, axes = node.input, [axis_index(axis, node.input.ndim) for axis in node.axes]
    if not axes:
        return c[x]
    if same(x.size, 0):
        nothing = math.nan if kind == "mean" else identity(kind, working_dtype(x.dtype))
        return c.filled(node.result.shape, nothing, x.dtype)
    if kind == "mean" and may_be_zero(count := reduced_count(x.shape, axes)):
        # ONNX leaves the mean of nothing undefined.
        total = reduced(c, "sum", c.cast(c[x], working_dtype(x.dtype)), x.ndim, axes, node.keepdims)
        return c.cast(c.op("Div", total, count), x.dtype)
    if kind in ("max", "min") and _is_unread_at_nan(node, axes):
        return c.op(f"Reduce{kind.capitalize()}", c[x], c.ints(axes), keepdims=node.keepdims)
    return reduced(c, kind, c[x], x.ndim, axes, node.keepdims)


def extreme_index(c: Context, node: _Search) -> Symbol:
    x, axis = c[node.input], axis_index(node.axis, node.input.ndim)
    how = node.members | {"axis": axis}
    index = c.op(node.kind, x, **how)
    if x.dtype not in FLOAT or _is_unread_at_nan(node, [axis]):
        return index
    of_nan = c.op("ArgMax", c.cast(c.op("IsNaN", x), "uint8"), **how)
    return c.op("Where", _has_nan(c, x, [axis], node.keepdims), of_nan, index)


def cumprod(c: Context, node: ops.CumProdNode) -> Symbol:
    x, axis = node.input, axis_index(node.axis, node.input.ndim)
    wide = c.cast(c[x], "float64" if x.dtype in FLOAT else "int64")
    wide = flipped(c, wide, [axis] * node.reverse)
    ends = ([0], [-1], [axis]) if node.exclusive else ([1], [x.shape[axis] + 1], [axis])
    products = c.op("Slice", _running(c, "prod", wide, x.ndim, axis), *map(c.ints, ends))
    return c.cast(flipped(c, products, [axis] * node.reverse), x.dtype)


EXPORTERS: dict[type, OpExporter] = {
    ops.BatchedReduceAddNode: partial(reduction, "sum"),
    ops.BatchedReduceMeanNode: partial(reduction, "mean"),
    ops.BatchedReduceProdNode: partial(reduction, "prod"),
    ops.BatchedReduceMaxNode: partial(reduction, "max"),
    ops.BatchedReduceMinNode: partial(reduction, "min"),
    ops.ArgMaxNode: extreme_index,
    ops.ArgMinNode: extreme_index,
    ops.CumProdNode: cumprod,
}
