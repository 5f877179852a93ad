"""Indexing and scattering.

Each way to scatter has a twin that gathers. Applied to the places of a tensor's elements, that twin
says where to write.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import larger, smaller
from nodegen_runtime.tensor import FLOAT, dtype_max, dtype_min
from nodegen_standard.aten.arguments import Layout
from nodegen_standard.functions import inverse_perm
from nodegen_standard.rewrites.subscripts import subscript

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder

Indices = Sequence[Value | None]
_OWN_ELEMENTS = "a view of just the tensor's own elements"


def _flat(g: GraphBuilder, value: Value) -> Value:
    return g.reshape(value, [value.size])


def _places(g: GraphBuilder, value: Value) -> Value:
    return g.reshape(g.arange(value.size), value.shape)


def _written(g: GraphBuilder, data: Value, places: Value, values: Value, adds: bool) -> Value:
    """`data` with `values` at some `places` among its elements, or added to those."""
    values = _flat(g, g.broadcast(g.convert_to(values, data.dtype), places.shape))
    return g.scatter_data(_flat(g, data), g.reshape(places, [places.size, 1]), values, adds)


def _coordinates(g: GraphBuilder, indices: Indices, result: Any) -> dict[int, Value]:
    """The index of each axis that has one. A mask stands for the places at which it is true."""
    found: list[Value | None] = []
    for each in indices:
        if each is None or each.dtype.name not in ("bool", "uint8"):
            found.append(each and g.convert_to(each, "int64"))
        else:
            require(each.ndim > 0, "a mask with an axis")
            rows = g.nonzero(each, result.new_size())
            found += [subscript(g, rows, axis) for axis in range(each.ndim)]
    return {axis: each for axis, each in enumerate(found) if each}


def _indexed_first(g: GraphBuilder, value: Value, picks: dict[int, Value]) -> tuple[Any, ...]:
    """A tensor with its indexed axes in front, its coordinates, and how to get PyTorch's order.

    The two orders are those of the tensor's axes, and of the axes of what is picked.
    """
    axes = [*picks, *(axis for axis in range(value.ndim) if axis not in picks)]
    shape = functools.reduce(g.add, picks.values()).shape
    columns = [g.reshape(g.broadcast(each, shape), [*shape, 1]) for each in picks.values()]
    # What is picked stays where the indexed axes were, if those are neighbours.
    before = min(picks) if max(picks) - min(picks) < len(picks) else 0
    order = list(range(len(shape) + value.ndim - len(picks)))
    order[: len(shape) + before] = order[len(shape) : len(shape) + before] + order[: len(shape)]
    return g.transpose(value, axes), g.concat(columns, -1), axes, order


def index(g: GraphBuilder, result: Any, self: Value, indices: Indices) -> Value:
    picks = _coordinates(g, indices, result)
    if len(picks) == 1:
        return g.gather(self, *picks.values(), *picks)  # type: ignore[arg-type]
    moved, coordinates, _, order = _indexed_first(g, self, picks)
    return g.transpose(g.gather_nd(moved, coordinates), order)


def index_put(
    g: GraphBuilder, result: Any, self: Value, indices: Indices, values: Value, accumulate: bool
) -> Value:
    values, mask = g.convert_to(values, self.dtype), indices[0]
    if len(indices) == 1 and mask and mask.dtype == np.bool_ and math.prod(values.shape) == 1:
        marks = g.reshape(mask, [*mask.shape, *[1] * (self.ndim - mask.ndim)])
        number = g.reshape(values, [])
        return g.where(marks, g.add(self, number) if accumulate else number, self)
    moved, coordinates, axes, order = _indexed_first(g, self, _coordinates(g, indices, result))
    shape = [*coordinates.shape[:-1], *moved.shape[coordinates.shape[-1] :]]
    values = g.reshape(values, values.shape[max(values.ndim - len(shape), 0) :])
    values = g.transpose(g.broadcast(values, [shape[each] for each in order]), inverse_perm(order))
    return g.transpose(g.scatter_data(moved, coordinates, values, accumulate), inverse_perm(axes))


def put(
    g: GraphBuilder, result: Any, self: Value, index: Value, source: Value, accumulate: bool
) -> Value:
    return _written(g, self, index, g.reshape(source, index.shape), accumulate)


def scatter_reduce(
    g: GraphBuilder,
    result: Any,
    self: Value,
    index: Value,
    src: Value,
    dim: int,
    reduce: str | None,
    include_self: bool,
) -> Value:
    if index.size == 0:
        return self
    places = g.gather_elements(_places(g, self), index, dim)
    values = g.slice(src, [0] * src.ndim, index.shape) if src.ndim else src
    if not include_self:
        start = {"amax": dtype_min, "amin": dtype_max}.get(reduce or "")
        number = start(self.dtype) if start else int(reduce == "prod")
        number = math.copysign(math.inf, number) if start and self.dtype in FLOAT else number
        self = _written(g, self, places, g.scalar(number, self.dtype), False)
    if reduce in (None, "sum", "mean"):
        written = _written(g, self, places, values, reduce is not None)
        if reduce != "mean":
            return written
        ones = g.splat(self.shape, int(include_self), self.dtype)
        counts = g.maximum(_written(g, ones, places, g.scalar(1, self.dtype), True), 1)
        whole = written if self.dtype in FLOAT else g.sub(written, g.remainder(written, counts))
        return g.div(whole, counts)
    updates = _flat(g, g.broadcast(values, places.shape))
    return g.index_reduce(_flat(g, self), _flat(g, places), updates, reduce)  # type: ignore[arg-type]


def scatter(
    g: GraphBuilder,
    result: Any,
    self: Value,
    index: Value,
    src: Value | None,
    value: Value,
    dim: int,
    reduce: str | None,
) -> Value:
    how = reduce and {"add": "sum", "multiply": "prod"}[reduce]
    written = src or g.reshape(g.convert_to(value, self.dtype), [])
    return scatter_reduce(g, result, self, index, written, dim, how, True)


def scatter_add(
    g: GraphBuilder, result: Any, self: Value, index: Value, src: Value, dim: int
) -> Value:
    return scatter_reduce(g, result, self, index, src, dim, "sum", True)


def index_reduce(
    g: GraphBuilder,
    result: Any,
    self: Value,
    index: Value,
    source: Value,
    dim: int,
    reduce: str,
    include_self: bool,
) -> Value:
    column = g.reshape(index, [index.size, *[1] * (self.ndim - 1 - dim % self.ndim)])
    places = g.broadcast(column, source.shape)
    return scatter_reduce(g, result, self, places, source, dim, reduce, include_self)


def diagonal(g: GraphBuilder, result: Any, self: Value, offset: int, dim1: int, dim2: int) -> Value:
    axes = [dim1 % self.ndim, dim2 % self.ndim]
    moved = g.transpose(self, [*(each for each in range(self.ndim) if each not in axes), *axes])
    part = subscript(g, moved, np.s_[..., max(-offset, 0) :, max(offset, 0) :])
    *batch, rows, columns = part.shape
    steps = g.mul(g.arange(smaller(rows, columns)), columns + 1)
    return g.gather(g.reshape(part, [*batch, rows * columns]), steps, -1)


def diagonal_scatter(
    g: GraphBuilder, result: Any, self: Value, src: Value, offset: int, dim1: int, dim2: int
) -> Value:
    return _written(g, self, diagonal(g, result, _places(g, self), offset, dim1, dim2), src, False)


def slice_scatter(
    g: GraphBuilder,
    result: Any,
    self: Value,
    src: Value,
    dim: int,
    start: int | None,
    end: int | None,
    step: int,
) -> Value:
    starts, steps, length = [0] * self.ndim, [1] * self.ndim, self.shape[dim]
    if start is not None:
        starts[dim] = larger(start + length, 0) if start < 0 else smaller(start, length)
    steps[dim] = step
    return g.insert_tensor(self, g.convert_to(src, self.dtype), starts, steps=steps)


def select_scatter(
    g: GraphBuilder, result: Any, self: Value, src: Value, dim: int, index: int
) -> Value:
    at = dim % self.ndim
    part = g.reshape(src, [*self.shape[:at], 1, *self.shape[at + 1 :]])
    return slice_scatter(g, result, self, part, dim, index, None, 1)


def _is_row_major(shape: Sequence[int], layout: Layout) -> bool:
    pairs = enumerate(zip(shape, layout.strides, strict=True))
    return all(same(n, 1) or stride == math.prod(shape[i + 1 :]) for i, (n, stride) in pairs)


def _strided_places(
    g: GraphBuilder, self: Value, own: Layout, size: Sequence[int], wanted: Layout
) -> Value:
    """For each element of a view of a tensor's storage, which element of the tensor it is."""

    if _is_row_major(self.shape, own):
        places, last = g.scalar(wanted.offset - own.offset, "int64"), wanted.offset - own.offset
        for length, stride in zip(size, wanted.strides, strict=True):
            places = g.add(g.reshape(places, [*places.shape, 1]), g.mul(g.arange(length), stride))
            last += (length - 1) * stride
        require(own.offset <= wanted.offset and last < self.size, _OWN_ELEMENTS)
        return places

    def addresses(shape: Sequence[int], layout: Layout) -> Any:
        grids = np.indices([int(each) for each in shape], sparse=True)
        steps = [grid * int(each) for grid, each in zip(grids, layout.strides, strict=True)]
        return sum(steps, np.array(int(layout.offset)))

    held, read = addresses(self.shape, own).ravel(), addresses(size, wanted)
    order = held.argsort(kind="stable")
    places = order[np.minimum(held[order].searchsorted(read), held.size - 1)]
    require(np.array_equal(held[places], read), _OWN_ELEMENTS)
    return g.constant("places", places)


def as_strided(
    g: GraphBuilder,
    result: Any,
    self: Value,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None,
    self_layout: Layout,
) -> Value:
    wanted = Layout(stride, self_layout.offset if storage_offset is None else storage_offset)
    is_all = same((wanted.offset, math.prod(size)), (self_layout.offset, self.size))
    if is_all and _is_row_major(self.shape, self_layout) and _is_row_major(size, wanted):
        return g.reshape(self, size)
    return g.gather(_flat(g, self), _strided_places(g, self, self_layout, size, wanted))


def as_strided_scatter(
    g: GraphBuilder,
    result: Any,
    self: Value,
    src: Value,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None,
    self_layout: Layout,
) -> Value:
    places = as_strided(g, result, _places(g, self), size, stride, storage_offset, self_layout)
    return _written(g, self, places, src, False)
