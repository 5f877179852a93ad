"""What the exporter of a standard op is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, overload

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import Array
from nodegen_toolkit.onnx.exporting.graph import Symbol
from nodegen_toolkit.onnx.exporting.sizes import SizedGraph

OpExporter: TypeAlias = Callable[["Context", Any], Symbol | Sequence[Symbol]]
"""Takes a node of its own class and gives its results, or raises Unsupported."""
Call: TypeAlias = Callable[[rt.Body, Sequence[Symbol], Mapping[str, int]], list[Symbol]]
"""Exports the nodes of a function that is a member, and gives its results.

It takes a tensor for each parameter, and the caller's size for some of the function's Dims.
"""


class Context(SizedGraph):
    """The graph, and the tensor that stands for each value: `context[value]`."""

    def __init__(self, opset: int, reserved: Sequence[str], call: Call) -> None:
        super().__init__(opset, reserved)
        self.call = call
        self.tensors: dict[rt.Value, Symbol] = {}

    @overload
    def __getitem__(self, value: rt.Value) -> Symbol: ...
    @overload
    def __getitem__(self, value: rt.Value | None) -> Symbol | None: ...
    def __getitem__(self, value: rt.Value | None) -> Symbol | None:
        if value is None:
            return None
        if value not in self.tensors:
            self.tensors[value] = self.constant(payload(value), name=value.name)
        return self.tensors[value]


def source_of(value: rt.Value) -> rt.Value:
    """The value whose elements this one only repeats or reshapes."""
    while isinstance(value.node, ops.ReshapeNode | ops.BroadcastNode):
        value = value.node.input
    return value


def known(value: rt.Value) -> Array | None:
    """The elements of a value that only repeats or reshapes a constant or a number."""
    source = source_of(value).node
    varies = dims_in([value.type, *source.members.values()])
    if isinstance(source, rt.ConstantNode | ops.SplatNode) and not varies:
        array = payload(value)
        return rt.evaluate([value])[0] if array is None else array
    return None
