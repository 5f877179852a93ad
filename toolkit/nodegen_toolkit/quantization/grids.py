"""Chooses the numbers that the levels of some weights can stand for."""

from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array, DType, Shape, as_dtype, dtype_max, dtype_min
from nodegen_toolkit.quantization.options import INT8, UINT8, Options, QuantizationError
from nodegen_toolkit.quantization.scales import (
    Scaling,
    in_scheme,
    scaling_for,
    shifted_from,
    stored,
)

LARGEST_BIAS = 2**30
"""The most steps that a bias takes of int32. The sums of products need the other half."""
LARGEST_PAIR = 128
"""255 times this fits into 16 bits."""
_LONE_BIAS = 2**16
"""The steps that a bias takes where the weights are all zeros, and so ask for no scale."""
_LONGEST_SHIFT = 24
_INT4 = as_dtype("int4")
_BLOCK_SHARES = np.linspace(1.1, 0.76, 18, dtype=np.float32)
"""The parts of a block's range that the search for the least error tries to keep."""
_CHUNK = 1 << 18
"""So many weights are searched at once, to keep the copies small."""


class Grid(NamedTuple):
    """The scales and zero points of some weights, and the type of their levels.

    Without a `block_size` they broadcast to the weights. With one, they have an element for each
    block `along` an axis. If they have fewer axes than the weights, those count as a matrix.
    """

    scale: Array
    zero_point: Array
    dtype: DType
    in_pairs: bool = False
    """Whether two neighbours in a sum must not add up to more than `LARGEST_PAIR` levels."""
    block_size: int | None = None
    along: int = -1

    def for_each(self, shape: Shape) -> Scaling:
        """The scale and the zero point of each weight, in float32 or wider."""
        wide = np.promote_types(self.scale.dtype, np.float32)
        parts = [each.astype(wide) for each in (self.scale, self.zero_point)]
        if self.block_size:
            blocks = np.arange(self.blocked_shape(shape)[self.along]) // self.block_size
            parts = [each.take(blocks, self.along).reshape(shape) for each in parts]
        return Scaling(*(np.broadcast_to(each, shape) for each in parts))

    def blocked_shape(self, shape: Shape) -> Shape:
        return shape if len(shape) == self.scale.ndim else (shape[0], int(np.prod(shape[1:])))

    def nearest(self, array: Array) -> Array:
        """The level that is nearest to each weight."""
        return self.as_levels(_rounded(array, self.for_each(array.shape), self.dtype))

    def as_levels(self, steps: Array) -> Array:
        """Whole numbers as bytes, in which NumPy is faster than in types of 4 bits."""
        return steps.astype(UINT8 if self.dtype == UINT8 else INT8)

    def real(self, levels: Array) -> Array:
        """The numbers that levels stand for."""
        scale, zero = self.for_each(levels.shape)
        return np.asarray((levels - zero) * scale)


def elements_of(constant: rt.Value) -> Array:
    """The elements of a constant in float32 or wider. They have to be finite."""
    array = np.asarray(payload(constant), np.promote_types(constant.dtype, np.float32))
    if not np.isfinite(array).all():
        raise QuantizationError(f"the weights {constant.name!r} have a NaN or an infinity")
    return array


def _rounded(array: Array, scaling: Scaling, dtype: DType) -> Array:
    steps: Array = array / scaling.scale
    np.rint(steps, out=steps)
    steps += scaling.zero_point
    return steps.clip(dtype_min(dtype), dtype_max(dtype), out=steps)


def for_float_op(
    constant: rt.Value, summed: tuple[int, ...], options: Options, costs: Array | None = None
) -> Grid:
    """The grid of weights that meet no quantized activation, and are summed along some axes.

    `costs` says how much the squared error of each weight counts in the choice of a block's range.
    """
    array = elements_of(constant)
    if options.weights_only == 4:
        return _in_blocks(array, costs, summed, constant.dtype, options)
    axes, keep = (summed, True) if options.per_channel else (None, False)
    low, high = array.min(axes, keepdims=keep), array.max(axes, keepdims=keep)
    scale, zero = scaling_for(low, high, INT8, options.scheme)
    return Grid(stored(scale, constant.dtype), zero, INT8)


class Sums(NamedTuple):
    """What the weights of an integer product have to suit."""

    axes: tuple[int, ...]
    """The axes of the weights that are summed, in the order of a kernel."""
    in_pairs: bool
    """x86 without VNNI adds the products of two neighbouring weights in 16 bits, which saturate."""
    bias: Array
    """Each channel's bias over the input's scale."""
    unit: float | None
    """For a device that shifts, the scale of weights whose sums would need no shift."""


def for_integer_op(array: Array, scale_type: DType, sums: Sums, options: Options) -> Grid:
    """The grid of weights that multiply levels. It is symmetric, with which hardware is fastest."""
    rows = np.moveaxis(array, sums.axes, range(-len(sums.axes), 0))
    rows = rows.reshape(*rows.shape[: -len(sums.axes)], -1)
    scale = np.maximum(rows.max(-1), -rows.min(-1), dtype=float) / dtype_max(INT8)
    if sums.in_pairs:
        pairs = np.abs(rows[..., :-1:2] / 2 + rows[..., 1::2] / 2).max(-1, initial=0).astype(float)
        # Two ties could both be rounded up, if the quotients were a little too large.
        scale = np.maximum(scale, pairs * 2 / LARGEST_PAIR * (1 + 2**-20))
    bias = np.abs(sums.bias)
    if not options.per_channel:
        scale, bias = scale.max(), bias.max()
    lone = np.where(bias > 0, bias / _LONE_BIAS, 1 / dtype_max(INT8))
    scale = np.where(scale > 0, np.maximum(scale, bias / LARGEST_BIAS), lone)
    if sums.unit is not None:
        scale = shifted_from(sums.unit, np.maximum(scale, sums.unit / 2**_LONGEST_SHIFT))
    scale = stored(in_scheme(scale, options.scheme), scale_type)
    dtype = options.arithmetic.weights
    zero = np.asarray(dtype_min(dtype) - dtype_min(INT8))
    scale = np.expand_dims(scale, sums.axes) if options.per_channel else scale
    return Grid(scale, zero, dtype, sums.in_pairs)


def _in_blocks(
    array: Array, costs: Array | None, summed: tuple[int, ...], scale_type: DType, options: Options
) -> Grid:
    """A grid of 4 bits. If several axes are summed, all but the first count as one."""
    shape, along = (array.shape, *summed) if len(summed) == 1 else ((len(array), -1), -1)
    *others, length = np.moveaxis(array.reshape(shape), along, -1).shape
    size = min(options.block_size, length)

    def in_chunks(each: Array) -> list[Array]:
        rows = np.moveaxis(np.broadcast_to(each, array.shape).reshape(shape), along, -1)
        padded = np.pad(rows, [(0, 0)] * len(others) + [(0, -length % size)])
        return np.array_split(padded.reshape(-1, size), -(-padded.size // max(_CHUNK, size)))

    pairs = zip(
        in_chunks(array), in_chunks(np.ones((), bool) if costs is None else costs), strict=True
    )
    found = [_block_scaling(*pair, scale_type, options) for pair in pairs]
    scale, zero = (
        np.moveaxis(np.concatenate(each).reshape(*others, -1), -1, along)
        for each in zip(*found, strict=True)
    )
    return Grid(scale.astype(scale_type), zero.astype(INT8), _INT4, False, size, along)


def _block_scaling(blocks: Array, costs: Array, scale_type: DType, options: Options) -> Scaling:
    """For each block, the scaling with the least squared error among some cuts of its range."""
    # NumPy is faster along many blocks than along the few elements of one.
    blocks, costs = np.ascontiguousarray(blocks.T), np.ascontiguousarray(costs.T, np.float32)
    low, high = blocks.min(0), blocks.max(0)
    best, least = Scaling(np.ones(low.shape), np.zeros(low.shape)), np.full(low.shape, np.inf)
    for share in _BLOCK_SHARES:
        scale, zero = scaling_for(low * share, high * share, _INT4, options.scheme)
        tried = Scaling(stored(scale, scale_type).astype(blocks.dtype), zero.astype(blocks.dtype))
        steps = _rounded(blocks, tried, _INT4) - tried.zero_point - blocks / tried.scale
        error = np.einsum("ij,ij,ij->j", steps, steps, costs) * np.square(tried.scale, dtype=float)
        best = Scaling(*(np.where(error < least, *pair) for pair in zip(tried, best, strict=True)))
        least = np.minimum(least, error)
    return best
