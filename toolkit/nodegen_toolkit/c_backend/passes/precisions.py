"""The pass `c-types`, which puts products and reductions into the types that kernels work in.

What it leaves around them is element-wise, and is fused with its neighbours later.
"""

from typing import NamedTuple

import numpy as np

from nodegen_c_ops import GraphBuilder
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import ConvolutionIntegerNode, ConvolutionNode, MatMulIntegerNode, MatMulNode
from nodegen_runtime import Function, IRFunction, Node, Value, editing, fused_activation
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.opsets.conditions import is_constant
from nodegen_runtime.opsets.irgen import cases_for
from nodegen_runtime.opsets.kernels import backend_kernels
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_toolkit.c_backend.passes import integers, quantized_weights
from nodegen_toolkit.c_backend.passes.fusion import Standard, has_empty_value, with_formula
from nodegen_toolkit.c_backend.planners.convolutions import (
    DIRECT,
    ROUNDED_DIRECT,
    ROUNDED_WINOGRAD,
    WINOGRAD,
    Geometry,
    fastest,
)
from nodegen_toolkit.c_backend.planners.plans import Target
from nodegen_toolkit.conversions import cast

_HALVES = ("float16", "bfloat16")


class Choices(NamedTuple):
    """What decides the types.

    `has_bfloat16` says that the processor multiplies that type, and `may_round` that the user lets
    float32 products use it.
    """

    target: Target
    has_bfloat16: bool
    may_round: bool


def choose_types(function: Function, choices: Choices) -> None:
    g, in_float32 = GraphBuilder(function), _ops_in_float32(function)
    for node in function.ordered():
        if node.parent is function and node.predicate is None and not has_empty_value(node):
            values = (
                _in_float32(g, node)
                if type(node) in in_float32
                else _replacements(g, node, choices)
            )
            for old, new in list(zip(node.results, values, strict=False)):
                if old.uses:
                    editing.replace(old, new)


def _ops_in_float32(function: Function) -> set[type[Node]]:
    """The ops whose planners are marked with `takes_no_halves`."""
    planners = backend_kernels(IRFunction(function.name, function), "c").items()
    marked = [cls for cls, planner in planners if hasattr(planner, "takes_no_halves")]
    cases = cases_for(function.opsets.values(), "c")
    return {op for op, (case, _) in cases.items() if case.instruction in marked}


def _in_float32(g: GraphBuilder, node: Node) -> list[Value]:
    """The results of a node on 16-bit floats, worked out in float32. Other nodes stay."""
    if not node.results or node.results[0].dtype.name not in _HALVES:
        return []
    flat = [cast(g, each, FLOAT32) if each.dtype.name in _HALVES else each for each in node.inputs]
    inputs = [field.pick(flat, node.input_groups) for field in node.input_fields]
    wide = g.create(type(node), inputs, node.members, node.name)
    return [cast(g, new, old.dtype) for new, old in zip(wide.results, node.results, strict=True)]


def _replacements(g: GraphBuilder, node: Node, choices: Choices) -> list[Value]:
    """The values that replace a node's results, or none if it stays."""
    if isinstance(node, MatMulIntegerNode):
        return [integers.matmul(g, node)]
    if isinstance(node, ConvolutionIntegerNode) and node.layout == "NHWC":
        return [integers.convolution(g, node)]
    if isinstance(node, Standard) and node.result.dtype.name in ("float32", *_HALVES):
        sums = (
            _convolution(g, node, choices)
            if isinstance(node, ConvolutionNode)
            else _matmul(g, node, choices)
        )
        return [] if sums is None else [_finished(g, node, sums)]
    return []


def _takes_pairs(node: Standard, choices: Choices) -> bool:
    """Whether to multiply in bfloat16, which takes the terms of a sum two at a time."""
    return choices.has_bfloat16 and (choices.may_round or node.result.dtype.name == "bfloat16")


def _rounded(g: GraphBuilder, left: Value, right: Value) -> tuple[Value, Value]:
    """Both sides in bfloat16. A right side of float32 stays, since packing rounds it."""
    left = cast(g, left, "bfloat16")
    return left, (right if right.dtype == FLOAT32 else cast(g, right, "bfloat16"))


def _product(g: GraphBuilder, node: Standard, left: Value, right: Value) -> Value | None:
    """This backend's product of the two, or None if the standard node can stay as it is."""
    if left is node.inputs[0] and left.dtype == FLOAT32 and right is node.inputs[1]:
        return None
    return with_formula(g, node, left, right, [], ScalarProgram())


def _matmul(g: GraphBuilder, node: Standard, choices: Choices) -> Value | None:
    left, right = node.inputs[:2]
    is_flipped = node.members.get("transpose_lhs", False)
    if left.ndim == 1:
        return None
    if not is_flipped and (quantized := quantized_weights.weights(g, node)) is not None:
        return quantized_weights.product(g, node, cast(g, left, FLOAT32), quantized)
    # A product of two batches is likely to be part of attention, which works in float32.
    has_weights = is_constant(right) or right.ndim == 2
    lies_in_pairs = not is_flipped and same(left.shape[-1] % 2, 0)
    if has_weights and lies_in_pairs and _takes_pairs(node, choices):
        return _product(g, node, *_rounded(g, left, right))
    right = right if is_constant(right) else cast(g, right, FLOAT32)
    return _product(g, node, cast(g, left, FLOAT32), right)


def _convolution(g: GraphBuilder, node: ConvolutionNode, choices: Choices) -> Value | None:
    if node.layout != "NHWC":
        return None
    input, filter = node.input, quantized_weights.filter_as_floats(g, node.filter)
    sizes = Geometry.of(input.shape, filter.shape, node.members)
    # One more channel of zeros gives the pairs that an image of three lacks.
    extra = 0 if same(sizes.run % 2, 0) else 1
    can_pair = not extra or (node.group == 1 and example_of(sizes.channels) > 1)
    takes_pairs = can_pair and not sizes.is_depthwise and _takes_pairs(node, choices)
    methods = [ROUNDED_DIRECT if takes_pairs else DIRECT, *WINOGRAD]
    if takes_pairs and choices.may_round:
        methods.append(ROUNDED_WINOGRAD)
    method = fastest(methods, sizes, choices.target, is_constant=is_constant(filter))
    if method == ROUNDED_DIRECT:
        input, filter = _rounded(g, input, filter)
        return _product(g, node, _with_channels(g, input, extra), _with_channels(g, filter, extra))
    if sizes.is_depthwise or method.size > 1:
        filter = cast(g, filter, FLOAT32)
    input = cast(g, input, FLOAT32)
    if method == ROUNDED_WINOGRAD:
        return with_formula(g, node, input, filter, [], ScalarProgram(), may_round=True)
    return _product(g, node, input, filter)


def _with_channels(g: GraphBuilder, value: Value, extra: int) -> Value:
    """The value with so many more channels of zeros."""
    if not extra:
        return value
    if (array := payload(value)) is not None:
        return g.constant(
            value.node.name, np.pad(array, [(0, 0)] * (value.ndim - 1) + [(0, extra)])
        )
    return g.pad(value, [0] * (2 * value.ndim - 1) + [extra])


def _finished(g: GraphBuilder, node: Standard, sums: Value) -> Value:
    """Add the node's bias to the sums, round them to its type, and apply its activation."""
    if not isinstance(node, MatMulNode) and node.bias is not None:
        sums = g.add(sums, cast(g, node.bias, FLOAT32))
    result = cast(g, sums, node.result.dtype)
    if fused_activation(node) is not None:
        activate = getattr(g, node.members["fused_activation"])
        result = activate(result, *node.members["fused_activation_args"])
    return result
