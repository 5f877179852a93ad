"""Functions that the first release's specs named, for ops that are formulas now."""

from typing import Any

from nodegen_runtime.graph.node import Value
from nodegen_runtime.opdef import require
from nodegen_runtime.tensor import Shape, TensorType


def _standard(g: Any) -> Any:
    """The builder of the standard ops, since the op that is lowered may hide one of them."""
    return g.function.builder("nodegen_ops")


def lower_flip(g: Any, node: Any) -> Value:
    result: Value = _standard(g).flip(node.input, node.axes)
    return result


def lower_gather_elements(g: Any, node: Any) -> Value:
    result: Value = _standard(g).gather_elements(node.data, node.indices, node.axis)
    return result


def lower_gather_nd(g: Any, node: Any) -> Value:
    result: Value = _standard(g).gather_nd(node.data, node.indices, node.batch_dims)
    return result


def lower_pad(g: Any, node: Any) -> Value:
    value = node.value if node.mode == "constant" else 0
    result: Value = _standard(g).pad(node.input, node.pads, node.mode, value)
    return result


def pad_type(input: TensorType, *, pads: Shape, mode: str, value: float) -> TensorType:
    shape = [size + pads[axis] + pads[input.ndim + axis] for axis, size in enumerate(input.shape)]
    can_repeat = all(old or not new for old, new in zip(input.shape, shape, strict=True))
    require(mode == "constant" or can_repeat, "elements to repeat in each padded axis")
    return TensorType(input.dtype, shape)
