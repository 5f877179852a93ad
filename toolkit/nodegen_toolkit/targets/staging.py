"""Moves tiles to and from a device's memory: strided transfers, and buffers that take turns."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple, TypeVar

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.opsets.builders import BaseIRBuilder
from nodegen_runtime.tensor import Array, DTypeLike, Shape
from nodegen_toolkit.targets.tiling import Region

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


class StridedPart(NamedTuple):
    """A region as a DMA unit sees it. `buffer` reaches from its first byte to its last.

    The last of `counts` is a run of bytes. Each other count has its step in `strides`, in bytes.
    """

    buffer: rt.Buffer
    counts: Shape
    strides: Shape


def strided_part(
    builder: BaseIRBuilder, tensor: rt.Buffer, region: Region, levels: int = 2
) -> StridedPart:
    """Describe `region` of `tensor` for a DMA unit that has `levels` nested loops.

    It returns a named tuple. Its `buffer` is a view, made with `builder`, from the region's first
    byte to its last. Its `counts` has the length of each loop, of which the last is a run of bytes,
    and its `strides` has the step in bytes of each other loop. A region that needs more loops
    raises `CompileError`.
    """
    if not _lies_in(region, tensor.shape):
        raise rt.CompileError(f"{region} does not lie in {tensor!r}")
    if region.size == 0:
        nothing = builder.create_tensor_view(tensor, rt.TensorType(tensor.dtype, [0]))
        return StridedPart(nothing, (*[1] * (levels - 1), 0), (0,) * (levels - 1))
    # Going outwards, an axis extends the outermost loop if it leaves no gap, or else adds a loop.
    step = itemsize = tensor.dtype.itemsize
    offset, counts, strides = 0, [itemsize], [1]
    for axis in reversed(range(tensor.ndim)):
        offset += region.start[axis] * step
        if step == counts[0] * strides[0]:
            counts[0] *= region.shape[axis]
        elif region.shape[axis] > 1:
            counts, strides = [region.shape[axis], *counts], [step, *strides]
        step *= tensor.shape[axis]
    spare = levels - len(counts)
    if spare < 0:
        raise rt.CompileError(f"{region} of {tensor!r} needs {len(counts)} loops, not {levels}")
    span = 1 + sum((count - 1) * stride for count, stride in zip(counts, strides, strict=True))
    view = builder.create_tensor_view(
        tensor, rt.TensorType(tensor.dtype, [span // itemsize]), offset
    )
    return StridedPart(view, (*[1] * spare, *counts), (*[0] * spare, *strides[:-1]))


def _lies_in(region: Region, shape: Shape) -> bool:
    if not len(region.start) == len(region.shape) == len(shape):
        return False
    axes = zip(region.start, region.shape, shape, strict=True)
    return all(0 <= start <= start + size <= end for start, size, end in axes)


def strided_bytes(array: Array, counts: Sequence[int], strides: Sequence[int] = ()) -> Array:
    """A view of the bytes of `array` in the shape `counts`, for the kernel of a DMA unit.

    `counts` and `strides` are those of `strided_part`. Without `strides`, the bytes are packed.
    """
    raw = array.reshape(-1).view(np.uint8)
    if not strides or 0 in counts:
        return raw.reshape(counts)
    # Unlike `as_strided`, this refuses to reach past the operand.
    return np.ndarray(counts, np.uint8, raw, 0, (*strides, 1))


class Slots:
    """Buffers that tiles take in turn. With two, one can be loaded while the other is in use.

    It allocates `count` buffers in `memory` with `builder`. Each has `size` elements of `dtype`,
    and is named after `name`.
    """

    def __init__(
        self,
        builder: BaseIRBuilder,
        name: str,
        dtype: DTypeLike,
        size: int,
        memory: str,
        count: int,
    ) -> None:
        if count < 1:
            raise rt.CompileError(f"the slots {name!r} need a count of 1 or more, found {count}")
        self._builder, self._name = builder, name
        type = rt.TensorType(dtype, [size])
        self._turns = cycle(
            [builder.create_alloc_activation(name, type, memory) for _ in range(count)]
        )

    def take(self, shape: Sequence[int]) -> rt.Buffer:
        """Return a view of the start of the next buffer, in `shape`."""
        slot = next(self._turns)
        type = rt.TensorType(slot.dtype, shape)
        if type.size > slot.size:
            room = f"the slots {self._name!r}, which have {slot.size} elements each"
            raise rt.CompileError(f"{type} does not fit in {room}")
        return self._builder.create_tensor_view(slot, type)


def prefetched(
    items: Iterable[Item], load: Callable[[Item], Loaded], ahead: int = 1
) -> Iterator[tuple[Item, Loaded]]:
    """Yield each of `items` with what `load` returned for it.

    `load` has by then been called for `ahead` more items, so their loads are emitted before the
    work on this one. That takes `ahead + 1` slots.
    """
    waiting: deque[tuple[Item, Loaded]] = deque()
    for item in items:
        waiting.append((item, load(item)))
        if len(waiting) > ahead:
            yield waiting.popleft()
    yield from waiting
