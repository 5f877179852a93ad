"""The sizes that let a type hold for all sizes, where its inference had to make a choice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from nodegen_runtime.sizes.guards import keeps_guards
from nodegen_runtime.sizes.polynomials import Atom
from nodegen_runtime.sizes.size import LARGEST_BOUND, Dim, Size, bounds_of, of_atom, operation


def broadcast_size(first: int, second: int) -> int:
    """The size that two sizes broadcast to, wherever they are equal or one of them is 1.

    Where guards are kept, it is the one that the examples choose.
    """
    if not isinstance(first, Size):
        return second if first == 1 else first
    if not isinstance(second, Size):
        return first if second == 1 else second
    if keeps_guards():
        # Only the comparison that holds is made, since each leaves a guard.
        if first.example == 1 != second.example and first == 1:
            return second
        return first if second == (1 if second.example != first.example else first) else second
    for one, other in (first, second), (second, first):
        if one.bounds[0] > 1 or _broadcast_sides(one) >= _broadcast_sides(other):
            return one
    lows, highs = zip(first.bounds, second.bounds, strict=True)
    return operation("broadcast", broadcast_size, first, second, (min(lows), max(highs)))


def _broadcast_sides(size: Size) -> set[str]:
    """The keys of the sizes that were broadcast together to give this one."""
    if size.atom is None or size.atom.kind != "broadcast":
        return {size.key}
    return {key for side in size.atom.operands for key in _broadcast_sides(side)}


def position(index: int, size: int) -> int:
    """An index counted from the front of an axis. A negative one counts from its end.

    Where guards are kept, the examples tell the sign.
    """
    low, high = bounds_of(index)
    if keeps_guards() or not low < 0 <= high:
        return index + size if index < 0 else index
    least, most = bounds_of(size)
    return operation("position", position, index, size, (min(low + least, 0), max(high, most - 1)))


class Inference(Protocol):
    """One node's type inference, which can be run again for other sizes."""

    @property
    def types(self) -> Sequence[Any]:
        """The types of the node's inputs."""

    @property
    def dims(self) -> dict[str, Dim]:
        """The Dims in those types and in the node's members, by name."""

    def types_at(self, sizes: Mapping[str, Any]) -> Sequence[Any]:
        """The node's result types at these sizes. Raises GraphError if the op refuses them."""


class Evaluation(dict[str, Any]):
    """The size of each Dim by name, which also caches the inferred sizes that follow from them.

    Without the cache, a chain of inferred sizes would take exponential time.
    """


def input_sizes(inference: Inference) -> list[Size]:
    """The sizes that vary in the types of a node's inputs."""
    return [size for type in inference.types for size in type.shape if isinstance(size, Size)]


def inferred_size(inference: Inference, result: int, axis: int, dims: Mapping[str, Dim]) -> int:
    """A size that no expression gives: that of an axis of a result, by running the inference."""
    key = f"computed({inference!r},{result},{axis})"

    def compute(sizes: Mapping[str, Any]) -> Any:
        known = sizes if isinstance(sizes, Evaluation) else Evaluation(sizes)
        if key not in known:
            known[key] = inference.types_at(known)[result].shape[axis]
        return known[key]

    example = compute({name: dim.example for name, dim in dims.items()})
    operands, bounds = (inference, result, axis, dict(dims)), (0, LARGEST_BOUND)
    sources = [size.terms for size in input_sizes(inference)]
    return of_atom(Atom(key, "computed", operands, bounds, example, dims, compute, sources))
