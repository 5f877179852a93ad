"""Brings a layer's axes into the form that tiling needs: none too many, and none missing."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.layers.layer import Axis, Dimension, axes_in, steps_of
from nodegen_toolkit.targets.compiler.relaying import Relaying


class Operand(NamedTuple):
    """A value or a known array, whose elements lie in the order of these `dimensions`.

    If a value has a `prelude`, they do so once the host has carried that out.
    """

    source: rt.Value | Array
    dimensions: tuple[Dimension, ...]
    prelude: Relaying | None = None

    @property
    def axes(self) -> frozenset[int]:
        return axes_in(self.dimensions)


def merged(
    axes: list[Axis], operands: list[Operand], seams: Mapping[rt.Value, Collection[int]]
) -> tuple[list[Axis], list[Operand]]:
    """Make one of any two axes that follow each other in each operand that has either.

    They stay apart if the storage of a tensor has one of its `seams` between them.
    """
    for outer, inner in permutations(range(len(axes)), 2):
        pair = Dimension.along(outer, axes[outer].extent), Dimension.along(
            inner, axes[inner].extent
        )
        users = [each.dimensions for each in operands if {outer, inner} & each.axes]
        is_alike = axes[outer].is_reduced == axes[inner].is_reduced
        if is_alike and all(pair in pairwise(each) for each in users):
            if any(_has_seam(each, pair[0], seams) for each in operands if outer in each.axes):
                continue
            whole = axes[inner]._replace(extent=axes[outer].extent * axes[inner].extent)
            kept = [whole if n == inner else each for n, each in enumerate(axes) if n != outer]
            fewer = [_without(each, outer, inner, whole.extent) for each in operands]
            return merged(kept, fewer, seams)
    return axes, operands


def _has_seam(
    operand: Operand, below: Dimension, seams: Mapping[rt.Value, Collection[int]]
) -> bool:
    step = steps_of(operand.dimensions)[operand.dimensions.index(below)]
    return isinstance(operand.source, rt.Value) and step in seams.get(operand.source, ())


def _without(operand: Operand, outer: int, inner: int, extent: int) -> Operand:
    dimensions = []
    for each in operand.dimensions:
        own = [axis for axis, _ in each.factors]
        factors = tuple((axis - (axis > outer), factor) for axis, factor in each.factors)
        if own != [outer]:
            dimensions.append(
                each._replace(factors=factors, size=extent if own == [inner] else each.size)
            )
    return operand._replace(dimensions=tuple(dimensions))


def with_unit_axes(
    axes: list[Axis], operands: list[Operand], factors: Sequence[set[int]]
) -> tuple[list[Axis], list[Operand]]:
    """Add the axes of one element that a matrix product has and this layer lacks.

    Hardware that works on blocks needs each, to pad it. `factors` has the operands of each factor
    of the reduced element, and the last operand is the result. A layer with no axis gets one too.
    """
    axes, operands, result = list(axes), list(operands), len(operands) - 1

    def add(name: str, users: set[int]) -> None:
        axes.append(Axis(name, 1, is_reduced=result not in users))
        for user in users:
            dimensions = (*operands[user].dimensions, Dimension.along(len(axes) - 1, 1))
            operands[user] = operands[user]._replace(dimensions=dimensions)

    sides = [*factors, set()][:2] if factors else []
    own = [frozenset[int]().union(*(operands[each].axes for each in side)) for side in sides]
    for number, side in enumerate(sides):
        if not (own[number] - own[1 - number]) & operands[result].axes:
            add(f"unit{number}", {*side, result})
    windows = axes_in(e for operand in operands for e in operand.dimensions if not e.is_plain)
    if sides and not any(e.is_reduced and n not in windows for n, e in enumerate(axes)):
        add("unit2", sides[0] | sides[1])
    if not axes:
        add("i0", set(range(len(operands))))
    return axes, operands


def spread(array: Array, dimensions: Sequence[Dimension], rank: int) -> Array:
    """An array with a dimension for each axis of the layer, in their order."""
    axes = [each.factors[0][0] for each in dimensions]
    whole = array.reshape([each.size for each in dimensions] + [1] * (rank - len(axes)))
    return np.moveaxis(whole, range(len(axes)), axes)
