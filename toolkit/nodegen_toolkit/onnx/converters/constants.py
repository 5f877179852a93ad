"""Ops whose results follow from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import reshape
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs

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


CONVERTERS: dict[str, Converter] = {
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "Range": range_,
    "Shape": shape,
    "Size": lambda g, op: op.of_sizes([op[0].size], ()),
}
