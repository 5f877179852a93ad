"""Index arithmetic: the strides of dense and of broadcast tensors, and merged axes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import Shape

Axes: TypeAlias = tuple[tuple[int, int], ...]
"""Sizes and strides, outermost first, that turn a flat index into an offset."""


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def spread(shape: Shape, strides: Shape, whole: Sequence[int]) -> Shape:
    """The strides of a tensor that is broadcast to a larger shape."""
    missing = len(whole) - len(shape)
    axes = zip(shape, strides, whole[missing:], strict=True)
    own = [0 if same(size, 1) or size != full else stride for size, stride, full in axes]
    return (0,) * missing + tuple(own)


def axes_of(shape: Sequence[int], strides: Sequence[int]) -> Axes:
    """The fewest axes that give the same offsets."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if merged and same(merged[-1][1], size * stride):
            merged[-1] = (merged[-1][0] * size, stride)
        elif not same(size, 1):
            merged.append((size, stride))
    return tuple(merged)
