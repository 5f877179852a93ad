"""The rules of specs/layout.yaml that are written in Python.

Only the generated rules import this module, so it can import the generated classes.
"""

import nodegen_ops as ops
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.opsets.conditions import is_constant
from nodegen_standard.kernels.shape import inverse_perm, lifted, moves_no_data, permuted
from nodegen_standard.kernels.windows import to_first
from nodegen_standard.rewrites.nodes import is_pointwise, reapplied


def _sinkable(value: Value) -> ops.TransposeNode | None:
    """The transpose behind a value, if moving it past one user is likely to pay."""
    if not isinstance(transpose := value.node, ops.TransposeNode):
        return None
    # Rules make transposes of constants, reshaped or not. Unfolded, they would sink forever.
    source = transpose.input.node
    if is_constant(source.input if isinstance(source, ops.ReshapeNode) else transpose.input):
        return None
    return transpose if len(value.uses) == 1 or transpose.perm == to_first(value.ndim) else None


def _is_unflattened(value: Value, rank: int) -> bool:
    """Whether a value is a matrix that was reshaped to that rank.

    The gradient from a dense layer is one, and has to become channels-last sooner or later.
    """
    source = value.node
    return isinstance(source, ops.ReshapeNode) and source.input.ndim == 2 and value.ndim == rank


def sink_transpose(g: ops.GraphBuilder, node: Node) -> Value | None:
    # This runs on every element-wise node, and a plain loop is the fastest way to leave.
    for value in node.inputs:
        if type(value.node) is ops.TransposeNode and (first := _sinkable(value)):
            break
    else:
        return None
    perm, rank, is_concat = first.perm, node.results[0].ndim, isinstance(node, ops.ConcatNode)
    if len(perm) != rank or not (is_concat or is_pointwise(node)):
        return None
    back, inputs = inverse_perm(perm), []
    for value in node.inputs:
        shape = lifted(value.shape, rank)
        if isinstance(value.node, ops.TransposeNode) and value.node.perm == perm:
            inputs.append(value.node.input)
        elif not value.ndim:
            inputs.append(value)
        elif moves_no_data(shape, back):
            inputs.append(g.reshape(value, permuted(shape, back)))
        elif is_constant(value):
            inputs.append(g.transpose(g.reshape(value, shape), back))
        elif rank > 3 and perm == to_first(rank) and _is_unflattened(value, rank):
            inputs.append(g.transpose(value, back))
        else:
            return None
    early = (
        g.concat(inputs, perm[node.members["axis"]]) if is_concat else reapplied(g, node, inputs)
    )
    return early and g.transpose(early, perm)


def reduce_first(g: ops.GraphBuilder, node: Node) -> Value | None:
    first = _sinkable(node.inputs[0])
    if first is None:
        return None
    members = {"axes": [first.perm[axis] for axis in node.members["axes"]], "keepdims": True}
    (early,) = g.create(type(node), [first.input], members).results
    return g.reshape(g.transpose(early, first.perm), node.results[0].shape)
