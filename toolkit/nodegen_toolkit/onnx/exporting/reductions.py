"""Reductions and running products, which keep their meaning where onnxruntime's own would not.

Those pass over a NaN when they look for an extreme, and add and multiply integers as floats.
"""

import math
from collections.abc import Sequence
from functools import partial

import nodegen_ops as ops
from nodegen_runtime.loops import identity
from nodegen_runtime.opdef import FLOAT, INT
from nodegen_runtime.standard import axis_index, reduced_count
from nodegen_runtime.tooling import working_dtype
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Tensor
from nodegen_toolkit.onnx.exporting.sizes import SizedGraph, may_be_zero
from nodegen_toolkit.onnx.exporting.tensors import flipped

_Reduction = (
    ops.BatchedReduceAddNode
    | ops.BatchedReduceMeanNode
    | ops.BatchedReduceProdNode
    | ops.BatchedReduceMaxNode
    | ops.BatchedReduceMinNode
)


def reduced(
    graph: SizedGraph, kind: str, x: Tensor, rank: int, axes: Sequence[int], keepdims: bool = True
) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" along some axes of a tensor of that rank."""
    if x.dtype in INT and kind in ("sum", "prod"):
        total = graph.cast(x, "int64")
        for axis in axes:
            running = _running(graph, kind, total, rank, axis)
            total = graph.op("Gather", running, graph.ints([-1]), axis=axis)
        return graph.cast(
            total if keepdims else graph.op("Squeeze", total, graph.ints(axes)), x.dtype
        )
    numbers = graph.without_nan(x) if kind in ("max", "min") else x
    result = graph.op(f"Reduce{kind.capitalize()}", numbers, graph.ints(axes), keepdims=keepdims)
    if numbers == x:
        return result
    return graph.op("Where", _has_nan(graph, x, axes, keepdims), math.nan, result)


def _has_nan(graph: SizedGraph, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """Nothing cancels in a sum of magnitudes, so it is NaN only if one of them is."""
    return graph.op("IsNaN", graph.op("ReduceL1", x, graph.ints(axes), keepdims=keepdims))


def _running(graph: SizedGraph, kind: str, x: Tensor, rank: int, axis: int) -> Tensor:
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


def reduction(kind: str, c: Context, node: _Reduction) -> Tensor:
    x, axes = node.input, [axis_index(axis, node.input.ndim) for axis in node.axes]
    if not axes:
        return c[x]
    if not x.size:
        nothing = math.nan if kind == "mean" else identity(kind, working_dtype(x.dtype))
        return c.filled(node.result.shape, nothing, x.dtype)
    if kind == "mean" and may_be_zero(count := reduced_count(x.shape, axes)):
        # ONNX leaves the mean of nothing undefined.
        total = reduced(c, "sum", c.cast(c[x], working_dtype(x.dtype)), x.ndim, axes, node.keepdims)
        return c.cast(c.op("Div", total, count), x.dtype)
    return reduced(c, kind, c[x], x.ndim, axes, node.keepdims)


def extreme_index(c: Context, node: ops.ArgMaxNode | ops.ArgMinNode) -> Tensor:
    x, numbers = c[node.input], c.without_nan(c[node.input])
    how = node.members | {"axis": axis_index(node.axis, node.input.ndim)}
    index = c.op(node.kind, numbers, **how)
    if numbers == x:
        return index
    of_nan = c.op("ArgMax", c.cast(c.op("IsNaN", x), "uint8"), **how)
    return c.op("Where", _has_nan(c, x, [how["axis"]], node.keepdims), of_nan, index)


def cumprod(c: Context, node: ops.CumProdNode) -> Tensor:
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
