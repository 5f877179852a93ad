"""Turns the indices of scatters into positions along one axis."""

import math

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.tensor import Shape
from nodegen_toolkit.onnx.converters.common import pick


def _offsets(g: GraphBuilder, indices: Value, size: int, stride: int) -> Value:
    """`indices * stride`, from a table: the look-up checks the range and wraps negative ones."""
    return g.gather(g.mul(g.arange(size), stride), indices)


def element_positions(g: GraphBuilder, shape: Shape, indices: Value, axis: int) -> Value:
    """Where ScatterElements' indices point in a flattened tensor of some shape."""
    if len(shape) == 1:
        return indices
    axis %= len(shape)
    positions = _offsets(g, indices, shape[axis], math.prod(shape[axis + 1 :]))
    for other, size in enumerate(indices.shape):
        if other != axis:
            own = g.mul(g.arange(size), math.prod(shape[other + 1 :]))
            positions = g.add(positions, g.reshape(own, [size] + [1] * (len(shape) - other - 1)))
    return positions


def slice_positions(g: GraphBuilder, shape: Shape, indices: Value) -> Value:
    """Where ScatterND's indices point once the axes that they address are merged."""
    *picks, depth = indices.shape
    if depth == 1:
        return g.reshape(indices, picks)
    addressed, positions = shape[:depth], g.scalar(0, "int64")
    for axis, size in enumerate(addressed):
        column = pick(g, indices, len(picks), axis)
        positions = g.add(positions, _offsets(g, column, size, math.prod(addressed[axis + 1 :])))
    return positions if depth else g.broadcast(positions, picks)


def merge_leading(g: GraphBuilder, value: Value, count: int) -> Value:
    """A tensor with its first `count` axes as one."""
    return g.reshape(value, [math.prod(value.shape[:count]), *value.shape[count:]])
