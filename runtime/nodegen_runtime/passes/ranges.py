"""Tells whether the constants that a rule works out stay within the range of their types."""

from collections.abc import Sequence

import numpy as np

from nodegen_runtime.errors import NodegenError
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.passes.folding import computed, is_worth_folding
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import FLOAT, Array

_LEAST_NORMAL = {"float16": 2.0**-14, "float64": 2.0**-1022}


def leaves_range(built: Sequence[Node]) -> bool:
    """Whether folding some new nodes would overflow, or lose a tensor to underflow."""
    constant: set[Node] = set()
    values: list[Value] = []
    for node in built:
        sources = [value.node for value in node.inputs]
        is_known = all(type(source) is ConstantNode or source in constant for source in sources)
        if is_known and node._is_foldable and not dims_in(node.members.values()):
            constant.add(node)
            if not (node._is_exact or node.is_unique or node.has_side_effects):
                values += [v for v in node.results if v.dtype in FLOAT and is_worth_folding(node)]
    if not values:
        return False
    events: set[str] = set()
    try:
        with np.errstate(all="call", call=lambda event, flags: events.add(event)):
            arrays = computed(values)
    except NodegenError:
        return False
    if "overflow" in events and any(np.isinf(array).any() for array in arrays):
        return True
    return "underflow" in events and any(_has_underflowed(array) for array in arrays if array.size)


def _has_underflowed(array: Array) -> bool:
    """Whether even the largest elements have underflowed, or in float16 those of some row.

    Small elements matter little beside large ones.
    """
    rows = len(array) if array.dtype == np.float16 and array.ndim > 1 else 1
    peaks = np.abs(array).reshape(rows, -1).max(axis=1).astype(np.float64)
    return bool((peaks < _LEAST_NORMAL.get(array.dtype.name, 2.0**-126)).any())
