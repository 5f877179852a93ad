"""Gives a strided convolution with few channels more of them, by moving space to depth.

With a stride of 2, the host deals the pixels of each 2 by 2 square out to four times the channels.
A 7 by 7 window over 3 channels then becomes a 4 by 4 one over 12, with a stride of 1, which makes
far better use of an array that adds up 16 terms at a time.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.compiler.layers.axes import Operand, spread
from nodegen_toolkit.targets.compiler.layers.layer import Axis, Dimension
from nodegen_toolkit.targets.compiler.relaying import Relaying


class _Strided(NamedTuple):
    """A window whose index is its `slide` axis times a `stride`, plus its `kernel` axis."""

    slide: int
    stride: int
    kernel: int


def space_to_depth(
    axes: Sequence[Axis], operands: Sequence[Operand], summed: Collection[int], block: int
) -> tuple[list[Axis], list[Operand], Operand] | None:
    """The new axes and operands, and a mask for the terms, if the channels are few for a `block`.

    The terms of the sum read the operands `summed`.
    """
    tensors = [each for each in summed if isinstance(operands[each].source, rt.Value)]
    dimensions = operands[tensors[0]].dimensions if len(tensors) == 1 else ()
    windows = {each: own for each in dimensions if (own := _strided(axes, each))}
    depths = [e for e in dimensions if e.is_plain and axes[e.factors[0][0]].is_reduced]
    if not windows or len(depths) > 1 or 2 * math.prod(each.size for each in depths) > block:
        return None
    new_axes, phases = list(axes), math.prod(each.stride for each in windows.values())
    if not depths:
        depths = [Dimension.along(len(axes), 1)]
        axes, dimensions = [*axes, Axis("depth", 1, True)], (*dimensions, *depths)
        new_axes.append(axes[-1])
    channel, channels = depths[0].factors[0][0], rounded_up(
        depths[0].size, block // math.gcd(block, phases)
    )
    channels = channels if channels <= 2 * depths[0].size else depths[0].size
    new_axes[channel] = axes[channel]._replace(extent=phases * channels)
    for _, stride, kernel in windows.values():
        new_axes[kernel] = axes[kernel]._replace(extent=-(-axes[kernel].extent // stride))

    def dealt(known: Operand) -> Operand:
        return _dealt_known(known, axes, new_axes, list(windows.values()), channel)

    found, moved = list(operands), {channel, *(each.kernel for each in windows.values())}
    for number in summed:
        if number in tensors:
            found[number] = _dealt_tensor(
                operands[number].source, dimensions, new_axes, windows, channel
            )
        elif operands[number].axes & moved:
            found[number] = dealt(operands[number])
    return new_axes, found, dealt(Operand(np.ones((), np.int8), ()))


def _strided(axes: Sequence[Axis], dimension: Dimension) -> _Strided | None:
    if len(dimension.factors) != 2 or dimension.offset > 0:
        return None
    (slide, stride), (kernel, step) = sorted(dimension.factors, key=lambda e: axes[e[0]].is_reduced)
    is_window = axes[kernel].is_reduced and not axes[slide].is_reduced
    return _Strided(slide, stride, kernel) if is_window and step == 1 < stride else None


def _dealt_tensor(
    source: rt.Value | Array,
    dimensions: Sequence[Dimension],
    axes: Sequence[Axis],
    windows: Mapping[Dimension, _Strided],
    channel: int,
) -> Operand:
    pads, split, kept, phases, depth = [], list[int](), list[Dimension](), list[int](), 0
    for each in dimensions:
        if each in windows:
            slide, stride, kernel = windows[each]
            size = max(
                -((each.offset - each.size) // stride), axes[slide].extent + axes[kernel].extent - 1
            )
            pads.append((-each.offset, size * stride + each.offset - each.size))
            kept.append(Dimension(tuple(sorted([(slide, 1), (kernel, 1)])), size, is_plain=False))
            split += [size, stride]
            phases.append(len(split) - 1)
        elif each.is_plain and each.factors[0][0] == channel:
            depth = len(split)
            split.append(axes[channel].extent // math.prod(e.stride for e in windows.values()))
            pads.append((0, split[-1] - each.size))
        else:
            pads.append((0, 0))
            kept.append(each)
            split.append(each.size)
    last = [*phases, depth]
    permutation = (*(each for each in range(len(split)) if each not in last), *last)
    shape = tuple(each.size for each in dimensions)
    prelude = Relaying(shape, tuple(pads), 0, (), tuple(split), tuple(split), permutation)
    return Operand(source, (*kept, Dimension.along(channel, axes[channel].extent)), prelude)


def _dealt_known(
    known: Operand,
    old: Sequence[Axis],
    new: Sequence[Axis],
    windows: Sequence[_Strided],
    channel: int,
) -> Operand:
    """A known operand along the new axes, with zeros where those have grown."""
    array = spread(np.asarray(known.source), known.dimensions, len(old))
    strides = {each.kernel: each.stride for each in windows}
    channels = new[channel].extent // math.prod(strides.values())
    sizes = {channel: channels} | {axis: new[axis].extent * n for axis, n in strides.items()}
    shape = [old[axis].extent if axis in sizes else size for axis, size in enumerate(array.shape)]
    pads = [(0, sizes.get(axis, size) - size) for axis, size in enumerate(shape)]
    array = np.pad(np.broadcast_to(array, shape), pads)
    # Each axis becomes two, of which the second is the phase of a kernel, or has one element.
    pairs = [(size // strides.get(n, 1), strides.get(n, 1)) for n, size in enumerate(array.shape)]
    last = [*(2 * axis + 1 for axis in strides), 2 * channel]
    array = np.moveaxis(array.reshape(sum(pairs, ())), last, range(-len(last), 0))
    kept = [Dimension.along(n, size) for n, (size, _) in enumerate(pairs) if n != channel]
    kept = [e for e in kept if e.size > 1] + [Dimension.along(channel, new[channel].extent)]
    return Operand(array.reshape([each.size for each in kept]), tuple(kept))
