"""Lays out the buffers of a layer in one style: the tensors on the host, and the device's tiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.layers.layer import Tensor
from nodegen_toolkit.targets.compiler.relaying import Pick, Relaying
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, Order
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer
from nodegen_toolkit.targets.compiler.scheduling.parts import (
    Part,
    extent_of,
    pads_of,
    part_of,
    rank_of,
)
from nodegen_toolkit.targets.compiler.scheduling.styles import Style

_REPEATING_WEIGHT = 10


class Window(NamedTuple):
    """A dimension that a tile may reach out of. The first tile starts at `offset` in its `size`."""

    part: Part
    offset: int
    size: int


class OnHost(NamedTuple):
    """A tensor's layout. A tile's first element lies `start` bytes in, plus those of its place."""

    strides: Mapping[Part, int]
    start: int
    windows: Sequence[Window]
    relaying: Relaying


class Layouts:
    """The parts of each buffer in one style."""

    def __init__(self, blocking: Blocking, style: Style) -> None:
        self.blocking, self.style = blocking, style
        self.windows = dict(zip(blocking.flow.buffers, style.windows, strict=True))
        self.parts: dict[Buffer, tuple[Part, ...]] = {}
        """The parts of the buffers that hold tiles, among which are constants on the host."""
        self.on_host: dict[Buffer, OnHost] = {}
        for buffer in blocking.flow.buffers:
            order, host_order = style.orders[buffer.family]
            if buffer.tensor is not None:
                self.on_host[buffer] = self._tensor(buffer, buffer.tensor, host_order)
            else:
                own = host_order or order if buffer.is_on_host else order
                self.parts[buffer] = tuple(
                    sorted(self._held(buffer), key=lambda e: rank_of(blocking, own, e))
                )

    @cached_property
    def relaid(self) -> int:
        """How many tensors the host must lay out anew. One that it repeats counts more."""
        own = [each.relaying for each in self.on_host.values()]
        return sum(
            _REPEATING_WEIGHT if e.picks or e.spread != e.split else e.is_needed for e in own
        )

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

    def _tensor(self, buffer: Buffer, tensor: Tensor, order: Order | None) -> OnHost:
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
        )
        return OnHost(with_variables(strides), start, windows, relaying)

    def _whole(self, variable: int) -> tuple[Part, int, int]:
        part = ((variable, 1),)
        return part, extent_of(self.blocking, part, self.blocking.counts), 0


def with_variables(strides: dict[Part, int]) -> dict[Part, int]:
    """The strides of some parts, and those of each variable in a window as if it were a part."""
    own = {
        ((variable, 1),): factor * each
        for part, each in strides.items()
        for variable, factor in part
    }
    return strides | own
