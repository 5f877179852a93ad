"""The standard ops that move, reduce and multiply tensors, where no mapping says it."""

from functools import partial

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Value
from nodegen_runtime.opdef import FLOAT, dtype_max, dtype_min
from nodegen_runtime.standard import axis_index
from nodegen_runtime.tooling import working_dtype
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Tensor, Unsupported
from nodegen_toolkit.onnx.exporting.primitives import primitive

_Reduction = (
    ops.BatchedReduceAddNode
    | ops.BatchedReduceMeanNode
    | ops.BatchedReduceProdNode
    | ops.BatchedReduceMaxNode
    | ops.BatchedReduceMinNode
)


def arange(c: Context, node: ops.ArangeNode) -> Tensor:
    return c.op("Range", *(c.constant(each, "int64") for each in (0, node.count, 1)))


def slice_(c: Context, node: ops.SliceNode) -> Tensor:
    axes = range(node.input.ndim)
    ends = [node.starts, node.ends, axes, node.steps or [1] * len(axes)]
    return c.op("Slice", c[node.input], *map(c.ints, ends)) if axes else c[node.input]


def insert(c: Context, node: ops.InsertTensorNode) -> Tensor:
    """The small tensor is stretched over the big one, and chosen where it belongs."""
    big, small = node.big, node.small
    if not small.size or not node.count:
        return c[big]
    stretched, is_inside = c[small], c.constant(True)
    for axis, (size, part) in enumerate(zip(big.shape, small.shape, strict=True)):
        step = node.steps[axis] if node.steps else 1
        places = np.arange(part * (node.count if axis == node.axis else 1))
        sources = np.full(size, -1)
        sources[node.starts[axis] + step * places] = places % part
        if not np.array_equal(sources, np.arange(size)):
            stretched = c.op("Gather", stretched, c.ints(sources), axis=axis)
            along = (sources >= 0).reshape([size] + [1] * (big.ndim - axis - 1))
            is_inside = c.op("And", is_inside, c.constant(along))
    return c.op("Where", is_inside, stretched, c[big])


def pad(c: Context, node: ops.PadNode) -> Tensor:
    if node.mode != "constant" or not node.input.size or not node.input.ndim:
        raise Unsupported("runtimes differ on this form of Pad")
    return c.op("Pad", c[node.input], c.ints(node.pads), c.constant(node.value, node.input.dtype))


def div(c: Context, node: ops.DivNode) -> Tensor:
    return primitive(c, "div", [c[node.lhs], c[node.rhs]], node.result.dtype)


def scatter(c: Context, node: ops.ScatterDataNode) -> Tensor:
    # With a new first axis to index, no coordinates at all are no special case.
    indices = c.cast(c[node.indices], "int64")
    count, depth = int(np.prod(node.indices.shape[:-1])), node.indices.shape[-1]
    indices = c.op(
        "Concat", c.filled([count, 1], 0, indices.dtype), c.reshape(indices, [count, depth]), axis=1
    )
    data = c.reshape(c[node.data], [1, *node.data.shape])
    slices = c.reshape(c[node.slices], [count, *node.data.shape[depth:]])
    reduction = "add" if node.cumulative else "none"
    return c.reshape(c.op("ScatterND", data, indices, slices, reduction=reduction), node.data.shape)


def index_reduce(c: Context, node: ops.IndexReduceNode) -> Tensor:
    data, updates = node.data, node.updates
    indices = c.reshape(c[node.indices], [node.indices.size, 1])
    reduction = {"prod": "mul", "amax": "max", "amin": "min", "mean": "add"}[node.reduction]
    if node.reduction != "mean":
        return c.op("ScatterND", c[data], indices, c[updates], reduction=reduction)
    wide = np.dtype(np.float64 if data.dtype in FLOAT else f"{data.dtype.kind}8")
    total = c.op(
        "ScatterND", c.cast(c[data], wide), indices, c.cast(c[updates], wide), reduction="add"
    )
    ones = [c.filled([each.shape[0]] + [1] * (data.ndim - 1), 1, wide) for each in (data, updates)]
    counts = c.op("ScatterND", ones[0], indices, ones[1], reduction="add")
    mean = primitive(c, "div" if data.dtype in FLOAT else "floor_div", [total, counts], wide)
    return c.cast(mean, data.dtype)


def reduction(op_type: str, c: Context, node: _Reduction) -> Tensor:
    x, result = node.input, node.result
    if not node.axes:
        return c[x]
    if not x.size:
        least, most = (-np.inf, np.inf) if x.dtype in FLOAT else _ends(x)
        empty = {"ReduceSum": 0, "ReduceMean": np.nan, "ReduceProd": 1, "ReduceMax": least}
        return c.filled(result.shape, empty.get(op_type, most), x.dtype)
    return c.op(op_type, c[x], c.ints(node.axes), keepdims=node.keepdims)


def _ends(x: Value) -> tuple[int, int]:
    return dtype_min(x.dtype), dtype_max(x.dtype)


def topk(c: Context, node: ops.TopKNode) -> list[Tensor]:
    inputs = [c[node.input], c.ints([node.k])]
    return c.results("TopK", inputs, 2, axis=node.axis, largest=node.largest)


def cumprod(c: Context, node: ops.CumProdNode) -> Tensor:
    """ONNX's own is too new for runtimes. Each round doubles the run that an element covers."""
    x, axis = node.input, axis_index(node.axis, node.input.ndim)
    size, one = x.shape[axis], c.constant(1, working_dtype(x.dtype))

    def moved(tensor: Tensor, distance: int) -> Tensor:
        sources = np.arange(size) + (distance if node.reverse else -distance)
        is_inside = ((sources >= 0) & (sources < size)).reshape([size] + [1] * (x.ndim - axis - 1))
        picked = c.op("Gather", tensor, c.ints(sources.clip(0, size - 1)), axis=axis)
        return c.op("Where", c.constant(is_inside), picked, one)

    product, run = c.cast(c[x], one.dtype), 1
    while run < size:
        product, run = c.op("Mul", product, moved(product, run)), 2 * run
    return c.cast(moved(product, 1) if node.exclusive else product, x.dtype)


def fft(c: Context, node: ops.DFTNode) -> Tensor:
    *batch, count, _ = node.input.shape
    rows = c.reshape(c[node.input], [int(np.prod(batch)), count, 2])
    return c.reshape(c.op("DFT", rows, inverse=node.inverse), node.input.shape)


def _swapped(c: Context, matrices: Value, swaps: bool) -> Tensor:
    rank = matrices.ndim
    return (
        c.transpose(c[matrices], [*range(rank - 2), rank - 1, rank - 2]) if swaps else c[matrices]
    )


def matmul(c: Context, node: ops.MatMulNode) -> Tensor:
    lhs, rhs = _swapped(c, node.lhs, node.transpose_lhs), _swapped(c, node.rhs, node.transpose_rhs)
    return c.op("MatMul", lhs, rhs)


def fully_connected(c: Context, node: ops.FullyConnectedNode) -> Tensor:
    if node.bias is not None and node.input.ndim == 2:
        return c.op("Gemm", c[node.input], c[node.weights], c[node.bias])
    product = c.op("MatMul", c[node.input], c[node.weights])
    return product if node.bias is None else c.op("Add", product, c[node.bias])


def instance_normalization(c: Context, node: ops.InstanceNormalizationNode) -> Tensor:
    if axis_index(node.axis, node.input.ndim) != 1 or node.input.ndim < 3:
        raise Unsupported("ONNX has the channels in axis 1, and spatial axes after them")
    return c.op("InstanceNormalization", *(c[each] for each in node.inputs), epsilon=node.epsilon)


def layer_normalization(c: Context, node: ops.LayerNormalizationNode) -> Tensor:
    if node.input.dtype == np.float64:
        raise Unsupported("ONNX works out the moments in float32")
    inputs = [c[each] for each in node.inputs]
    return c.op("LayerNormalization", *inputs, axis=node.axis, epsilon=node.epsilon)


EXPORTERS: dict[type, OpExporter] = {
    ops.SplatNode: lambda c, node: c.filled(node.shape, node.value, node.dtype),
    ops.SizesNode: lambda c, node: c.ints(node.values),
    ops.ArangeNode: arange,
    ops.TouchNode: lambda c, node: c.filled(node.shape, 0, node.dtype),
    ops.BroadcastNode: lambda c, node: c.op("Expand", c[node.input], c.ints(node.shape)),
    ops.ReshapeNode: lambda c, node: c.reshape(c[node.input], node.result.shape),
    ops.TransposeNode: lambda c, node: c.transpose(c[node.input], node.perm),
    ops.SliceNode: slice_,
    ops.InsertTensorNode: insert,
    ops.PadNode: pad,
    ops.DivNode: div,
    ops.ScatterDataNode: scatter,
    ops.IndexReduceNode: index_reduce,
    ops.BatchedReduceAddNode: partial(reduction, "ReduceSum"),
    ops.BatchedReduceMeanNode: partial(reduction, "ReduceMean"),
    ops.BatchedReduceProdNode: partial(reduction, "ReduceProd"),
    ops.BatchedReduceMaxNode: partial(reduction, "ReduceMax"),
    ops.BatchedReduceMinNode: partial(reduction, "ReduceMin"),
    ops.TopKNode: topk,
    ops.CumProdNode: cumprod,
    ops.DFTNode: fft,
    ops.MatMulNode: matmul,
    ops.FullyConnectedNode: fully_connected,
    ops.InstanceNormalizationNode: instance_normalization,
    ops.LayerNormalizationNode: layer_normalization,
}
