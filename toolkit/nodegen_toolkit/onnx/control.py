"""The control flow that static shapes resolve at import.

Each function yields a subgraph with its inputs, and is sent the subgraph's outputs.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TypeAlias

from onnx import GraphProto

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.opdef import require
from nodegen_runtime.standard import axis_index
from nodegen_toolkit.onnx.converters.common import slice_axis
from nodegen_toolkit.onnx.operator import Operator

MAX_STEPS = 10_000

Inlining: TypeAlias = Generator[tuple[GraphProto, Sequence[Value]], list[Value], list[Value]]


def if_(g: GraphBuilder, op: Operator) -> Inlining:
    if not op.is_constant(op[0]):
        raise ModelError("a condition that depends on the values of inputs is not supported")
    branches = op.attr("else_branch"), op.attr("then_branch")
    return (yield branches[bool(op.array(0).item())], [])


def scan(g: GraphBuilder, op: Operator) -> Inlining:
    """Unrolled."""
    require(op.version >= 9, "opset 9 or later")
    body, count = op.attr("body"), op.attr("num_scan_inputs")
    require(0 < count <= len(op.inputs), "an input for each of num_scan_inputs")
    state, scanned = op.values[:-count], op.values[-count:]
    axes = op.attr("scan_input_axes", [0] * count)
    axes = [axis_index(axis, x.ndim) for axis, x in zip(axes, scanned, strict=True)]
    lengths = {x.shape[axis] for axis, x in zip(axes, scanned, strict=True)}
    require(len(lengths) == 1 and 0 not in lengths, "scan inputs of one length, which is not 0")
    require(min(lengths) <= MAX_STEPS, f"at most {MAX_STEPS} steps")
    length, backwards, rows = min(lengths), op.attr("scan_input_directions", [0] * count), []
    for step in range(length):
        items = [
            _take(g, x, axis, length - 1 - step if back else step)
            for x, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        outputs = yield body, [*state, *items]
        state, row = outputs[: len(state)], outputs[len(state) :]
        rows.append(row)
    columns = list(zip(*rows, strict=True))
    axes = op.attr("scan_output_axes", [0] * len(columns))
    backwards = op.attr("scan_output_directions", [0] * len(columns))
    each = zip(columns, axes, backwards, strict=True)
    return [*state, *(_stack(g, parts[:: -1 if back else 1], axis) for parts, axis, back in each)]


def _take(g: GraphBuilder, x: Value, axis: int, index: int) -> Value:
    return g.reshape(slice_axis(g, x, axis, index, index + 1), x.shape[:axis] + x.shape[axis + 1 :])


def _stack(g: GraphBuilder, parts: Sequence[Value], axis: int) -> Value:
    axis = axis_index(axis, parts[0].ndim + 1)
    return g.concat([g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


CONTROL = {"If": if_, "Scan": scan}
