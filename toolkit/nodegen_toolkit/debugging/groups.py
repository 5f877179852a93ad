"""Which source nodes may be to blame for a wrong value, and which of them to name first."""

from collections.abc import Collection, Sequence

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_toolkit.debugging.traces import Trace, ancestry
from nodegen_toolkit.debugging.views import Views

_CARRIERS = (
    ops.BroadcastNode,
    ops.ConvertToNode,
    ops.DequantizeNode,
    ops.QuantizeNode,
    ops.ReshapeNode,
    ops.TransposeNode,
    rt.SaveNode,
)
"""Ops that bring a tensor to or from the op that does the work."""


def group_of(last: rt.Node, seen: Collection[rt.Value], views: Views) -> set[rt.Node]:
    """The node, and those before it back to values that the backend was seen to get right.

    `seen` are the values of the final graph in which the wrong one showed.
    """
    fused = {name for value in seen for name in rt.origins(value.node)}

    def is_settled(value: rt.Value) -> bool:
        trace = views.traces[value]
        if trace.is_constant or isinstance(value.node, rt.PlaceholderNode):
            return True
        # A value inside a fused node may count as measured because the backend holds an input of
        # that node in another form. That does not show that the value itself is right.
        is_inside = not fused.isdisjoint(rt.origins(value.node)) and _is_computed(trace)
        return value in views.measured and not is_inside

    group, stack = {last}, [last]
    while stack:
        for value in stack.pop().inputs:
            if value.node not in group and not is_settled(value):
                group.add(value.node)
                stack.append(value.node)
    return group


def _is_computed(trace: Trace) -> bool:
    """Whether the interpreter did more for it than bring the backend's bytes into shape."""
    calls = [each.call for each in ancestry(trace) if each.call and not each.is_constant]
    return any(not isinstance(call.node, _CARRIERS) for call in calls)


def by_importance(group: Sequence[rt.Node]) -> list[rt.Node]:
    """Sort a group so that the node to name comes first.

    Ops such as products lead, then element-wise ops, and last those that only carry a tensor.
    """
    working = [node for node in group if not isinstance(node, _CARRIERS)]
    carriers = [node for node in reversed(group) if isinstance(node, _CARRIERS)]
    return [
        *sorted(working, key=lambda node: node.is_data_parallel),
        *sorted(carriers, key=lambda node: isinstance(node, rt.SaveNode)),
    ]
