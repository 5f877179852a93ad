"""The standard ops that move, search and multiply tensors, where no `onnx` key maps them."""

import math
from collections.abc import Sequence

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Value
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.standard import larger
from nodegen_runtime.tensor import FLOAT, as_dtype, working_dtype
from nodegen_standard.functions import axis_index
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported
from nodegen_toolkit.onnx.exporting.primitives import primitive


def slice_(c: Context, node: ops.SliceNode) -> Symbol:
    axes = range(node.input.ndim)
    ends = [node.starts, node.ends, axes, node.steps or [1] * len(axes)]
    return c.op("Slice", c[node.input], *map(c.ints, ends)) if axes else c[node.input]


def flipped(c: Context, x: Symbol, axes: Sequence[int]) -> Symbol:
    back = c.ints([-1] * len(axes))
    return c.op("Slice", x, back, c.ints([-(2**63)] * len(axes)), c.ints(axes), back) if axes else x


def insert(c: Context, node: ops.InsertTensorNode) -> Symbol:
    """Stretch the small tensor over the big one, and choose it where it belongs."""
    big, small = node.big, node.small
    if same(small.size, 0) or same(node.count, 0):
        return c[big]
    stretched, is_inside = c[small], c.constant(True)
    for axis, (size, part) in enumerate(zip(big.shape, small.shape, strict=True)):
        if same(size, part):
            continue
        step, count = node.steps[axis] if node.steps else 1, node.count if axis == node.axis else 1
        offsets = c.op("Sub", c.arange(size), node.starts[axis])
        is_within = c.is_between(offsets, 0, part * count * step)
        is_met = c.op("And", is_within, c.op("Equal", c.op("Mod", offsets, step), 0))
        sources = c.op("Mod", c.op("Div", offsets, step), larger(part, 1))
        stretched = c.picked(stretched, big.ndim, axis, sources, is_met, 0)
        is_inside = c.op("And", is_inside, c.reshape(is_met, [size] + [1] * (big.ndim - axis - 1)))
    return c.op("Where", is_inside, stretched, c[big])


def pad(c: Context, node: ops.PadNode) -> Symbol:
    if node.mode != "constant" or same(node.input.size, 0) or not node.input.ndim:
        raise Unsupported("runtimes differ on this form of Pad")
    return c.op("Pad", c[node.input], c.ints(node.pads), c.constant(node.value, node.input.dtype))


def extend(c: Context, node: ops.ExtendNode) -> Symbol:
    """Pad by a Gather along each axis, since runtimes reflect no more elements than there are."""
    result, shapes = c[node.input], zip(node.input.shape, node.result.shape, strict=True)
    for axis, (size, new_size) in enumerate(shapes):
        if same(size, new_size):
            continue
        places, last = c.op("Sub", c.arange(new_size), node.pads[axis]), larger(size - 1, 0)
        if node.mode == "reflect":
            folded = c.op("Mod", places, larger(2 * last, 1))
            places = c.op("Sub", last, c.op("Abs", c.op("Sub", folded, last)))
        else:
            places = (
                c.op("Mod", places, last + 1)
                if node.mode == "wrap"
                else c.op("Clip", places, 0, last)
            )
        result = c.op("Gather", result, places, axis=axis)
    return result


def div(c: Context, node: ops.DivNode) -> Symbol:
    return primitive(c, "div", [c[node.lhs], c[node.rhs]], node.result.dtype)


def _scattered(c: Context, data: Symbol, rows: Symbol, updates: Symbol, reduction: str) -> Symbol:
    """A matrix with each row of `updates` combined into the one that `rows` names.

    In onnxruntime's ScatterND, threads race for a row that is named twice.
    """
    places = c.op("Expand", c.op("Unsqueeze", rows, c.ints([1])), c.op("Shape", updates))
    wide = [c.cast(each, working_dtype(each.dtype)) for each in (data, updates)]
    return c.cast(
        c.op("ScatterElements", wide[0], places, wide[1], reduction=reduction), data.dtype
    )


def scatter(c: Context, node: ops.ScatterDataNode) -> Symbol:
    *picks, depth = node.indices.shape
    count, shape = math.prod(picks), node.data.shape
    height, width = math.prod(shape[:depth]), math.prod(shape[depth:])
    rows = c.filled([count], 0, np.dtype(np.int64))
    if depth and count:
        indices = c.reshape(c.cast(c[node.indices], "int64"), [count, depth])
        rows = c.op("GatherND", c.reshape(c.arange(height), shape[:depth]), indices)
    data = c.reshape(c[node.data], [height, width])
    slices = c.reshape(c[node.slices], [count, width])
    if node.cumulative:
        return c.reshape(_scattered(c, data, rows, slices, "add"), shape)
    # ScatterND copies whole rows. All that race for a row are given the last one's slice.
    lasts = c.op("ScatterElements", c.arange(height), rows, c.arange(count))
    slices = c.op("Gather", slices, c.op("Gather", lasts, rows))
    return c.reshape(c.op("ScatterND", data, c.reshape(rows, [count, 1]), slices), shape)


def _scattered_mean(
    c: Context, node: ops.IndexReduceNode, data: Symbol, rows: Symbol, updates: Symbol
) -> Symbol:
    """The mean of each row and its updates. Terms are divided first, so no sum overflows."""
    wide = np.dtype(np.float64 if data.dtype in FLOAT else f"{data.dtype.kind}8")
    ones = [c.filled([each.shape[0], 1], 1, wide) for each in (node.data, node.updates)]
    counts = _scattered(c, ones[0], rows, ones[1], "add")
    pairs = [c.cast(data, wide), counts], [c.cast(updates, wide), c.op("Gather", counts, rows)]

    def total(step: str) -> Symbol:
        first, second = (primitive(c, step, pair, wide) for pair in pairs)
        return _scattered(c, first, rows, second, "add")

    if data.dtype in FLOAT:
        return c.cast(total("div"), data.dtype)
    return c.cast(
        c.op("Add", total("floor_div"), c.op("Div", total("remainder"), counts)), data.dtype
    )


def index_reduce(c: Context, node: ops.IndexReduceNode) -> Symbol:
    shape, dtype, rows = node.data.shape, node.data.dtype, c[node.indices]
    data, updates = (
        c.reshape(c[each], [each.shape[0], math.prod(shape[1:])])
        for each in (node.data, node.updates)
    )
    if node.reduction == "mean":
        return c.reshape(_scattered_mean(c, node, data, rows, updates), shape)
    reduction = {"prod": "mul", "amax": "max", "amin": "min"}[node.reduction]
    result = _scattered(c, data, rows, updates, reduction)
    if dtype in FLOAT and reduction != "mul":
        # Runtimes pass over a NaN here, but not in a sum of magnitudes.
        total = _scattered(c, c.op("Abs", data), rows, c.op("Abs", updates), "add")
        result = c.op("Where", c.op("IsNaN", total), total, result)
    return c.reshape(result, shape)


def topk(c: Context, node: ops.TopKNode) -> list[Symbol]:
    inputs = [c[node.input], c.ints([node.k])]
    return c.results("TopK", inputs, 2, axis=node.axis, largest=node.largest)


def fft(c: Context, node: ops.DFTNode) -> Symbol:
    *batch, count, _ = node.input.shape
    rows = c.reshape(c[node.input], [math.prod(batch), count, 2])
    return c.reshape(c.op("DFT", rows, inverse=node.inverse), node.input.shape)


def _swapped(c: Context, matrices: Value, swaps: bool) -> Symbol:
    rank = matrices.ndim
    return (
        c.transpose(c[matrices], [*range(rank - 2), rank - 1, rank - 2]) if swaps else c[matrices]
    )


def matmul(c: Context, node: ops.MatMulNode) -> Symbol:
    if same(node.lhs.size, 0):
        # onnxruntime fails on a product of no terms in some types.
        return c.filled(node.result.shape, 0, node.result.dtype)
    lhs, rhs = _swapped(c, node.lhs, node.transpose_lhs), _swapped(c, node.rhs, node.transpose_rhs)
    return c.op("MatMul", lhs, rhs)


def fully_connected(c: Context, node: ops.FullyConnectedNode) -> Symbol:
    if node.bias is not None and node.input.ndim == 2:
        return c.op("Gemm", c[node.input], c[node.weights], c[node.bias])
    product = c.op("MatMul", c[node.input], c[node.weights])
    return product if node.bias is None else c.op("Add", product, c[node.bias])


def instance_normalization(c: Context, node: ops.InstanceNormalizationNode) -> Symbol:
    if axis_index(node.axis, node.input.ndim) != 1 or node.input.ndim < 3:
        raise Unsupported("ONNX has the channels in axis 1, and spatial axes after them")
    return c.op("InstanceNormalization", *(c[each] for each in node.inputs), epsilon=node.epsilon)


def layer_normalization(c: Context, node: ops.LayerNormalizationNode) -> Symbol:
    if node.input.dtype == np.float64:
        raise Unsupported("ONNX works out the moments in float32")
    inputs = [c[each] for each in node.inputs]
    return c.op("LayerNormalization", *inputs, axis=node.axis, epsilon=node.epsilon)


def measure(c: Context, node: ops.MeasureNode) -> Symbol:
    size = c.reshape(c.cast(c[node.input], "int64"), [1])
    shape = c.op("Concat", c.ints([0]), size, axis=0)
    return c.cast(c.add("ConstantOfShape", [shape], [as_dtype("float32")])[0], "bool")


def nonzero(c: Context, node: ops.NonZeroNode) -> Symbol:
    # Runtimes have NonZero for few types, and differ on a scalar.
    is_set = c.cast(c[node.input], "bool")
    if node.input.ndim:
        return c.op("NonZero", is_set)
    return c.op("Slice", c.op("NonZero", c.reshape(is_set, [1])), c.ints([0]), c.ints([0]))


def compress(c: Context, node: ops.CompressNode) -> Symbol:
    return c.op("Compress", c[node.input], c[node.condition], axis=node.axis)


def unique(c: Context, node: ops.UniqueNode) -> list[Symbol]:
    x = node.input
    if same(x.size, 0):
        # onnxruntime crashes on slices without elements, which are all equal.
        zeros = c.filled([x.shape[node.axis]], 0, as_dtype("int64"))
        _, firsts, *others = c.results("Unique", [zeros], 4)
        return [c.op("Gather", c[x], firsts, axis=node.axis), firsts, *others]
    return c.results("Unique", [c[node.input]], 4, axis=node.axis, sorted=node.sorted)


def non_max_suppression(c: Context, node: ops.NonMaxSuppressionNode) -> Symbol:
    inputs = [c[each] for each in node.inputs]
    return c.op("NonMaxSuppression", *inputs, center_point_box=node.center_point_box)


EXPORTERS: dict[type, OpExporter] = {
    ops.ArangeNode: lambda c, node: c.arange(node.count),
    ops.BroadcastNode: lambda c, node: c.op("Expand", c[node.input], c.ints(node.shape)),
    ops.CompressNode: compress,
    ops.DFTNode: fft,
    ops.DivNode: div,
    ops.ExtendNode: extend,
    ops.FlipNode: lambda c, node: flipped(c, c[node.input], node.axes),
    ops.FullyConnectedNode: fully_connected,
    ops.IndexReduceNode: index_reduce,
    ops.InsertTensorNode: insert,
    ops.InstanceNormalizationNode: instance_normalization,
    ops.LayerNormalizationNode: layer_normalization,
    ops.MatMulNode: matmul,
    ops.MeasureNode: measure,
    ops.NonMaxSuppressionNode: non_max_suppression,
    ops.NonZeroNode: nonzero,
    ops.PadNode: pad,
    ops.ReshapeNode: lambda c, node: c.reshape(c[node.input], node.result.shape),
    ops.ScatterDataNode: scatter,
    ops.SizesNode: lambda c, node: c.ints(node.values),
    ops.SliceNode: slice_,
    ops.SplatNode: lambda c, node: c.filled(node.shape, node.value, node.dtype),
    ops.TopKNode: topk,
    ops.TouchNode: lambda c, node: c.filled(node.shape, 0, node.dtype),
    ops.TransposeNode: lambda c, node: c.transpose(c[node.input], node.perm),
    ops.UniqueNode: unique,
}
