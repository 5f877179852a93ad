"""Plans the kernels that only move elements."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from nodegen_c_reference.fused import Strided
from nodegen_ops import ExtractTensorInst, InsertTensorInst, LookupInst, TransposeInst
from nodegen_runtime import Buffer, Instruction
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import DType
from nodegen_toolkit.c_backend.formulas.expressions import ctype
from nodegen_toolkit.c_backend.planners import elements
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target, parts, takes_varying_sizes
from nodegen_toolkit.c_backend.planners.strides import dense_strides

_PIECE = 1 << 15
"""A long run is shared out in pieces of this many bytes."""
_BLOCK_SIDE = 64
_MOST_LANES = 16
"""A square tile takes as many registers as a vector has lanes."""
_SHORT_AXIS = 16


class _Axis(NamedTuple):
    size: int
    to_stride: int
    from_stride: int


class _Tile(NamedTuple):
    """A matrix that is transposed in an even number of vectors.

    Interleaving its two halves log2(height) times transposes it, whatever its width. If only the
    width is a power of two, the opposite shuffle does so in log2(width) rounds.
    """

    height: int
    width: int
    lanes: int
    zips: bool

    @property
    def rounds(self) -> int:
        return (self.height if self.zips else self.width).bit_length() - 1

    @property
    def shuffles(self) -> list[list[int]]:
        """The lanes of two vectors that go into each of two new ones."""
        lanes = range(self.lanes)
        if not self.zips:
            return [[2 * lane + start for lane in lanes] for start in (0, 1)]
        starts = (0, self.lanes // 2)
        return [[start + lane // 2 + lane % 2 * self.lanes for lane in lanes] for start in starts]


@takes_varying_sizes
def transpose(inst: TransposeInst, target: Target) -> Kernel | None:
    strides = dense_strides(inst.src.shape)
    source = Strided(0, inst.dest.shape, tuple(strides[axis] for axis in inst.perm))
    return _copy(_whole(inst.dest), source, inst.dest.dtype, target)


@takes_varying_sizes
def extract(inst: ExtractTensorInst, target: Target) -> Kernel | None:
    return _copy(_whole(inst.dest), _box(inst, inst.src, inst.dest), inst.dest.dtype, target)


@takes_varying_sizes
def insert(inst: InsertTensorInst, target: Target) -> Kernel | None:
    to, source = _box(inst, inst.dest, inst.src), _whole(inst.src)
    if inst.count > 1:
        shape, apart = (inst.count, *to.shape), to.shape[inst.axis] * to.strides[inst.axis]
        to = Strided(to.start, shape, (apart, *to.strides))
        source = Strided(0, shape, (0, *source.strides))
    return _copy(to, source, inst.dest.dtype, target)


@takes_varying_sizes
def copy(inst: Instruction, target: Target) -> Kernel | None:
    dest, src = inst.operands
    return _copy(_whole(dest), _whole(src), dest.dtype, target)


@takes_varying_sizes
def nothing(inst: Instruction, target: Target) -> str:
    """The empty kernel of an instruction that leaves its result as it is."""
    return ""


def _whole(buffer: Buffer) -> Strided:
    return Strided(0, buffer.shape, dense_strides(buffer.shape))


def _box(inst: ExtractTensorInst | InsertTensorInst, big: Buffer, small: Buffer) -> Strided:
    """The view of the part of `big` that the instruction reads or writes."""
    strides = dense_strides(big.shape)
    moves = tuple(map(operator.mul, strides, inst.steps or [1] * big.ndim))
    return Strided(sum(map(operator.mul, strides, inst.starts)), small.shape, moves)


def _copy(to: Strided, source: Strided, dtype: DType, target: Target) -> Kernel:
    """Copy runs of bytes, or transpose matrices, between two views of one shape."""
    axes: list[_Axis] = []
    for size, to_stride, from_stride in zip(to.shape, to.strides, source.strides, strict=True):
        if axes and same(axes[-1][1:], (size * to_stride, size * from_stride)):
            axes[-1] = _Axis(axes[-1].size * size, to_stride, from_stride)
        elif not same(size, 1):
            axes.append(_Axis(size, to_stride, from_stride))
    item = dtype.itemsize
    columns = next((axis for axis in axes[:-1] if same(axis.from_stride, 1)), None)
    if columns is not None and same(axes[-1].to_stride, 1) and not target.is_plain:
        rows = axes.pop()
        axes = [axis for axis in axes if axis is not columns]
        template, variables = "transpose", _matrices(rows, columns, item, target)
    else:
        run = item * (axes.pop().size if axes and same(axes[-1][1:], (1, 1)) else 1)
        template, variables = "copy", {"run": run, "piece": _PIECE, "pieces": parts(run, _PIECE)}
    count = math.prod(axis.size for axis in axes)
    variables |= {
        "item": item,
        "to": to.start,
        "source": source.start,
        "count": count,
        "targets": tuple((axis.size, axis.to_stride) for axis in axes),
        "sources": tuple((axis.size, axis.from_stride) for axis in axes),
        "tasks": target.tasks(count * variables["pieces"], math.prod(to.shape) * item // 4),
    }
    return Kernel(template, variables)


def _matrices(rows: _Axis, columns: _Axis, item: int, target: Target) -> dict[str, Any]:
    """The variables of transpose.c.j2. A piece is a block of tiles for the first-level cache."""
    tile = _tile(rows, columns, 4 * target.lanes // item)
    width = tile.width * parts(min(example_of(columns.size) or 1, _BLOCK_SIDE), tile.width)
    height = tile.height * parts(_BLOCK_SIDE**2 // width, tile.height)
    if example_of(rows.size) < height:
        width *= height // max(example_of(rows.size), 1)
    down, across = parts(rows.size, height), parts(columns.size, width)
    return {
        "type": ctype(np.dtype(f"u{item}")),
        "tile": tile,
        "rows": rows.size,
        "columns": columns.size,
        "from_stride": rows.from_stride,
        "to_stride": columns.to_stride,
        "height": height,
        "width": width,
        "down": down,
        "across": across,
        "pieces": down * across,
    }


def _tile(rows: _Axis, columns: _Axis, most_lanes: int) -> _Tile:
    """A tile spans a short axis whose lines follow each other with no gap. Any other is square."""

    def lanes_within(size: int) -> int:
        return min(most_lanes, 1 << max(size.bit_length() - 1, 1))

    height, width = example_of(rows.size), example_of(columns.size)
    if width <= min(height, _SHORT_AXIS) and same((width, width), (columns.size, rows.from_stride)):
        # An odd width takes twice the rows, so that the tile has an even number of vectors.
        times = 2 if width % 2 else 1
        lanes = lanes_within(height // times)
        return _Tile(lanes * times, width, lanes, zips=True)
    if height <= min(width, _SHORT_AXIS) and same((height, height), (rows.size, columns.to_stride)):
        times = 2 if height % 2 else 1
        lanes = lanes_within(width // times)
        return _Tile(height, lanes * times, lanes, zips=False)
    lanes = lanes_within(min(height, width, _MOST_LANES))
    return _Tile(lanes, lanes, lanes, zips=True)


@takes_varying_sizes
def lookup(inst: LookupInst, target: Target) -> Kernel | None:
    """A table of bytes fits into registers and has its own kernel. Others use the formula."""
    if inst.table.dtype.itemsize > 1 or target.is_plain:
        return elements.kernel(inst, target)
    count, sign_bit = inst.input.size, 128 if inst.input.dtype.kind == "i" else 0
    tasks = target.tasks(count, count // 4)
    return Kernel("lookup", {"count": count, "sign_bit": sign_bit, "tasks": tasks})
