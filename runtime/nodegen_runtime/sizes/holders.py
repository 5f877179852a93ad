"""Finds, compares and replaces the sizes in shapes, types and members."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.sizes.guards import Recording, current_recording
from nodegen_runtime.sizes.size import Dim, Size, bounds_of


class HoldsSizes:
    """A member, other than a tuple, that has some `sizes` in it."""

    sizes: tuple[Any, ...]

    def with_sizes(self, sizes: tuple[Any, ...]) -> HoldsSizes:
        raise NotImplementedError


def dims_in(holders: Iterable[Any]) -> dict[str, Dim]:
    """The Dims in some sizes, shapes, types or members, by name.

    Raises GraphError if two of them have the same name but differ.
    """
    found: dict[str, Dim] = {}
    pending = list(holders)
    while pending:
        holder = pending.pop()
        if isinstance(holder, tuple):
            pending += holder
        elif isinstance(holder, Size):
            for monomial in holder.terms:
                for atom in monomial:
                    _add_dims(found, atom.dims)
        elif isinstance(holder, HoldsSizes):
            pending += holder.sizes
    return found


def _add_dims(found: dict[str, Dim], dims: Mapping[str, Dim]) -> None:
    for name, dim in dims.items():
        if found.setdefault(name, dim).key != dim.key:
            raise GraphError(f"two Dims are named {name!r}, but differ in their bounds or examples")


def resolved(holder: Any, sizes: Mapping[str, Any]) -> Any:
    """A size, shape, type or member with an integer or another size for each Dim."""
    if isinstance(holder, Size):
        return holder.at(sizes)
    if isinstance(holder, HoldsSizes):
        return holder.with_sizes(resolved(holder.sizes, sizes))
    if not isinstance(holder, tuple):
        return holder
    items = [resolved(item, sizes) for item in holder]
    if all(new is old for new, old in zip(items, holder, strict=True)):
        return holder
    return type(holder)(*items) if hasattr(holder, "_fields") else tuple(items)


def same(first: Any, second: Any) -> bool:
    """Whether two sizes or shapes are equal in every run. Unlike `==`, it leaves no guard."""
    if first is second:
        return True
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if first is None or second is None:
        return False
    if isinstance(first, Size) or isinstance(second, Size):
        return bounds_of(first - second) == (0, 0)
    return bool(first == second)


def agree(first: Any, second: Any) -> bool:
    """Whether two sizes, shapes or types are equal when each Dim has its example.

    Inside a `Recording` this leaves the guards of `==`. Outside one it leaves none.
    """
    with Recording() as recording:
        are_equal = bool(first == second)
    recording.pass_on()
    return are_equal


def is_negative(size: Any) -> bool:
    """Whether a size is negative.

    While a graph is built, a size that only may be negative is left for the run to refuse.
    """
    if isinstance(size, Size) and current_recording() is None:
        return size.bounds[1] < 0
    return bool(size < 0)


def at_most(size: Any) -> int:
    """What a size stays within while each Dim stays within its `max`, or else its example."""
    dims = dims_in([size]).items()
    bounded = {
        name: Dim(name, dim.example if dim.max is None else dim.max, min=dim.min)
        for name, dim in dims
    }
    return int(bounds_of(resolved(size, bounded))[1])
