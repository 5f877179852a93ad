"""Finds the nodes that have to stay in floats.

Those are the products and tables that integers cannot hold, and the ops that would magnify a
rounding error. A product rounds its operands in any case, so from there to such an op all is float.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import FLOAT, Array, dtype_max
from nodegen_toolkit.quantization.curves import through
from nodegen_toolkit.quantization.grids import LARGEST_BIAS
from nodegen_toolkit.quantization.layers import as_layer
from nodegen_toolkit.quantization.options import INT8, Options
from nodegen_toolkit.quantization.plan import (
    RESCALED_OPS,
    Plan,
    Product,
    activations_of,
    is_curve,
    is_limit,
    is_mover,
)
from nodegen_toolkit.quantization.profile import Histogram, Profile
from nodegen_toolkit.quantization.ranges import edges_of, range_of
from nodegen_toolkit.quantization.scales import LEAST_SCALE, Scaling, scaling_for

_LEAST_MASK = 32
"""A smaller number does not hide a score from a softmax."""
_MASK_GAP = 4
"""A mask is more than this many times as large as the largest element below it."""
_MOST_OF_TYPE = 7 / 8
"""Up to this part of its type's range, a number stays finite when it is rounded up to a level."""
_LEAST_BIAS = 128
"""A bias that is all of a result needs this many steps."""
_LINEAR = ops.AddNode | ops.SubNode | ops.MulNode | ops.BatchedReduceAddNode | ops.ResizeNode
_BENT = ops.ClipNode | ops.LeakyReluNode | ops.PReluNode
_GENTLE = Product | RESCALED_OPS | _LINEAR | _BENT | ops.PadNode | ops.Col2ImNode | rt.SaveNode
"""These float ops magnify no error whatever they read, and neither do those that pick elements."""
_MOST_ERROR = 0.03
"""The error that rounding its input may cause in a result, as a part of the result's spread."""
_MOST_STEPS = 0.6
"""Or else in steps of the result. Rounding the result itself costs 0.29 of one."""


def obstacles_in(
    function: rt.Function, plan: Plan, profile: Profile, options: Options
) -> dict[rt.Node, str]:
    """The reason for each chosen node that cannot be quantized."""
    found = {}
    for node in filter(plan.nodes.__contains__, function.ordered()):
        if isinstance(node, ops.GatherNode):
            reason = "its table has masks" if _has_masks(np.asarray(payload(node.data))) else None
        else:
            reason = _lacks_levels(node, plan, profile) or _loses_bias(node, plan, profile, options)
        if reason:
            found[node] = reason
    return found


def _has_masks(table: Array) -> bool:
    """Whether some elements are infinite, or are huge and far above all others in size."""
    sizes = np.abs(table).reshape(-1)
    if sizes.max() < _LEAST_MASK:
        return False
    sizes = np.unique(np.maximum(sizes.astype(float), _LEAST_MASK / _MASK_GAP / 2))
    return not np.isfinite(sizes).all() or bool((sizes[1:] > _MASK_GAP * sizes[:-1]).any())


def _lacks_levels(node: rt.Node, plan: Plan, profile: Profile) -> str | None:
    """Say if an input of the node has no range that levels can cover."""
    for value in node.inputs[:2] if isinstance(node, Product) else activations_of(node):
        if value.name in profile.floats and value in plan.values:
            return f"on the samples, {value.name!r} is empty or has NaNs or infinities that matter"
        array, histogram = payload(value), profile.histograms.get(value.name)
        ends = array if array is not None else np.array(histogram[:2] if histogram else 0)
        peak = float(max(-ends.min(), ends.max()))
        if 0 < peak < 127 * LEAST_SCALE:
            return f"{value.name!r} is too small for a scale"
        if peak and _MOST_OF_TYPE < peak / dtype_max(value.dtype) <= 1:
            return f"rounding {value.name!r} could overflow {value.dtype.name}"
    return None


def _loses_bias(node: rt.Node, plan: Plan, profile: Profile, options: Options) -> str | None:
    """Say if the steps of a product's sums are too coarse for its bias, or too fine."""
    layer, histogram = as_layer(node), profile.histograms.get(node.inputs[0].name)
    if layer is None or histogram is None or len(node.inputs) < 3:
        return None
    if layer.bias is None:
        # Where levels follow, onnxruntime turns a float bias into integers by itself.
        is_rounded = any(user in plan.nodes or is_limit(user) for user in node.results[0].users)
        return "its bias is not finite" if is_rounded else None
    is_zero = histogram.low == histogram.high == 0
    if options.per_channel and not is_zero:
        return None
    weights, bias = (np.abs(np.asarray(payload(value))) for value in node.inputs[1:])
    rows = weights.reshape(len(bias), -1) if isinstance(node, ops.ConvolutionNode) else weights.T
    peaks = rows.max(1) if options.per_channel else rows.max()
    step = scaling_for(*range_of(histogram, options), INT8, options.scheme).scale * peaks / 127
    if is_zero and ((bias > 0) & (bias < _LEAST_BIAS * step)).any():
        return "on the samples its input is all zeros, and its bias is too small for its weights"
    if not options.per_channel and bias.max() > LARGEST_BIAS * step > 0:
        return "its bias is too large for one scale of all its weights"
    return None


class _Points(NamedTuple):
    """Typical elements of a tensor, what rounding has made of each, and how often each occurs."""

    exact: Array
    rounded: Array
    counts: Array


def exact_nodes(
    function: rt.Function,
    plan: Plan,
    histograms: Mapping[str, Histogram],
    scalings: Mapping[rt.Value, Scaling],
) -> set[rt.Node]:
    """The nodes that must read no rounded tensor. `scalings` has each quantized tensor's own.

    A chosen node is judged on the histograms. A float node has none, and is judged by its kind.
    """
    exact = set(_steep_nodes(function, plan, histograms, scalings))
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
    scalings: Mapping[rt.Value, Scaling],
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
            step = scalings[plan.values[value]].scale
            points = points._replace(rounded=np.rint(points.rounded / step) * step)
        if is_curve(node):
            exact, rounded = through(node, np.stack(points[:2])).astype(float)
            points = known[result] = _Points(exact, rounded, points.counts)
        if result in plan.values and _is_spoilt(points, float(scalings[result].scale)):
            yield node


def _points_of(histogram: Histogram) -> _Points:
    """The ends of the bins, each with half the count of the bins beside it."""
    edges = edges_of(histogram)
    return _Points(edges, edges, np.convolve(histogram.counts, [0.5, 0.5]))


def _is_spoilt(points: _Points, step: float) -> bool:
    """Whether the error is large both for the tensor's spread and for its own `step`."""
    occurs = np.isfinite(points.exact) & (points.counts > 0)
    exact, rounded, counts = (each[occurs] for each in points)
    with np.errstate(all="ignore"):
        shares = counts / counts.sum()
        error = np.sqrt(shares @ (rounded - exact) ** 2)
        spread = np.sqrt(shares @ (exact - shares @ exact) ** 2)
    return not error <= max(_MOST_ERROR * spread, _MOST_STEPS * step)
