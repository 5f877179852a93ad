"""From a range to a scale and a zero point."""

from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min
from nodegen_toolkit.quantization.options import QuantizationError

LEAST_SCALE = 2.0**-60
"""The product of two such scales is still a normal float32."""


class Scaling(NamedTuple):
    """A scale and a zero point. They may be arrays."""

    scale: Array
    zero_point: Array


def scaling_for(low: Any, high: Any, dtype: DType, scheme: str) -> Scaling:
    """The scaling with which a type covers a range and zero. The scale is in float64."""
    low, high = np.minimum(low, 0, dtype=float), np.maximum(high, 0, dtype=float)
    least, most = dtype_min(dtype), dtype_max(dtype)
    if scheme == "asymmetric":
        scale = np.maximum((high - low) / (most - least), LEAST_SCALE)
        return Scaling(scale, least - np.rint(low / scale))
    scale = np.maximum(np.maximum(-low, high) / most, LEAST_SCALE)
    return Scaling(in_scheme(scale, scheme), np.zeros(scale.shape))


def in_scheme(scale: Array, scheme: str) -> Array:
    """The least scale that the scheme allows and that is no finer."""
    return shifted_from(1, scale) if scheme == "power_of_two" else scale


def shifted_from(unit: Any, scale: Any) -> Array:
    """The least scale that is `unit` times a power of two, and is no finer than `scale`."""
    return np.asarray(unit * 2 ** np.ceil(np.log2(scale / unit)))


def stored(scale: Array, dtype: DType) -> Array:
    """A scale in its tensor's type, rounded up so that its levels still cover their range."""
    if np.max(scale) > dtype_max(dtype):
        raise QuantizationError(f"the scale {np.max(scale):.3g} is too large for {dtype.name}")
    wanted = np.asarray(np.maximum(scale, LEAST_SCALE))
    nearest = wanted.astype(dtype)
    return np.where(nearest < wanted, np.nextafter(nearest, np.asarray(np.inf, dtype)), nearest)
