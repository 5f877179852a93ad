"""Chooses the range that the levels of each activation cover."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import Array, dtype_max, dtype_min
from nodegen_toolkit.quantization.curves import through
from nodegen_toolkit.quantization.layers import as_layer, doubt
from nodegen_toolkit.quantization.options import INT8, Options, QuantizationError
from nodegen_toolkit.quantization.plan import Plan, activations_of, is_curve, is_limit, only_user
from nodegen_toolkit.quantization.profile import Histogram
from nodegen_toolkit.quantization.scales import scaling_for

_SHARES = np.geomspace(1, 1 / 64, 145)
"""The parts of each end of a range that the search for the least error tries to keep."""
_TAIL = 99.9
"""The elements beyond this percentile show how far other inputs may reach."""
_ANYWHERE = np.outer([-1, 1], np.geomspace(1e-3, 1e4, 200)).reshape(-1)
"""Points at which a curve shows its bounds."""
_FLAT = 1 / 1024
"""A curve is flat where it moves by less than this part of its range, a quarter of a step."""


class Range(NamedTuple):
    low: float
    high: float


def ranges_for(
    function: rt.Function, plan: Plan, histograms: Mapping[str, Histogram], options: Options
) -> dict[rt.Value, Range]:
    """The range of each quantized tensor, by the chosen method."""
    sizes, ranges = _sizes_of_places(function), {}
    for value in plan.values:
        if value.name not in histograms:
            raise QuantizationError(
                f"the profile has no tensor {value.name!r}, so it is not one of this function"
            )
        histogram = histograms[value.name]
        ranges[value] = range_of(histogram, options)
        if options.method == "headroom" and histogram.low < histogram.high:
            seen = histogram.counts.sum() / sizes.get(value, 1)
            ranges[value] = _within_bounds(
                value, ranges[value], _with_headroom(histogram, seen, options.scheme)
            )
    return ranges


def range_of(histogram: Histogram, options: Options) -> Range:
    """The range of a tensor with this histogram, before any headroom."""
    if histogram.low == histogram.high == 0:
        # It may be the state of a recurrence, which starts at zero and then lies in this range.
        return Range(-1, 1)
    if options.method == "percentile":
        return _percentiles(histogram, options.percentile)
    if options.method == "error":
        return _least_error(histogram, options.scheme)
    return Range(histogram.low, histogram.high)


def edges_of(histogram: Histogram) -> Array:
    """The ends of a histogram's bins, from the lowest to the highest."""
    return np.linspace(histogram.low, histogram.high, len(histogram.counts) + 1)


def _percentiles(histogram: Histogram, percentile: float) -> Range:
    """The narrowest run of bins that leaves out no more than the rest at either end."""
    counts, edges = histogram.counts, edges_of(histogram)
    spare = counts.sum() * (1 - percentile / 100)
    below, above = (
        np.searchsorted(np.cumsum(each), spare, "right") for each in (counts, counts[::-1])
    )
    return Range(float(edges[below]), float(edges[-1 - above]))


def _least_error(histogram: Histogram, scheme: str) -> Range:
    """Search each end in turn. Clipping costs the square of the distance, and rounding is noise."""
    edges = edges_of(histogram)
    centres = (edges[:-1] + edges[1:]) / 2
    # Most of the bin that holds zero is often zeros, which are exact.
    counts = np.where((edges[:-1] <= 0) & (edges[1:] >= 0), 0, histogram.counts)

    def best(lows: Array, highs: Array) -> Range:
        scale, zero = (each[:, None] for each in scaling_for(lows, highs, INT8, scheme))
        kept = np.clip(centres, (dtype_min(INT8) - zero) * scale, (dtype_max(INT8) - zero) * scale)
        index = (((kept - centres) ** 2 + scale**2 / 12) @ counts).argmin()
        return Range(float(lows[index]), float(highs[index]))

    lows, highs = histogram.low * _SHARES, histogram.high * _SHARES
    found = best(lows, highs)
    if scheme == "asymmetric":
        found = best(lows, np.full_like(lows, found.high))
        found = best(np.full_like(highs, found.low), highs)
    return found


def _sizes_of_places(function: rt.Function) -> dict[rt.Value, int]:
    """How many elements of each activation make an independent place, as the layers tell."""
    counts: dict[rt.Value, int] = {}
    for node in function.ordered():
        if layer := as_layer(node):
            for value in (node.inputs[0], node.results[0]):
                counts[value] = example_of(value.shape[layer.axis]) * layer.alike
        elif known := [counts[value] for value in node.inputs if value in counts]:
            counts |= dict.fromkeys(node.results, known[0])
    return counts


def _with_headroom(histogram: Histogram, seen: float, scheme: str) -> Range:
    """The range with the least error, widened the more the fewer times each channel was `seen`.

    Where the rarest elements are far apart, the next input may well pass them by as much. Outliers
    that lie far beyond all others are built into a model, and do not vary so.
    """
    reached, common = np.array(histogram[:2]), np.array(_percentiles(histogram, _TAIL))
    gaps = np.minimum(np.abs(reached - common), np.abs(common))
    furthest = reached + np.array([-1, 1]) * gaps * [reached[0] < 0, reached[1] > 0]
    least = np.array(_least_error(histogram, scheme))
    return Range(*(least + math.sqrt(doubt(seen)) * (furthest - least)))


def _within_bounds(value: rt.Value, reached: Range, wanted: Range) -> Range:
    """As much of a wanted range as the op that makes a value can give."""
    most = dtype_max(value.dtype) / 2
    bounds = Range(-most, most)
    if isinstance(value.node, ops.SoftMaxNode):
        bounds = Range(0, 1)
    elif isinstance(value.node.parent, rt.Function) and is_curve(value.node):
        found = np.nan_to_num(through(value.node, _ANYWHERE).astype(float)).clip(*bounds)
        bounds = Range(found.min(), found.max())
    return Range(
        max(wanted.low, min(reached.low, bounds.low)),
        min(wanted.high, max(reached.high, bounds.high)),
    )


def narrowed(plan: Plan, ranges: Mapping[rt.Value, Range]) -> dict[rt.Value, Range]:
    """The ranges, without the ends in which the ops that follow cannot tell elements apart.

    A tensor that is only concatenated gets the range of the whole, and so is rounded just once.
    """
    found = dict(ranges)
    for value in reversed(dict.fromkeys(plan.values.values())):
        user = only_user(value)
        if user is None or user not in plan.nodes:
            continue
        if isinstance(user, ops.ConcatNode) and user.result in plan.values:
            found[value] = found[user.result]
        elif is_curve(user) and user.results[0] in plan.values:
            found[value] = _without_flat_ends(user, ranges[value], ranges[user.results[0]])
        elif isinstance(user, ops.AddNode) and is_limit(limit := only_user(user.result)):
            floor = limit.min if isinstance(limit, ops.ClipNode) else 0
            for other in {*activations_of(user)} - {value}:
                least = floor - max(ranges[plan.values[other]].high, 0)
                found[value] = Range(max(ranges[value].low, least), ranges[value].high)
    return found


def _without_flat_ends(curve: rt.Node, inputs: Range, results: Range) -> Range:
    points = np.linspace(*inputs, 1025)
    heights, slack = through(curve, points).astype(float), _FLAT * (results.high - results.low)
    with np.errstate(invalid="ignore"):
        first, last = (
            max(int(np.argmin(abs(each - each[0]) < slack)) - 1, 0)
            for each in (heights, heights[::-1])
        )
    return Range(points[first], points[-1 - last]) if first + last < len(points) - 1 else inputs
