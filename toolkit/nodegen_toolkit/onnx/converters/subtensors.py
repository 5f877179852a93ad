"""Ops that cut a tensor or add to its edges."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.opdef import require
from nodegen_runtime.standard import axis_index
from nodegen_toolkit.onnx.converters.common import axes_of, reshape, slice_axis
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def _picks(size: int, start: int, end: int, step: int) -> range:
    """Unlike Python, ONNX moves a start before the front onto the first element."""
    require(step != 0, "steps other than 0")
    return range(size)[max(start, -size) : end : step]


def slice_(g: GraphBuilder, op: Operator) -> Outputs:
    x, starts, ends = op[0], op.ints("starts"), op.ints("ends")
    axes = axes_of(op.ints("axes", range(len(starts))), x.ndim)
    steps = op.ints("steps", [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps), "lists of one length")
    box = [range(size) for size in x.shape]
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        picks = _picks(x.shape[axis], *bounds)
        if len(picks) <= 1:
            box[axis] = range(picks[0], picks[0] + 1) if picks else range(0)
        elif picks.step > 0:
            box[axis] = range(picks[0], picks[-1] + 1, picks.step)
        else:
            x = g.gather(x, op.constant(np.arange(picks.start, picks.stop, picks.step)), axis)
            box[axis] = range(len(picks))
    if tuple(map(len, box)) == x.shape:
        return x
    return g.slice(x, [r.start for r in box], [r.stop for r in box], [r.step for r in box])


def split(g: GraphBuilder, op: Operator) -> Outputs:
    x, count = op[0], op.attr("num_outputs", len(op.outputs))
    require(count == len(op.outputs), "as many outputs as num_outputs says")
    axis = axis_index(op.attr("axis"), x.ndim)
    size, sizes = x.shape[axis], op.ints("split")
    if sizes:
        require(sum(sizes) == size and len(sizes) == count, f"{count} parts that sum to {size}")
        edges = [0, *accumulate(sizes)]
    else:
        require(op.version >= 18 or size % count == 0, f"{count} equal parts of {size}")
        edges = [min(index * -(-size // count), size) for index in range(count + 1)]
    return [slice_axis(g, x, axis, start, end) for start, end in pairwise(edges)]


def pad(g: GraphBuilder, op: Operator) -> Outputs:
    x, given = op[0], op.ints("pads")
    mode = op.choice("mode", "constant", "reflect", "edge", "wrap")
    axes = axes_of(op.ints("axes", range(x.ndim)), x.ndim)
    require(len(given) == 2 * len(axes), "two pads for each axis")
    pads = [0] * (2 * x.ndim)
    for index, axis in enumerate(axes):
        pads[axis], pads[axis + x.ndim] = given[index], given[index + len(axes)]
    cuts, pads = [max(-count, 0) for count in pads], [max(count, 0) for count in pads]
    fill, number = op.get("constant_value"), op.attr("value", 0)
    if mode != "constant":
        return g.pad(_crop(g, x, cuts), pads, mode)
    if fill and op.is_constant(fill):
        (number,) = op.ints("constant_value") or [0]
    if fill is None or (op.is_constant(fill) and float(number) == number):
        return _crop(g, g.pad(x, pads, mode, float(number)), cuts)
    dims = [size + pads[axis] + pads[axis + x.ndim] for axis, size in enumerate(x.shape)]
    filled = g.broadcast(reshape(g, fill, ()), dims)
    return _crop(g, g.insert_tensor(filled, x, pads[: x.ndim]), cuts)


def center_crop_pad(g: GraphBuilder, op: Operator) -> Outputs:
    x, sizes = op[0], op.ints("shape")
    axes = axes_of(op.attr("axes") or range(x.ndim), x.ndim)
    require(len(sizes) == len(axes), "a size for each axis")
    cuts, pads = [0] * (2 * x.ndim), [0] * (2 * x.ndim)
    for axis, size in zip(axes, sizes, strict=True):
        changes, total = cuts if size < x.shape[axis] else pads, abs(size - x.shape[axis])
        changes[axis], changes[axis + x.ndim] = total // 2, total - total // 2
    return g.pad(_crop(g, x, cuts), pads) if any(pads) else _crop(g, x, cuts)


def _crop(g: GraphBuilder, x: Value, cuts: list[int]) -> Value:
    ends = [size - cut for size, cut in zip(x.shape, cuts[x.ndim :], strict=True)]
    return g.slice(x, cuts[: x.ndim], ends) if any(cuts) else x


CONVERTERS: dict[str, Converter] = {
    "CenterCropPad": center_crop_pad,
    "Pad": pad,
    "Slice": slice_,
    "Split": split,
}
