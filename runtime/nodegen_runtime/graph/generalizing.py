"""Makes inferred types hold for all sizes, though the inference saw only the examples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from nodegen_runtime.errors import GraphError
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.sizes.size import Dim, Guard, computed_size, example_of
from nodegen_runtime.tensor import TensorType

TypesAt: TypeAlias = Callable[[Mapping[str, Any]], list[TensorType]]
"""Gives a node's result types for other sizes. Raises GraphError if the op refuses those."""
_FAR = 4099
"""A size without a bound is tried up to here."""


def _inferred_size(inference: TypesAt, result: int, axis: int, sizes: Mapping[str, Any]) -> Any:
    """One size of a result. Pickles of computed sizes name this function."""
    return inference(sizes)[result].shape[axis]


def generalized(
    types: list[TensorType], guards: Iterable[Guard], inference: TypesAt, dims: Mapping[str, Dim]
) -> list[TensorType]:
    """Types that hold for all sizes, given those that hold under some guards.

    Most guards only say what the op requires. Where one chose between formulas, as in
    `max(n - 2, 0)`, the size becomes a call of the inference.
    """
    differing: set[tuple[int, int]] = set()
    shapes = tuple(type.shape for type in types)
    for sizes in _trials(dims):
        if all(guard.holds(sizes) for guard in guards):
            continue
        try:
            pairs = list(zip(resolved(shapes, sizes), inference(sizes), strict=False))
        except (GraphError, ZeroDivisionError):
            continue
        if any(len(shape) != found.ndim for shape, found in pairs):
            # A value has one rank, so a run refuses these sizes.
            continue
        for result, (shape, found) in enumerate(pairs):
            sides = enumerate(zip(shape, found.shape, strict=False))
            differing.update((result, axis) for axis, (one, other) in sides if one != other)
    general = []
    for result, (dtype, shape) in enumerate(types):
        sizes_of_axes = list(shape)
        for axis in range(len(shape)):
            if (result, axis) in differing:
                sizes_of_axes[axis] = computed_size(
                    partial(_inferred_size, inference, result, axis), dims
                )
        general.append(TensorType(dtype, sizes_of_axes))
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
