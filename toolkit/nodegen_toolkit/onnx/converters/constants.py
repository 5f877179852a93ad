"""Ops whose results follow from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError
from nodegen_runtime.opdef import FLOAT, require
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
    value, shape = op.attr("value", np.float32(0)).reshape(()), op.ints("input")
    if float(value) == value.item():
        return g.splat(shape, float(value), value.dtype)
    return g.broadcast(op.constant(value), shape)


def shape(g: GraphBuilder, op: Operator) -> Outputs:
    return op.constant(op[0].shape[op.attr("start") : op.attr("end")], "int64")


def range_(g: GraphBuilder, op: Operator) -> Outputs:
    # Floats are worked out in float64, which is as much as any stash_type asks for.
    op.ignore("stash_type")
    dtype, (start, limit, delta) = op[0].dtype, (op.array(index).item() for index in range(3))
    require(delta != 0, "a delta other than 0")
    require((limit - start) / delta <= MAX_RANGE, f"at most {MAX_RANGE} elements")
    if dtype in FLOAT:
        steps = np.arange(math.ceil(max((limit - start) / delta, 0)))
        return op.constant((start + steps * delta).astype(dtype))
    # A product may wrap, but then the sum wraps back.
    steps = np.arange(len(range(start, limit, delta))).astype(dtype)
    return op.constant(start + steps * delta)


CONVERTERS: dict[str, Converter] = {
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "Range": range_,
    "Shape": shape,
    "Size": lambda g, op: op.constant(op[0].size, "int64"),
}
