"""Ops that rearrange or repeat all the elements of a tensor."""

from __future__ import annotations

import math
from typing import Any

from nodegen_ops import GraphBuilder
from nodegen_runtime import GraphError, Size
from nodegen_runtime.graph.signature import broadcast_shapes, require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import as_shape
from nodegen_toolkit.onnx.converters.common import axes_of, pick, reshape, stretches_to
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.shape_arithmetic import Unknown


def reshape_to(g: GraphBuilder, op: Operator) -> Outputs:
    x, dims = op[0], op.numbers("shape")
    if not op.attr("allowzero"):
        for axis, dim in enumerate(dims):
            if isinstance(dim, Unknown) or (axis < x.ndim and _is_zero_too(x.shape[axis], dim)):
                continue
            if dim == 0:
                require(axis < x.ndim, "a dimension of the input for each 0 in the shape")
                dims[axis] = x.shape[axis]
    if any(isinstance(dim, Unknown) for dim in dims):
        dims = _measured_shape(g, op, dims)
    return reshape(g, x, dims)


def _is_zero_too(size: int, dim: int) -> bool:
    """Whether `size` is 0 whenever `dim` is, so that either may stand for the other."""
    if not isinstance(dim, Size) or not isinstance(size, Size):
        return False
    products = [set(product) for product in size.terms]
    return same(size, dim) or (dim.atom is not None and all(dim.atom in p for p in products))


def _measured_shape(g: GraphBuilder, op: Operator, given: list[Any]) -> list[int]:
    """Each run replaces a 0 or a -1 by what it stands for, so one program serves all shapes."""
    x, rank = op[0], len(given)
    dims = reshape(g, op[1], (rank,))
    if not op.attr("allowzero"):
        copied = op.of_sizes((x.shape + (0,) * rank)[:rank], (rank,))
        dims = g.where(g.eq(dims, 0), copied, dims)
    is_open = g.eq(dims, -1)
    others = g.maximum(g.prod(g.where(is_open, 1, dims), [0]), 1)
    dims = g.where(is_open, g.div(g.scalar(x.size, "int64"), others), dims)
    axes = [axis for axis, dim in enumerate(given) if isinstance(dim, Unknown)]
    known = [example_of(dim) for dim in given if not isinstance(dim, Unknown)]
    rest = example_of(x.size) // max(abs(math.prod(known)), 1)
    shape = list(given)
    for axis, guess in zip(axes, _factors(rest, len(axes) + known.count(-1)), strict=False):
        shape[axis] = op.finder.count(pick(g, dims, 0, axis), "measured", guess)
    return shape


def _factors(total: int, count: int) -> list[int]:
    """`count` numbers whose product is `total`, with few ones, as examples for a shape."""
    factors = []
    for _ in range(count - 1):
        factors.append(next((n for n in range(2, 100) if total % n == 0 and n < total), 1))
        total //= factors[-1]
    return [*factors, total][:count]


def flatten(g: GraphBuilder, op: Operator) -> Outputs:
    x, axis = op[0], op.attr("axis")
    require(-x.ndim <= axis <= x.ndim, f"an axis from {-x.ndim} to {x.ndim}")
    return reshape(g, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(g: GraphBuilder, op: Operator) -> Outputs:
    x = op[0]
    # An empty attribute counts as absent. An empty input, from opset 13 on, names no axis.
    given = op.ints("axes") if op.version >= 13 else op.attr("axes") or None
    if given is None:
        given = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    axes = axes_of(given, x.ndim)
    require(all(x.shape[axis] == 1 for axis in axes), f"axes of size 1, found {axes} of {x.type}")
    return reshape(g, x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def unsqueeze(g: GraphBuilder, op: Operator) -> Outputs:
    dims, axes = list(op[0].shape), op.ints("axes")
    for axis in sorted(axes_of(axes, len(dims) + len(axes))):
        dims.insert(axis, 1)
    return reshape(g, op[0], dims)


def transpose(g: GraphBuilder, op: Operator) -> Outputs:
    return g.transpose(op[0], op.attr("perm", range(op[0].ndim)[::-1]))


def expand(g: GraphBuilder, op: Operator) -> Outputs:
    x, wanted = op[0], op.sizes("shape")
    with op.finder.without_guards():
        dims = broadcast_shapes(x.shape, as_shape(wanted))
    if dims is None or not stretches_to(wanted, dims):
        raise GraphError(f"{x.type} does not broadcast with the shape {wanted}")
    return x if same(dims, x.shape) else g.broadcast(x, dims)


CONVERTERS: dict[str, Converter] = {
    "Expand": expand,
    "Flatten": flatten,
    "Reshape": reshape_to,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
