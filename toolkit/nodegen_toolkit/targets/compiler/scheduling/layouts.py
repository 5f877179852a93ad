"""Lays out the buffers of a layer: the tensors on the host, and the tiles on the device.

A layout is a list of *parts*, outermost first. A part is one variable, or a window, whose index
is a sum of variables. A window that is *expanded* has a part for each variable instead, so its
elements repeat.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.layers.layer import Dimension
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, Order
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer

Part: TypeAlias = tuple[tuple[int, int], ...]
"""Variables, each with its factor."""
Padder: TypeAlias = Literal["load", "work", "host"]
"""What gives a tensor its pads: the copy from the host, the work that reads it, or the host."""
_MOST_EXPANDED = 3


class Windows(NamedTuple):
    """How a tensor's windows are held: the dimensions that are `expanded`, and who pads them."""

    expanded: frozenset[int]
    padder: Padder


class Style(NamedTuple):
    """For each family, an order on the device and one on the host. For each buffer, its windows.

    With no order on the host, tensors stay as they are, and constants are as on the device.
    """

    orders: tuple[tuple[Order, Order | None], ...]
    windows: tuple[Windows, ...]


class Styles:
    """The styles of a blocking, as choices that can be made one by one."""

    def __init__(self, blocking: Blocking) -> None:
        flow = blocking.flow
        self._orders = [
            [
                (order, on_host)
                for order in blocking.orders(family)
                for on_host in dict.fromkeys([None, order, *blocking.plain_orders(family)])
            ]
            for family in range(flow.families)
        ]
        self._windows = [list(_windows_of(blocking, each)) for each in flow.buffers]
        self._families = [each.family for each in flow.buffers]

    @property
    def first(self) -> Style:
        return Style(tuple(e[0] for e in self._orders), tuple(e[0] for e in self._windows))

    def leave_pads_to_host(self) -> None:
        self._windows = [[e for e in each if e.padder == "host"] for each in self._windows]

    def neighbours(self) -> Iterator[Callable[[Style], list[Style]]]:
        """Functions that each give a style with every option for one choice."""
        for number, options in enumerate(self._windows):
            yield from [partial(self._with_windows, number)] if len(options) > 1 else ()
        for family, orders in enumerate(self._orders):
            yield from [partial(self._with_orders, family)] if len(orders) > 1 else ()

    def _with_windows(self, number: int, style: Style) -> list[Style]:
        own = style.windows
        return [
            style._replace(windows=(*own[:number], e, *own[number + 1 :]))
            for e in self._windows[number]
        ]

    def _with_orders(self, family: int, style: Style) -> list[Style]:
        """In another order, the device may be able to add the pads that the host adds now."""
        styles, own = [style], style.orders
        for number, now in enumerate(style.windows):
            if now.padder == "host" and self._families[number] == family:
                others = self._with_windows(number, style)
                styles += [e for e in others if e.windows[number] == Windows(now.expanded, "load")]
        orders = [(*own[:family], each, *own[family + 1 :]) for each in self._orders[family]]
        return [each._replace(orders=order) for each in styles for order in orders]


def _windows_of(blocking: Blocking, buffer: Buffer) -> Iterator[Windows]:
    dimensions = buffer.tensor.dimensions if buffer.tensor else ()
    parts = {n: part_of(blocking, e) for n, e in enumerate(dimensions) if not e.is_plain}
    overlapping = [n for n, part in parts.items() if sum(factor for _, factor in part) > 1]
    is_outside = any(_pads_of(blocking, dimensions[each]) != (0, 0) for each in parts)
    padders: Sequence[Padder] = ("load", "work", "host") if is_outside else ("host",)
    few = overlapping[-_MOST_EXPANDED:]
    for padder, marks in product(padders, product((False, True), repeat=len(few))):
        expanded = frozenset(each for each, mark in zip(few, marks, strict=True) if mark)
        if padder != "work" or all(_pads_of(blocking, dimensions[e]) == (0, 0) for e in expanded):
            yield Windows(expanded, padder)


def part_of(blocking: Blocking, dimension: Dimension) -> Part:
    """The variables of a dimension's index."""
    return tuple(
        (variable, factor * scale)
        for axis, factor in dimension.factors
        for variable, scale, extent in (
            (axis, blocking.blocks[axis], blocking.counts[axis]),
            (~axis, 1, blocking.blocks[axis]),
        )
        if extent > 1
    )


def extent_of(blocking: Blocking, part: Part, sizes: Sequence[int]) -> int:
    """How many elements a part has in a tile with these `sizes`, which count blocks."""
    reach = 1
    for variable, factor in part:
        reach += factor * ((sizes[variable] if variable >= 0 else blocking.blocks[~variable]) - 1)
    return reach


def _pads_of(blocking: Blocking, dimension: Dimension) -> tuple[int, int]:
    """How far the whole layer reads before and after a dimension."""
    reach = extent_of(blocking, part_of(blocking, dimension), blocking.counts)
    return max(-dimension.offset, 0), max(dimension.offset + reach - dimension.size, 0)


class Relaying(NamedTuple):
    """What the host does to a tensor, or undoes for a result.

    It sees it in `shape`, adds `pads`, sees that in the shape `split`, broadcasts that to `spread`,
    and transposes it by `permutation`.
    """

    shape: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    fill: float
    split: tuple[int, ...]
    spread: tuple[int, ...]
    permutation: tuple[int, ...]

    @property
    def is_transposed(self) -> bool:
        wide = [each for each in self.permutation if self.spread[each] > 1]
        return wide != sorted(wide)

    @property
    def is_needed(self) -> bool:
        return self.is_transposed or math.prod(self.spread) != math.prod(self.shape)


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
                self.on_host[buffer] = self._tensor(buffer, buffer.tensor.dimensions, host_order)
            else:
                own = host_order or order if buffer.is_on_host else order
                self.parts[buffer] = tuple(
                    sorted(self._held(buffer), key=lambda e: self._rank(own, e))
                )

    @cached_property
    def relaid(self) -> int:
        """How many tensors the host must lay out anew."""
        return sum(each.relaying.is_needed for each in self.on_host.values())

    def _rank(self, order: Order, part: Part) -> int:
        """Where a part stands. A window stands where the variable does that slides it."""
        axes = self.blocking.layer.axes
        variable = min(
            (each for each, _ in part),
            key=lambda e: (axes[max(e, ~e)].is_reduced, e < 0),
            default=None,
        )
        return -1 if variable is None else order.index(variable)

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

    def _tensor(
        self, buffer: Buffer, dimensions: Sequence[Dimension], order: Order | None
    ) -> OnHost:
        blocking, is_padded = self.blocking, self.windows[buffer].padder == "host"
        pads, windows, offsets = [], [], []
        parts: list[Part] = []
        split: list[int] = []
        for each in dimensions:
            part, around = part_of(blocking, each), _pads_of(blocking, each)
            pads.append(around if is_padded or each.is_plain else (0, 0))
            own = [((variable, 1),) for variable, _ in part] if each.is_plain else [part]
            parts += own
            if each.is_plain:
                split += [extent_of(blocking, e, blocking.counts) for e in own]
                offsets += [0] * len(own)
            else:
                split.append(each.size + sum(pads[-1]))
                offsets.append(each.offset + pads[-1][0])
                windows += [Window(part, each.offset, each.size)] if pads[-1] != around else []
        present = {variable for part in parts for variable, _ in part}
        more = [
            ((each, 1),)
            for each in sorted(blocking.variables[buffer] - present, key=lambda e: e < 0)
        ]
        spread = [*split, *(extent_of(blocking, each, blocking.counts) for each in more)]
        parts += more
        permutation = sorted(
            range(len(parts)), key=lambda n: self._rank(order, parts[n]) if order else n
        )
        strides, stride = [0] * len(parts), buffer.place.dtype.itemsize
        for number in reversed(permutation):
            strides[number], stride = stride, stride * spread[number]
        shape, fill = tuple(each.size for each in dimensions), blocking.fills[buffer]
        relaying = Relaying(
            shape, tuple(pads), fill, (*split, *[1] * len(more)), tuple(spread), tuple(permutation)
        )
        start = sum(offset * each for offset, each in zip(offsets, strides, strict=False))
        return OnHost(
            with_variables(dict(zip(parts, strides, strict=True))), start, windows, relaying
        )


def with_variables(strides: dict[Part, int]) -> dict[Part, int]:
    """The strides of some parts, and those of each variable in a window as if it were a part."""
    own = {
        ((variable, 1),): factor * each
        for part, each in strides.items()
        for variable, factor in part
    }
    return strides | own
