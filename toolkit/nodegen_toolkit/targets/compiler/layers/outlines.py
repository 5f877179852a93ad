"""Sums up some nodes, so that what is found out for one block of a network serves its like."""

from collections.abc import Hashable, Sequence

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.members import members_key
from nodegen_toolkit.targets.compiler.layers.formulas import is_constant

_MOST_LOOKED_AT = 1 << 16


def outline_of(nodes: Sequence[rt.Node]) -> Hashable:
    """All that decides whether some instructions compute the nodes.

    Of a constant, that is its range, whether it is one number, and whether narrow types hold it. A
    float that takes all its bits is as good as any other such. So is a zero point other than 0.
    """
    places: dict[rt.Value, int] = {}
    parts: list[Hashable] = []
    for node in nodes:
        has_floats = any(each.dtype.kind == "f" for each in (*node.inputs, *node.results))
        inputs: list[Hashable] = []
        for each in node.inputs:
            inputs.append(places[each] if each in places else _outline(each, has_floats))
            places.setdefault(each, len(places))
        places |= {each: len(places) + each.index for each in node.results}
        used = [bool(each.uses) for each in node.results[1:]]
        parts.append((id(type(node)), members_key(node.members.values()), *inputs, *used))
    return tuple(parts)


def _outline(value: rt.Value, is_beside_floats: bool) -> Hashable:
    array = payload(value)
    if array is None or not array.size:
        return value.type, is_constant(value) and value
    low, high = array.min().item(), array.max().item()
    if array.dtype.kind in "iub":
        is_zero_point = is_beside_floats and array.itemsize == 1 and low == high != 0
        return value.type, is_zero_point or (low, high)
    some = array.flat[:_MOST_LOOKED_AT].astype(np.float64)
    # Any float16, bfloat16 or small integer has no more than these bits.
    is_round = not np.isfinite(some).all() or not (np.frexp(some)[0] * (1 << 16) % 1).any()
    return (
        value.type,
        low == high,
        low > 0,
        high < 0,
        is_round and (low, high, array.size > 1 and value),
    )
