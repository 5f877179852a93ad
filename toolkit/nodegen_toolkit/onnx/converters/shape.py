"""Ops that read or change the shape of a tensor, or that make a tensor of a given shape."""

import math
from typing import Any

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import GraphError, ModelError, Size, Value
from nodegen_runtime.graph.signature import broadcast_shapes, require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import FLOAT, as_shape
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import axes_of, pick, reshape, stretches_to
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.shape_arithmetic import Unknown

MAX_RANGE = 1 << 27
_CONSTANT_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


def constant(g: GraphBuilder, op: Operator) -> Outputs:
    for name, dtype in _CONSTANT_FORMS.items():
        if name in op.unread:
            return op.constant(op.attr(name), dtype)
    raise ModelError("only constants of numbers are supported")


def constant_of_shape(g: GraphBuilder, op: Operator) -> Outputs:
    value, shape = op.attr("value", np.float32(0)).reshape(()), op.sizes("input")
    if float(value) == value.item():
        return g.splat(shape, float(value), value.dtype)
    return g.broadcast(op.constant(value), shape)


def shape(g: GraphBuilder, op: Operator) -> Outputs:
    sizes = op[0].shape[op.attr("start") : op.attr("end")]
    return op.of_sizes(sizes, (len(sizes),))


def range_(g: GraphBuilder, op: Operator) -> Outputs:
    # Floats are worked out in float64, which is as much as any stash_type asks for.
    op.ignore("stash_type")
    if not all(map(op.is_fixed, op.values)):
        return _varying_range(g, op)
    dtype, (start, limit, delta) = op[0].dtype, (op.array(index).item() for index in range(3))
    require(delta != 0, "a delta other than 0")
    require((limit - start) / delta <= MAX_RANGE, f"at most {MAX_RANGE} elements")
    if dtype in FLOAT:
        steps = np.arange(math.ceil(max((limit - start) / delta, 0)))
        return op.constant((start + steps * delta).astype(dtype))
    # A product may wrap, but then the sum wraps back.
    steps = np.arange(len(range(start, limit, delta))).astype(dtype)
    return op.constant(start + steps * delta)


def _varying_range(g: GraphBuilder, op: Operator) -> Value:
    dtype = op[0].dtype
    wide = "float64" if dtype in FLOAT else "int64"
    start, limit, delta = (cast(g, reshape(g, value, ()), wide) for value in op.values)
    known = [op.known_sizes(value) for value in op.values]
    numbers = [each.item() for each in known if each is not None]
    if len(numbers) == 3:
        first, end, step = numbers
        require(step != 0, "a delta other than 0")
        count = op.finder.larger(-((first - end) // step), 0)
    else:
        count = op.finder.count(_step_count(g, start, limit, delta), "steps")
    steps = cast(g, g.arange(count), wide)
    return cast(g, g.add(start, g.mul(steps, delta)), dtype)


def _step_count(g: GraphBuilder, start: Value, limit: Value, delta: Value) -> Value:
    """Too many steps, or a delta of 0, give -1. That is no size, and so an error."""
    is_rising = g.gt(delta, 0)
    low, high = g.where(is_rising, start, limit), g.where(is_rising, limit, start)
    stride = g.abs(delta)
    if start.dtype in FLOAT:
        count = g.ceil(g.div(g.sub(high, low), stride))
    else:
        # The ends are divided one by one, since their distance may overflow.
        stride = g.maximum(stride, 1)
        count = g.sub(g.div(high, stride), g.div(low, stride))
        rest = g.sub(g.fmod(high, stride), g.fmod(low, stride))
        is_begun = cast(g, g.gt(g.fmod(rest, stride), 0), "int64")
        count = g.add(count, g.add(g.div(rest, stride), is_begun))
    count = g.where(g.ge(low, high), 0, count)
    is_valid = g.logical_and(g.ne(delta, 0), g.le(count, MAX_RANGE))
    return g.where(is_valid, cast(g, count, "int64"), -1)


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
    """A Reshape's shape with a Dim for each data-dependent size. Each run resolves 0 and -1."""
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
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Flatten": flatten,
    "Range": range_,
    "Reshape": reshape_to,
    "Shape": shape,
    "Size": lambda g, op: op.of_sizes([op[0].size], ()),
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
