"""Builds quantized constants, each with the node that dequantizes it."""

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array, DType, as_dtype, dtype_max, dtype_min
from nodegen_toolkit.quantization.fingerprints import digest_of
from nodegen_toolkit.quantization.layers import Layer
from nodegen_toolkit.quantization.options import Options, QuantizationError
from nodegen_toolkit.quantization.scales import INT8, Scaling, in_scheme, scaling_for, stored

_INT32 = as_dtype("int32")
LARGEST_BIAS = 2**30
"""The most steps that a bias takes of int32. The sums of products need the other half."""
_LONE_BIAS = 2**16
"""The steps that a bias takes where the weights are all zeros, and so ask for no scale."""
_LARGEST_PAIR = 128
"""255 times this fits into 16 bits."""
_BLOCK_SHARES = (1, 0.95, 0.9, 0.85, 0.8, 0.75)
"""The parts of a block's range that the search for the least error tries to keep."""


class ConstantPool:
    """Adds constants to a function, each once however many nodes read it."""

    def __init__(self, g: ops.GraphBuilder) -> None:
        self.g = g
        self._values: dict[str, rt.Value] = {}
        self._shapes: set[tuple[int, ...]] = set()

    def constant(self, name: str, array: Array, dtype: DType) -> rt.Value:
        """A constant with these elements, or the transpose of a matrix that is stored already."""
        array = np.asarray(array).astype(dtype, order="C")
        key = digest_of(array)
        if key not in self._values:
            is_matrix = array.ndim == 2 and 1 not in array.shape
            may_be_tied = is_matrix and array.shape[::-1] in self._shapes
            tied = self._values.get(digest_of(array.T)) if may_be_tied else None
            self._shapes.add(array.shape)
            self._values[key] = (
                self.g.transpose(tied, [1, 0]) if tied else self.g.constant(name, array)
            )
        return self._values[key]


def elements_of(constant: rt.Value) -> Array:
    """The elements of a constant in float64. They have to be finite."""
    array = np.asarray(payload(constant), np.float64)
    if not np.isfinite(array).all():
        raise QuantizationError(f"the weights {constant.name!r} have a NaN or an infinity")
    return array


def _rounded(array: Array, scaling: Scaling, dtype: DType) -> Array:
    steps: Array = array / scaling.scale
    np.rint(steps, out=steps)
    steps += scaling.zero_point
    return steps.clip(dtype_min(dtype), dtype_max(dtype), out=steps)


def channel_scaling(array: Array, summed: tuple[int, ...], options: Options) -> Scaling:
    """The int8 scaling of weights that a float op reads. Elements along `summed` share one."""
    axes, keep = (summed, True) if options.per_channel else (None, False)
    low, high = array.min(axes, keepdims=keep), array.max(axes, keepdims=keep)
    return scaling_for(low, high, INT8, options.scheme)


def product_scaling(
    array: Array, summed: tuple[int, ...], options: Options, in_pairs: bool, bias: Array
) -> Scaling:
    """The int8 scaling of weights that multiply integers, in sums along `summed` in that order.

    Their zero point is 0, with which hardware is fastest. `bias` has each channel's bias over the
    input's scale, and the scales are such that it fits the sums.

    x86 without VNNI adds the products of two neighbouring weights with unsigned bytes in 16 bits,
    which saturate. With `in_pairs`, the scales keep such pairs of levels small enough.
    """
    rows = np.moveaxis(array, summed, range(-len(summed), 0))
    rows = rows.reshape(*rows.shape[: -len(summed)], -1)
    scale = np.maximum(rows.max(-1), -rows.min(-1)) / dtype_max(INT8)
    if in_pairs:
        pairs = rows[..., :-1:2] + rows[..., 1::2]
        scale = np.maximum(scale, np.abs(pairs).max(-1, initial=0) / _LARGEST_PAIR)
    bias = np.abs(bias)
    if not options.per_channel:
        scale, bias = scale.max(), bias.max()
    lone = np.where(bias > 0, bias / _LONE_BIAS, 1 / dtype_max(INT8))
    scale = np.where(scale > 0, np.maximum(scale, bias / LARGEST_BIAS), lone)
    scale = in_scheme(scale, options.scheme)
    return Scaling(np.expand_dims(scale, summed) if options.per_channel else scale, np.zeros(()))


def in_bytes(store: ConstantPool, weights: rt.Value, array: Array, scaling: Scaling) -> rt.Value:
    """The elements `array` of some weights, as int8 with the given scaling."""
    g, name = store.g, weights.name
    scale, zero = stored(scaling.scale, weights.dtype), scaling.zero_point
    return g.dequantize(
        store.constant(name, _rounded(array, Scaling(scale.astype(float), zero), INT8), INT8),
        store.constant(f"{name}.scale", scale, weights.dtype),
        store.constant(f"{name}.zero_point", zero, INT8) if zero.any() else g.scalar(0, INT8),
    )


def drift(layer: Layer, weights: rt.Value, means: Array | None) -> Array:
    """How far rounded weights move the mean of each output channel, given the inputs' means."""
    if means is None:
        return np.zeros(())
    return layer.response(rt.evaluate([weights])[0] - elements_of(layer.node.inputs[1]), means)


def in_steps_of_sums(
    store: ConstantPool, bias: rt.Value, shift: Array, input_scale: Array, weights: rt.Value
) -> rt.Value:
    """A bias plus a shift as int32, for a product with the weights that `in_bytes` gave."""
    weight_scale = np.asarray(payload(weights.node.inputs[1]))
    scale = input_scale * (weight_scale.reshape(-1) if weight_scale.ndim else weight_scale)
    steps = np.rint((elements_of(bias) + shift) / scale)
    if np.abs(steps).max() > dtype_max(_INT32):
        raise QuantizationError(f"the profile's means would move the bias {bias.name!r} past int32")
    levels = store.constant(bias.name, steps, _INT32)
    return store.g.dequantize(levels, store.constant(f"{bias.name}.scale", scale, bias.dtype), 0)


def in_blocks(
    store: ConstantPool, weights: rt.Value, summed: tuple[int, ...], options: Options
) -> rt.Value:
    """Weights as int4, with a scale for each block of elements along the axis in `summed`.

    If it has several, all axes but the first are flattened into one for the blocks.
    """
    array, name, int4 = elements_of(weights), weights.name, as_dtype("int4")
    matrix, along = (array, *summed) if len(summed) == 1 else (array.reshape(len(array), -1), -1)
    rows = np.moveaxis(matrix, along, -1)
    length = rows.shape[-1]
    size = min(options.block_size, length)
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -length % size)])
    blocks = padded.reshape(*rows.shape[:-1], -1, size)
    scaling = _block_scaling(blocks, int4, weights.dtype, options)
    steps = _rounded(blocks, scaling, int4).reshape(padded.shape)[..., :length]

    def constant(suffix: str, by_rows: Array, dtype: DType) -> rt.Value:
        return store.constant(name + suffix, np.moveaxis(by_rows, -1, along), dtype)

    real = store.g.dequantize_blocks(
        constant("", steps, int4),
        constant(".scale", scaling.scale[..., 0], weights.dtype),
        constant(".zero_point", scaling.zero_point[..., 0], int4),
        size,
        along,
    )
    return real if real.shape == weights.shape else store.g.reshape(real, weights.shape)


def _block_scaling(blocks: Array, dtype: DType, scale_type: DType, options: Options) -> Scaling:
    """For each block, the scaling with the least squared error among some cuts of its range."""
    low, high = blocks.min(-1, keepdims=True), blocks.max(-1, keepdims=True)
    best, least = Scaling(np.ones(low.shape), np.zeros(low.shape)), np.full(low.shape, np.inf)
    for share in _BLOCK_SHARES:
        scale, zero = scaling_for(low * share, high * share, dtype, options.scheme)
        tried = Scaling(stored(scale, scale_type).astype(float), zero)
        real = (_rounded(blocks, tried, dtype) - zero) * tried.scale
        error = ((real - blocks) ** 2).sum(-1, keepdims=True)
        best = Scaling(*(np.where(error < least, *pair) for pair in zip(tried, best, strict=True)))
        least = np.minimum(least, error)
    return best
