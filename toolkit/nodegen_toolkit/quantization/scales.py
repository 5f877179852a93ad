"""From a histogram to a range, and from a range to a scale and a zero point."""

from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.opdef import Array, DType, as_dtype, dtype_max, dtype_min
from nodegen_toolkit.quantization.options import Options, QuantizationError
from nodegen_toolkit.quantization.profile import Histogram

INT8 = as_dtype("int8")
_SHARES = np.geomspace(1, 1 / 64, 145)
"""The parts of each end of a range that the search for the least error tries to keep."""


class Levels(NamedTuple):
    """A scale, in float64, and a zero point. They may be arrays."""

    scale: Array
    zero_point: Array


def levels_for(low: Any, high: Any, dtype: DType, scheme: str) -> Levels:
    """Levels of a signed type that cover a range and zero."""
    low, high = np.minimum(low, 0, dtype=float), np.maximum(high, 0, dtype=float)
    least, most = dtype_min(dtype), dtype_max(dtype)
    step = (
        (high - low) / (most - least) if scheme == "asymmetric" else np.maximum(-low, high) / most
    )
    scale = np.where(step > 0, step, 1)
    if scheme == "asymmetric":
        return Levels(scale, least - np.rint(low / scale))
    return Levels(in_scheme(scale, scheme), np.zeros(scale.shape))


def in_scheme(scale: Array, scheme: str) -> Array:
    """The least scale that the scheme allows and that is no finer."""
    return np.asarray(2 ** np.ceil(np.log2(scale))) if scheme == "power_of_two" else scale


def stored(scale: Array, dtype: DType) -> Array:
    """A scale in its tensor's type. It stays a normal number, so that dividing by it is safe."""
    if np.max(scale) > dtype_max(dtype):
        raise QuantizationError(f"the scale {np.max(scale):.3g} is too large for {dtype.name}")
    least = 2.0**-14 if dtype == np.float16 else 2.0**-60
    return np.asarray(np.maximum(scale, least)).astype(dtype)


def activation_levels(histogram: Histogram, options: Options) -> Levels:
    low, high = histogram.low, histogram.high
    if options.method == "percentile":
        low, high = _percentiles(histogram, options.percentile)
    elif options.method == "error":
        low, high = _least_error(histogram, options.scheme)
    return levels_for(low, high, INT8, options.scheme)


def _edges(histogram: Histogram) -> Array:
    return np.linspace(histogram.low, histogram.high, len(histogram.counts) + 1)


def _percentiles(histogram: Histogram, percentile: float) -> tuple[float, float]:
    """The narrowest run of bins that leaves out no more than the rest at either end."""
    counts, edges = histogram.counts, _edges(histogram)
    spare = counts.sum() * (1 - percentile / 100)
    below, above = (
        np.searchsorted(np.cumsum(each), spare, "right") for each in (counts, counts[::-1])
    )
    return float(edges[below]), float(edges[-1 - above])


def _least_error(histogram: Histogram, scheme: str) -> tuple[float, float]:
    """Search each end in turn. Clipping costs the square of the distance, and rounding is noise."""
    edges = _edges(histogram)
    centres = (edges[:-1] + edges[1:]) / 2
    # Most of the bin that holds zero is often zeros, which are exact.
    counts = np.where((edges[:-1] <= 0) & (edges[1:] >= 0), 0, histogram.counts)

    def best(lows: Array, highs: Array) -> tuple[float, float]:
        scale, zero = (each[:, None] for each in levels_for(lows, highs, INT8, scheme))
        kept = np.clip(centres, (dtype_min(INT8) - zero) * scale, (dtype_max(INT8) - zero) * scale)
        index = (((kept - centres) ** 2 + scale**2 / 12) @ counts).argmin()
        return float(lows[index]), float(highs[index])

    lows, highs = histogram.low * _SHARES, histogram.high * _SHARES
    low, high = best(lows, highs)
    if scheme == "asymmetric":
        low, high = best(lows, np.full_like(lows, high))
        low, high = best(np.full_like(highs, low), highs)
    return low, high
