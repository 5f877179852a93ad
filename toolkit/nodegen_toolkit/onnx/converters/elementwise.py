"""Element-wise ops."""

from __future__ import annotations

import math
from functools import reduce

from nodegen_ops import GraphBuilder
from nodegen_runtime.tensor import FLOAT, INT, NARROW, working_dtype
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import reshape
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs


def erf(g: GraphBuilder, op: Operator) -> Outputs:
    """Until opset 13 it takes integers too. ONNX's reference truncates the nearest float32."""
    if op[0].dtype not in INT:
        return None
    return cast(g, cast(g, g.erf(cast(g, op[0], "float64")), "float32"), op[0].dtype)


def mod(g: GraphBuilder, op: Operator) -> Outputs:
    return (g.fmod if op.choice("fmod", 0, 1) else g.remainder)(op[0], op[1])


def bit_shift(g: GraphBuilder, op: Operator) -> Outputs:
    is_left = op.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return (g.bitwise_left_shift if is_left else g.bitwise_right_shift)(op[0], op[1])


def is_inf(g: GraphBuilder, op: Operator) -> Outputs:
    negative, positive = op.attr("detect_negative"), op.attr("detect_positive")
    x = cast(g, op[0], working_dtype(op[0].dtype))
    if negative and positive:
        return g.isinf(x)
    if negative or positive:
        return g.eq(x, math.inf if positive else -math.inf)
    return g.splat(op[0].shape, 0, "bool")


def clip(g: GraphBuilder, op: Operator) -> Outputs:
    """The spec's `onnx` key takes floats with constant bounds. This takes the other forms."""
    result, low, high = op[0], op.get("min"), op.get("max")
    if result.dtype in FLOAT and all(op.is_constant(bound) for bound in (low, high) if bound):
        return None
    if low:
        result = g.maximum(result, reshape(g, low, ()))
    return g.minimum(result, reshape(g, high, ())) if high else result


CONVERTERS: dict[str, Converter] = {
    "BitShift": bit_shift,
    "Clip": clip,
    "Erf": erf,
    "Identity": lambda g, op: op[0],
    "IsInf": is_inf,
    "IsNaN": lambda g, op: g.isnan(cast(g, op[0], "float32")) if op[0].dtype in NARROW else None,
    "Max": lambda g, op: reduce(g.maximum, op.values),
    "Mean": lambda g, op: g.div(reduce(g.add, op.values), len(op.inputs)),
    "Min": lambda g, op: reduce(g.minimum, op.values),
    "Mod": mod,
    "Sum": lambda g, op: reduce(g.add, op.values),
}
