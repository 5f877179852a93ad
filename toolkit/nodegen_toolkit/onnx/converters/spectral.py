"""Fourier transforms, their windows and the mel scale."""

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_standard.functions import axis_index
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import reshape, slice_axis
from nodegen_toolkit.onnx.converters.shape import MAX_RANGE
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of


def _fit(g: GraphBuilder, x: Value, axis: int, size: int) -> Value:
    """Cut an axis to a size, or fill it up with zeros."""
    if size <= x.shape[axis]:
        return slice_axis(g, x, axis, 0, size)
    pads = [0] * (2 * x.ndim)
    pads[axis] = size - x.shape[axis]
    return g.pad(x, pads)


def _transform(
    g: GraphBuilder, op: Operator, x: Value, length: int, inverse: bool, onesided: bool
) -> Value:
    """Along the last axis but one. The last has a real part, and may have an imaginary one."""
    require(x.shape[-1] in (1, 2) and length > 0, "a real or complex signal of at least 1 number")
    x, half = _fit(g, x, -1, 2), length // 2 + 1
    if not (inverse and onesided):
        spectrum = g.fft(_fit(g, x, -2, length), inverse)
        return _fit(g, spectrum, -2, half) if onesided else spectrum
    # The missing half of a real signal's spectrum is the conjugate of the given one.
    bins = g.arange(length)
    mirrored = g.gather(_fit(g, x, -2, half), g.minimum(bins, g.sub(length, bins)), -2)
    signs = g.where(g.lt(g.reshape(bins, [length, 1]), half), 1, op.constant([1, -1], x.dtype))
    return _fit(g, g.fft(g.mul(mirrored, signs), True), -1, 1)


def dft(g: GraphBuilder, op: Operator) -> Outputs:
    x, inverse, onesided = op[0], bool(op.attr("inverse")), bool(op.attr("onesided"))
    axis, last = axis_index(op.ints("axis", [-2])[0], x.ndim), x.ndim - 2
    require(axis <= last, "an axis other than the last")
    usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    swap = list(range(x.ndim))
    swap[axis], swap[last] = last, axis
    length = op.sizes("dft_length", [usual])[0]
    return g.transpose(_transform(g, op, g.transpose(x, swap), length, inverse, onesided), swap)


def stft(g: GraphBuilder, op: Operator) -> Outputs:
    signal, weights, step = op[0], op.get("window"), op.ints("frame_step")[0]
    require(signal.ndim in (2, 3), "a signal of rank 2 or 3")
    if signal.ndim == 2:
        # PyTorch exports a real signal without the last axis that ONNX asks for.
        signal = g.reshape(signal, (*signal.shape, 1))
    length = op.ints("frame_length", [weights.size if weights else signal.shape[1]])[0]
    require(step > 0 and 0 < length <= signal.shape[1], "a positive step, and a frame that fits")
    count = (signal.shape[1] - length) // step + 1
    starts = g.reshape(g.mul(g.arange(count), step), (count, 1))
    frames = g.gather(signal, g.add(starts, g.arange(length)), 1)
    if weights:
        frames = g.mul(frames, g.reshape(weights, [length, 1]))
    return _transform(g, op, frames, length, False, bool(op.attr("onesided")))


def mel_weight_matrix(g: GraphBuilder, op: Operator) -> Outputs:
    bands, length = op.ints("num_mel_bins")[0], op.ints("dft_length")[0]
    rate, *hertz = (cast(g, reshape(g, value, ()), "float64") for value in op.values[2:])
    # The edges are evenly spaced in log(1 + f / 700), of which the mel scale is a multiple.
    low, high = (g.log1p(g.div(each, 700)) for each in hertz)
    mels = g.add(low, g.mul(g.sub(high, low), op.constant(np.arange(bands + 2) / (bands + 2))))
    edges = g.floor(g.div(g.mul(g.expm1(mels), 700 * (length + 1)), rate))
    left, peak, right = (g.slice(edges, [start], [start + bands]) for start in range(3))
    bins = op.constant(np.arange(length // 2 + 1)[:, None], "float64")
    reach = g.where(g.lt(bins, peak), g.sub(peak, left), g.sub(right, peak))
    weights = g.relu(g.sub(1, g.div(g.abs(g.sub(bins, peak)), g.maximum(reach, 1))))
    return cast(g, weights, dtype_of(op.attr("output_datatype")))


def _cosine_window(op: Operator, *weights: float) -> Value:
    """A sum of cosines. ONNX's function bodies have float32's precision whatever the type."""
    (size,) = op.ints("size")
    require(0 <= size <= MAX_RANGE, f"a size from 0 to {MAX_RANGE}")
    with np.errstate(invalid="ignore"):
        angles = 2 * np.pi * np.arange(size) / (size if op.attr("periodic") else size - 1)
        window = sum(weight * np.cos(index * angles) for index, weight in enumerate(weights))
        return op.constant(np.asarray(window).astype(dtype_of(op.attr("output_datatype"))))


def hamming_window(g: GraphBuilder, op: Operator) -> Outputs:
    # Until opset 29 the weights are fixed.
    return _cosine_window(op, op.attr("alpha", 25 / 46), -op.attr("beta", 21 / 46))


CONVERTERS: dict[str, Converter] = {
    "BlackmanWindow": lambda g, op: _cosine_window(op, 0.42, -0.5, 0.08),
    "DFT": dft,
    "HammingWindow": hamming_window,
    "HannWindow": lambda g, op: _cosine_window(op, 0.5, -0.5),
    "MelWeightMatrix": mel_weight_matrix,
    "STFT": stft,
}
