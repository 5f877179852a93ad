"""The rules that work on any op with some trait, a pack's too.

Only the generated rules import this module, so it can import the generated classes.
"""

import nodegen_ops as ops
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.opsets.conditions import is_constant
from nodegen_runtime.sizes.size import Size
from nodegen_standard.rewrites.integer import BYTES, are_equal, is_positive
from nodegen_standard.rewrites.nodes import is_pointwise, is_unused, reapplied

_REPEATERS = (ops.SplatNode, ops.BroadcastNode)


def narrow_inputs(g: ops.GraphBuilder, node: Node) -> Value | None:
    # This runs on every element-wise node, and a plain loop is the fastest way to leave.
    for value in node.inputs:
        if type(value.node) in _REPEATERS:
            break
    else:
        return None
    if not node.broadcasts or not is_pointwise(node):
        return None
    inputs = [_before_repetition(g, value) for value in node.inputs]
    narrow = reapplied(g, node, inputs) if inputs != node.inputs else None
    shape = node.results[0].shape
    return narrow if narrow is None or narrow.shape == shape else g.broadcast(narrow, shape)


def _before_repetition(g: ops.GraphBuilder, value: Value) -> Value:
    """What a Splat or a Broadcast repeats to give a value. Any other value is returned as it is."""
    source = value.node
    # A size that varies is a splat of rank 0 already.
    if type(source) is ops.SplatNode and (value.ndim or not isinstance(source.value, Size)):
        return g.scalar(source.value, value.dtype)
    return source.input if type(source) is ops.BroadcastNode else value


def sink_reshape(g: ops.GraphBuilder, node: ops.ReshapeNode) -> Value | None:
    middle = node.input.node
    if not is_pointwise(middle) or len(node.input.uses) > 1:
        return None
    wide = [value for value in middle.inputs if value.ndim]
    if len(set(wide)) != 1 or not isinstance(first := wide[0].node, ops.ReshapeNode):
        return None
    early = reapplied(g, middle, [first.input if v.ndim else v for v in middle.inputs])
    return early and g.reshape(early, node.result.shape)


def move_levels(g: ops.GraphBuilder, node: ops.QuantizeNode) -> Value | None:
    mover = node.input.node
    if not mover._moved_inputs or len(mover.inputs) != 1:
        return None
    source = mover.inputs[0].node
    if not isinstance(source, ops.DequantizeNode) or not all(map(is_unused, mover.results[1:])):
        return None
    pairs = (source.scale, node.scale), (source.zero_point, node.zero_point)
    is_per_tensor = all(is_constant(each) and each.size == 1 for pair in pairs for each in pair)
    # In 16 bits, two levels might have one value.
    is_lossless = source.input.dtype in BYTES and source.scale.dtype.itemsize >= 4
    if not (is_per_tensor and is_lossless and is_positive(source.scale)):
        return None
    is_kept = all(are_equal(*pair) for pair in pairs) and node.input is mover.results[0]
    moved = reapplied(g, mover, [source.input]) if is_kept else None
    return moved if moved is not None and moved.type == node.result.type else None
