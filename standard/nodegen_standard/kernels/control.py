"""Serves specs/control.yaml. A kernel gets each function as one from arrays to arrays."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nodegen_runtime.errors import RunError, SizeError
from nodegen_runtime.graph.body import Body, OpenType
from nodegen_runtime.graph.signature import require
from nodegen_runtime.members import PlacedDims
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import Array, TensorType

Call: TypeAlias = Callable[..., list[Array]]
Types: TypeAlias = Sequence[TensorType]
Arrays: TypeAlias = Sequence[Array]

_STEP, _CONDITION = TensorType("int64", ()), TensorType("bool", ())


def closed_types(types: Sequence[OpenType], found: Sequence[Dim]) -> list[TensorType]:
    """Types with the next of some Dims in each open place, or with `PlacedDims` in theirs."""
    shapes = [list(shape) for _, shape in types]
    places = [(i, j) for i, shape in enumerate(shapes) for j, s in enumerate(shape) if s is None]
    dims = found.places if isinstance(found, PlacedDims) else dict(zip(places, found, strict=False))
    is_complete = dims.keys() >= {*places} and len(dims) >= len(found)
    require(is_complete, f"a new Dim for each of {len(places)} sizes that only a run can tell")
    for (result, axis), dim in dims.items():
        shapes[result][axis] = dim
    return [TensorType(dtype, shape) for (dtype, _), shape in zip(types, shapes, strict=True)]


def _in_common(
    first: Sequence[OpenType], second: Sequence[OpenType], what: str, found: Sequence[Dim]
) -> list[OpenType]:
    """Types that are open wherever those of two lists differ in a size.

    If `found` has its places already, those are open, and the other sizes have to be equal.
    """
    kinds = [[(dtype.name, len(shape)) for dtype, shape in types] for types in (first, second)]
    require(kinds[0] == kinds[1], f"{what} of the same element types and ranks, found {kinds}")

    def common(place: tuple[int, int], one: int | None, other: int | None) -> int | None:
        if isinstance(found, PlacedDims):
            return one if place not in found.places and one == other else None
        return one if same(one, other) else None

    return [
        (dtype, tuple(common((result, axis), size, other[axis]) for axis, size in enumerate(one)))
        for result, ((dtype, one), (_, other)) in enumerate(zip(first, second, strict=True))
    ]


def open_branch_types(
    arguments: Types, then_branch: Body, else_branch: Body, *, found: Sequence[Dim] = ()
) -> list[OpenType]:
    """The element type and shape of each result of an If, for `arguments` of these types.

    A size in which the two branches differ is None, and needs a new Dim in the node's `found`.
    Raises GraphError if the branches differ in an element type or a rank.
    """
    sides = then_branch.result_types(arguments), else_branch.result_types(arguments)
    return _in_common(*sides, "two branches with results", found)


def branch_types(
    condition: TensorType,
    arguments: Types,
    *,
    then_branch: Body,
    else_branch: Body,
    found: Sequence[Dim],
) -> list[TensorType]:
    return closed_types(open_branch_types(arguments, then_branch, else_branch, found=found), found)


def branch(
    outputs: Arrays,
    condition: Array,
    arguments: Arrays,
    *,
    then_branch: Call,
    else_branch: Call,
    **_: Any,
) -> None:
    _assign(outputs, (then_branch if condition else else_branch)(*arguments))


def open_loop_types(
    state: Types, arguments: Types, body: Body, *, found: Sequence[Dim] = ()
) -> tuple[list[OpenType], list[OpenType]]:
    """The element types and shapes of a Loop's last state, and of what one step collects.

    `state` and `arguments` are the types of the node's inputs. A size that changes from step to
    step is None, and needs a new Dim in the node's `found`.
    """
    carried: list[OpenType] = list(state)
    while True:
        results = body.result_types([_STEP, *carried, *arguments])
        require(results[:1] == [_CONDITION], "a body whose first result is a bool[]")
        following = results[1 : 1 + len(state)]
        settled = _in_common(carried, following, "a state and a next state", found)
        if same(tuple(settled), tuple(carried)):
            return settled, results[1 + len(state) :]
        carried = settled


def loop_types(
    count: TensorType,
    condition: TensorType,
    state: Types,
    arguments: Types,
    *,
    body: Body,
    found: Sequence[Dim],
) -> list[TensorType]:
    carried, collected = open_loop_types(state, arguments, body, found=found)
    # A step's parameters have to take what the step before gave.
    body.result_types(
        [_STEP, *body.result_types([_STEP, *state, *arguments])[1 : 1 + len(state)], *arguments]
    )
    if collected:
        require(found, "a new Dim for the number of steps")
    stacked = [(dtype, (found[0], *shape)) for dtype, shape in collected]
    is_for_sizes = isinstance(found, PlacedDims) or not collected
    return closed_types([*carried, *stacked], found if is_for_sizes else found[1:])


def loop(
    outputs: Arrays,
    count: Array,
    condition: Array,
    state: Arrays,
    arguments: Arrays,
    *,
    body: Call,
    **_: Any,
) -> None:
    rows: list[list[Array]] = []
    step = 0
    while step < count and condition:
        condition, *results = body(np.array(step, np.int64), *state, *arguments)
        state, step = results[: len(state)], step + 1
        if len(results) > len(state):
            rows.append(results[len(state) :])
    _assign(outputs[: len(state)], state)
    for place, output in enumerate(outputs[len(state) :]):
        items = [row[place] for row in rows]
        if len(shapes := {item.shape for item in items}) > 1:
            raise RunError(f"the values to collect differ in shape: {sorted(shapes)}")
        output[...] = np.stack(items) if items else np.empty((0, *output.shape[1:]), output.dtype)


def scan_types(sequences: Types, state: Types, arguments: Types, *, body: Body) -> list[TensorType]:
    items = [TensorType(dtype, shape[1:]) for dtype, shape in sequences]
    results = closed_types(body.result_types([*state, *items, *arguments]), ())
    require(results[: len(state)] == list(state), f"a body whose first results are {list(state)}")
    length = sequences[0].shape[0]
    return [*state, *(TensorType(t.dtype, (length, *t.shape)) for t in results[len(state) :])]


def scan(
    outputs: Arrays, sequences: Arrays, state: Arrays, arguments: Arrays, *, body: Call
) -> None:
    for step in range(len(sequences[0])):
        results = body(*state, *(each[step, ...] for each in sequences), *arguments)
        state = results[: len(state)]
        for output, item in zip(outputs[len(state) :], results[len(state) :], strict=True):
            output[step] = item
    _assign(outputs[: len(state)], state)


def assert_that(result: Array, input: Array, condition: Array, *, message: str) -> None:
    if not condition:
        raise SizeError(message)
    result[...] = input


def _assign(outputs: Arrays, arrays: Arrays) -> None:
    for output, array in zip(outputs, arrays, strict=True):
        output[...] = array
