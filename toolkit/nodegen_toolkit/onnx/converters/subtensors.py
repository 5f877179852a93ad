"""Ops that cut a tensor or add to its edges."""

from itertools import accumulate, pairwise
from typing import Any

from nodegen_ops import GraphBuilder
from nodegen_runtime import Size, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.inferred import position
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.standard import smaller
from nodegen_standard.functions import axis_index
from nodegen_toolkit.onnx.converters.common import axes_of, reshape, slice_axis
from nodegen_toolkit.onnx.finding import SizeFinder
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.shape_arithmetic import GUESS, Unknown, as_value

_HUGE = (1 << 31) - 1


def _ends(op: Operator, size: int, start: int, end: int, step: int) -> tuple[int, int]:
    """Where a slice starts and ends within its axis. Going back, it may end at -1."""
    larger, smaller = op.finder.larger, op.finder.smaller
    start, end = (_counted_from_the_front(each, size) for each in (start, end))
    if step > 0:
        start = smaller(larger(start, 0), size)
        return start, larger(smaller(end, size), start)
    # Unlike Python, ONNX moves a start before the front onto the first element.
    start = smaller(larger(start, 0), size - 1)
    return start, smaller(larger(end, -1), start)


def _counted_from_the_front(place: int, size: int) -> int:
    """A position from the front. A huge one means an end, and leaves no guard on the size."""
    if isinstance(size, Size) and not isinstance(place, Size) and abs(place) >= _HUGE:
        return size if place > 0 else -1
    return position(place, size)


def _measured_ends(
    g: GraphBuilder, op: Operator, size: int, ends: tuple[Any, Any], step: int
) -> tuple[int, int]:
    """Where a slice starts and ends within its axis, if one of the two is data-dependent."""
    start, end = ends
    length, most = g.scalar(size, "int64"), size.bounds[1] if isinstance(size, Size) else size
    first, last = (as_value(g, each) for each in ends)
    first, last = (g.where(g.lt(each, 0), g.add(each, length), each) for each in (first, last))
    first = g.minimum(g.maximum(first, 0), length if step > 0 else g.sub(length, 1))
    last = g.minimum(g.maximum(last, -1), length)
    guess = end.guess if isinstance(end, Unknown) else GUESS
    if isinstance(start, Unknown):
        guess = abs(guess - start.guess) or GUESS
        example = 0 if step > 0 else example_of(size)
        start = op.finder.count(g.maximum(first, 0), "start", example, most)
    start, stop = _ends(op, size, start, 0 if isinstance(end, Unknown) else end, step)
    if not isinstance(end, Unknown):
        return start, stop
    span = g.maximum(g.sub(last, first) if step > 0 else g.sub(first, last), 0)
    count = op.finder.count(span, "span", guess, most)
    if step > 0:
        return start, start + smaller(count, size - start)
    return start, start - smaller(count, start + 1)


def slice_(g: GraphBuilder, op: Operator) -> Outputs:
    x, starts, ends = op[0], op.numbers("starts"), op.numbers("ends")
    axes = axes_of(op.ints("axes", range(len(starts))), x.ndim)
    steps = op.ints("steps", [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps), "lists of one length")
    require(0 not in steps, "steps other than 0")
    box = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if isinstance(start, Unknown) or isinstance(end, Unknown):
            start, end = _measured_ends(g, op, x.shape[axis], (start, end), step)
        else:
            start, end = _ends(op, x.shape[axis], start, end, step)
        count = -((start - end) // step)
        if same(count, 0) or same(count, 1):
            box[axis] = (start, start + 1, 1) if count else (0, 0, 1)
        elif step > 0:
            box[axis] = (start, end, step)
        else:
            x = g.gather(x, g.add(g.mul(g.arange(count), step), start), axis)
            box[axis] = (0, count, 1)
    if same(tuple(box), tuple((0, size, 1) for size in x.shape)):
        return x
    return g.slice(x, *zip(*box, strict=True))


def split(g: GraphBuilder, op: Operator) -> Outputs:
    x, count = op[0], op.attr("num_outputs", len(op.outputs))
    require(count == len(op.outputs), "as many outputs as num_outputs says")
    axis = axis_index(op.attr("axis"), x.ndim)
    size, sizes = x.shape[axis], op.sizes("split")
    if sizes:
        require(sum(sizes) == size and len(sizes) == count, f"{count} parts that sum to {size}")
        edges = [0, *accumulate(sizes)]
    else:
        require(op.version >= 18 or size % count == 0, f"{count} equal parts of {size}")
        edges = [smaller(index * -(-size // count), size) for index in range(count)] + [size]
    return [slice_axis(g, x, axis, start, end) for start, end in pairwise(edges)]


def pad(g: GraphBuilder, op: Operator) -> Outputs:
    x, given = op[0], op.numbers("pads")
    mode = op.choice("mode", "constant", "reflect", "edge", "wrap")
    axes = axes_of(op.ints("axes", range(x.ndim)), x.ndim)
    require(len(given) == 2 * len(axes), "two pads for each axis")
    pads: list[Any] = [0] * (2 * x.ndim)
    for index, axis in enumerate(axes):
        pads[axis], pads[axis + x.ndim] = given[index], given[index + len(axes)]
    finder = op.finder if any(isinstance(count, Unknown) for count in pads) else None
    parts = [_added_and_cut(g, op, count) for count in pads]
    pads, cuts = [added for added, _ in parts], [cut for _, cut in parts]
    fill, number = op.get("constant_value"), op.attr("value", 0)
    if mode != "constant":
        return g.pad(_crop(g, x, cuts, finder), pads, mode)
    if fill and op.is_constant(fill):
        (number,) = op.ints("constant_value") or [0]
    if fill is None or (op.is_constant(fill) and float(number) == number):
        return _crop(g, g.pad(x, pads, mode, float(number)), cuts, finder)
    dims = [size + pads[axis] + pads[axis + x.ndim] for axis, size in enumerate(x.shape)]
    filled = g.broadcast(reshape(g, fill, ()), dims)
    return _crop(g, g.insert_tensor(filled, x, pads[: x.ndim]), cuts, finder)


def _added_and_cut(g: GraphBuilder, op: Operator, count: int | Unknown) -> tuple[int, int]:
    """How many elements a pad adds, and how many it takes away if it is negative."""
    if not isinstance(count, Unknown):
        cut = op.finder.larger(-count, 0)
        return count + cut, cut
    value = as_value(g, count)
    added = op.finder.count(g.maximum(value, 0), "measured", count.guess)
    return added, op.finder.count(g.maximum(g.neg(value), 0), "cut", 0)


def center_crop_pad(g: GraphBuilder, op: Operator) -> Outputs:
    x, sizes = op[0], op.sizes("shape")
    axes = axes_of(op.attr("axes") or range(x.ndim), x.ndim)
    require(len(sizes) == len(axes), "a size for each axis")
    cuts, pads = [0] * (2 * x.ndim), [0] * (2 * x.ndim)
    for axis, size in zip(axes, sizes, strict=True):
        changes, total = cuts if size < x.shape[axis] else pads, abs(size - x.shape[axis])
        changes[axis], changes[axis + x.ndim] = total // 2, total - total // 2
    return g.pad(_crop(g, x, cuts), pads) if any(pads) else _crop(g, x, cuts)


def _crop(g: GraphBuilder, x: Value, cuts: list[int], finder: SizeFinder | None = None) -> Value:
    """Cut the ends off each axis. A `finder` gives what is left a Dim, to keep sizes short."""
    starts, ends = cuts[: x.ndim], []
    for size, start, cut in zip(x.shape, starts, cuts[x.ndim :], strict=True):
        left = size - start - cut
        if finder and isinstance(start + cut, Size):
            left = smaller(finder.count(g.scalar(left, "int64"), "left", example_of(left)), size)
        ends.append(start + left)
    return x if all(same(cut, 0) for cut in cuts) else g.slice(x, starts, ends)


CONVERTERS: dict[str, Converter] = {
    "CenterCropPad": center_crop_pad,
    "Pad": pad,
    "Slice": slice_,
    "Split": split,
}
