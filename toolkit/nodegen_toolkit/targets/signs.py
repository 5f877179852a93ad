"""Brings quantized tensors to the signedness that a device multiplies.

A `uint8` level stands for the same number as the `int8` level that is 128 less, if the zero point
is 128 less too.
"""

from collections import Counter
from collections.abc import Callable, Set
from functools import cache
from itertools import product

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead, replace
from nodegen_runtime.fields import spread
from nodegen_runtime.tensor import DType, as_dtype
from nodegen_toolkit.targets.compiler.layers.formulas import constant_of, is_constant

_BYTES = _INT8, _UINT8 = as_dtype("int8"), as_dtype("uint8")
_LEVELS: dict[type[rt.Node], list[tuple[int, int]]] = {
    ops.DequantizeNode: [(0, 2)],
    ops.MatMulIntegerNode: [(0, 2), (1, 3)],
    ops.ConvolutionIntegerNode: [(0, 2), (1, 3)],
}
"""The ops that subtract zero points from levels, with the places of both among their inputs."""


def sign_levels(function: rt.Function, multiplies: Callable[[DType, DType], bool]) -> None:
    """Change the types of levels, given which of activations and of weights a device multiplies."""
    multiplies = cache(multiplies)
    # For the levels and the zero point of each operand: whether they are weights, and their type.
    kinds = {
        (node, place): (_are_weights(node, places[0]), node.inputs[place].dtype)
        for node in function.ordered()
        for places in _LEVELS.get(type(node), ())
        for place in places
        if node.predicate is None and node.inputs[place].dtype in _BYTES
    }
    # The types that most levels have come first.
    counts = Counter(kinds.values())
    pairs = sorted(
        product(_BYTES, _BYTES), key=lambda e: -counts[False, e[0]] - 2 * counts[True, e[1]]
    )
    best = next((each for each in pairs if multiplies(*each)), None) if counts else None
    if best is None:
        return
    for is_weight, old in counts:
        if not multiplies(*((best[0], old) if is_weight else (old, best[1]))):
            changed = {each for each, kind in kinds.items() if kind == (is_weight, old)}
            _convert(function, changed, old, best[is_weight])
    for node in function.ordered():
        if isinstance(node, ops.MatMulIntegerNode) and node.predicate is None:
            _subtract_afterwards(function, node)
    erase_dead(function)


def _are_weights(node: rt.Node, place: int) -> bool:
    """Constants are. In a product that has none, the second operand takes their part."""
    return is_constant(node.inputs[place]) or (place == 1 and not is_constant(node.inputs[0]))


def _convert(
    function: rt.Function, changed: Set[tuple[rt.Node, int]], old: DType, new: DType
) -> None:
    """Give the inputs at some places of some nodes the `new` type."""
    g, converted = ops.GraphBuilder(function), dict[rt.Value, rt.Value]()
    wanted = {node.inputs[place] for node, place in changed}
    for node in reversed(function.ordered()):
        if node.results and node.results[0] in wanted and node.predicate is None:
            wanted.update(node.inputs[place] for place in _sources(node))

    def levels(value: rt.Value) -> rt.Value:
        if value not in converted:
            array = constant_of(value)
            if array is None:
                converted[value] = g.convert_to(
                    g.bitwise_xor(value, g.scalar(_top_bit(old), old)), new
                )
            else:
                converted[value] = g.constant(value.name, (array.view(np.uint8) ^ 128).view(new))
        return converted[value]

    for node in function.ordered():
        if node.results and node.results[0] in wanted and node.predicate is None and _sources(node):
            inputs = [levels(e) if n in _sources(node) else e for n, e in enumerate(node.inputs)]
            converted[node.results[0]] = _twin(function, node, inputs, new)
        elif type(node) in _LEVELS:
            inputs = [levels(e) if (node, n) in changed else e for n, e in enumerate(node.inputs)]
            node._change(inputs, node.predicate, node.members)


def _top_bit(dtype: DType) -> int:
    return 128 if dtype == _UINT8 else -128


def _sources(node: rt.Node) -> list[int]:
    """The places of the inputs that give a node's levels their type, if either type will do."""
    fields = spread(node.input_fields, node.input_groups)
    if isinstance(node, ops.QuantizeNode | ops.RequantizeNode | ops.RequantizeFixedNode):
        return [place for place, field in enumerate(fields) if field.name == "zero_point"]
    places = [place for place, field in enumerate(fields) if field.name in node._moved_inputs]
    allowed = [node.type_variables.get(fields[place].dtype, ()) for place in places]
    return places if all(each in own for own in allowed for each in _BYTES) else []


def _twin(function: rt.Function, node: rt.Node, inputs: list[rt.Value], dtype: DType) -> rt.Value:
    """The first result of a node with other inputs, for which it has that `dtype`."""
    twin = node.clone(inputs)
    twin.results[0] = rt.Value(twin, 0, rt.TensorType(dtype, node.results[0].shape))
    return function.add(twin).results[0]


def _subtract_afterwards(function: rt.Function, node: ops.MatMulIntegerNode) -> None:
    """Take a zero point that is found at run time out of a product with constant weights."""
    g, (lhs, rhs, lhs_zero, rhs_zero) = ops.GraphBuilder(function), node.inputs
    weights = None if is_constant(lhs_zero) else constant_of(rhs)
    zeros = None if weights is None else constant_of(rhs_zero)
    if weights is not None and zeros is not None:
        totals = (weights.astype(np.int32) - zeros[..., None, :]).sum(-2, np.int32, keepdims=True)
        rows = g.reshape(g.convert_to(lhs_zero, "int32"), [*lhs_zero.shape, 1])
        sums = g.matmul_integer(lhs, rhs, g.splat(lhs_zero.shape, 0, lhs.dtype), rhs_zero)
        replace(node.result, g.sub(sums, g.mul(rows, g.constant("totals", totals))))
