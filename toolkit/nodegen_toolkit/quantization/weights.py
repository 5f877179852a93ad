"""Builds quantized constants, each with the node that dequantizes it."""

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.opdef import Array, DType, as_dtype, dtype_max, dtype_min
from nodegen_runtime.tooling import payload
from nodegen_toolkit.quantization.layers import Layer
from nodegen_toolkit.quantization.options import Options, QuantizationError
from nodegen_toolkit.quantization.scales import INT8, Levels, in_scheme, levels_for, stored

_INT32 = as_dtype("int32")
_LARGEST_BIAS = 2**30
"""The most steps that a bias takes of int32. The sums of products need the other half."""
_BLOCK_SHARES = (1, 0.95, 0.9, 0.85, 0.8, 0.75)
"""The parts of a block's range that the search for the least error tries to keep."""


def elements_of(constant: rt.Value) -> Array:
    array = np.asarray(payload(constant), np.float64)
    if not np.isfinite(array).all():
        raise QuantizationError(f"the weights {constant.name!r} have a NaN or an infinity")
    return array


def _rounded(array: Array, levels: Levels, dtype: DType) -> Array:
    steps = np.rint(array / levels.scale) + levels.zero_point
    return np.asarray(np.clip(steps, dtype_min(dtype), dtype_max(dtype)))


def _constant(g: ops.GraphBuilder, name: str, array: Array, dtype: DType) -> rt.Value:
    return g.constant(name, np.asarray(array).astype(dtype))


def in_bytes(
    g: ops.GraphBuilder,
    weights: rt.Value,
    axis: int | None,
    scheme: str,
    finest: Array | None = None,
) -> rt.Value:
    """Weights as int8, with a scale for each index along `axis`, or one for all if that is None.

    No scale is smaller than its entry in `finest`.
    """
    array, name = elements_of(weights), weights.name
    others = tuple(each for each in range(array.ndim) if axis is None or each != axis % array.ndim)
    keep = axis is not None
    scale, zero = levels_for(
        array.min(others, keepdims=keep), array.max(others, keepdims=keep), INT8, scheme
    )
    if finest is not None:
        finest = finest.reshape(scale.shape) if keep else finest.max()
        scale = in_scheme(np.maximum(scale, finest), scheme)
    scale = stored(scale, weights.dtype)
    levels = _constant(g, name, _rounded(array, Levels(scale.astype(float), zero), INT8), INT8)
    zeros = _constant(g, f"{name}.zero_point", zero, INT8) if zero.any() else g.scalar(0, INT8)
    return g.dequantize(levels, g.constant(f"{name}.scale", scale), zeros)


def finest_scale(bias: rt.Value, input_scale: Array) -> Array:
    """The finest scale of each channel's weights with which its bias still fits the sums."""
    return np.asarray(np.abs(elements_of(bias)) / input_scale / _LARGEST_BIAS)


def drift(layer: Layer, weights: rt.Value, means: Array | None) -> Array:
    """How far rounded weights move the mean of each output channel, given the inputs' means."""
    if means is None:
        return np.zeros(())
    if means.shape != (layer.node.inputs[0].shape[layer.axis],):
        raise QuantizationError(
            f"the profile has {means.size} channels for {layer.node.inputs[0]!r}"
        )
    return layer.response(rt.evaluate([weights])[0] - elements_of(layer.node.inputs[1]), means)


def in_steps_of_sums(
    g: ops.GraphBuilder, bias: rt.Value, shift: Array, input_scale: Array, weights: rt.Value
) -> rt.Value:
    """A bias plus a shift as int32, for a product with the weights that `in_bytes` gave."""
    weight_scale = np.asarray(payload(weights.node.inputs[1]))
    scale = input_scale * (weight_scale.reshape(-1) if weight_scale.ndim else weight_scale)
    steps = np.rint((elements_of(bias) + shift) / scale)
    if np.abs(steps).max() > dtype_max(_INT32):
        raise QuantizationError(f"the profile's means would move the bias {bias.name!r} past int32")
    levels = _constant(g, bias.name, steps, _INT32)
    return g.dequantize(levels, g.constant(f"{bias.name}.scale", scale), 0)


def in_blocks(
    g: ops.GraphBuilder, weights: rt.Value, axis: int | None, options: Options
) -> rt.Value:
    """Weights as int4, with a scale for each block of elements along `axis`.

    Without an axis, all but the first are flattened into one for the blocks.
    """
    array, name, int4 = elements_of(weights), weights.name, as_dtype("int4")
    matrix = array.reshape(len(array), -1) if axis is None else array
    along = -1 if axis is None else axis
    rows = np.moveaxis(matrix, along, -1)
    length = rows.shape[-1]
    size = min(options.block_size, length)
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -length % size)])
    blocks = padded.reshape(*rows.shape[:-1], -1, size)
    levels = _block_levels(blocks, int4, weights.dtype, options)
    steps = _rounded(blocks, levels, int4).reshape(padded.shape)[..., :length]

    def constant(suffix: str, by_rows: Array, dtype: DType) -> rt.Value:
        return _constant(g, name + suffix, np.moveaxis(by_rows, -1, along), dtype)

    real = g.dequantize_blocks(
        constant("", steps, int4),
        constant(".scale", levels.scale[..., 0], weights.dtype),
        constant(".zero_point", levels.zero_point[..., 0], int4),
        size,
        along,
    )
    return real if real.shape == weights.shape else g.reshape(real, weights.shape)


def _block_levels(blocks: Array, dtype: DType, scale_type: DType, options: Options) -> Levels:
    """For each block, the levels with the least squared error among some cuts of its range."""
    low, high = blocks.min(-1, keepdims=True), blocks.max(-1, keepdims=True)
    best, least = Levels(np.ones(low.shape), np.zeros(low.shape)), np.full(low.shape, np.inf)
    for share in _BLOCK_SHARES:
        scale, zero = levels_for(low * share, high * share, dtype, options.scheme)
        tried = Levels(stored(scale, scale_type).astype(float), zero)
        real = (_rounded(blocks, tried, dtype) - zero) * tried.scale
        error = ((real - blocks) ** 2).sum(-1, keepdims=True)
        best = Levels(*(np.where(error < least, *pair) for pair in zip(tried, best, strict=True)))
        least = np.minimum(least, error)
    return best
