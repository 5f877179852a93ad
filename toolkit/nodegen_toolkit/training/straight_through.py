"""Carries gradients from a Dequantize back to its Quantize, although levels are integers.

The gradient of a tensor of levels is a float. For each node on the way, the sweep differentiates
float nodes that stand in for it.
"""

import nodegen_ops as ops
from nodegen_runtime import Node, Value
from nodegen_runtime.fields import spread
from nodegen_runtime.formulas.terms import FLOAT64

QUANTIZERS = ops.QuantizeNode | ops.QuantizeBlocksNode
READERS = ops.DequantizeNode | ops.DequantizeBlocksNode | ops.ConvertToNode


def moves_levels(node: Node) -> bool:
    """Whether the op only moves or picks levels, and could do the same with floats."""
    fields = [field for field in node.input_fields if field.name in node._moved_inputs]
    return bool(fields) and FLOAT64 in node.type_variables[fields[0].dtype]


def _level_places(node: Node) -> list[int]:
    if not moves_levels(node):
        return [0] if isinstance(node, READERS) else []
    fields = spread(node.input_fields, node.input_groups)
    return [place for place, field in enumerate(fields) if field.name in node._moved_inputs]


def levels_read_by(node: Node) -> list[Value]:
    """The inputs through which the node would pass a gradient, if they are levels."""
    return [node.inputs[place] for place in _level_places(node)]


def stand_in(g: ops.GraphBuilder, node: Node, floats: dict[Value, Value]) -> Value:
    """The node's first result as a float, from `floats` in place of the levels that it reads."""
    if isinstance(node, ops.QuantizeNode):
        rounded = g.fake_quantize(node.input, node.scale, node.zero_point, node.saturate)
        return g.div(g.convert_to(rounded, "float64"), g.convert_to(node.scale, "float64"))
    if isinstance(node, ops.DequantizeNode):
        steps = g.sub(floats[node.input], g.convert_to(node.zero_point, "float64"))
        return g.convert_to(g.mul(steps, g.convert_to(node.scale, "float64")), node.result.dtype)
    places = _level_places(node)
    inputs = [floats[each] if place in places else each for place, each in enumerate(node.inputs)]
    grouped = [field.pick(inputs, node.input_groups) for field in node.input_fields]
    return g.create(type(node), grouped, node.members).results[0]
