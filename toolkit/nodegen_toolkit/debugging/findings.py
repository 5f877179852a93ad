"""A difference: which source nodes may be to blame for it, and how it is put into words."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.rounding import distance
from nodegen_toolkit.debugging.traces import Trace, ancestry
from nodegen_toolkit.debugging.views import Views

_MOST_LISTED = 12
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


@dataclass(frozen=True)
class Difference:
    """The first place where the backend is wrong. `str` gives the report."""

    node: rt.Node
    """The main node of `group`. It belongs to a copy of the compared function."""
    group: tuple[rt.Node, ...]
    """The nodes that the backend computes as one there."""
    error: float | None
    """The largest absolute error of a wrong element, or None if a kernel raised an error."""
    count: int | None
    """The number of wrong elements, or None if a kernel raised an error."""
    details: tuple[str, ...]
    """The further lines of the report."""

    def __str__(self) -> str:
        lines = [f"first difference: {_label(self.node)}"]
        if others := [_label(node) for node in by_importance(self.group)[1:]]:
            lines.append(f"computed together with {_listed(others)}")
        return "\n  ".join([*lines, *self.details])


def wrong_result(
    group: Sequence[rt.Node],
    value: rt.Value,
    found: Array,
    expected: Array,
    wrong: Array,
    writers: Sequence[rt.Instruction],
) -> Difference:
    """The difference for a value whose elements are wrong where the mask `wrong` is true."""
    gaps = np.where(wrong, distance(found, expected), -1)
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    error, count = float(gaps[worst]), int(wrong.sum())
    details = [
        f"{value.name}: {value.type} is wrong in {count:,} of {value.size:,} elements,"
        f" with an error of up to {error:.3g}",
        f"{value.name}{list(worst) if worst else ''} is {found[worst]!s} on the backend,"
        f" but {expected[worst]!s} on the interpreter",
    ]
    if 1 < count < value.size:
        places = np.nonzero(wrong)
        box = ", ".join(f"{axis.min()}:{axis.max() + 1}" for axis in places)
        details.append(f"the wrong elements lie within [{box}]")
    if kinds := _kinds_behind(group, writers):
        details.append(f"computed by the instruction{'s' * (len(kinds) > 1)} {_listed(kinds)}")
    return Difference(by_importance(group)[0], tuple(group), error, count, tuple(details))


def _kinds_behind(group: Sequence[rt.Node], writers: Sequence[rt.Instruction]) -> list[str]:
    """The kinds of the writers and of the group's device instructions, in their order."""
    ir = writers[0].parent if writers else None
    names = {name for node in group for name in rt.origins(node)}
    body = ir.body if isinstance(ir, rt.IRFunction) else []
    on_device = filter(uses_device_memory, body)
    related = {inst for inst in on_device if names.intersection(rt.origins(inst))}.union(writers)
    return list(dict.fromkeys(inst.kind for inst in body if inst in related))


def raised(group: Sequence[rt.Node], error: rt.RunError) -> Difference:
    """The difference for a kernel that fails on the backend alone."""
    first, *rest = str(error).splitlines()
    details = (f"it fails on the backend alone: {first}", *(line.strip() for line in rest))
    return Difference(by_importance(group)[0], tuple(group), None, None, details)


def largest_error(found: Array, expected: Array) -> float:
    return float(distance(found, expected).max(initial=0))


def output_line(name: str, found: Array, expected: Array) -> str:
    sizes = np.abs(expected.astype(np.float64))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    return (
        f"output {name}: {rt.TensorType(found.dtype, found.shape)} has an error of up to"
        f" {largest_error(found, expected):.3g} in elements of up to {largest:.3g}"
    )


def _label(node: rt.Node) -> str:
    return f"{node.name} ({node.kind})"


def _listed(words: Sequence[str]) -> str:
    more = f" and {len(words) - _MOST_LISTED} more" if len(words) > _MOST_LISTED else ""
    return ", ".join(words[:_MOST_LISTED]) + more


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
