"""Goes through a function layer by layer, and fits each one's levels and bias to the samples.

The float function and the quantized one run side by side. So a layer sees the inputs that it will
really get, and can make up for some of the errors before it.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization.constants import Weights
from nodegen_toolkit.quantization.curves import through
from nodegen_toolkit.quantization.grids import elements_of
from nodegen_toolkit.quantization.layers import Layer, as_layer, doubt
from nodegen_toolkit.quantization.options import Progress
from nodegen_toolkit.quantization.plan import is_curve, only_user
from nodegen_toolkit.quantization.rebuilding import Copier, Rebuilder
from nodegen_toolkit.quantization.rounding import Matrices, costs_of, rounded
from nodegen_toolkit.quantization.samples import Runs, spread_out
from nodegen_toolkit.quantization.scopes import Scope
from nodegen_toolkit.quantization.stepping import (
    Stream,
    missing_for,
    parts_for,
    peak_bytes,
    sizes_of,
)

MOST_HELD_BYTES = 1 << 30
"""Fewer runs are used if the activations between two layers would take more."""
_LEAST_ROWS, _ROWS_FOR_EACH_INPUT = 4096, 4
"""A layer is fitted to so many rows of its input and so many more, if the samples have them."""
_MOST_ELEMENTS = 1 << 25
"""No array of such rows is larger."""
_CORRECTION = 0.7
"""The weights go this part of the way to the least squares, which would fit the samples' noise."""
_FAR = 1.5
"""A row is far off if it misses by so many times as much as the best quarter of the rows do."""
_UNSTEADY = 0.1
"""On other inputs, the mean of a miss is off by about this part of its variance."""
_CENTRED = 0.9
"""A bias makes up for the errors on the mean input. Other inputs have about this much of it."""


class _Goal(NamedTuple):
    """A layer, with what is added to its result and the curve that follows, if there are such.

    It `is_last` unless a later layer adds to the same sum, and so can correct all of that.
    """

    layer: Layer
    addend: rt.Value | None
    curve: rt.Node | None
    is_last: bool

    @property
    def wanted(self) -> list[rt.Value]:
        return [self.layer.node.inputs[0], *([self.addend] if self.addend else [])]


class _Seen(NamedTuple):
    """The `rows` that a layer reads at some of its `places`, and what its result `misses` there."""

    rows: Array
    misses: Array | None
    places: int


def fit(scope: Scope, runs: Runs, corrects: bool, progress: Progress) -> None:
    """Fill `scope.fits`. If it `corrects`, they also make up for the errors of other nodes."""
    function, goals = scope.function, _goals(scope)
    if not goals:
        return
    parts = parts_for(function, [goal.wanted for goal in goals])
    peak = peak_bytes(function, parts, sizes_of(function, runs[-1]))
    runs = spread_out(runs, MOST_HELD_BYTES // (2 * peak or 1))
    sizes = [sizes_of(function, feeds) for feeds in runs]
    exact, quantized = Stream(function, runs), Stream(function, runs)
    readers = Counter(scope.key_of(goal.layer.node, 1) for goal in goals)
    waiting: dict[object, list[tuple[Layer, _Seen | None]]] = {}
    for done, (goal, part) in enumerate(zip(goals, parts, strict=True)):
        progress("rounding", done, len(goals))
        key = scope.key_of(goal.layer.node, 1)
        one, other = quantized.new_function(), exact.new_function()
        found = quantized.advance(part, one, Rebuilder(one, scope))
        pairs = zip(found, exact.advance(part, other, Copier(other)), sizes, strict=True)
        # Weights that several layers read are rounded once, for the inputs of all.
        is_alone = readers[key] == 1 and goal.is_last
        seen = _seen(goal, pairs, len(runs) * readers[key], corrects and is_alone)
        waiting.setdefault(key, []).append((goal.layer, seen))
        if len(waiting[key]) == readers[key]:
            _fit_weights(scope, [(layer, each) for layer, each in waiting.pop(key) if each])
    progress("rounding", len(goals), len(goals))


def _goals(scope: Scope) -> list[_Goal]:
    layers = list(filter(None, map(as_layer, scope.quantized_nodes)))
    goals, later, done = [], {layer.node for layer in layers}, set[rt.Node]()
    for layer in layers:
        done |= missing_for(layer.node.inputs[:1], done)
        result, addend, is_last = layer.node.results[0], None, True
        if isinstance(user := only_user(result), ops.AddNode) and not is_curve(user):
            (other,) = (value for value in user.inputs if value is not result)
            is_alike = payload(other) is None and same(other.shape, result.shape)
            is_last = is_alike and later.isdisjoint(missing_for([other], done))
            addend = other if is_last else None
            user = only_user(user.result)
        goals.append(_Goal(layer, addend, user if user and is_curve(user) else None, is_last))
        later.remove(layer.node)
    return goals


def _seen(
    goal: _Goal,
    pairs: Iterable[tuple[list[Array], list[Array], dict[str, int]]],
    shares: int,
    corrects: bool,
) -> _Seen | None:
    """Draw rows from each run's wanted values, which come quantized, exact, and with its sizes."""
    layer, random = goal.layer, np.random.default_rng(0)
    groups, depth, outputs = layer.as_matrices(np.asarray(payload(layer.node.inputs[1]))).shape
    most = min(_LEAST_ROWS + _ROWS_FOR_EACH_INPUT * depth, _MOST_ELEMENTS // (groups * depth) + 1)
    each_run = -(-most // shares)
    places, drawn = 0, []
    for found, exact, sizes in pairs:
        if not found[0].size or dims_in(layer.node.members.values()).keys() - sizes.keys():
            continue
        # Where sizes depend on data, the two functions may have found different ones.
        exact = exact if found[0].shape == exact[0].shape else found
        windows = [layer.windows(each[0], sizes) for each in (found, exact)]
        addends = [np.moveaxis(np.atleast_2d(e), layer.axis, -1) for e in found[1:] + exact[1:]]
        shape = windows[0].shape[: max(found[0].ndim - 1, 1)]
        places += (count := math.prod(shape))
        at = np.unravel_index(random.choice(count, min(count, each_run), replace=False), shape)
        drawn.append([each[at] for each in (windows + addends if corrects else windows[:1])])
    if not drawn:
        return None
    arrays = [np.concatenate(each) for each in zip(*drawn, strict=True)]
    del drawn
    are_finite = np.all([np.isfinite(each).reshape(len(each), -1).all(1) for each in arrays], 0)
    if not (order := random.permutation(np.flatnonzero(are_finite))).size:
        return None
    rows, first = layer.as_rows(arrays[0][order]), order[: _MOST_ELEMENTS // groups // outputs + 1]
    misses = _misses(goal, rows, *(each[first] for each in arrays[1:])) if corrects else None
    return _Seen(rows, misses, places)


def _misses(goal: _Goal, rows: Array, exact: Array, *addends: Array) -> Array:
    """What the layer's result lacks in the first rows, even with exact weights, for each channel.

    An error counts only as far as it passes the curve. Mending one that a ReLU hides would move the
    elements that it shows.
    """
    layer = goal.layer
    weights = layer.as_matrices(elements_of(layer.node.inputs[1]))
    sums = [layer.as_rows(exact) @ weights, rows[:, : len(exact)] @ weights]
    wanted, found = (each.swapaxes(0, 1).reshape(len(exact), -1) for each in sums)
    if addends:
        found, wanted = found + addends[0], wanted + addends[1]
    misses: Array = wanted - found
    if goal.curve:
        bias = payload(layer.node.inputs[2]) if len(layer.node.inputs) > 2 else None
        heights = through(goal.curve, np.stack([wanted, found]) + (0 if bias is None else bias))
        with np.errstate(all="ignore"):
            misses *= np.fmin(np.square((heights[0] - heights[1]) / misses), 1)
    # Rows that stand for padding can be many, and far off. They must not pull the others along.
    sizes = np.linalg.norm(misses.astype(float), axis=1, keepdims=True) + np.finfo(float).tiny
    misses *= np.minimum(_FAR * np.quantile(sizes, 0.25) / sizes, 1) ** 2
    return misses


def _fit_weights(scope: Scope, readers: list[tuple[Layer, _Seen]]) -> None:
    """Round one constant for the layers that read it, and correct their biases."""
    if not readers:
        return
    layer, (_, misses, places) = readers[0]
    means = [seen.rows.mean(1, keepdims=True) for _, seen in readers]
    for (reader, seen), mean in zip(readers, means, strict=True):
        seen.rows[...] -= _CENTRED * mean if reader.bias else 0
    offset, trust = np.zeros(()), 1 - doubt(places / layer.alike)
    if misses is not None:
        offset = (1 + trust) / 2 * _steady_part(misses) if layer.bias else np.zeros(())
        misses = misses - misses.mean(0) if layer.bias else misses
        misses = misses.reshape(len(misses), layer.groups, -1).swapaxes(0, 1)
        # Filters would soon learn what the pictures show, so they take far more evidence.
        misses *= _CORRECTION * trust**layer.alike

    rows = np.concatenate([seen.rows for _, seen in readers], 1)
    weights = elements_of(layer.node.inputs[1])
    costs = np.broadcast_to(costs_of(rows)[..., None], layer.as_matrices(weights).shape)
    grid = scope.grid_of(layer.node, 1, layer.as_weights(costs))
    matrices = Matrices(*map(layer.as_matrices, (weights, *grid.for_each(weights.shape))))
    steps = rounded(matrices, grid.dtype, grid.in_pairs, rows, misses)
    levels = grid.as_levels(layer.as_weights(steps))
    scope.fits.weights[scope.key_of(layer.node, 1)] = Weights(levels, grid)
    errors = layer.as_matrices(grid.real(levels) - weights)
    for (reader, _), mean in zip(readers, means, strict=True):
        scope.fits.shifts[reader.node] = offset - (mean @ errors).reshape(-1)


def _steady_part(misses: Array) -> Array:
    """The mean miss of each channel, as far as it is not just the samples' content."""
    mean, variance = misses.mean(0, dtype=float), misses.var(0, dtype=float)
    return np.asarray(mean**3 / (mean**2 + _UNSTEADY * variance + np.finfo(float).tiny))
