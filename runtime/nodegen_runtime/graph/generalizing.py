"""Makes inferred types hold for all sizes, though the inference saw only the examples."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias

from nodegen_runtime.errors import GraphError
from nodegen_runtime.sizes.guards import Guard, Recording
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.sizes.inferred import Evaluation, Inference, inferred_size, input_sizes
from nodegen_runtime.sizes.polynomials import Expression, length
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import TensorType

Sizes: TypeAlias = Mapping[str, int]
_MOST_CASES = 24
"""How many sets of guards are explored. An inference that calls `int` has one for each size."""
_LONGEST = 48
"""A few sizes of this length still fit in the text of one."""


def generalized(
    types: list[TensorType], guards: Iterable[Guard], node: Inference
) -> list[TensorType]:
    """Types that hold for all sizes, given those that hold under some guards.

    Most guards only say what the op requires. Where one chose between formulas, as in
    `max(n - 2, 0)`, the size becomes a call of the inference.
    """
    differing: set[tuple[int, int]] = set()
    shapes = tuple(type.shape for type in types)
    for sizes in map(Evaluation, _other_cases(list(guards), node)):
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


def _other_cases(guards: list[Guard], node: Inference) -> Iterator[Sizes]:
    """Sizes for each other way that an inference can go, given the guards of the one it took.

    It solves each guard for where it breaks. The inference then runs on symbolic sizes with those
    examples, which gives the guards of the next case, until no new case turns up.
    """
    dims, cases = node.dims, [guards]
    pending = deque(_edges(guards, dims, {name: dim.example for name, dim in dims.items()}))
    while pending:
        sizes = pending.popleft()
        known = next((case for case in cases if all(g.holds(sizes) for g in case)), None)
        if known is not guards:
            yield sizes
        if known is None and len(cases) < _MOST_CASES:
            moved = {n: Dim(n, dim.max, min=dim.min, example=sizes[n]) for n, dim in dims.items()}
            with Recording() as recording, suppress(GraphError, ZeroDivisionError):
                node.types_at(moved)
            cases.append([*recording.guards, *recording.dropped])
            pending += _edges(cases[-1], dims, sizes)


def _edges(guards: list[Guard], dims: Mapping[str, Dim], start: Sizes) -> Iterator[Sizes]:
    """Sizes at and just past the edges of some guards, most of them one Dim away from `start`."""
    # A guard on a sum may break only where all its Dims are small, or all large.
    for size in (0, 1, 2, 3):
        yield {name: min(max(size, dim.min), dim.bounds[1]) for name, dim in dims.items()}
    yield {name: 2 * start[name] if dim.max is None else dim.max for name, dim in dims.items()}
    for name, dim in dims.items():
        if sides := [guard.size for guard in guards if name in guard.size.dims]:
            edges = {_sign_change(size, start, name, end) for size in sides for end in dim.bounds}
            # A guard on a remainder or a fixed size has edges everywhere, so these stand for them.
            near = {0, 1, 2, 3, start[name] // 2, 2 * start[name]}
            for size in sorted(near | {edge + step for edge in edges for step in (-1, 0, 1, 2)}):
                if dim.bounds[0] <= size <= dim.bounds[1]:
                    yield {**start, name: size}


def _sign_change(size: Expression, start: Sizes, name: str, end: int) -> int:
    """Where a size changes its sign as one Dim goes from `start` to `end`, found by bisection.

    If it has the same sign at both, that is `start`.
    """

    def sign(value: int) -> int | None:
        with suppress(GraphError, ZeroDivisionError):
            return int(max(-1, min(size.at({**start, name: value}), 1)))
        return None

    near, first = start[name], sign(start[name])
    # A size that calls an inference could take very long at the far end.
    if not first or "computed(" in size.key or sign(end) == first:
        return near
    while abs(end - near) > 1:
        middle = (near + end) // 2
        near, end = (middle, end) if sign(middle) == first else (near, middle)
    return end


def without_long_sizes(types: list[TensorType], node: Inference) -> list[TensorType]:
    """The types with a call of the inference for each long size that no input has.

    An expression that mentions the size before it twice would double in length at each node.
    """
    given = {size.key for size in input_sizes(node)}
    places = {
        (result, axis)
        for result, type in enumerate(types)
        for axis, size in enumerate(type.shape)
        if isinstance(size, Size) and length(size.terms) > _LONGEST and size.key not in given
    }
    return _computed_at(places, types, node)


def _computed_at(
    places: Iterable[tuple[int, int]], types: list[TensorType], node: Inference
) -> list[TensorType]:
    """The types with a call of the inference for each of some results and axes."""
    general = list(types)
    for result, axis in places:
        dtype, shape = general[result]
        size = inferred_size(node, result, axis, node.dims)
        general[result] = TensorType(dtype, (*shape[:axis], size, *shape[axis + 1 :]))
    return general
