"""Ops that sample images between their pixels: Resize, Upsample, GridSample and RoiAlign."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Size, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, INT
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import axes_of
from nodegen_toolkit.onnx.converters.integers import blended
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _scaled_size(size: int, scale: float) -> int:
    if isinstance(size, Size):
        ratio = Fraction(scale).limit_denominator(1 << 10)
        # Within these errors and sizes, what follows gives the same as the ratio does.
        is_close = -(2**-25) <= scale / (ratio or 1) - 1 <= 2**-24
        if ratio == scale or (is_close and size * ratio.numerator < 2**22):
            scaled: int = size * ratio.numerator // ratio.denominator
            return scaled
    # In float32, 10 * 0.7 is the 7 that the model's author meant. Past 2 ** 24 it skips sizes.
    product = size * scale
    return int(np.float32(product) if product < 2**24 else product)


def _resized(op: Operator, given: Sequence[int]) -> tuple[list[int], list[float]]:
    """The sizes and scales of the axes that are resized. No scales means the sizes' ratios."""
    scales, sizes = op.static("scales"), op.sizes("sizes")
    policy = op.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    require(bool(scales) != bool(sizes), "either scales or sizes")
    require(len(scales or sizes) == len(given), f"{len(given)} scales or sizes")
    if scales:
        require(all(0 < scale < math.inf for scale in scales), "positive scales")
        return [_scaled_size(*each) for each in zip(given, scales, strict=True)], scales
    if policy == "stretch":
        return sizes, []
    require(0 not in given, "an input with an aspect ratio")
    ratios = [new / old for old, new in zip(given, sizes, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(scale * size + 0.5) for size in given], [scale] * len(given)


def resize(g: GraphBuilder, op: Operator) -> Outputs:
    x, mode = op[0], op.choice("mode", "nearest", "linear", "cubic", "bilinear")
    axes = axes_of(op.attr("axes") or range(x.ndim), x.ndim)
    sizes, scales = _resized(op, [x.shape[axis] for axis in axes])

    def spread(items: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
        return [items[axes.index(i)] if i in axes else other for i, other in enumerate(rest)]

    coordinates = op.attr("coordinate_transformation_mode", "asymmetric")
    region, fill = [], op.attr("extrapolation_value", 0)
    if coordinates == "tf_crop_and_resize":
        roi = op.static("roi", [])
        require(len(roi) == 2 * len(axes), f"a roi of {2 * len(axes)} numbers")
        region = spread(roi, [0] * x.ndim) + spread(roi[len(axes) :], [1] * x.ndim)
    rounding = op.choice("nearest_mode", *_ROUNDINGS)
    if op.version < 11:
        # ONNX does not say, and this is what onnxruntime does.
        require(mode != "nearest" or not min(scales) < 1 < max(scales), "scales on one side of 1")
        rounding = "ceil" if min(scales) < 1 else "floor"

    def interpolate(input: Value) -> Value:
        return g.interpolate(
            input,
            spread(sizes, x.shape),
            "linear" if mode == "bilinear" else mode,
            coordinates,
            rounding,
            scales and spread(scales, [1] * x.ndim),
            bool(op.attr("antialias")),
            op.attr("cubic_coeff_a", -0.75),
            bool(op.attr("exclude_outside")),
            region,
            fill if region else 0,
        )

    if mode != "nearest" and x.dtype in INT:
        return blended(g, x, interpolate, shifts=not region)
    return interpolate(x)


def grid_sample(g: GraphBuilder, op: Operator) -> Outputs:
    mode = op.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    wide = "float64" if op[0].dtype in INT or "float64" in (op[0].dtype, op[1].dtype) else "float32"
    require(op[0].dtype not in INT or op[0].dtype.itemsize < 8, "integers that a float64 holds")
    require(mode == "nearest" or op[0].dtype in FLOAT, "floats to interpolate")
    x, grid = (cast(g, each, wide) for each in op.values)
    result = g.grid_sample(x, grid, mode, op.attr("padding_mode"), bool(op.attr("align_corners")))
    return cast(g, result, op[0].dtype)


def affine_grid(g: GraphBuilder, op: Operator) -> Outputs:
    theta, (batch, _, *sizes) = op[0], op.ints("size")
    rank, is_aligned = len(sizes), op.attr("align_corners")
    require(theta.shape == (batch, rank, rank + 1), f"a theta of shape {[batch, rank, rank + 1]}")
    lines = [np.linspace(-1, 1, n) if is_aligned else (2 * np.arange(n) + 1) / n - 1 for n in sizes]
    # A point lists its last axis first, and then the 1 that takes the translation.
    places = [*reversed(np.meshgrid(*lines, indexing="ij")), np.ones(sizes)]
    points = op.constant(np.stack(places, -1).reshape(-1, rank + 1), theta.dtype)
    return g.reshape(g.matmul(points, theta, False, True), [batch, *sizes, rank])


def roi_align(g: GraphBuilder, op: Operator) -> Outputs:
    how = op.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    names = ("output_height", "output_width", "mode", "sampling_ratio", "spatial_scale")
    height, width, mode, ratio, scale = map(op.attr, names)
    return g.roi_align(
        op[0], op[1], op[2], height, width, mode, max(ratio, 0), scale, how == "half_pixel"
    )


CONVERTERS: dict[str, Converter] = {
    "AffineGrid": affine_grid,
    "GridSample": grid_sample,
    "Resize": resize,
    "RoiAlign": roi_align,
    "Upsample": resize,
}
