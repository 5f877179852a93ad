"""A layer is a nest of loops that the compiler tiles as one: a formula over affine operands."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.forking import cached_property
from nodegen_runtime.formulas.terms import Term
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, Algebra
from nodegen_toolkit.targets.compiler.relaying import Relaying


class Axis(NamedTuple):
    """A loop of a layer. The result has an element for each turn of those that are not reduced."""

    name: str
    extent: int
    is_reduced: bool


class Dimension(NamedTuple):
    """A dimension of `size` elements, whose index is `offset` plus each axis times its factor."""

    factors: tuple[tuple[int, int], ...]
    size: int
    offset: int = 0
    is_plain: bool = True
    """Whether it is just one whole axis. Any other dimension is a window."""

    @staticmethod
    def along(axis: int, extent: int) -> Dimension:
        return Dimension(((axis, 1),), extent)


def axes_in(dimensions: Iterable[Dimension]) -> frozenset[int]:
    return frozenset(axis for each in dimensions for axis, _ in each.factors)


def steps_of(dimensions: Sequence[Dimension]) -> list[int]:
    """For each dimension, the number of elements that one index of it has."""
    return [math.prod(e.size for e in dimensions[n + 1 :]) for n in range(len(dimensions))]


class Tensor(NamedTuple):
    """A `value` of the graph, seen with these `dimensions`.

    `fill` is what it must hold outside them if it `is_padded`. Otherwise it is an element that adds
    nothing to the reduction, if there is one such. If it has a `prelude`, it has those dimensions
    once the host has carried that out.
    """

    value: rt.Value
    dimensions: tuple[Dimension, ...]
    fill: float = 0
    is_padded: bool = False
    prelude: Relaying | None = None

    @property
    def axes(self) -> frozenset[int]:
        return axes_in(self.dimensions)


@dataclass(frozen=True)
class Layer:
    """Gives the `result` the value of `term`, in the normal form of `algebra`.

    The term's leaves are `tensors` and known arrays, which have a dimension for each of the `axes`.
    `leaf_axes` has the axes of all of them. The second factor of a square has leaves of its own,
    and `originals` has the first factor's for each. `multiply_adds` counts those that the nodes
    ask for.
    """

    axes: tuple[Axis, ...]
    result: Tensor
    algebra: Algebra
    term: Term
    tensors: Mapping[Term, Tensor]
    leaf_axes: Mapping[Term, frozenset[int]]
    originals: Mapping[Term, Term]
    multiply_adds: int

    @cached_property
    def reduced(self) -> frozenset[int]:
        return frozenset(number for number, axis in enumerate(self.axes) if axis.is_reduced)

    @cached_property
    def windowed(self) -> frozenset[int]:
        """The axes that are part of a window."""
        windows = [e for each in self.tensors.values() for e in each.dimensions if not e.is_plain]
        return axes_in(windows)

    def axes_of(self, term: Term) -> frozenset[int]:
        """The axes along which a part of the term varies."""
        if term not in self._axes:
            parts = term.ordered(lambda each: () if each.kind == REDUCE else each.arguments)
            own = [
                self.result.axes if e.kind == REDUCE else self.leaf_axes.get(e, ()) for e in parts
            ]
            self._axes[term] = frozenset[int]().union(*own)
        return self._axes[term]

    @cached_property
    def _axes(self) -> dict[Term, frozenset[int]]:
        return {}
