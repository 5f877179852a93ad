"""The bounds of sizes, from which a bundle's memory follows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from nodegen_ops import IfNode, LoopNode
from nodegen_runtime import CompileError, Dim, Function, Node, Size, origins
from nodegen_runtime.errors import choices
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.graph.copying import dims_of
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.members import new_dims
from nodegen_toolkit.c_backend.bundles.text import has_formula

Bounds: TypeAlias = Mapping[str, int | tuple[int, int]]
"""For the name of a Dim, its greatest size, or its least and its greatest."""
Ranges: TypeAlias = Mapping[str, tuple[int, int]]
_AS_GOOD_AS_NONE = 1 << 31
"""A Dim whose `max` is this or more counts as having no bound."""
_MOST_BYTES = 1 << 40


class NoSizesError(CompileError):
    """A function, or one variant of it, can run with none of its sizes."""


class _UnboundedError(CompileError):
    """Memory depends on the Dim `name`, which has no bound."""

    name: str


def _unbounded(name: str, origin: str = "") -> _UnboundedError:
    error = _UnboundedError(
        f"a bundle states its memory, so the size {name!r}{origin} needs a bound below 2^31; "
        f"give `--bound {name}=MAX`, or `bounds` in Python"
    )
    error.name = name
    return error


@contextmanager
def naming_finders(function: Function) -> Iterator[None]:
    """If a size that only a run finds lacks its bound, have the error say which node finds it."""
    try:
        yield
    except _UnboundedError as error:
        for node in (node for each in _with_callees(function) for node in each.size_finders):
            if any(dim.name == error.name for dim in new_dims(node)):
                finder = f", which the {node.kind} node {origins(node)[0]!r} finds at run time,"
                raise _unbounded(error.name, finder) from None
        raise


def check_bytes(what: str, nbytes: int) -> None:
    """Refuse a block of memory that no machine has, and whose size C might not hold."""
    if nbytes > _MOST_BYTES:
        raise CompileError(
            f"{what} takes {nbytes:,} bytes at its greatest sizes, which is past the limit of 1 TiB"
        )


def is_bounded(dim: Dim) -> bool:
    return dim.max is not None and dim.max < _AS_GOOD_AS_NONE


def least(size: int) -> int:
    return max(size.bounds[0], 0) if isinstance(size, Size) else size


def unbounded_in(size: int) -> list[str]:
    """The Dims that have no bound, and with which a size can grow and grow."""
    if not isinstance(size, Size):
        return []

    def grows_with(dim: Dim) -> bool:
        wider = at(size, {**size.dims, dim.name: Dim(dim.name, 2 * _AS_GOOD_AS_NONE, min=dim.min)})
        return isinstance(wider, Size) and wider.bounds[1] > size.bounds[1]

    return [name for name, dim in size.dims.items() if not is_bounded(dim) and grows_with(dim)]


def most(size: int) -> int:
    """The greatest value of a size that memory depends on. Raises CompileError if it has none."""
    if not isinstance(size, Size):
        return size
    if names := unbounded_in(size):
        raise _unbounded(names[0])
    return max(size.bounds[1], 0)


def at(size: int, sizes: Mapping[str, Any]) -> int:
    return size.at(sizes) if isinstance(size, Size) else size


def all_dim_names(function: Function) -> list[str]:
    """The names of the Dims of the function, and of all that it calls."""
    return sorted({name for each in _with_callees(function) for name in dims_of(each)})


def _with_callees(function: Function) -> list[Function]:
    return [function, *(body.function for body in bodies_in(function.nodes))]


def read_bounds(bounds: Bounds, names: list[str]) -> Ranges:
    """Check the user's bounds, and give each as a pair of its least and its greatest size."""
    if not isinstance(bounds, Mapping):
        raise CompileError(f"bounds: expected a mapping, found {bounds!r}")
    pairs = {}
    for name, bound in bounds.items():
        if name not in names:
            hint = choices(name, names) if names else "all of the function's sizes are fixed"
            raise CompileError(f"bounds: no size is named {name!r}; {hint}")
        pair = bound if isinstance(bound, tuple | list) else (0, bound)
        are_integers = all(
            isinstance(each, int | np.integer) and not isinstance(each, bool) for each in pair
        )
        if len(pair) != 2 or not are_integers or not 0 <= pair[0] <= pair[1] < _AS_GOOD_AS_NONE:
            raise CompileError(
                f"bounds: {name!r} expects a size below 2^31, or a least and a greatest, "
                f"found {bound!r}"
            )
        pairs[name] = int(pair[0]), int(pair[1])
    return pairs


def narrowed(dim: Dim, low: int, high: int | None, example: int | None = None) -> Dim:
    """The Dim within both its own bounds and these. It always gets a `max`, to plan with."""
    low = max(low, dim.min)
    high = min(each for each in (high, dim.max, _AS_GOOD_AS_NONE) if each is not None)
    if low > high:
        raise NoSizesError(f"the bounds of {dim.name!r} leave it no size")
    wanted = dim.example if example is None else example
    return Dim(dim.name, high, min=low, example=min(max(wanted, low), high))


def bounded_dims(function: Function, bounds: Ranges, given: Mapping[str, Dim]) -> dict[str, Dim]:
    """Each Dim as a caller gives it, or else within all that is known of it."""
    dims = {}
    for name, dim in dims_of(function).items():
        low, high = bounds.get(name, (0, dim.max))
        dims[name] = given[name] if name in given else narrowed(dim, low, high)
    for node in function.ordered(function.size_finders):
        for dim in new_dims(node):
            dims[dim.name] = narrowed(dims[dim.name], 0, _implied(node, dim, dims))
    return dims


def _implied(node: Node, dim: Dim, sizes: Mapping[str, Any]) -> int | None:
    """The bound that a node itself puts on a Dim that it finds, if there is one.

    A loop takes at most its count of steps, and a branch gives one of two sizes.
    """
    if isinstance(node, LoopNode):
        count, collected = payload(node.count), node.results[len(node.state) :]
        if count is not None and collected and dim.name == node.found[0].name:
            return max(int(count), 0) if count < _AS_GOOD_AS_NONE else None
    if isinstance(node, IfNode):
        types = [value.type for value in node.arguments]
        candidates = [
            size
            for body in (node.then_branch, node.else_branch)
            for (_, shape), result in zip(body.result_types(types), node.results, strict=True)
            for size, place in zip(shape, result.shape, strict=True)
            if isinstance(place, Dim) and place.name == dim.name
        ]
        if all(size is not None and has_formula(size) for size in candidates):
            known = [at(size, sizes) for size in candidates]
            return max(size.bounds[1] if isinstance(size, Size) else size for size in known)
    return None
