"""The bounds of sizes, from which a bundle's memory follows."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from nodegen_ops import IfNode, LoopNode
from nodegen_runtime import CompileError, Dim, Function, GraphError, Node, Size, TensorType
from nodegen_runtime.tooling import (
    Guard,
    bodies_in,
    choices,
    dims_of,
    example_of,
    new_dims,
    payload,
    pruned,
    resized,
)

Bounds: TypeAlias = Mapping[str, int | tuple[int, int]]
"""For the name of a Dim, its greatest size, or its least and its greatest."""
_AS_GOOD_AS_NONE = 1 << 31
_OTHER_EXAMPLES = 64


def is_bounded(dim: Dim) -> bool:
    return dim.max is not None and dim.max < _AS_GOOD_AS_NONE


def least(size: int) -> int:
    return max(size.bounds[0], 0) if isinstance(size, Size) else size


def most(size: int) -> int:
    """For a size that memory depends on."""
    if not isinstance(size, Size):
        return size
    if names := [name for name, dim in size.dims.items() if not is_bounded(dim)]:
        raise CompileError(
            f"a bundle states its memory, so the size {names[0]!r} needs a bound; "
            f"give `--bound {names[0]}=MAX`, or `bounds` in Python"
        )
    return max(size.bounds[1], 0)


def at(size: int, sizes: Mapping[str, Any]) -> int:
    return size.at(sizes) if isinstance(size, Size) else size


def type_at(type: TensorType, sizes: Mapping[str, Any]) -> TensorType:
    return TensorType(type.dtype, [at(size, sizes) for size in type.shape])


def all_dim_names(function: Function) -> list[str]:
    """Those of the function and of all that it calls."""
    functions = [function, *(body.function for body in bodies_in(function.nodes))]
    return sorted({name for each in functions for name in dims_of(each)})


def check_bounds(bounds: Bounds, names: list[str]) -> None:
    if not isinstance(bounds, Mapping):
        raise CompileError(f"bounds: expected a mapping, found {bounds!r}")
    for name, bound in bounds.items():
        if name not in names:
            raise CompileError(f"bounds: no size is named {name!r}; {choices(name, names)}")
        pair = bound if isinstance(bound, tuple) else (0, bound)
        are_integers = len(pair) == 2 and all(type(each) is int for each in pair)
        if not are_integers or not 0 <= pair[0] <= pair[1] < _AS_GOOD_AS_NONE:
            raise CompileError(
                f"bounds: {name!r} expects a size below 2^31, or a least and a greatest, "
                f"found {bound!r}"
            )


def narrowed(dim: Dim, low: int, high: int | None, example: int | None = None) -> Dim:
    """The Dim within its own bounds and these."""
    low = max(low, dim.min)
    high = min((each for each in (high, dim.max) if each is not None), default=None)
    example = max(dim.example if example is None else example, low)
    try:
        return Dim(dim.name, high, min=low, example=example if high is None else min(example, high))
    except GraphError:
        raise CompileError(f"the bounds of {dim.name!r} leave it no size") from None


def bounded_copy(
    function: Function, bounds: Bounds, given: Mapping[str, int]
) -> tuple[Function, dict[str, Any]]:
    """The function on bounded Dims, and the integer or the Dim that stands for each of its own."""
    first = _bounded_dims(function, bounds, given)
    # Only a compilation could decide the guards, so they are moved over by themselves.
    unguarded, errors = pruned(function), []
    unguarded.guards = {}
    for sizes in (first, *_with_other_examples(first)):
        examples = {name: example_of(size) for name, size in sizes.items()}
        try:
            if broken := [guard for guard in function.guards if not guard.holds(examples)]:
                raise GraphError(f"it was built for sizes with {broken[0]}")
            copy = resized(unguarded, sizes)
        except GraphError as error:
            errors.append(error)
            continue
        for size, relation in function.guards:
            if isinstance(moved := size.at(sizes), Size):
                copy.guards[Guard(moved, relation)] = None
        return copy, sizes
    raise CompileError(f"{function.name!r} takes no sizes near its bounds: {errors[0]}")


def _with_other_examples(sizes: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A bound may cut an example down to one that the ops refuse, or that differs from another."""
    dims = {name: size for name, size in sizes.items() if isinstance(size, Dim)}
    highest = min((dim.example for dim in dims.values() if dim.example == dim.max), default=0)
    for example in range(highest, max(highest - _OTHER_EXAMPLES, 0), -1):
        lowered = {n: narrowed(dim, 0, None, min(dim.example, example)) for n, dim in dims.items()}
        yield {**sizes, **lowered}


def _bounded_dims(function: Function, bounds: Bounds, given: Mapping[str, int]) -> dict[str, Any]:
    """What stands for each Dim: what a caller gives, or the Dim within all that is known of it."""
    sizes: dict[str, Any] = {}
    for name, dim in dims_of(function).items():
        bound = bounds.get(name, dim.max)
        low, high = bound if isinstance(bound, tuple) else (0, bound)
        sizes[name] = given[name] if name in given else narrowed(dim, low, high)
    for node in function.ordered(function.finders):
        for dim in new_dims(node):
            if isinstance(sizes[dim.name], Dim):
                sizes[dim.name] = narrowed(sizes[dim.name], 0, _implied(node, dim, sizes))
    return sizes


def _implied(node: Node, dim: Dim, sizes: Mapping[str, Any]) -> int | None:
    """A loop takes at most its count of steps, and a branch gives one of two sizes."""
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
        if not any(size is None for size in candidates):
            known = [at(size, sizes) for size in candidates]
            return max(size.bounds[1] if isinstance(size, Size) else size for size in known)
    return None
