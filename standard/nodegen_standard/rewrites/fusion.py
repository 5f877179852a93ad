"""The conditions of the rules in specs/fusion.yaml."""

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Shape
from nodegen_standard.kernels.shape import lifted


def is_per_channel(constant: Value, result: Value, filter: Value, layout: str) -> bool:
    """Whether a `constant` is finite, and has one number for each output channel or one in all.

    `filter` and `layout` are those of a convolution, and `result` is its result combined with the
    constant.
    """
    array, axis = payload(constant), -1 if layout == "NHWC" else 1
    shape = lifted(constant.shape, result.ndim)
    fits = result.ndim == filter.ndim and constant.size == shape[axis] in (1, filter.shape[0])
    return fits and array is not None and bool(np.isfinite(array).all())


def has_known_range(bias: Value | None) -> bool:
    """Whether a product or a sum can be folded into a convolution's `bias`, which may be None.

    It cannot if it is a float16 that is not constant, since it might overflow.
    """
    return bias is None or bias.dtype != np.float16 or payload(bias) is not None


def are_last_axes(axes: Shape, rank: int) -> bool:
    """Whether `axes`, which are distinct and not empty, are the last ones of that `rank`."""
    return bool(axes) and min(axis % rank for axis in axes) == rank - len(axes)


def swaps_last_two(perm: Shape) -> bool:
    """Whether the permutation `perm` swaps the last two axes and leaves the others."""
    rank = len(perm)
    return perm == (*range(rank - 2), rank - 1, rank - 2)
