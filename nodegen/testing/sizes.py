"""Gives the axes of a case other lengths: long ones to test, and short ones to show a failure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from random import Random
from time import process_time
from typing import NamedTuple, TypeAlias

import nodegen_runtime as rt
from nodegen.testing.cases import Case, known_shape, known_size
from nodegen.testing.data import repeated
from nodegen_runtime.tensor import FLOAT, Array, Shape

_LONG = (1_500, 9_000, 70_000)
"""The steps towards a long axis. The last is past the largest float16."""
_QUICK_SECONDS = 0.03
_MOST_ELEMENTS = 450_000
_MOST_LARGE_ELEMENTS = 1 << 22
_TRIES = 40


class Axis(NamedTuple):
    """An axis of a leaf, or with a `call` an entry of one of its members."""

    name: str
    position: int
    call: int | None = None


Axes: TypeAlias = frozenset[Axis]


def _lengths(case: Case) -> dict[Axis, int]:
    found: dict[Axis, int] = {}
    for name, leaf in case.leaves.items():
        found |= {Axis(name, i): size for i, size in enumerate(leaf.type.shape)}
    for index, (op, _, members) in enumerate(case.calls):
        for member in op.members:
            if member.type in ("dims", "ints"):
                sizes = members[member.name]
                found |= {Axis(member.name, i, index): size for i, size in enumerate(sizes)}
    return found


def axis_groups(case: Case, rng: Random) -> Iterator[tuple[Axes, int]]:
    """Sets of equally long axes that may have to change together, each with that length."""
    lengths, seen = _lengths(case), set()
    of_leaves = [axis for axis in lengths if axis.call is None and lengths[axis]]
    for _ in range(_TRIES if of_leaves else 0):
        first, share = rng.choice(of_leaves), rng.choice([0, 0.5, 0.5, 1])
        twins = [axis for axis in lengths if lengths[axis] == lengths[first]]
        group = frozenset([first, *(axis for axis in twins if rng.random() < share)])
        if group not in seen:
            seen.add(group)
            yield group, lengths[first]


def resized(
    case: Case,
    axes: Axes,
    size: int,
    fill: Callable[[Array, Shape], Array] = repeated,
    most_elements: int = _MOST_LARGE_ELEMENTS,
) -> Case | None:
    """The case with those axes at another length, or None if that is refused or too large."""

    def changed(name: str, sizes: Shape, call: int | None = None) -> Shape:
        return tuple(size if Axis(name, i, call) in axes else old for i, old in enumerate(sizes))

    calls = []
    for index, call in enumerate(case.calls):
        names = {axis.name for axis in axes if axis.call == index}
        members = {name: changed(name, call.members[name], index) for name in names}
        calls.append(call._replace(members={**call.members, **members}))
    try:
        leaves = {
            name: leaf._replace(type=rt.TensorType(leaf.type.dtype, changed(name, leaf.type.shape)))
            for name, leaf in case.leaves.items()
        }
        empty = replace(case, calls=tuple(calls), leaves=leaves, arrays={})
        graph = empty.build()
    except rt.GraphError:
        return None
    if any(known_size(value) > most_elements for value in graph.values.values()):
        return None
    if not case.weights.keys() <= graph.results.keys():
        return None
    arrays = {name: fill(array, leaves[name].type.shape) for name, array in case.arrays.items()}
    weights = {name: fill(w, known_shape(graph.results[name])) for name, w in case.weights.items()}
    return replace(empty, arrays=arrays, weights=weights)


def _promising_first(cases: list[Case], rng: Random) -> list[Case]:
    """Shuffled, with the small cases in narrow floats first: they can grow most, and drift."""

    def rank(case: Case) -> tuple[bool, bool]:
        types = [leaf.type for leaf in case.leaves.values()]
        is_narrow = any(type_.dtype in FLOAT and type_.dtype.itemsize < 8 for type_ in types)
        return not is_narrow, any(type_.size > 40 for type_ in types)

    return sorted(rng.sample(cases, len(cases)), key=rank)


def long_cases(
    cases: list[Case], count: int, rng: Random, run: Callable[[Case], bool]
) -> Iterator[Case]:
    """Up to `count` cases, each with one dimension as long as `run` can do in good time.

    `run` says whether the kernels take the case.
    """
    found = (
        long
        for case in _promising_first(cases, rng)
        for long in islice(filter(None, _lengthened(case, rng, run)), 2)
    )
    return islice(found, count)


def _lengthened(case: Case, rng: Random, run: Callable[[Case], bool]) -> Iterator[Case | None]:
    for axes, old in axis_groups(case, rng):
        # A multiple of the old length keeps conditions such as `n % 16 == 0`.
        sizes = [-(-size // old) * old for size in _LONG]
        if resized(case, axes, sizes[-1], most_elements=_MOST_ELEMENTS) is None:
            continue
        with own_draws(rng):
            longest = _longest_in_good_time(case, axes, sizes, run)
        yield longest


def _longest_in_good_time(
    case: Case, axes: Axes, sizes: list[int], run: Callable[[Case], bool]
) -> Case | None:
    longest = None
    for size in sizes:
        longer, start = resized(case, axes, size), process_time()
        if longer is None or not run(longer):
            break
        longest = longer
        # The time of a kernel may grow much faster than its operands do.
        if process_time() - start > _QUICK_SECONDS:
            break
    return longest


@contextmanager
def own_draws(rng: Random) -> Iterator[None]:
    """Later draws stay the same, however many the block takes.

    The clock decides the length of a long case. It must not decide anything after that case.
    """
    seed = rng.getrandbits(64)
    yield
    rng.seed(seed)


def enlarged(case: Case, rng: Random) -> Case:
    """The case with several dimensions in the hundreds or thousands, as far as its ops allow."""
    for axes, old in axis_groups(case, rng):
        size = rng.choice([rng.randint(17, 300), rng.randint(300, 5000), 1 << rng.randint(6, 12)])
        if all(_lengths(case)[axis] == old for axis in axes):
            case = resized(case, axes, size) or resized(case, axes, -(-size // old) * old) or case
    return case
