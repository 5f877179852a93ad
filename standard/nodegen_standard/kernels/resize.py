"""Serves specs/resize.yaml: which elements of an axis go into each of a resized one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.tensor import Array, TensorType

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_SINGLE_SIZE = 2**22
"""Below this, float32 tells the quarters of an element apart."""


class ResizedAxis(NamedTuple):
    """How Resize turns the `size` elements of one axis into `new_size`.

    A `scale` of 0 stands for the ratio of the two. `region` is the start and the end of the crop
    along this axis, if there is one. The other fields are the op's members.
    """

    size: int
    new_size: int
    scale: float
    mode: str
    coordinates: str
    rounding: str
    cubic_coefficient: float
    exclude_outside: bool
    antialias: bool = False
    region: tuple[float, ...] = ()

    @property
    def ratio(self) -> float:
        """The factor by which the axis grows: `scale`, or else `new_size / size`."""
        return self.scale or self.new_size / self.size

    @property
    def is_single(self) -> bool:
        """Whether places in the input are worked out in float32, and not in float64.

        Which element is the nearest can turn on the last bit of a float32 scale, such as ONNX's. So
        this holds in the mode "nearest", if float32 holds the scale and tells the places apart.
        """
        if self.mode != "nearest" or not self.scale:
            return False
        is_small = all(each < _SINGLE_SIZE for each in (self.scale, self.size, self.new_size))
        return is_small and float(np.float32(self.scale)) == self.scale


def verify_resize(
    input: TensorType,
    *,
    shape: tuple[int, ...],
    scales: tuple[float, ...],
    region: tuple[float, ...],
    **members: Any,
) -> None:
    require(all(map(math.isfinite, region)), "a finite region")
    each = zip(input.shape, shape, scales, strict=False)
    fits = all(0 < scale < math.inf and _is_within_one(old, new, scale) for old, new, scale in each)
    require(fits, "scales that take the input to within 1 of `shape`")


def _is_within_one(old: int, new: int, scale: float) -> bool:
    if not dims_in([old, new]):
        return abs(old * scale - new) <= 1
    top, bottom = scale.as_integer_ratio()
    return same(old * top // bottom, new) or -bottom <= old * top - new * bottom <= bottom


def resize_taps(picks: Array, weights: Array, **members: Any) -> None:
    if picks.size:
        axis = ResizedAxis(**members)
        picks[...], weights[...] = taps_of(axis, places_of(axis))


def places_of(axis: ResizedAxis) -> Array:
    """Where each element of the result lies in the input."""
    old, new, how, scale = axis.size, axis.new_size, axis.coordinates, axis.ratio
    x = np.arange(new, dtype=np.float64)
    is_single = axis.is_single

    def rounded(number: Array | float) -> Array:
        return np.asarray(number, np.float32 if is_single else np.float64).astype(np.float64)

    if how == "tf_crop_and_resize":
        start, end = axis.region
        places = (start + (end - start) * (x / (new - 1) if new > 1 else x + 0.5)) * (old - 1)
        # A region's ends are float32 in ONNX.
        return _snapped(places, 1e-7 * (np.abs(places) + 1) if old < _SINGLE_SIZE else 0)
    if how == "align_corners":
        places = x * (old - 1) / max(new - 1, 1)
    elif how == "asymmetric":
        places = rounded(x / scale)
    elif how == "tf_half_pixel_for_nn":
        places = x if scale == 1 else rounded((x + 0.5) / scale)
    elif how == "pytorch_half_pixel" and new == 1:
        places = x
    elif how == "half_pixel_symmetric":
        shift = rounded(old / 2 * (1 - rounded(new / rounded(old * scale))))
        places = rounded(shift + (x + 0.5) / scale - 0.5)
    else:
        places = rounded((x + 0.5) / scale) - 0.5
    if is_single and axis.rounding.startswith("round"):
        # As in onnxruntime, this close to the middle between two elements is a tie.
        return _snapped(places, 1e-6)
    return _snapped(places, 1e-14 * old)


def _snapped(places: Array, tolerance: Array | float) -> Array:
    """Rounding errors must not decide on which side of a tie a place is."""
    halves: Array = np.rint(places * 2) / 2
    return np.where(np.abs(places - halves) <= tolerance, halves, places)


def taps_of(axis: ResizedAxis, places: Array) -> tuple[Array, Array]:
    """The elements that go into each place and their weights, both as [places, taps]."""
    size = axis.size
    if axis.mode == "nearest":
        nearest = _ROUNDINGS[axis.rounding](places).clip(0, size - 1).astype(np.int64)
        return nearest[:, None], np.ones((axis.new_size, 1))
    stretch = min(axis.ratio, 1) if axis.antialias else 1
    radius = math.ceil((1 if axis.mode == "linear" else 2) / stretch)
    picks = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    d, a = np.abs(picks - places[:, None]) * stretch, axis.cubic_coefficient
    if axis.mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = np.select([d < 1, d < 2], [near, far])
    if axis.exclude_outside:
        kept = weights * ((picks >= 0) & (picks < size))
        weights = np.where(kept.any(axis=1, keepdims=True), kept, weights)
    weights /= weights.sum(axis=1, keepdims=True)
    # Idle taps share the work of the heaviest one, as zero times an infinity would be NaN.
    heaviest = weights.argmax(axis=1, keepdims=True)
    shared = (weights == 0) | (np.arange(2 * radius) == heaviest)
    share = weights.max(axis=1, keepdims=True) / shared.sum(axis=1, keepdims=True)
    picks = np.where(shared, picks[:, :1] + heaviest, picks)
    return picks.clip(0, size - 1), np.where(shared, share, weights)
