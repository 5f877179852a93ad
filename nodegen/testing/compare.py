"""Compares two ways of computing one case, allowing for rounding and for nothing else."""

from collections.abc import Callable, Mapping
from random import Random
from typing import TypeAlias

import numpy as np

from nodegen.testing.cases import Case
from nodegen.testing.data import type_of
from nodegen.testing.findings import Fault
from nodegen_runtime import RunError
from nodegen_runtime.tensor import FLOAT, Array, is_real

Arrays: TypeAlias = Mapping[str, Array]

_FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
_TRIALS = 16
_INDEPENDENT_TRIALS = 12
_LONG_AXIS = 1024
_LONG_TRIALS = 32
_LONG_SUM_ULPS = 16
"""The error of a long sum that is added up in blocks, as BLAS does, in units in the last place."""


def tolerance(*arrays: Array) -> float:
    """The relative error that the coarsest of some arrays' types explains."""
    return max((_TOLERANCES.get(array.dtype.type.__name__, 0) for array in arrays), default=0)


def differing(
    found: Array, expected: Array, relative: float, slack: Array | float = 0, unit: float = 1
) -> Array:
    """Where two arrays of one shape disagree. NaN equals NaN.

    An element that is smaller than `unit` may be as far off as one of that size.
    """
    is_alike = (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if is_alike and found.tobytes() == expected.tobytes():
        return np.zeros(found.shape, bool)
    if not is_real(expected.dtype) and not is_real(found.dtype):
        return np.asarray((found != expected) & (np.asarray(slack) == 0))
    with np.errstate(all="ignore"):
        a, b = found.astype(np.float64), expected.astype(np.float64)
        is_near = np.isfinite(b) & (np.abs(a - b) <= relative * (unit + np.abs(b)) + slack)
    return np.asarray(~(is_near | (a == b) | (np.isnan(a) & np.isnan(b)) | np.isinf(slack)))


def element(name: str, where: Array) -> tuple[str, tuple[int, ...]]:
    """The name and the index of the first marked element."""
    index = tuple(int(i) for i in np.argwhere(where)[0])
    return f"{name}{list(index) if index else ''}", index


def require_same(
    found: Arrays,
    expected: Arrays,
    sides: tuple[str, str],
    case: Case,
    reference: Callable[[Case], Arrays] | None = None,
    excused: Callable[[str], Array] | None = None,
) -> None:
    """Raise a Fault unless all of `found` is as expected. `sides` says who computed each.

    `reference` computes `expected` for a case. It shows which elements are so sensitive to
    their inputs that rounding explains more than the usual error. `excused` is asked,
    where a result differs, which of its elements may.
    """
    for name, array in found.items():
        wanted = expected[name]
        if type_of(array) != type_of(wanted):
            raise Fault(f"{name} is {type_of(array)} {sides[0]}, but {type_of(wanted)} {sides[1]}")
        relative = tolerance(wanted, *case.arrays.values())
        wrong = differing(array, wanted, relative)
        if wrong.any() and reference is not None:
            wrong = differing(array, wanted, relative, spread(name, wanted, case, reference))
        if wrong.any() and excused is not None:
            wrong &= ~excused(name)
        if wrong.any():
            label, index = element(name, wrong)
            raise Fault(f"{label} is {array[index]!s} {sides[0]}, but {wanted[index]!s} {sides[1]}")


def spread(
    name: str,
    wanted: Array,
    case: Case,
    reference: Callable[[Case], Arrays],
    *,
    least: float = 0,
) -> Array:
    """How far each element moves when the inputs move by a few units in the last place.

    An input's element moves as much as one that is `least` times its largest, if that is more.
    """
    generator = np.random.default_rng(Random(name).getrandbits(32))
    centre, reach = wanted.astype(np.float64), np.zeros(wanted.shape)
    floats = {n: a for n, a in case.arrays.items() if a.dtype in FLOAT}
    has_long_axis = any(size >= _LONG_AXIS for a in floats.values() for size in a.shape)
    for trial in range(_LONG_TRIALS if has_long_axis else _TRIALS):
        moved = {}
        with np.errstate(all="ignore"):
            for leaf, array in floats.items():
                if case.leaves[leaf].number is None:
                    shape = list(array.shape)
                    # Independent moves cancel in a long sum, but its one rounding does not.
                    if trial >= _INDEPENDENT_TRIALS and shape:
                        shape[shape.index(max(shape))] = 1
                    # Short floats are added up in float32, whose errors are far below their steps.
                    most = _LONG_SUM_ULPS if trial >= _TRIALS and array.itemsize > 2 else 2
                    steps = generator.integers(-most, most + 1, shape)
                    wide = array.astype(np.float64)
                    sizes = np.where(np.isfinite(wide), np.abs(wide), 0)
                    sizes = np.maximum(sizes, least * sizes.max(initial=0))
                    change = sizes * steps * 2.0 ** -_FRACTION_BITS[array.dtype.name]
                    moved[leaf] = np.asarray(wide + change).astype(array.dtype)
            try:
                other = reference(case.holding(moved))[name].astype(np.float64)
            except RunError:
                continue
            gap = np.nan_to_num(np.abs(other - centre), nan=np.inf, posinf=np.inf)
        reach = np.maximum(reach, np.where(differing(other, centre, 0), gap, 0))
    with np.errstate(over="ignore"):
        return 4 * reach
