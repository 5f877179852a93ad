"""Serves specs/shape.yaml."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.signature import broadcast_shapes, require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Size
from nodegen_runtime.tensor import Array, DType, Shape, number_as

if TYPE_CHECKING:
    import nodegen_ops as ops


T = TypeVar("T")


def axis_index(axis: int, rank: int) -> int:
    """An `axis` of a tensor of some `rank`, counted from the front.

    A negative `axis` counts from the back. Raises GraphError if it is out of range.
    """
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def reshaped(given: Shape, shape: Sequence[int]) -> Shape:
    """The new `shape` for a tensor of the shape `given`, with any -1 replaced by what is left.

    Raises GraphError if the numbers of elements differ.
    """
    require(all(dim >= -1 for dim in shape) and shape.count(-1) <= 1, "at most one -1 in shape")
    size, known = math.prod(given), math.prod(dim for dim in shape if dim != -1)
    result = tuple(size // known if dim == -1 and known else dim for dim in shape)
    require(-1 not in result and math.prod(result) == size, f"a shape of {size} elements")
    return result


def lifted(shape: Shape, rank: int) -> Shape:
    """The `shape` with ones in front, as it broadcasts against a tensor of that `rank`."""
    return (1,) * (rank - len(shape)) + shape


def permuted(items: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    """The `items` in the order of `perm`, as a transpose reorders the sizes of a shape."""
    return tuple(items[axis] for axis in perm)


def inverse_perm(perm: Sequence[int]) -> Shape:
    """The permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moves_no_data(shape: Shape, perm: Sequence[int]) -> bool:
    """Whether transposing a tensor of `shape` by `perm` leaves its elements in their order.

    That is so if only axes of size 1 move.
    """
    moved = [axis for axis in perm if not same(shape[axis], 1)]
    return moved == sorted(moved)


def broadcasts_to(given: Shape, shape: Shape) -> bool:
    """Whether the shape `given` broadcasts to `shape` without enlarging it."""
    return broadcast_shapes(given, shape) == shape


def holds_number(dtype: DType, value: float) -> bool:
    """True if `dtype` has the number `value`, for use in a spec's `require`.

    Otherwise it raises GraphError with a message that names both.
    """
    number_as(0 if isinstance(value, Size) else value, dtype)
    return True


def splat(result: Array, *, shape: Shape, value: float, dtype: DType) -> None:
    result[...] = number_as(value, dtype)


def arange(result: Array, *, count: int) -> None:
    result[...] = np.arange(count)


def sizes(result: Array, *, values: Shape) -> None:
    result[...] = values


def broadcast(result: Array, input: Array, *, shape: Shape) -> None:
    result[...] = input


def transpose(dest: Array, src: Array, *, perm: Shape) -> None:
    dest[...] = src.transpose(perm)


def transposed_range(inst: ops.TransposeInst) -> tuple[int, int, int] | None:
    return (0, 0, inst.src.nbytes) if moves_no_data(inst.src.shape, inst.perm) else None


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector shaped so that it broadcasts along one axis of a tensor."""
    return values.reshape(len(values), *(1,) * (rank - axis - 1))
