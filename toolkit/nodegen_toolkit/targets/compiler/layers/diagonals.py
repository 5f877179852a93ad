"""Treats several channels of a depthwise convolution, or of a sum, as one small dense product.

Such a layer has an axis of *groups*, along which both its input and its result go, so a matrix unit
would do one group at a time. If each result instead sums over a few groups, with weights of 0 for
all but its own, the weights are a block-diagonal matrix, and the unit does those groups at once.
The tensors can then stay in the layout that their neighbours have.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_toolkit.targets.compiler.layers.axes import Operand
from nodegen_toolkit.targets.compiler.layers.layer import Axis, Dimension

_WIDEST = 8
"""A block may be so many times as wide as the array, if that lets it stay in whole entries."""


class _Groups(NamedTuple):
    """The `axis` of the groups in the operand `tensor`. The others count inside a group."""

    tensor: int
    axis: int
    inputs: list[int]
    outputs: list[int]


def block_diagonal(
    axes: Sequence[Axis],
    operands: Sequence[Operand],
    summed: Collection[int],
    side: int,
    block: int,
) -> tuple[list[Axis], list[Operand], Operand] | None:
    """The new axes and operands, and a mask for the terms, if a sum has groups.

    Its terms read the operands `summed`, and the last operand is the result. The array adds up
    `side` terms at a time, from entries of `block` elements.
    """
    groups = _groups_of(axes, operands, summed)
    count = _groups_in_block(axes, groups, side, block) if groups else 1
    return _in_blocks(axes, operands, summed, groups, count) if groups and count > 1 else None


def _groups_of(
    axes: Sequence[Axis], operands: Sequence[Operand], summed: Collection[int]
) -> _Groups | None:
    """The groups of a sum whose terms read the operands `summed`, if it has any."""
    tensors = [each for each in summed if isinstance(operands[each].source, rt.Value)]
    if len(tensors) != 1:
        return None
    own, result = operands[tensors[0]], operands[-1]
    known = {e for each in summed if each not in tensors for e in operands[each].axes} & result.axes
    plain = [each.factors[0][0] for each in own.dimensions if each.is_plain]
    found = [each for each in plain if each in (known or result.axes)]
    if not found:
        return None
    inputs = [each for each in _following(own, found[-1]) if axes[each].is_reduced]
    outputs = [each for each in _following(result, found[-1]) if each not in own.axes]
    return _Groups(tensors[0], found[-1], inputs, outputs)


def _following(operand: Operand, axis: int) -> list[int]:
    """The axis of the dimension after that of an axis, if there is one and it is no window."""
    place = [axis in dict(each.factors) for each in operand.dimensions].index(True)
    return [e.factors[0][0] for e in operand.dimensions[place + 1 : place + 2] if e.is_plain]


def _groups_in_block(axes: Sequence[Axis], groups: _Groups, side: int, block: int) -> int:
    """The number of groups in a block that takes the fewest passes through the array."""
    extent = axes[groups.axis].extent
    inputs, outputs = (axes[e[0]].extent if e else 1 for e in (groups.inputs, groups.outputs))

    def cost(count: int) -> tuple[bool, int]:
        is_whole = count == extent or (count * inputs % block, count * outputs % block) == (0, 0)
        passes = extent // count * -(-count * inputs // side) * -(-count * outputs // side)
        return not is_whole, passes

    most = min(extent, max(_WIDEST * side // max(inputs, outputs), 1))
    return min((each for each in range(1, most + 1) if extent % each == 0), key=cost)


def _in_blocks(
    axes: Sequence[Axis],
    operands: Sequence[Operand],
    summed: Collection[int],
    groups: _Groups,
    count: int,
) -> tuple[list[Axis], list[Operand], Operand]:
    """What `block_diagonal` gives, for `count` groups in a block."""
    old, new_axes = axes[groups.axis], list(axes)
    outer, own = [], groups.axis
    if count < old.extent:
        new_axes[own] = Axis(f"{old.name}_block", old.extent // count, False)
        outer, own = [Dimension.along(own, old.extent // count)], len(axes)
        new_axes.append(old._replace(extent=count))
    new_axes.append(Axis(f"{old.name}_read", count, True))
    written, read = Dimension.along(own, count), Dimension.along(len(new_axes) - 1, count)
    whole = Dimension.along(groups.axis, old.extent)
    inputs, outputs = (
        [Dimension.along(each, axes[each].extent) for each in inner]
        for inner in (groups.inputs, groups.outputs)
    )
    found = []
    for number, (source, dimensions, _) in enumerate(operands):
        parts = [*outer, read if number == groups.tensor else written]
        operand = Operand(
            source, tuple(e for d in dimensions for e in (parts if d == whole else [d]))
        )
        if number in summed and number != groups.tensor and inputs and inputs[0] in dimensions:
            # With the new axis just before the inputs of a group, the two can be merged.
            operand = _repeated(operand, read, operand.dimensions.index(inputs[0]))
        found.append(operand)
    mask = Operand(np.eye(count, dtype=np.int8), (written, read))
    for dimension, place in (*((e, 2) for e in inputs), *((e, 1) for e in outputs)):
        mask = _repeated(mask, dimension, place)
    return new_axes, found, mask


def _repeated(known: Operand, dimension: Dimension, place: int) -> Operand:
    """A known operand with one more dimension, along which it is the same."""
    dimensions = (*known.dimensions[:place], dimension, *known.dimensions[place:])
    shape = [each.size for each in dimensions]
    array = np.reshape(np.asarray(known.source), [*shape[:place], 1, *shape[place + 1 :]])
    return Operand(np.broadcast_to(array, shape), dimensions)
