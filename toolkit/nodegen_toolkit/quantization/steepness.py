"""Finds the ops that would magnify a rounding error, and those that feed them.

A product rounds its operands in any case. From there to such an op, all stays in floats.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import FLOAT, Array
from nodegen_toolkit.quantization.plan import (
    BLENDERS,
    Plan,
    Product,
    activations_of,
    is_curve,
    is_mover,
)
from nodegen_toolkit.quantization.profile import Histogram
from nodegen_toolkit.quantization.scales import Levels, edges_of

_LINEAR = ops.AddNode | ops.SubNode | ops.MulNode | ops.BatchedReduceAddNode | ops.ResizeNode
_BENT = ops.ClipNode | ops.LeakyReluNode | ops.PReluNode
_GENTLE = Product | BLENDERS | _LINEAR | _BENT | ops.PadNode | ops.Col2ImNode | rt.SaveNode
"""These float ops magnify no error whatever they read, and neither do those that pick elements."""
_MOST_ERROR = 0.03
"""The error that rounding its input may cause in a result, as a part of the result's spread."""
_MOST_STEPS = 0.6
"""Or else in steps of the result. Rounding the result itself costs 0.29 of one."""


class _Points(NamedTuple):
    """Typical elements of a tensor, what rounding has made of each, and how often each occurs."""

    exact: Array
    rounded: Array
    counts: Array


def exact_nodes(
    function: rt.Function,
    plan: Plan,
    histograms: Mapping[str, Histogram],
    levels: Mapping[rt.Value, Levels],
) -> set[rt.Node]:
    """The nodes that must read no rounded tensor. `levels` has each quantized tensor's own.

    A chosen node is judged on the histograms. A float node has none, and is judged by its kind.
    """
    exact = set(_steep_nodes(function, plan, histograms, levels))
    for node in reversed(function.ordered()):
        is_gentle = node in plan.nodes or node._is_exact or isinstance(node, _GENTLE)
        is_steep = not is_gentle and any(value.dtype in FLOAT for value in node.inputs)
        feeds_one = any(user in exact for value in node.results for user in value.uses)
        is_table = node in plan.nodes and isinstance(node, ops.GatherNode)
        if is_steep or (feeds_one and not is_table and not isinstance(node, Product)):
            exact.add(node)
    return exact


def _steep_nodes(
    function: rt.Function,
    plan: Plan,
    histograms: Mapping[str, Histogram],
    levels: Mapping[rt.Value, Levels],
) -> Iterator[rt.Node]:
    """The chosen curves and movers whose results suffer much from the rounding of their inputs."""
    known: dict[rt.Value, _Points] = {}
    for node in function.ordered():
        if node not in plan.nodes or not (is_curve(node) or is_mover(node)):
            continue
        value, result = activations_of(node)[0], node.results[0]
        # A slice or a pool may keep only the small elements, but keeps the scale of all.
        if is_mover(node) and result in plan.values:
            points = _points_of(histograms[result.name])
        elif value in known or value in plan.values:
            points = known.get(value) or _points_of(histograms[value.name])
        else:
            continue
        if value in plan.values:
            step = levels[plan.values[value]].scale
            points = points._replace(rounded=np.rint(points.rounded / step) * step)
        if is_curve(node):
            points = known[result] = _through(function, node, points)
        if result in plan.values and _is_spoilt(points, float(levels[result].scale)):
            yield node


def _points_of(histogram: Histogram) -> _Points:
    """The ends of the bins, each with half the count of the bins beside it."""
    edges = edges_of(histogram)
    return _Points(edges, edges, np.convolve(histogram.counts, [0.5, 0.5]))


def _through(function: rt.Function, curve: rt.Node, points: _Points) -> _Points:
    """What a curve of the function makes of some points of its input."""
    g, both = ops.GraphBuilder(rt.Module().create_function("curve")), np.stack(points[:2])
    g.function.opsets.update(function.opsets)
    flat = []
    for value in curve.inputs:
        number = payload(value)
        if number is None:
            flat.append(g.convert_to(g.constant("points", both), value.dtype))
        else:
            # An input of rank 0 may have to stay so.
            flat.append(g.splat(both.shape if value.ndim else (), number.item(), value.dtype))
    inputs = [field.pick(flat, curve.input_groups) for field in curve.input_fields]
    (found,) = rt.evaluate(g.create(type(curve), inputs, curve.members).results)
    exact, rounded = found.astype(float)
    return _Points(exact, rounded, points.counts)


def _is_spoilt(points: _Points, step: float) -> bool:
    """Whether the error is large both for the tensor's spread and for its own `step`."""
    occurs = np.isfinite(points.exact) & (points.counts > 0)
    exact, rounded, counts = (each[occurs] for each in points)
    with np.errstate(all="ignore"):
        shares = counts / counts.sum()
        error = np.sqrt(shares @ (rounded - exact) ** 2)
        spread = np.sqrt(shares @ (exact - shares @ exact) ** 2)
    return not error <= max(_MOST_ERROR * spread, _MOST_STEPS * step)
