"""Cuts a convolution or a matrix product into tiles that fit a device."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.tensor import Shape

_COST_OF_A_TILE = 512
"""As many elements as could be moved in the time that starting a tile takes."""
MOST_TILES = 1 << 20
_MOST_CUTS = 1 << 18
"""If there are more ways than this to cut a convolution, only some of the sizes are tried."""


class Region(NamedTuple):
    """A rectangular part of a tensor."""

    start: Shape
    """The index of its first element."""
    shape: Shape
    """Its size along each axis."""

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index that picks the region from a NumPy array."""
        return tuple(slice(at, at + size) for at, size in zip(self.start, self.shape, strict=True))


class Tile(NamedTuple):
    """One step of a tiled op, which adds the products of `input` and `weights` to `result`.

    The tiles that add to one region of the result follow one another.
    """

    input: Region
    """The part of the input, or of the left matrix, that it reads."""
    weights: Region
    """The part of the filter, or of the right matrix, that it reads."""
    result: Region
    """The part of the result that it adds to."""
    pads: Shape = ()
    """For a convolution, the padding around `input`, in the order of the convolution's `pads`."""
    is_first: bool = True
    """Whether it is the first tile of its result, so that the sums start from zero."""
    is_last: bool = True
    """Whether it is the last tile of its result, after which the sums are complete."""


class _Axis(NamedTuple):
    """A spatial axis of a convolution. `reach` is how far one window spreads."""

    size: int
    windows: int
    reach: int
    stride: int
    before: int

    def spread(self, count: int) -> int:
        return (count - 1) * self.stride + self.reach

    def source(self, first: int, count: int) -> tuple[int, int, int, int]:
        """For some windows: the first element that they read, how many, and the pads around."""
        low, spread = first * self.stride - self.before, self.spread(count)
        start = min(max(low, 0), self.size)
        length = min(max(low + spread, start), self.size) - start
        before = min(max(start - low, 0), spread)
        return start, length, before, spread - before - length


class _Cut(NamedTuple):
    """One way to cut a convolution, which sorts by its `cost` in elements moved.

    A whole tile has `counts` windows along each axis, `outputs` output channels and `depth` input
    channels. If `weights_stay`, the outer loop is that over the weights.
    """

    cost: int
    counts: Shape
    outputs: int
    depth: int
    weights_stay: bool


def convolution_tiles(
    input: Sequence[int],
    filter: Sequence[int],
    fits: Callable[[Tile], bool],
    *,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    multiple: int = 1,
) -> list[Tile]:
    """Cut an ungrouped, channels-last convolution into tiles, and return them in order.

    `input` and `filter` are the shapes `[n, *sizes, c]` and `[m, *kernel, c]`. `strides`, `pads`
    and `dilations` are those of the convolution. Channels are cut in steps of `multiple`.

    `fits(tile)` says whether the device can hold a tile. A range of sizes is tried, and of those
    that fit, the one that moves the fewest elements is taken. That assumes that a region which
    consecutive tiles share is loaded once. It raises `CompileError` if no tile fits, or if there
    would be more than 1,048,576.
    """
    axes = _axes(input, filter, strides, pads, dilations)
    if multiple < 1:
        raise rt.CompileError(f"multiple: expected 1 or more, found {multiple}")
    if 0 in (input[0], filter[0], *(axis.windows for axis in axes)):
        return []
    for cut in sorted(_cuts(axes, input[0], filter, multiple)):
        if fits(_largest(cut, axes, filter)):
            return list(_tiles(cut, axes, input[0], filter))
    outputs, depth = _sizes(filter[0], multiple)[0], _sizes(filter[-1], multiple)[0]
    smallest = _Cut(0, (1,) * len(axes), outputs, depth, weights_stay=False)
    if fits(_largest(smallest, axes, filter)):
        raise rt.CompileError(f"the tensors need more tiles than the limit of {MOST_TILES:,}")
    raise rt.CompileError(f"no tile of {list(input)} and {list(filter)} fits, however small")


def product_tiles(
    rows: int, depth: int, columns: int, fits: Callable[[Tile], bool], *, multiple: int = 1
) -> list[Tile]:
    """Cut a product of an input `[rows, depth]` and weights `[depth, columns]` into tiles.

    It chooses and returns them as `convolution_tiles` does, with `fits`. The depth and the columns
    are cut in steps of `multiple`.
    """

    def as_matrices(tile: Tile) -> Tile:
        return tile._replace(
            input=Region(*(each[1:] for each in tile.input)),
            weights=Region(*((each[2], each[0]) for each in tile.weights)),
            result=Region(*(each[1:] for each in tile.result)),
            pads=(),
        )

    tiles = convolution_tiles(
        (1, rows, depth), (columns, 1, depth), lambda t: fits(as_matrices(t)), multiple=multiple
    )
    return [as_matrices(tile) for tile in tiles]


def _axes(
    input: Sequence[int],
    filter: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> list[_Axis]:
    rank = len(input) - 2
    if rank < 1 or len(filter) != len(input) or filter[-1] != input[-1]:
        found = f"found {list(input)} and {list(filter)}"
        raise rt.CompileError(f"expected the shapes [n, *sizes, c] and [m, *kernel, c], {found}")
    if min(*input, *filter) < 0:
        raise rt.CompileError("a size cannot be negative")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise rt.CompileError(f"expected {rank} strides and dilations, and {2 * rank} pads")
    if min(*strides, *dilations, *filter[1:-1]) < 1:
        raise rt.CompileError("strides, dilations and the sizes of a kernel must be 1 or more")
    axes = []
    for axis in range(rank):
        size, reach = input[axis + 1], (filter[axis + 1] - 1) * dilations[axis] + 1
        count = (pads[axis] + size + pads[rank + axis] - reach) // strides[axis] + 1
        axes.append(_Axis(size, max(count, 0), reach, strides[axis], pads[axis]))
    return axes


def _parts(total: int, size: int) -> int:
    return max(-(-total // size), 1)


def tile_sizes(total: int) -> list[int]:
    """The sizes of tiles that are worth trying for an axis, from 1 to all of it.

    Those cut it into nearly equal parts, or are as round as the lanes of hardware are.
    """
    sizes, parts = {max(total, 1)}, 1
    while min(sizes) > 1:
        parts += max(parts // 3, 1)
        sizes.add(_parts(total, parts))
    exact = [total // each for each in range(1, 33) if total % each == 0]
    rounded = [each << shift for each in (1, 3) for shift in range(total.bit_length())]
    return sorted(sizes.union(each for each in (*exact, *rounded) if 0 < each < total))


def _sizes(total: int, multiple: int = 1) -> list[int]:
    return [min(each * multiple, max(total, 1)) for each in tile_sizes(_parts(total, multiple))]


def _thinned(sizes: list[list[int]]) -> list[list[int]]:
    """The sizes for each axis, with so few that the search stays quick. Both ends are kept."""
    sizes = list(sizes)
    while math.prod(map(len, sizes)) > _MOST_CUTS and max(map(len, sizes)) > 2:
        longest = max(range(len(sizes)), key=lambda axis: len(sizes[axis]))
        sizes[longest] = [*sizes[longest][:-1:2], sizes[longest][-1]]
    return sizes


def _cuts(axes: list[_Axis], batch: int, filter: Sequence[int], multiple: int) -> Iterator[_Cut]:
    """The cuts worth trying, but for those that give too many tiles."""
    weights = math.prod(filter)
    sizes = [_sizes(axis.windows) for axis in axes]
    sizes += [_sizes(filter[0], multiple), _sizes(filter[-1], multiple)]
    *window_sizes, output_sizes, depth_sizes = _thinned(sizes)
    channel_sizes = list(product(output_sizes, depth_sizes))
    for counts in product(*window_sizes):
        places, inputs = batch, batch * filter[-1]
        for axis, count in zip(axes, counts, strict=True):
            parts = _parts(axis.windows, count)
            places *= parts
            inputs *= (axis.windows - parts) * axis.stride + parts * axis.reach
        if places > MOST_TILES:
            continue
        for outputs, depth in channel_sizes:
            groups, steps = _parts(filter[0], outputs), _parts(filter[-1], depth)
            tiles = places * groups * steps
            if tiles > MOST_TILES:
                continue
            # With several steps to a result, both operands change from each tile to the next.
            inputs_again = inputs * (groups if steps > 1 or places > 1 else 1)
            weights_again = weights * (places if steps > 1 or groups > 1 else 1)
            keeping_weights = inputs_again + (weights_again if steps > 1 else weights)
            keeping_inputs = weights_again + (inputs_again if steps > 1 else inputs)
            cost = min(keeping_weights, keeping_inputs) + _COST_OF_A_TILE * tiles
            yield _Cut(cost, counts, outputs, depth, keeping_weights <= keeping_inputs)


def _largest(cut: _Cut, axes: list[_Axis], filter: Sequence[int]) -> Tile:
    """A tile that no real one exceeds along any axis, or in any pad."""
    sizes = [min(axis.spread(n), axis.size) for axis, n in zip(axes, cut.counts, strict=True)]
    befores, afters = [], []
    for axis, count in zip(axes, cut.counts, strict=True):
        # The pads are largest at the ends, where the last piece may be shorter than the others.
        firsts = range(0, axis.windows, count)
        ends = (firsts[0], *firsts[-2:])
        sources = [axis.source(first, min(count, axis.windows - first)) for first in ends]
        befores.append(max(source[2] for source in sources))
        afters.append(max(source[3] for source in sources))
    origin = (0,) * len(filter)
    return Tile(
        Region(origin, (1, *sizes, cut.depth)),
        Region(origin, (cut.outputs, *filter[1:-1], cut.depth)),
        Region(origin, (1, *cut.counts, cut.outputs)),
        pads=(*befores, *afters),
    )


def pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The start and the length of each. An empty axis has one, so that its sums are written."""
    return [(start, min(size, total - start)) for start in range(0, max(total, 1), size)]


def _tiles(cut: _Cut, axes: list[_Axis], batch: int, filter: Sequence[int]) -> Iterator[Tile]:
    windows = [pieces(axis.windows, n) for axis, n in zip(axes, cut.counts, strict=True)]
    places = list(product(range(batch), product(*windows)))
    groups, steps = pieces(filter[0], cut.outputs), pieces(filter[-1], cut.depth)
    pairs = [(place, group) for place in places for group in groups]
    if cut.weights_stay:
        pairs = [(place, group) for group in groups for place in places]
    kernel, corner = tuple(filter[1:-1]), (0,) * len(axes)
    for (image, spans), (output, outputs) in pairs:
        firsts, counts = zip(*spans, strict=True)
        sources = [axis.source(*span) for axis, span in zip(axes, spans, strict=True)]
        starts, lengths, befores, afters = zip(*sources, strict=True)
        for channel, depth in steps:
            yield Tile(
                Region((image, *starts, channel), (1, *lengths, depth)),
                Region((output, *corner, channel), (outputs, *kernel, depth)),
                Region((image, *firsts, output), (1, *counts, outputs)),
                pads=(*befores, *afters),
                is_first=channel == 0,
                is_last=channel == steps[-1][0],
            )
