"""Reads the arguments of PyTorch's operators as the members of ops."""

from collections.abc import Sequence
from typing import NamedTuple

_ENDLESS = (1 << 63) - 1
"""How PyTorch says that a slice has no end."""


class Layout(NamedTuple):
    """Where the elements of a tensor lie in its storage."""

    strides: Sequence[int]
    offset: int


def aten_axes(rank: int, dim: int | Sequence[int] | None) -> list[int]:
    """The axes of a reduction, which are all unless some are named."""
    named = [dim] if isinstance(dim, int) else dim or range(rank)
    return [each % rank for each in named]


def aten_pads(rank: int, pad: Sequence[int]) -> list[int]:
    """The pads before each axis and then after each, from pairs that start with the last axis."""
    pairs = [*pad, *[0] * (2 * rank - len(pad))]
    return [*pairs[-2::-2], *pairs[::-2]]


def along_axis(
    rank: int, axis: int, start: int | None, end: int | None, step: int = 1
) -> tuple[slice, ...]:
    """The subscript that slices one axis."""
    is_endless = type(end) is int and end >= _ENDLESS
    return (*[slice(None)] * (axis % rank), slice(start, None if is_endless else end, step))


def for_each_axis(given: Sequence[int], count: int) -> list[int]:
    """One number may stand for those of all axes."""
    return [*given] * count if len(given) == 1 else [*given]
