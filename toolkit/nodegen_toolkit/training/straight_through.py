"""Carries gradients from a Dequantize back to its Quantize, although levels are integers.

The gradient of a tensor of levels is a float. For each node on the way, the sweep differentiates
float nodes that stand in for it.
"""

import nodegen_ops as ops
from nodegen_runtime import Node, Value

QUANTIZERS = ops.QuantizeNode | ops.QuantizeBlocksNode
MOVERS = (
    ops.ReshapeNode
    | ops.TransposeNode
    | ops.BroadcastNode
    | ops.SliceNode
    | ops.ConcatNode
    | ops.GatherNode
    | ops.MaxPoolNode
)
"""These only move or pick levels, so their first result is levels again."""
READERS = ops.DequantizeNode | ops.DequantizeBlocksNode | ops.ConvertToNode


def levels_read_by(node: Node) -> list[Value]:
    """The inputs through which the node would pass a gradient, if they are levels."""
    if isinstance(node, ops.ConcatNode):
        return node.inputs
    return node.inputs[:1] if isinstance(node, MOVERS | READERS) else []


def stand_in(g: ops.GraphBuilder, node: Node, floats: dict[Value, Value]) -> Value:
    """The node's first result as a float, from `floats` in place of the levels that it reads."""
    if isinstance(node, ops.QuantizeNode):
        rounded = g.fake_quantize(node.input, node.scale, node.zero_point, node.saturate)
        return g.div(g.convert_to(rounded, "float64"), g.convert_to(node.scale, "float64"))
    if isinstance(node, ops.DequantizeNode):
        steps = g.sub(floats[node.input], g.convert_to(node.zero_point, "float64"))
        return g.convert_to(g.mul(steps, g.convert_to(node.scale, "float64")), node.result.dtype)
    inputs = [floats.get(value, value) for value in levels_read_by(node)]
    inputs += node.inputs[len(inputs) :]
    grouped = [field.pick(inputs, node.input_groups) for field in node.input_fields]
    return g.create(type(node), grouped, node.members).results[0]
