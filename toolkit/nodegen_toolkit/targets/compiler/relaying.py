"""Builds the nodes with which the host lays a tensor out for the device, and a result back."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import nodegen_ops
import nodegen_runtime as rt
from nodegen_runtime.tensor import DType
from nodegen_toolkit.targets.costs import Costs


class Pick(NamedTuple):
    """The indices along a `dimension` from `first` on, for loops with these extents and steps."""

    dimension: int
    first: int
    loops: tuple[tuple[int, int], ...]


class Relaying(NamedTuple):
    """What the host does to a tensor, or undoes for a result.

    It sees it in `shape`, adds `pads`, gathers the `picks`, sees that in the shape `split`,
    broadcasts that to `spread`, and transposes it by `permutation`. Another may come `before` it.
    """

    shape: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    fill: float
    picks: tuple[Pick, ...]
    split: tuple[int, ...]
    spread: tuple[int, ...]
    permutation: tuple[int, ...]
    before: Relaying | None = None

    @property
    def is_transposed(self) -> bool:
        wide = [each for each in self.permutation if self.spread[each] > 1]
        return wide != sorted(wide)

    @property
    def is_needed(self) -> bool:
        return (
            bool(self.picks or self.before)
            or self.is_transposed
            or math.prod(self.spread) != math.prod(self.shape)
        )

    def cycles(self, costs: Costs, dtype: DType) -> float:
        """What the host takes for it."""
        shape = [size + sum(pads) for size, pads in zip(self.shape, self.pads, strict=True)]
        sizes = [math.prod(self.shape), math.prod(shape)] if any(map(any, self.pads)) else []
        for dimension, _, loops in self.picks:
            shape[dimension] = math.prod(extent for extent, _ in loops)
            sizes.append(math.prod(shape))
        sizes += [math.prod(self.spread)] * ((self.spread != self.split) + self.is_transposed)
        first = self.before.cycles(costs, dtype) if self.before else 0
        return first + sum(costs.of_work(each, [(each, dtype)] * 2) for each in sizes)


def laid_out(g: nodegen_ops.GraphBuilder, value: rt.Value, how: Relaying) -> rt.Value:
    if not how.is_needed:
        return value
    if how.before:
        value = laid_out(g, value, how.before)
    if how.picks or any(map(any, how.pads)):
        value = _shaped(g, value, how.shape)
    if any(map(any, how.pads)):
        befores, afters = zip(*how.pads, strict=True)
        value = g.pad(value, [*befores, *afters], value=how.fill)
    for dimension, first, loops in how.picks:
        indices = np.array([first])
        for extent, step in loops:
            indices = np.add.outer(indices, step * np.arange(extent)).reshape(-1)
        value = g.gather(value, g.constant("windows", indices), dimension)
    value = _shaped(g, value, how.split)
    if how.spread != how.split:
        value = g.broadcast(value, how.spread)
    return g.transpose(value, how.permutation) if how.is_transposed else value


def shape_on_device(result: rt.Value, how: Relaying) -> tuple[int, ...]:
    return tuple(how.spread[each] for each in how.permutation) if how.is_needed else result.shape


def laid_back(
    g: nodegen_ops.GraphBuilder, value: rt.Value, how: Relaying, like: rt.Value
) -> rt.Value:
    if how.is_transposed:
        value = g.transpose(value, [how.permutation.index(n) for n in range(value.ndim)])
    if any(map(any, how.pads)):
        padded = tuple(size + sum(pads) for size, pads in zip(how.shape, how.pads, strict=True))
        value = g.slice(_shaped(g, value, padded), [0] * len(padded), how.shape)
    return _shaped(g, value, like.shape)


def _shaped(g: nodegen_ops.GraphBuilder, value: rt.Value, shape: tuple[int, ...]) -> rt.Value:
    return value if value.shape == shape else g.reshape(value, shape)
