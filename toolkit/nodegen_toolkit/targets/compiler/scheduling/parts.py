"""A layout is a list of *parts*, outermost first.

A part is one variable, or a window, whose index is a sum of variables.
"""

from collections.abc import Sequence
from typing import TypeAlias

from nodegen_toolkit.targets.compiler.layers.layer import Dimension
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, Order, axis_of

Part: TypeAlias = tuple[tuple[int, int], ...]
"""Variables, each with its factor."""


def part_of(blocking: Blocking, dimension: Dimension) -> Part:
    """The variables of a dimension's index."""
    return tuple(
        (variable, factor * scale)
        for axis, factor in dimension.factors
        for variable, scale, extent in (
            (axis, blocking.blocks[axis], blocking.counts[axis]),
            (~axis, 1, blocking.blocks[axis]),
        )
        if extent > 1
    )


def rank_of(blocking: Blocking, order: Order, part: Part) -> int:
    """Where a part stands. A window stands where the variable does that slides it."""
    axes, variables = blocking.layer.axes, [each for each, _ in part]
    first = min(variables, key=lambda e: (axes[axis_of(e)].is_reduced, e < 0), default=None)
    return -1 if first is None else order.index(first)


def extent_of(blocking: Blocking, part: Part, sizes: Sequence[int]) -> int:
    """How many elements a part has in a tile with these `sizes`, which count blocks."""
    reach = 1
    for variable, factor in part:
        reach += factor * ((sizes[variable] if variable >= 0 else blocking.blocks[~variable]) - 1)
    return reach


def pads_of(blocking: Blocking, dimension: Dimension) -> tuple[int, int]:
    """How far the whole layer reads before and after a dimension."""
    reach = extent_of(blocking, part_of(blocking, dimension), blocking.counts)
    return max(-dimension.offset, 0), max(dimension.offset + reach - dimension.size, 0)
