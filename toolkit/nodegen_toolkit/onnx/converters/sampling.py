"""Ops that sample images at given points, and the one that lays such points out."""

from __future__ import annotations

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, INT
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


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
    "RoiAlign": roi_align,
}
