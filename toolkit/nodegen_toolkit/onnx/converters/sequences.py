"""The ops on sequences, which are all worked out during the import."""

from collections.abc import Callable
from itertools import accumulate, pairwise

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.inferred import position
from nodegen_standard.functions import axis_index
from nodegen_toolkit.onnx.converters.common import moved, reshape, slice_axis, stack
from nodegen_toolkit.onnx.operator import Operator
from nodegen_toolkit.onnx.sequences import Appended, Listed, Operand, Pieces, items, readable


def empty(g: GraphBuilder, op: Operator) -> Operand:
    op.ignore("dtype")
    return Listed([])


def split(g: GraphBuilder, op: Operator) -> Operand:
    x, keeps_axis = op[0], op.attr("keepdims")
    axis = axis_index(op.attr("axis"), x.ndim)
    if op.get("split") is None:
        return Pieces(x, axis, 1 if keeps_axis else None)
    sizes = op.sizes("split")
    if op["split"].ndim == 0:
        require(sizes[0] > 0, "a positive split")
        return Pieces(x, axis, sizes[0])
    require(sum(sizes) == x.shape[axis], f"parts that sum to {x.shape[axis]}")
    return Listed([slice_axis(g, x, axis, *ends) for ends in pairwise([0, *accumulate(sizes)])])


def _index(given: int, length: int, *, may_be_past: bool = False) -> int:
    """A position in a sequence, counted from the front."""
    require(-length <= given < length + may_be_past, f"a position within {length} items")
    return position(given, length)


def at(g: GraphBuilder, op: Operator) -> Operand:
    sequence, index = readable(op.operands[0]), reshape(g, op[1], ())
    if not op.is_fixed(index):
        if isinstance(sequence, Pieces) and (sequence.width is None or same(sequence.width, 1)):
            picks = index if sequence.width is None else g.reshape(index, [1])
            return g.gather(sequence.tensor, picks, sequence.axis)
        values = items(g, sequence)
        if values and all(same(value.shape, values[0].shape) for value in values):
            return g.gather(stack(g, values), index)
    return sequence.item(g, _index(op.array(1).item(), sequence.length))


def insert(g: GraphBuilder, op: Operator) -> Operand:
    sequence = op.operands[0]
    if isinstance(sequence, Appended) and op.get(2) is None:
        return Appended(sequence.origin, [*sequence.values, op[1]])
    values = items(g, sequence)
    given = op.array(2).item() if op.get(2) else len(values)
    values.insert(_index(given, len(values), may_be_past=True), op[1])
    return Listed(values)


def erase(g: GraphBuilder, op: Operator) -> Operand:
    values = items(g, op.operands[0])
    del values[_index(op.array(1).item() if op.get(1) else -1, len(values))]
    return Listed(values)


def concat(g: GraphBuilder, op: Operator) -> Operand:
    sequence, axis = readable(op.operands[0]), op.attr("axis")
    is_new = op.choice("new_axis", 0, 1)
    if isinstance(sequence, Pieces):
        x, cut, width = sequence.tensor, sequence.axis, sequence.width
        if width is None:
            return _joined(g, moved(g, x, cut, 0), axis, is_new=is_new)
        if not is_new and axis_index(axis, x.ndim) == cut:
            return x
        if same(width, 1):
            shape = [x.shape[cut], *x.shape[:cut], 1, *x.shape[cut + 1 :]]
            return _joined(g, g.reshape(moved(g, x, cut, 0), shape), axis, is_new=is_new)
    values = items(g, sequence)
    require(values, "a sequence that is not empty")
    return _joined(g, stack(g, values), axis, is_new=True) if is_new else g.concat(values, axis)


def _joined(g: GraphBuilder, rows: Value, axis: int, *, is_new: bool) -> Value:
    """The slices along the first axis, joined along a new axis or one of their own."""
    axis = axis_index(axis, rows.ndim - (not is_new))
    x = moved(g, rows, 0, axis)
    if is_new:
        return x
    return g.reshape(x, [*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]])


SEQUENCE_OPS: dict[str, Callable[[GraphBuilder, Operator], Operand | None]] = {
    "ConcatFromSequence": concat,
    "Identity": lambda g, op: op.operands[0],
    "SequenceAt": at,
    "SequenceConstruct": lambda g, op: Listed(op.values),
    "SequenceEmpty": empty,
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda g, op: op.of_sizes([readable(op.operands[0]).length], ()),
    "SplitToSequence": split,
}
