"""Lays out the buffers of a layer in one style: the whole tensors, and the device's tiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.layers.layer import Tensor, axes_in, steps_of
from nodegen_toolkit.targets.compiler.relaying import Pick, Relaying
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, Order, axis_of
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer
from nodegen_toolkit.targets.compiler.scheduling.parts import (
    Part,
    extent_of,
    pads_of,
    part_of,
    rank_of,
)
from nodegen_toolkit.targets.compiler.scheduling.styles import Style
from nodegen_toolkit.targets.compiler.storage import Digit, Storage


class Window(NamedTuple):
    """A dimension that a tile may reach out of. The first tile starts at `offset` in its `size`."""

    part: Part
    offset: int
    size: int


class Whole(NamedTuple):
    """A tensor's layout. A tile's first element lies `start` bytes in, plus those of its place.

    `relaying` makes it from the host's own layout. Another layer can leave or find it like this if
    it has a `storage`, which it has unless elements are repeated or its pads must hold something.
    """

    strides: Mapping[Part, int]
    start: int
    windows: Sequence[Window]
    relaying: Relaying
    storage: Storage | None


class Layouts:
    """The parts of each buffer in one style. `known` keeps them for the blocking's other styles."""

    def __init__(self, blocking: Blocking, style: Style, known: dict[object, Any]) -> None:
        self.blocking, self.style = blocking, style
        self.windows = dict(zip(blocking.flow.buffers, style.windows, strict=True))
        self.parts: dict[Buffer, tuple[Part, ...]] = {}
        """The parts of the buffers that hold tiles, among which are constants on the host."""
        self.wholes: dict[Buffer, Whole] = {}
        for buffer in blocking.flow.buffers:
            order, host_order = style.orders[buffer.family]
            windows = self.windows[buffer.original or buffer]
            if buffer.tensor is not None:
                if (key := (buffer, host_order, windows)) not in known:
                    known[key] = self._whole_of(buffer, buffer.tensor, host_order)
                self.wholes[buffer] = known[key]
            else:
                own = host_order or order if buffer.is_on_host else order
                if (key := (buffer, own, windows)) not in known:
                    rank = partial(rank_of, blocking, own)
                    known[key] = tuple(sorted(self._held(buffer), key=rank))
                self.parts[buffer] = known[key]

    def _whole_of(self, buffer: Buffer, tensor: Tensor, order: Order | None) -> Whole:
        storage = self.blocking.storages.get(buffer)
        is_kept = storage is not None and (order is None or not buffer.is_on_host)
        kept = self._kept(buffer, tensor, storage) if storage and is_kept else None
        return kept or self._relaid(buffer, tensor, order)

    @cached_property
    def relaid(self) -> list[Buffer]:
        """The tensors that do not lie as the layer needs them, so that the host lays them out."""
        storages = self.blocking.storages
        return [
            buffer
            for buffer, own in self.wholes.items()
            if own.storage is None or own.storage != storages.get(buffer, own.storage)
        ]

    @cached_property
    def unlike_host(self) -> int:
        """How many tensors the layer wants in another layout than the host's, of its own choice."""
        storages = self.blocking.storages
        own = [e for buffer, e in self.wholes.items() if e.storage != storages.get(buffer, ())]
        return sum(each.relaying.is_needed for each in own)

    def _held(self, buffer: Buffer) -> list[Part]:
        original, windows = buffer.original, list[Part]()
        if original is not None and original.tensor is not None:
            for number, each in enumerate(original.tensor.dimensions):
                if not each.is_plain and number not in self.windows[original].expanded:
                    windows += filter(None, [part_of(self.blocking, each)])
        inside = {variable for part in windows for variable, _ in part}
        return [
            *windows,
            *(((each, 1),) for each in sorted(self.blocking.variables[buffer] - inside)),
        ]

    def _kept(self, buffer: Buffer, tensor: Tensor, storage: Storage) -> Whole | None:
        """The layout of a tensor that stays in its storage, if the layer can step through that."""
        blocking, size = self.blocking, buffer.place.dtype.itemsize
        if not self._may_be_shared(buffer, tensor):
            return None
        strides, start, windows = {}, storage.start * size, []
        for each, step in zip(tensor.dimensions, steps_of(tensor.dimensions), strict=True):
            part = part_of(blocking, each)
            loops = [(part, step, each.size)]
            if each.is_plain:
                loops = [(((e, 1),), step * factor, self._whole(e)[1]) for e, factor in part]
            elif pads_of(blocking, each) != (0, 0):
                windows.append(Window(part, each.offset, each.size))
            for own, own_step, extent in loops:
                stride = storage.stride_of(own_step, extent, step * each.size) if extent > 1 else 0
                if stride is None:
                    return None
                strides[own], start = stride * size, start + stride * size * each.offset
        relaying = storage.relaying(blocking.fills[buffer])
        return Whole(with_variables(strides), start, windows, relaying, storage)

    def _may_be_shared(self, buffer: Buffer, tensor: Tensor) -> bool:
        """Whether the layer needs each element of a tensor once, and nothing in any pads."""
        blocking, padder = self.blocking, self.windows[buffer].padder
        padded = [each for each in tensor.dimensions if pads_of(blocking, each) != (0, 0)]
        has_host_pads = padder == "host" and not all(each.is_plain for each in padded)
        if tensor.prelude or padder == "gather" or has_host_pads:
            return False
        summed = axes_in(each for each in padded if each.is_plain) & blocking.layer.reduced
        is_repeated = not tensor.axes.issuperset(map(axis_of, blocking.variables[buffer]))
        return not is_repeated and (blocking.ignores_pads or not summed)

    def _relaid(self, buffer: Buffer, tensor: Tensor, order: Order | None) -> Whole:
        blocking, padder = self.blocking, self.windows[buffer].padder
        pads, picks, windows = [], [], []
        # Each part has an extent, and the index at which the first tile starts.
        parts: list[tuple[Part, int, int]] = []
        for number, each in enumerate(tensor.dimensions):
            part, around = part_of(blocking, each), pads_of(blocking, each)
            pads.append(around if each.is_plain or padder in ("host", "gather") else (0, 0))
            first = each.offset + pads[-1][0]
            if each.is_plain or padder == "gather":
                parts += [self._whole(variable) for variable, _ in part]
                steps = tuple((self._whole(variable)[1], factor) for variable, factor in part)
                picks += [] if each.is_plain else [Pick(number, first, steps)]
            else:
                parts.append((part, each.size + sum(pads[-1]), first))
                windows += [Window(part, each.offset, each.size)] if pads[-1] != around else []
        absent = blocking.variables[buffer] - {e for part, _, _ in parts for e, _ in part}
        split = (*(extent for _, extent, _ in parts), *[1] * len(absent))
        parts += map(self._whole, sorted(absent, key=lambda variable: variable < 0))
        permutation = sorted(
            range(len(parts)), key=lambda n: rank_of(blocking, order, parts[n][0]) if order else n
        )
        strides, stride, start = {}, buffer.place.dtype.itemsize, 0
        for part, extent, first in (parts[number] for number in reversed(permutation)):
            strides[part], stride, start = stride, stride * extent, start + stride * first
        relaying = Relaying(
            tuple(each.size for each in tensor.dimensions),
            tuple(pads),
            blocking.fills[buffer],
            tuple(picks),
            split,
            tuple(extent for _, extent, _ in parts),
            tuple(permutation),
            tensor.prelude and tensor.prelude._replace(fill=blocking.fills[buffer]),
        )
        storage = None
        if self._may_be_shared(buffer, tensor):
            storage = Storage.of(self._digits(tensor, strides, buffer.place.dtype.itemsize))
        return Whole(with_variables(strides), start, windows, relaying, storage)

    def _digits(self, tensor: Tensor, strides: Mapping[Part, int], size: int) -> Iterator[Digit]:
        step = 1
        for each in reversed(tensor.dimensions):
            part, end = part_of(self.blocking, each), step * each.size
            if not each.is_plain:
                yield Digit(step, end, each.size, strides[part] // size)
            for variable, factor in reversed(part) if each.is_plain else ():
                own, extent, _ = self._whole(variable)
                last = min(step * factor * extent, end)
                yield Digit(step * factor, last, extent, strides[own] // size)
            step = end

    def _whole(self, variable: int) -> tuple[Part, int, int]:
        part = ((variable, 1),)
        return part, extent_of(self.blocking, part, self.blocking.counts), 0


def with_variables(strides: dict[Part, int]) -> dict[Part, int]:
    """The strides of some parts, and those of each variable in a window as if it were a part."""
    found = dict(strides)
    for part, stride in strides.items():
        if len(part) != 1 or part[0][1] != 1:
            found.update({((variable, 1),): factor * stride for variable, factor in part})
    return found
