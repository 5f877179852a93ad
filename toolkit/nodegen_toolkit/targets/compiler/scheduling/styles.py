"""A style is one choice of layouts for the buffers of a layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, Order
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer
from nodegen_toolkit.targets.compiler.scheduling.parts import pads_of, part_of, rank_of

Padder: TypeAlias = Literal["load", "work", "fill", "host", "gather"]
"""What gives a tensor its pads: the copy that loads it, the work that reads it, copies of a
constant beside that load, or the host. With "gather", the host also expands its windows."""
_MOST_EXPANDED = 3


class Windows(NamedTuple):
    """How a tensor's windows are held: the dimensions that are `expanded`, and who pads them.

    An expanded window has a part for each of its variables, so its elements repeat.
    """

    expanded: frozenset[int]
    padder: Padder


class Style(NamedTuple):
    """For each family, an order on the device and one on the host. For each buffer, its windows.

    With no order on the host, tensors stay in their storage, and constants are as on the device.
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
                for order in sorted(
                    blocking.orders(family), key=partial(_changes, blocking, family)
                )
                for on_host in dict.fromkeys([None, order, *blocking.plain_orders(family)])
            ]
            for family in range(flow.families)
        ]
        self._windows = [list(_windows_of(blocking, each)) for each in flow.buffers]
        self._families = [each.family for each in flow.buffers]

    @property
    def first(self) -> Style:
        return Style(tuple(e[0] for e in self._orders), tuple(e[0] for e in self._windows))

    def has(self, style: Style) -> bool:
        choices = *style.orders, *style.windows
        options: list[Sequence[object]] = [*self._orders, *self._windows]
        pairs = zip(choices, options, strict=False)
        return len(choices) == len(options) and all(each in own for each, own in pairs)

    def leave_pads_to_host(self) -> None:
        self._windows = [
            [e for e in each if e.padder in ("host", "gather")] for each in self._windows
        ]

    def neighbours(self) -> Iterator[Callable[[Style], list[Style]]]:
        """Functions that each give a style with every option for one choice."""
        for number, options in enumerate(self._windows):
            yield from [partial(self._with_windows, number)] if len(options) > 1 else ()
        for family, orders in enumerate(self._orders):
            yield from [partial(self._with_orders, family)] if len(orders) > 1 else ()

    def wide_neighbours(self) -> Iterator[Callable[[Style], list[Style]]]:
        """Functions that each choose a buffer's windows and its family's orders together."""

        def both(number: int, style: Style) -> list[Style]:
            styles = self._with_windows(number, style)
            return [e for each in styles for e in self._with_orders(self._families[number], each)]

        return (partial(both, n) for n, options in enumerate(self._windows) if len(options) > 1)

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
                wanted = Windows(now.expanded, "load"), Windows(now.expanded, "fill")
                styles += [each for each in others if each.windows[number] in wanted]
        orders = [(*own[:family], each, *own[family + 1 :]) for each in self._orders[family]]
        return [each._replace(orders=order) for each in styles for order in orders]


def _changes(blocking: Blocking, family: int, order: Order) -> bool:
    """Whether an order differs from that in which a family's tensors lie on the host."""
    for tensor in (e.tensor for e in blocking.flow.buffers if e.tensor and e.family == family):
        parts = filter(None, (part_of(blocking, each) for each in tensor.dimensions))
        ranks = [rank_of(blocking, order, each) for each in parts]
        if ranks != sorted(ranks):
            return True
    return False


def _windows_of(blocking: Blocking, buffer: Buffer) -> Iterator[Windows]:
    dimensions = buffer.tensor.dimensions if buffer.tensor else ()
    parts = {n: part_of(blocking, e) for n, e in enumerate(dimensions) if not e.is_plain}
    overlapping = [n for n, part in parts.items() if sum(factor for _, factor in part) > 1]
    is_outside = any(pads_of(blocking, dimensions[each]) != (0, 0) for each in parts)
    padders: Sequence[Padder] = ("load", "work", "fill", "host") if is_outside else ("host",)
    few = overlapping[-_MOST_EXPANDED:]
    for padder, marks in product(padders, product((False, True), repeat=len(few))):
        expanded = frozenset(each for each, mark in zip(few, marks, strict=True) if mark)
        is_box = all(pads_of(blocking, dimensions[each]) == (0, 0) for each in expanded)
        if is_box or padder not in ("work", "fill"):
            yield Windows(expanded, padder)
    if parts:
        yield Windows(frozenset(parts), "gather")
