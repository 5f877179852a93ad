"""Chooses the nodes that are to work on integers, and the tensors that are quantized for them.

Every product is chosen. Another op is, if the integer rules can take it, its inputs come from
chosen nodes, and a chosen node reads its result. So nothing is rounded only to be used as a float.
"""

from collections.abc import Collection, Container
from typing import NamedTuple, TypeAlias, TypeGuard

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import FLOAT

Product: TypeAlias = ops.ConvolutionNode | ops.MatMulNode | ops.FullyConnectedNode
RESCALED_OPS = (
    ops.AvgPoolNode | ops.AdaptiveAvgPoolNode | ops.BatchedReduceMeanNode | ops.ConcatNode
)
"""The ops that average or join quantized tensors, and give the result a scale of its own."""
_LEAST_TABLE = 1024
"""A smaller table of embeddings saves too little to be worth its error."""


class Plan(NamedTuple):
    """The chosen `nodes`, and the `exact` float nodes that must not read a rounded tensor.

    `values` maps each quantized tensor to the one whose range gives its scale.
    """

    nodes: set[rt.Node]
    values: dict[rt.Value, rt.Value]
    exact: Collection[rt.Node] = ()


def names_of(node: rt.Node) -> set[str]:
    """What a user may call a node by."""
    return {node.kind, node.name, *rt.origins(node)}


def plan_for(
    function: rt.Function, floats: Collection[rt.Node] = (), *, weights_only: bool = False
) -> Plan:
    """Choose among all nodes but the `floats`. With more of those, no other tensor is quantized."""
    order = [
        node
        for node in function.ordered()
        if node.results and _is_float(node.results[0]) and node not in floats
    ]
    products = {node for node in order if _is_product(node)}
    tables = {node for node in order if _is_table(node)}
    if weights_only:
        return Plan({node for node in products if _has_weights(node)} | tables, {})

    fed_by_integers = set(products)
    for node in order:
        if has_integer_form(node) and all(v.node in fed_by_integers for v in activations_of(node)):
            fed_by_integers.add(node)
    chosen = set(products)
    for node in reversed(order):
        if node in fed_by_integers and not chosen.isdisjoint(node.results[0].users):
            chosen.add(node)

    values: dict[rt.Value, rt.Value] = {}
    for node in order:
        for value in activations_of(node) if node in chosen else ():
            if value not in values and not _is_passed_on_unrounded(value, node, values):
                is_moved = value.node in chosen and is_mover(value.node)
                values[value] = values[value.node.inputs[0]] if is_moved else value
    return Plan(chosen | tables, values)


def with_results_rounded(
    function: rt.Function,
    plan: Plan,
    floats: Collection[rt.Node] = (),
    measured: Container[str] | None = None,
) -> Plan:
    """The plan for a target whose products give nothing but levels, also to a float op.

    Only the results that are named in `measured` are rounded, if that is given.
    """
    nodes, values = set(plan.nodes), dict(plan.values)
    for node in function.ordered():
        if node in plan.nodes and isinstance(node, Product) and not rounded_result(node, plan):
            user = only_user(node.result)
            last = user if is_limit(user) and user not in floats else node
            if measured is None or last.results[0].name in measured:
                nodes.add(last)
                values[last.results[0]] = last.results[0]
    return plan._replace(nodes=nodes, values=values)


def only_user(value: rt.Value) -> rt.Node | None:
    """The node that reads a value, if it is read just once."""
    return value.users[0] if sum(map(len, value.uses.values())) == 1 else None


def rounded_result(node: rt.Node, plan: Plan) -> rt.Value | None:
    """The quantized tensor that a chosen node makes, perhaps with the limit that follows it."""
    result = node.results[0]
    if result not in plan.values and is_limit(user := only_user(result)) and user in plan.nodes:
        result = user.results[0]
    return result if result in plan.values else None


def _is_float(value: rt.Value) -> bool:
    return value.dtype in FLOAT and value.size != 0


def _is_product(node: rt.Node) -> bool:
    """Whether it is a convolution or a matrix product of floats that are not quantized yet."""
    if not isinstance(node, Product):
        return False
    quantized = ops.DequantizeNode | ops.DequantizeBlocksNode
    return all(_is_float(v) and not isinstance(v.node, quantized) for v in node.inputs[:2])


def _has_weights(node: rt.Node) -> bool:
    return any(payload(value) is not None for value in node.inputs[:2])


def _is_table(node: rt.Node) -> bool:
    if not isinstance(node, ops.GatherNode) or payload(node.data) is None:
        return False
    return (
        node.data.ndim == 2 and node.axis in (0, -2) and example_of(node.data.size) >= _LEAST_TABLE
    )


def activations_of(node: rt.Node) -> list[rt.Value]:
    """The inputs that are no constants. A product's bias is none."""
    inputs = node.inputs[:2] if isinstance(node, Product) else node.inputs
    return [value for value in inputs if payload(value) is None]


def is_curve(node: rt.Node) -> bool:
    """Whether it is a function of one number, and so can be a table."""
    varying = {*activations_of(node)}
    are_numbers = all(value.size == 1 for value in node.inputs if value not in varying)
    is_one_to_one = node.is_data_parallel and len(node.results) == len(varying) == 1
    return is_one_to_one and are_numbers and varying.pop().type == node.results[0].type


def is_mover(node: rt.Node) -> bool:
    """Whether it only moves or picks the elements of its one input, and so can keep their scale."""
    return bool(node._moved_inputs) and len(node.inputs) == 1


def is_limit(node: rt.Node | None) -> TypeGuard[ops.ClipNode | ops.ReluNode]:
    """Whether it only limits levels, with no need for a table."""
    is_clip = isinstance(node, ops.ClipNode) and node.min <= 0 <= node.max
    return is_clip or isinstance(node, ops.ReluNode)


def has_integer_form(node: rt.Node) -> bool:
    """Whether the integer rules take the op, which is no product, between levels."""
    if is_mover(node) or isinstance(node, RESCALED_OPS | ops.AddNode | ops.MulNode):
        return activations_of(node) == node.inputs or is_curve(node)
    return is_curve(node)


def _is_passed_on_unrounded(
    value: rt.Value, user: rt.Node, quantized: Collection[rt.Value]
) -> bool:
    """Whether a value needs no rounding, since its user is fused with the op that makes it.

    A Relu or a Clip joins a product, and two element-wise curves become one look-up table.
    """
    source = value.node
    if len(value.uses) > 1 or not is_curve(user) or is_mover(source):
        return False
    if is_curve(source):
        return _starts_at_levels(source, quantized)
    return is_limit(user)


def _starts_at_levels(curve: rt.Node, quantized: Collection[rt.Value]) -> bool:
    """Whether a curve reads a quantized tensor or a curve, and is not fused into a product."""
    value, *_ = activations_of(curve)
    return value in quantized or is_curve(value.node)
