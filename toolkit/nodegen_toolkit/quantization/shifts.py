"""Chooses scales for a device that can only shift, so that their ratios are powers of two.

The scales themselves need not be. A product's weights take up any ratio of its input and result.
"""

import math
from collections.abc import Mapping

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.sizes.size import example_of
from nodegen_toolkit.quantization.plan import Plan, Product, activations_of, rounded_result
from nodegen_toolkit.quantization.scales import Scaling, shifted_from


def tied_by_shifts(
    function: rt.Function, plan: Plan, scalings: Mapping[rt.Value, Scaling]
) -> dict[rt.Value, Scaling]:
    """The scalings, each made coarser until a shift leads to it from what it is computed of."""
    groups = {value: [value] for value in plan.values.values()}
    makers = {}
    for node in function.ordered():
        if node in plan.nodes and (result := rounded_result(node, plan)):
            makers[result] = node
            for value in activations_of(node) if isinstance(node, _JOINS) else ():
                _merge(groups, plan.values[value], plan.values[result])
    found, settled = dict(scalings), set[rt.Value]()
    for first, group in groups.items():
        if first not in settled:
            step = _step_of_sums(makers[first], plan, found) if first in makers else None
            scales = np.array([scalings[value].scale for value in group], float)
            unit = step or min(
                scales, key=lambda e: ((shifted_from(e, scales) / scales) ** 2).sum()
            )
            for value, scale in zip(group, shifted_from(unit, scales), strict=True):
                found[value] = scalings[value]._replace(scale=scale)
            settled.update(group)
    return found


_JOINS = ops.AddNode | ops.ConcatNode


def _merge(groups: dict[rt.Value, list[rt.Value]], one: rt.Value, other: rt.Value) -> None:
    smaller, larger = sorted((groups[one], groups[other]), key=len)
    if smaller is not larger:
        larger += smaller
        groups |= dict.fromkeys(smaller, larger)


def _step_of_sums(node: rt.Node, plan: Plan, scalings: Mapping[rt.Value, Scaling]) -> float | None:
    """What one unit of a node's integer result stands for, unless that can be chosen freely."""
    scales = [float(scalings[plan.values[e]].scale) for e in node.inputs if e in plan.values]
    if isinstance(node, ops.AvgPoolNode):
        return scales[0] / math.prod(node.kernels)
    if isinstance(node, ops.AdaptiveAvgPoolNode | ops.BatchedReduceMeanNode):
        return scales[0] * example_of(node.result.size) / example_of(node.input.size)
    return math.prod(scales) if isinstance(node, Product) and len(scales) == 2 else None
