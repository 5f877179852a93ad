"""Gives a case the elements at which wrong numbers hide.

Each style changes the leaves that have no `domain` and that no pattern fixes to one number.
"""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import TypeAlias

import numpy as np

from nodegen.testing.cases import Case, items_of
from nodegen.testing.data import PERIOD, largest, repeated
from nodegen_runtime.tensor import BOOL, FLOAT, INT, Array, DTypeSet

Style: TypeAlias = Callable[[Case, Random], Case]


def _free(case: Case, dtypes: DTypeSet) -> dict[str, Array]:
    leaves = case.leaves
    return {
        name: array
        for name, array in case.arrays.items()
        if array.dtype in dtypes and leaves[name].domain is None and leaves[name].number is None
    }


def _mapped(case: Case, change: Callable[[Array], Array]) -> Case:
    """The case with a function applied to its floats, in float64."""
    changed = {}
    for name, array in _free(case, FLOAT).items():
        first = array.reshape(-1)[:PERIOD].astype(np.float64)
        with np.errstate(all="ignore"):
            changed[name] = repeated(change(first).astype(array.dtype), array.shape)
    return case.holding(changed)


def _picked(array: Array, choices: list[float], rng: Random) -> Array:
    picks = [rng.choice(choices) for _ in range(min(array.size, PERIOD))]
    return repeated(np.array(picks, array.dtype), array.shape)


def _largest(case: Case) -> float:
    """The largest number that all the case's float types hold."""
    dtypes = [array.dtype for array in case.arrays.values() if array.dtype in FLOAT]
    return min((largest(dtype) for dtype in dtypes), default=1)


def large(case: Case, rng: Random) -> Case:
    """Up to where a fourth power still fits float32, and to the end of float16's range."""
    scale = 10 ** rng.uniform(1, math.log10(min(_largest(case) / 8, 1e9)))
    return _mapped(case, lambda array: array * scale)


def tiny(case: Case, rng: Random) -> Case:
    scale = 10 ** -rng.uniform(2, 5 if _largest(case) < 1e5 else 9)
    return _mapped(case, lambda array: array * scale)


def huge(case: Case, rng: Random) -> Case:
    """So large that two elements overflow when they are added."""
    top = _largest(case) * 0.9
    return _mapped(case, lambda array: np.clip(array / 2, -1, 1) * top)


def clustered(case: Case, rng: Random) -> Case:
    """Close together and far from zero, where a difference of sums cancels."""
    centre = rng.choice([100, 1000])
    return _mapped(case, lambda array: centre + array / 20)


def even(case: Case, rng: Random) -> Case:
    """One number everywhere, so that the rounding errors of a sum all go one way."""
    number = rng.choice([0.1, 0.7, 100.1])
    return _mapped(case, lambda array: np.full_like(array, number))


def zeros(case: Case, rng: Random) -> Case:
    return _mapped(case, np.zeros_like)


def ties(case: Case, rng: Random) -> Case:
    choices = rng.choice([[0.0, 1.0], [0.0, 1.0, -1.0], [1.0, 2.0], [0.0, 0.5, -2.0]])
    return case.holding({n: _picked(a, choices, rng) for n, a in _free(case, FLOAT).items()})


def integer_ends(case: Case, rng: Random) -> Case:
    """The ends of each integer type, and bools whose byte for true is not 1."""
    changed = {}
    for name, array in _free(case, INT).items():
        if name in _integer_data(case):
            low, high = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
            changed[name] = _picked(array, [low, low + 1, 0, 1, high - 1, high], rng)
    for name, array in _free(case, BOOL).items():
        changed[name] = np.asarray(array.astype(np.uint8) * np.uint8(255)).view(bool)
    return case.holding(changed)


def _integer_data(case: Case) -> Iterator[str]:
    """The leaves that are no indices or counts, for which a kernel might loop without end."""
    for op, inputs, _ in case.calls:
        for each in op.inputs:
            is_passed_on = each.dtype in op.types and each.dtype in {r.dtype for r in op.results}
            if op.data_parallel or is_passed_on or set(op.dtypes(each.dtype)) <= {"int8", "uint8"}:
                yield from items_of(inputs[each.name])


def special(case: Case, rng: Random) -> Case:
    """NaN, infinities and zeros among the floats that are fed."""
    changed = {}
    for name, array in _free(case, FLOAT).items():
        if array.size and not case.leaves[name].is_constant:
            changed[name] = array.copy()
            for _ in range(1 + min(array.size, PERIOD) // 4):
                number = rng.choice([math.nan, math.inf, -math.inf, 0.0])
                changed[name].flat[rng.randrange(array.size)] = number
    return case.holding(changed)


def ordinary(case: Case, rng: Random) -> Case:
    return case


EDGES: tuple[Style, ...] = (large, large, tiny, clustered, zeros, ties, integer_ends)
"""The styles that every op is held to."""


def has_one_order(case: Case) -> bool:
    """False if tensors may meet in a sum of products, whose overflow depends on its order."""
    floats = [leaf for leaf in case.leaves.values() if leaf.type.dtype in FLOAT]
    is_one_op_on_one_tensor = len(case.calls) == 1 and len(floats) == 1
    return is_one_op_on_one_tensor or all(call.op.data_parallel for call in case.calls)


def variants(case: Case, styles: tuple[Style, ...], rng: Random) -> Iterator[tuple[Style, Case]]:
    """The case in each style that changes anything."""
    for style in styles:
        variant = style(case, rng)
        is_changed = any(variant.arrays[name] is not a for name, a in case.arrays.items())
        if is_changed or style is ordinary:
            yield style, variant
