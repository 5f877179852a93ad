"""From a histogram to a range, and from a range to a scale and a zero point."""

from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array, DType, as_dtype, dtype_max, dtype_min
from nodegen_toolkit.quantization.options import Options, QuantizationError
from nodegen_toolkit.quantization.profile import Histogram

INT8 = as_dtype("int8")
LEAST_SCALE = 2.0**-60
"""The product of two such scales is still a normal float32."""
_SHARES = np.geomspace(1, 1 / 64, 145)
"""The parts of each end of a range that the search for the least error tries to keep."""


class Scaling(NamedTuple):
    """A scale, in float64, and a zero point. They may be arrays."""

    scale: Array
    zero_point: Array


def scaling_for(low: Any, high: Any, dtype: DType, scheme: str) -> Scaling:
    """The scaling with which a signed type covers a range and zero."""
    low, high = np.minimum(low, 0, dtype=float), np.maximum(high, 0, dtype=float)
    least, most = dtype_min(dtype), dtype_max(dtype)
    if scheme == "asymmetric":
        scale = np.maximum((high - low) / (most - least), LEAST_SCALE)
        return Scaling(scale, least - np.rint(low / scale))
    scale = np.maximum(np.maximum(-low, high) / most, LEAST_SCALE)
    return Scaling(in_scheme(scale, scheme), np.zeros(scale.shape))


def in_scheme(scale: Array, scheme: str) -> Array:
    """The least scale that the scheme allows and that is no finer."""
    return np.asarray(2 ** np.ceil(np.log2(scale))) if scheme == "power_of_two" else scale


def stored(scale: Array, dtype: DType) -> Array:
    """A scale in its tensor's type, rounded up so that its levels still cover their range."""
    if np.max(scale) > dtype_max(dtype):
        raise QuantizationError(f"the scale {np.max(scale):.3g} is too large for {dtype.name}")
    wanted = np.asarray(np.maximum(scale, LEAST_SCALE))
    nearest = wanted.astype(dtype)
    return np.where(nearest < wanted, np.nextafter(nearest, np.asarray(np.inf, dtype)), nearest)


def activation_scaling(histogram: Histogram, options: Options) -> Scaling:
    """The scaling of a tensor with this histogram, by the chosen method."""
    low, high = histogram.low, histogram.high
    if low == high == 0:
        # It may be the state of a recurrence, which starts at zero and then lies in this range.
        low, high = -1, 1
    elif options.method == "percentile":
        low, high = _percentiles(histogram, options.percentile)
    elif options.method == "error":
        low, high = _least_error(histogram, options.scheme)
    return scaling_for(low, high, INT8, options.scheme)


def edges_of(histogram: Histogram) -> Array:
    """The ends of a histogram's bins, from the lowest to the highest."""
    return np.linspace(histogram.low, histogram.high, len(histogram.counts) + 1)


def _percentiles(histogram: Histogram, percentile: float) -> tuple[float, float]:
    """The narrowest run of bins that leaves out no more than the rest at either end."""
    counts, edges = histogram.counts, edges_of(histogram)
    spare = counts.sum() * (1 - percentile / 100)
    below, above = (
        np.searchsorted(np.cumsum(each), spare, "right") for each in (counts, counts[::-1])
    )
    return float(edges[below]), float(edges[-1 - above])


def _least_error(histogram: Histogram, scheme: str) -> tuple[float, float]:
    """Search each end in turn. Clipping costs the square of the distance, and rounding is noise."""
    edges = edges_of(histogram)
    centres = (edges[:-1] + edges[1:]) / 2
    # Most of the bin that holds zero is often zeros, which are exact.
    counts = np.where((edges[:-1] <= 0) & (edges[1:] >= 0), 0, histogram.counts)

    def best(lows: Array, highs: Array) -> tuple[float, float]:
        scale, zero = (each[:, None] for each in scaling_for(lows, highs, INT8, scheme))
        kept = np.clip(centres, (dtype_min(INT8) - zero) * scale, (dtype_max(INT8) - zero) * scale)
        index = (((kept - centres) ** 2 + scale**2 / 12) @ counts).argmin()
        return float(lows[index]), float(highs[index])

    lows, highs = histogram.low * _SHARES, histogram.high * _SHARES
    low, high = best(lows, highs)
    if scheme == "asymmetric":
        low, high = best(lows, np.full_like(lows, high))
        low, high = best(np.full_like(highs, low), highs)
    return low, high
