"""The lowering of Resize. Each axis is resampled in turn, with weights that are constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nodegen_runtime.graph.node import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.kernels.shape import along
from nodegen_runtime.tensor import Array, DType, Shape, TensorType, working_dtype

if TYPE_CHECKING:
    from nodegen_runtime.rewrites.protocols import Builder

    class Resize(Protocol):
        input: Value
        result: Value
        shape: Shape
        scales: tuple[float, ...]
        region: tuple[float, ...]
        cubic_coefficient: float
        antialias: bool
        exclude_outside: bool
        fill: float

        @property
        def mode(self) -> str: ...
        @property
        def coordinates(self) -> str: ...
        @property
        def rounding(self) -> str: ...


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_SINGLE_SIZE = 2**22
"""Below this, float32 tells the quarters of an element apart."""
_FEW_TAPS = 4
"""Up to here, a gather for each tap beats one gather and a sum over a short axis."""


def converted(g: Builder, value: Value, dtype: DType | str) -> Value:
    return value if value.dtype == dtype else g.convert_to(value, dtype)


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
    fits = all(scale > 0 and abs(old * scale - new) <= 1 for old, new, scale in each)
    require(fits, "scales that take the input to within 1 of `shape`")


def lower_resize(g: Builder, node: Resize) -> Value:
    given, shape, dtype = node.input.shape, node.shape, node.input.dtype
    if not node.result.size:
        return g.splat(shape, 0, dtype)
    result = (
        node.input if node.mode == "nearest" else converted(g, node.input, working_dtype(dtype))
    )
    # The last axis is the slowest to gather, so it has its turn while the tensor is smallest.
    shrinking = [axis for axis in range(len(shape)) if shape[axis] < given[axis]]
    others = [axis for axis in reversed(range(len(shape))) if axis not in shrinking]
    inside = np.array(True)
    for axis in shrinking + others:
        size = given[axis]
        scale = node.scales[axis] if node.scales else shape[axis] / size
        places = _places(node, axis, scale)
        if np.array_equal(places, np.arange(size)):
            continue
        if node.region:
            inside = inside & along((places >= 0) & (places <= size - 1), axis, len(shape))
        places = places.clip(-0.5, size - 0.5) if node.region else places
        if node.mode == "nearest":
            picks = _ROUNDINGS[node.rounding](places).clip(0, size - 1).astype(np.int64)
            result = g.gather(result, g.constant("resize.picks", picks), axis)
        else:
            result = _weighted(g, result, axis, *_taps(node, places, size, scale))
    result = converted(g, result, dtype)
    if inside.all():
        return result
    return g.where(g.constant("resize.inside", inside), result, g.scalar(node.fill, dtype))


def _places(node: Resize, axis: int, scale: float) -> Array:
    """Where each element of the result lies in the input."""
    old, new, how = node.input.shape[axis], node.shape[axis], node.coordinates
    x = np.arange(new, dtype=np.float64)
    # Which element is the nearest can turn on the last bit of a float32 scale, such as ONNX's.
    is_single = node.mode == "nearest" and bool(node.scales) and _is_single(scale, max(old, new))

    def rounded(number: Array | float) -> Array:
        return np.asarray(number, np.float32 if is_single else np.float64).astype(np.float64)

    if how == "tf_crop_and_resize":
        start, end = node.region[axis], node.region[len(node.shape) + axis]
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
    if is_single and node.rounding.startswith("round"):
        # As in onnxruntime, this close to the middle between two elements is a tie.
        return _snapped(places, 1e-6)
    return _snapped(places, 1e-14 * old)


def _is_single(scale: float, size: int) -> bool:
    """Whether float32 holds the scale, and the places along an axis of this size."""
    return size < _SINGLE_SIZE and scale < _SINGLE_SIZE and float(np.float32(scale)) == scale


def _snapped(places: Array, tolerance: Array | float) -> Array:
    """Rounding errors must not decide on which side of a tie a place is."""
    halves: Array = np.rint(places * 2) / 2
    return np.where(np.abs(places - halves) <= tolerance, halves, places)


def _taps(node: Resize, places: Array, size: int, scale: float) -> tuple[Array, Array]:
    """The elements that go into each place and their weights, both as [places, taps]."""
    stretch = min(scale, 1) if node.antialias else 1
    radius = math.ceil((1 if node.mode == "linear" else 2) / stretch)
    picks = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    d, a = np.abs(picks - places[:, None]) * stretch, node.cubic_coefficient
    if node.mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = np.select([d < 1, d < 2], [near, far])
    if node.exclude_outside:
        kept = weights * ((picks >= 0) & (picks < size))
        weights = np.where(kept.any(axis=1, keepdims=True), kept, weights)
    weights /= weights.sum(axis=1, keepdims=True)
    # Idle taps share the work of the heaviest one, as zero times an infinity would be NaN.
    heaviest = weights.argmax(axis=1, keepdims=True)
    shared = (weights == 0) | (np.arange(2 * radius) == heaviest)
    share = weights.max(axis=1, keepdims=True) / shared.sum(axis=1, keepdims=True)
    picks = np.where(shared, picks[:, :1] + heaviest, picks)
    return picks.clip(0, size - 1), np.where(shared, share, weights)


def _weighted(g: Builder, value: Value, axis: int, picks: Array, weights: Array) -> Value:
    def term(picks: Array, weights: Array) -> Value:
        shaped = weights.reshape(weights.shape + (1,) * (value.ndim - axis - 1))
        picked = g.gather(value, g.constant("resize.picks", picks), axis)
        return g.mul(picked, g.constant("resize.weights", shaped.astype(value.dtype)))

    if picks.shape[1] > _FEW_TAPS:
        return g.sum(term(picks.T, weights.T), [axis])
    return reduce(g.add, map(term, picks.T, weights.T))
