"""Resize, and Upsample, which it replaced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Size, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import INT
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


CONVERTERS: dict[str, Converter] = {"Resize": resize, "Upsample": resize}
