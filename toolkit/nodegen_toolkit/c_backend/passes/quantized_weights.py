"""Finds quantized weights, which a product can read as integers and widen in its registers."""

from typing import Any, NamedTuple

import numpy as np

from nodegen_c_ops import GraphBuilder
from nodegen_c_reference.fused import LEVEL_BITS, flipped
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import DequantizeBlocksNode, DequantizeNode
from nodegen_runtime import Node, Value, evaluate
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.opsets.conditions import is_constant
from nodegen_runtime.tensor import DType
from nodegen_standard.functions import lifted
from nodegen_toolkit.c_backend.planners.plans import parts
from nodegen_toolkit.c_backend.planners.products import run_of_levels


class BlockWeights(NamedTuple):
    """Quantized weights. The scale and the zero point have the shape [columns, blocks]."""

    levels: Value
    scale: Value
    zero_point: Value
    block_size: int


def _dequantizer(value: Value) -> DequantizeNode | DequantizeBlocksNode | None:
    node = value.node
    if not isinstance(node, DequantizeNode | DequantizeBlocksNode):
        return None
    return node if node.predicate is None and all(map(is_constant, node.inputs)) else None


def weights(g: GraphBuilder, product: Node) -> BlockWeights | None:
    """The right side of a matrix product, if it is constant levels in blocks down its columns."""
    node = _dequantizer(product.inputs[1])
    if node is None or node.input.ndim != 2 or node.input.dtype.name not in LEVEL_BITS:
        return None
    is_flipped = product.members.get("transpose_rhs", False)
    (k, n), inner = flipped(node.input.shape, is_flipped), int(is_flipped)
    if isinstance(node, DequantizeBlocksNode):
        block, fits = node.block_size, node.axis % 2 == inner
    else:
        block, fits = k, all(lifted(each.shape, 2)[inner] == 1 for each in node.inputs[1:])
    if not fits or run_of_levels(k, block) is None:
        return None

    def by_column(value: Value, dtype: DType) -> Value:
        shape = (n, parts(k, block))
        if is_flipped and value.type == (dtype, shape):
            return value
        array = np.asarray(payload(value), dtype).reshape(lifted(value.shape, 2))
        return g.constant(value.node.name, np.broadcast_to(array if is_flipped else array.T, shape))

    zero_point = by_column(node.zero_point, node.input.dtype)
    return BlockWeights(node.input, by_column(node.scale, FLOAT32), zero_point, block)


def product(g: GraphBuilder, node: Node, left: Value, right: BlockWeights) -> Value:
    members: dict[str, Any] = {
        **node.members,
        "steps": ScalarProgram(),
        "block_size": right.block_size,
    }
    return g.c_matmul(
        left, right.levels, [], right.scale, right.zero_point, **members, name=node.name
    )


def filter_as_floats(g: GraphBuilder, filter: Value) -> Value:
    """Dequantize a constant filter. Each weight is read so often that narrow ones gain nothing."""
    if _dequantizer(filter) is None:
        return filter
    return g.constant(filter.node.name, evaluate([filter])[0])
