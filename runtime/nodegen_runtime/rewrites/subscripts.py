"""Builds what `tensor[...]` means in a formula over whole tensors."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.graph_builder import BaseGraphBuilder

if TYPE_CHECKING:
    from nodegen_runtime.rewrites.protocols import Builder


def subscript(builder: BaseGraphBuilder | Builder, value: Value, key: Any) -> Value:
    """As in NumPy, with slices, integers, None for a new axis and `...` for all the others."""
    # A pack may have given the names of these ops to its own.
    g: Builder = builder.function.builder("nodegen_ops")
    box: list[range] = []
    shape, backwards = [], []
    for part in _for_each_axis(key if isinstance(key, tuple) else (key,), value):
        if part is None:
            shape.append(1)
            continue
        size = value.shape[len(box)]
        if isinstance(part, slice):
            picks = range(size)[part]
            shape.append(len(picks))
        elif -size <= operator.index(part) < size:
            picks = range(part % size, part % size + 1)
        else:
            raise GraphError(f"index {part} is out of range for axis {len(box)} of {value.type}")
        if picks.step < 0 and len(picks) > 1:
            backwards.append(len(box))
        ends = sorted([picks[0], picks[-1]]) if picks else [0, -1]
        box.append(range(ends[0], ends[1] + 1, abs(picks.step)))
    if tuple(map(len, box)) != value.shape:
        starts, stops = [each.start for each in box], [each.stop for each in box]
        value = g.slice(value, starts, stops, [each.step for each in box])
    if backwards:
        value = g.flip(value, backwards)
    return value if value.shape == tuple(shape) else g.reshape(value, shape)


def _for_each_axis(parts: tuple[Any, ...], value: Value) -> list[Any]:
    spare = value.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0:
        raise GraphError(f"{value.type} is given {value.ndim - spare} indices")
    place = parts.index(...) if ... in parts else len(parts)
    return [*parts[:place], *[slice(None)] * spare, *parts[place + 1 :]]
