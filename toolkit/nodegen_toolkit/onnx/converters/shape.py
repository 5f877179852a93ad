"""Ops that rearrange or repeat all the elements of a tensor."""

from __future__ import annotations

import math

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime.opdef import require
from nodegen_toolkit.onnx.converters.common import axes_of, reshape
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def reshape_to(g: GraphBuilder, op: Operator) -> Outputs:
    x, dims = op[0], op.ints("shape")
    if not op.attr("allowzero"):
        require(0 not in dims[x.ndim :], "a dimension of the input for each 0 in the shape")
        dims = [dim or x.shape[axis] for axis, dim in enumerate(dims)]
    return reshape(g, x, dims)


def flatten(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis = op[0], op.attr("axis")
    require(-x.ndim <= axis <= x.ndim, f"an axis from {-x.ndim} to {x.ndim}")
    return reshape(g, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(g: GraphBuilder, op: Operator) -> Outputs:
    x = op[0]
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    # An empty attribute counts as absent. An empty input, from opset 13 on, names no axis.
    given = op.ints("axes", ones) if op.version >= 13 else op.attr("axes") or ones
    axes = axes_of(given, x.ndim)
    require({*axes} <= {*ones}, f"axes of size 1, found {axes} of {x.type}")
    return reshape(g, x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def unsqueeze(g: GraphBuilder, op: Operator) -> Outputs:
    dims, axes = list(op[0].shape), op.ints("axes")
    for axis in sorted(axes_of(axes, len(dims) + len(axes))):
        dims.insert(axis, 1)
    return reshape(g, op[0], dims)


def transpose(g: GraphBuilder, op: Operator) -> Outputs:
    return g.transpose(op[0], op.attr("perm", range(op[0].ndim)[::-1]))


def expand(g: GraphBuilder, op: Operator) -> Outputs:
    dims = np.broadcast_shapes(op[0].shape, tuple(op.ints("shape")))
    return op[0] if dims == op[0].shape else g.broadcast(op[0], dims)


def tile(g: GraphBuilder, op: Operator) -> Outputs:
    x, repeats = op[0], op.ints("repeats")
    require(len(repeats) == x.ndim, "one repeat count for each axis")
    for axis, count in enumerate(repeats):
        if count != 1:
            before, (size, *after) = x.shape[:axis], x.shape[axis:]
            inner = size * math.prod(after)
            copies = g.broadcast(g.reshape(x, (*before, 1, inner)), (*before, count, inner))
            x = g.reshape(copies, (*before, count * size, *after))
    return x


def depth_to_space(g: GraphBuilder, op: Operator) -> Outputs:
    (n, c, h, w), block = op[0].shape, op.attr("blocksize")
    depth = c // block**2
    if op.choice("mode", "DCR", "CRD") == "DCR":
        split, perm = (n, block, block, depth, h, w), (0, 3, 4, 1, 5, 2)
    else:
        split, perm = (n, depth, block, block, h, w), (0, 1, 4, 2, 5, 3)
    return g.reshape(g.transpose(g.reshape(op[0], split), perm), (n, depth, h * block, w * block))


def space_to_depth(g: GraphBuilder, op: Operator) -> Outputs:
    (n, c, h, w), block = op[0].shape, op.attr("blocksize")
    perm = (0, 3, 5, 1, 2, 4) if op.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = g.reshape(op[0], (n, c, h // block, block, w // block, block))
    return g.reshape(g.transpose(blocks, perm), (n, c * block**2, h // block, w // block))


CONVERTERS: dict[str, Converter] = {
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Flatten": flatten,
    "Reshape": reshape_to,
    "SpaceToDepth": space_to_depth,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
