"""Ops whose results have a size that depends on the elements of their inputs."""

import numpy as np

from nodegen_ops import CompressNode, GraphBuilder, NonMaxSuppressionNode, NonZeroNode, UniqueNode
from nodegen_runtime import Size, Value
from nodegen_runtime.graph.signature import require
from nodegen_standard.functions import axis_index
from nodegen_toolkit.onnx.converters.common import reshape
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def _bound(size: int) -> int | None:
    """The most that a count of up to this size can be, unless it varies."""
    return None if isinstance(size, Size) else size


def nonzero(g: GraphBuilder, op: Operator) -> Outputs:
    if op.is_constant(op[0]):
        return op.constant(np.argwhere(op.array(0)).T.copy())
    return op.finder.add(NonZeroNode, [op[0]], {}, {"count": "nonzero"}, _bound(op[0].size)).results


def _along(g: GraphBuilder, op: Operator) -> tuple[Value, int]:
    """The input and the axis. Without one, the op works on all elements in a row."""
    axis = op.attr("axis")
    x = reshape(g, op[0], [op[0].size]) if axis is None else op[0]
    return x, axis_index(axis or 0, x.ndim)


def compress(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis = _along(g, op)
    if not op.is_constant(op[1]):
        most = _bound(op[1].size)
        return op.finder.add(
            CompressNode, [x, op[1]], {"axis": axis}, {"count": "kept"}, most
        ).results
    picks = np.flatnonzero(op.array("condition"))
    require(int(picks.max(initial=-1)) < x.shape[axis], "a condition that is false past the input")
    return g.gather(x, op.constant(picks), axis)


def unique(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis = _along(g, op)
    members = {"axis": axis, "sorted": bool(op.attr("sorted"))}
    return op.finder.add(
        UniqueNode, [x], members, {"count": "unique"}, _bound(x.shape[axis])
    ).results


def non_max_suppression(g: GraphBuilder, op: Operator) -> Outputs:
    limit, overlap, least = (value and reshape(g, value, ()) for value in map(op.get, (2, 3, 4)))
    inputs = [op[0], op[1], limit or g.scalar(0, "int64"), overlap or g.scalar(0, "float32"), least]
    members = {"center_point_box": bool(op.choice("center_point_box", 0, 1))}
    names, most = {"count": "boxes"}, _bound(op[1].size)
    return op.finder.add(NonMaxSuppressionNode, inputs, members, names, most).results


CONVERTERS: dict[str, Converter] = {
    "Compress": compress,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": nonzero,
    "Unique": unique,
}
