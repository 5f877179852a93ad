"""The standard ops that find a size."""

import nodegen_ops as ops
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import as_dtype
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.graph import Tensor


def measure(c: Context, node: ops.MeasureNode) -> Tensor:
    size = c.reshape(c.cast(c[node.input], "int64"), [1])
    shape = c.op("Concat", c.ints([0]), size, axis=0)
    return c.cast(c.add("ConstantOfShape", [shape], [as_dtype("float32")])[0], "bool")


def nonzero(c: Context, node: ops.NonZeroNode) -> Tensor:
    # Runtimes have NonZero for few types, and differ on a scalar.
    is_set = c.cast(c[node.input], "bool")
    if node.input.ndim:
        return c.op("NonZero", is_set)
    return c.op("Slice", c.op("NonZero", c.reshape(is_set, [1])), c.ints([0]), c.ints([0]))


def compress(c: Context, node: ops.CompressNode) -> Tensor:
    return c.op("Compress", c[node.input], c[node.condition], axis=node.axis)


def unique(c: Context, node: ops.UniqueNode) -> list[Tensor]:
    x = node.input
    if same(x.size, 0):
        # onnxruntime crashes on slices without elements, which are all equal.
        zeros = c.filled([x.shape[node.axis]], 0, as_dtype("int64"))
        _, firsts, *others = c.results("Unique", [zeros], 4)
        return [c.op("Gather", c[x], firsts, axis=node.axis), firsts, *others]
    return c.results("Unique", [c[node.input]], 4, axis=node.axis, sorted=node.sorted)


def non_max_suppression(c: Context, node: ops.NonMaxSuppressionNode) -> Tensor:
    inputs = [c[each] for each in node.inputs]
    return c.op("NonMaxSuppression", *inputs, center_point_box=node.center_point_box)


EXPORTERS: dict[type, OpExporter] = {
    ops.MeasureNode: measure,
    ops.NonZeroNode: nonzero,
    ops.CompressNode: compress,
    ops.UniqueNode: unique,
    ops.NonMaxSuppressionNode: non_max_suppression,
}
