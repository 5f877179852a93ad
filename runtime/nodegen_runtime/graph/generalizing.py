"""Makes inferred types hold for all sizes, though the inference saw only the examples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol, TypeAlias

from nodegen_runtime.errors import GraphError
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.sizes.polynomials import length
from nodegen_runtime.sizes.size import Dim, Evaluation, Guard, Size, computed_size, example_of
from nodegen_runtime.tensor import TensorType

TypesAt: TypeAlias = Callable[[Mapping[str, Any]], list[TensorType]]
"""Gives a node's result types for other sizes. Raises GraphError if the op refuses those."""
_FAR = 4099
"""A size without a bound is tried up to here."""
_LONGEST = 48
"""A few sizes of this length still fit in the text of one."""


class Inference(Protocol):
    """One node's inference, with the types of its inputs and the Dims that it depends on."""

    @property
    def types(self) -> tuple[TensorType, ...]: ...

    @property
    def dims(self) -> dict[str, Dim]: ...

    def types_at(self, sizes: Mapping[str, Any]) -> list[TensorType]: ...


def _inferred_size(inference: TypesAt, result: int, axis: int, sizes: Mapping[str, Any]) -> Any:
    """One size of a result. Pickles of computed sizes name this function."""
    return inference(sizes)[result].shape[axis]


def generalized(
    types: list[TensorType], guards: Iterable[Guard], node: Inference
) -> list[TensorType]:
    """Types that hold for all sizes, given those that hold under some guards.

    Most guards only say what the op requires. Where one chose between formulas, as in
    `max(n - 2, 0)`, the size becomes a call of the inference.
    """
    differing: set[tuple[int, int]] = set()
    shapes = tuple(type.shape for type in types)
    for sizes in map(Evaluation, _trials(node.dims)):
        if all(guard.holds(sizes) for guard in guards):
            continue
        try:
            pairs = list(zip(resolved(shapes, sizes), node.types_at(sizes), strict=False))
        except (GraphError, ZeroDivisionError):
            continue
        if any(len(shape) != found.ndim for shape, found in pairs):
            # A value has one rank, so a run refuses these sizes.
            continue
        for result, (shape, found) in enumerate(pairs):
            sides = enumerate(zip(shape, found.shape, strict=False))
            differing.update((result, axis) for axis, (one, other) in sides if one != other)
    return _computed_at(differing, types, node)


def without_long_sizes(types: list[TensorType], node: Inference) -> list[TensorType]:
    """The types with a call of the inference for each long size that no input has.

    An expression that mentions the size before it twice would double in length at each node.
    """
    given = {size.key for size in _input_sizes(node)}
    places = {
        (result, axis)
        for result, type in enumerate(types)
        for axis, size in enumerate(type.shape)
        if isinstance(size, Size) and length(size.terms) > _LONGEST and size.key not in given
    }
    return _computed_at(places, types, node)


def _input_sizes(node: Inference) -> list[Size]:
    return [size for type in node.types for size in type.shape if isinstance(size, Size)]


def _computed_at(
    places: Iterable[tuple[int, int]], types: list[TensorType], node: Inference
) -> list[TensorType]:
    """The types with a call of the inference for each of some results and axes."""
    general = list(types)
    for result, axis in places:
        dtype, shape = general[result]
        function = partial(_inferred_size, node.types_at, result, axis)
        size = computed_size(function, node.dims, _input_sizes(node))
        general[result] = TensorType(dtype, (*shape[:axis], size, *shape[axis + 1 :]))
    return general


def _trials(dims: Mapping[str, Dim]) -> Iterator[dict[str, int]]:
    """Small, near and far sizes, for each Dim by itself and for all at once."""
    examples = {name: example_of(dim) for name, dim in dims.items()}
    choices = {}
    for name, dim in dims.items():
        high = max(2 * dim.example, _FAR) if dim.max is None else dim.max
        near = (dim.example - 1, dim.example + 1, dim.example // 2, 2 * dim.example)
        choices[name] = [min(max(size, dim.min), high) for size in (0, 1, 2, 3, *near, high)]
        yield from (examples | {name: size} for size in set(choices[name]))
    if len(dims) > 1:
        yield from (
            dict(zip(dims, row, strict=True)) for row in zip(*choices.values(), strict=True)
        )
