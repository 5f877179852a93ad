"""A difference, and how it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.groups import by_importance
from nodegen_toolkit.debugging.rounding import distance

_MOST_LISTED = 12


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
