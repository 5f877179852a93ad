"""Builds what `tensor[...]` means in a formula over whole tensors."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Size, larger, smaller

if TYPE_CHECKING:
    import nodegen_ops as ops


def subscript(builder: BaseGraphBuilder | ops.GraphBuilder, value: Value, key: Any) -> Value:
    """Build `value[key]` from standard ops, and return it.

    As in NumPy, `key` may hold slices, integers, None for a new axis and `...` for all other axes.
    Raises GraphError for an index that is out of range.
    """
    # A pack may have given the names of these ops to its own.
    g: ops.GraphBuilder = builder.function.builder("nodegen_ops")
    box: list[tuple[int, int, int]] = []
    shape, backwards = [], []
    for part in _for_each_axis(key if isinstance(key, tuple) else (key,), value):
        if part is None:
            shape.append(1)
            continue
        size = value.shape[len(box)]
        if isinstance(part, slice):
            start, end, step = _box_of(part, size)
            shape.append(-((start - end) // step))
            if part.step is not None and part.step < 0 and not same(shape[-1], 1):
                backwards.append(len(box))
            box.append((start, end, step))
        elif -size <= _index(part) < size:
            start = part + size if part < 0 else part
            box.append((start, start + 1, 1))
        else:
            raise GraphError(f"index {part} is out of range for axis {len(box)} of {value.type}")
    if not same(tuple(box), tuple((0, size, 1) for size in value.shape)):
        value = g.slice(value, *zip(*box, strict=True))
    if backwards:
        value = g.flip(value, backwards)
    return value if same(value.shape, tuple(shape)) else g.reshape(value, shape)


def _index(given: Any) -> int:
    return given if isinstance(given, Size) else operator.index(given)


def _box_of(part: slice, size: int) -> tuple[int, int, int]:
    """The start, end and step that pick the same elements, from the front."""
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise GraphError("the step of a slice cannot be 0")
    # Going back, a place is taken to lie after its element.
    shift = int(step < 0)

    def within(given: Any, default: int) -> int:
        if given is None:
            return default
        place = given + size if _index(given) < 0 else given
        return smaller(larger(place + shift, 0), size)

    first, last = (part.start, part.stop) if step > 0 else (part.stop, part.start)
    start = within(first, 0)
    end = larger(within(last, size), start)
    if step < 0:
        start = smaller(start + (end - start - 1) % -step, end)
    return start, end, abs(step)


def _for_each_axis(parts: tuple[Any, ...], value: Value) -> list[Any]:
    spare = value.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0:
        raise GraphError(f"{value.type} is given {value.ndim - spare} indices")
    place = parts.index(...) if ... in parts else len(parts)
    return [*parts[:place], *[slice(None)] * spare, *parts[place + 1 :]]
