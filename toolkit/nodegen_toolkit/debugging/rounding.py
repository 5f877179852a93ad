"""Tells wrong elements from those that rounding explains."""

from functools import partial

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import BOOL, FLOAT, Array, DType, is_real
from nodegen_toolkit.debugging.traces import Interpreter, Trace, ancestry

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_LEAST_NORMALS = {
    "float64": 2.0**-1022,
    "float32": 2.0**-126,
    "float16": 2.0**-14,
    "bfloat16": 2.0**-126,
}
_TRIALS = 32
_MARGIN = 4
"""A trial moves floats by this part of the tolerance, and excuses this many times their effect."""
_MOST_SAMPLED = 1 << 14
_SPARE_BITS = 0b111
_FEWEST_EXACT = 64
"""Floats whose last bits are all zero were not rounded, unless they are so few that it is luck."""


def same(found: Array, expected: Array) -> Array:
    """Which elements are equal, where NaN equals NaN."""
    if not is_real(expected.dtype):
        return np.asarray(found == expected)
    return np.asarray((found == expected) | (np.isnan(found) & np.isnan(expected)))


def distance(found: Array, expected: Array) -> Array:
    """The absolute error of each element. It is infinite between a NaN and anything else."""
    with np.errstate(all="ignore"):
        gap = np.abs(found.astype(np.float64) - expected.astype(np.float64))
        if not is_real(expected.dtype):
            # float64 cannot tell large integers apart.
            gap = np.maximum(gap, 1)
        return np.where(same(found, expected), 0, np.where(np.isnan(gap), np.inf, gap))


class Judge:
    """Decides which elements are wrong. A `tolerance` replaces the default of each float type."""

    def __init__(self, interpreter: Interpreter, tolerance: float | None) -> None:
        self._interpreter, self._given = interpreter, tolerance

    @np.errstate(all="ignore")
    def wrong_elements(self, found: Array, expected: Trace) -> Array:
        """A mask of the elements that are past the tolerance, and that rounding cannot explain."""
        wrong = np.asarray(~same(found, expected.array))
        if not wrong.any():
            return wrong
        gap, allowed = distance(found, expected.array), _allowed(expected.array, self._given)
        wrong &= gap > allowed
        traces = ancestry(expected)
        is_open = any(each.is_unspecified for each in traces)
        floats = [each for each in traces[:-1] if each.array.dtype in FLOAT]
        is_exact = not floats or (self._given is None and _rounds_nothing(floats, expected.array))
        if is_exact and not is_open:
            return wrong
        return self._unexplained(wrong, found, expected, gap, allowed, is_open)

    def _unexplained(
        self, wrong: Array, found: Array, expected: Trace, gap: Array, allowed: Array, is_open: bool
    ) -> Array:
        """Clear the elements of `wrong` that move as far when the floats before them move a little.

        `is_open` says that `expected` depends on unspecified elements. Whatever those can change is
        then cleared too.
        """
        for trial in range(_TRIALS):
            if not wrong.any():
                break
            # Trials come in opposite pairs, so one of the two crosses a nearby tie.
            change = partial(self._changed, np.random.default_rng(trial // 2), (-1) ** trial)
            try:
                other = self._interpreter.replay(expected, change)
            except rt.RunError:
                wrong &= not is_open
                continue
            moved = distance(other, expected.array)
            # If a trial makes a finite element infinite or NaN, that excuses only the same value.
            leaves_range = np.isinf(moved) & np.isfinite(expected.array)
            reach = np.where(leaves_range, 0, _MARGIN * moved)
            wrong &= (gap > allowed + reach) & ~same(found, other)
            if is_open:
                wrong &= moved <= allowed
        return wrong

    def _changed(self, random: np.random.Generator, sign: int, trace: Trace, array: Array) -> Array:
        """A trace's array in one trial: floats move within the tolerance, and integers stay."""
        if trace.is_unspecified:
            return _arbitrary(random, sign, array)
        if array.dtype not in FLOAT or (trace.is_constant and _is_whole_number(array)):
            return array
        steps = sign * random.uniform(-1, 1, array.shape)
        wide = array.astype(np.float64)
        moved = wide * (1 + steps * _tolerance(array.dtype, self._given) / _MARGIN)
        if trace.call is not None:
            # Rules do not keep the sign of a zero or of a NaN.
            moved = np.where(((wide == 0) | np.isnan(wide)) & (steps < 0), -wide, moved)
        return np.asarray(moved).astype(array.dtype)


def past_tolerance(found: Array, expected: Array, tolerance: float | None) -> Array:
    """Which elements differ by more than `tolerance`, or else than their type's default."""
    return np.asarray(distance(found, expected) > _allowed(expected, tolerance))


def _tolerance(dtype: DType, given: float | None) -> float:
    return _TOLERANCES[dtype.name] if given is None else given


def _allowed(expected: Array, given: float | None) -> Array:
    """The error that each element may have.

    It is relative to the element's size plus the tensor's typical size, since a small element may
    be the sum of typical terms that cancel.
    """
    dtype = expected.dtype
    if dtype not in FLOAT:
        return np.zeros(())
    sizes = np.abs(expected.astype(np.float64))
    sizes = np.where(np.isfinite(sizes), sizes, 0)
    nonzero = sizes[sizes > 0]
    sample = nonzero[:: len(nonzero) // _MOST_SAMPLED + 1]
    # The limit keeps a mask of huge numbers from hiding all the others.
    typical = min(float(np.median(sample)), 1) if len(sample) else 0
    return np.asarray(_tolerance(dtype, given) * (sizes + typical + _LEAST_NORMALS[dtype.name]))


def _rounds_nothing(floats: list[Trace], result: Array) -> bool:
    """Whether integers come from floats that every engine gets exactly, so that a tie is a tie.

    That is so for quantized ops whose scales are powers of two.
    """
    is_telling = not is_real(result.dtype) and result.size >= _FEWEST_EXACT
    return is_telling and all(map(_is_unrounded, floats))


def _is_unrounded(trace: Trace) -> bool:
    array = trace.array
    if array.dtype != np.float32 or not np.isfinite(array).all():
        return False
    if trace.is_constant and trace.call is None:
        # A rule may divide by it, which only a power of two leaves exact.
        return bool(np.isin(np.abs(np.frexp(array)[0]), (0, 0.5)).all())
    is_telling = trace.is_constant or array.size >= _FEWEST_EXACT
    return is_telling and not (array.view(np.uint32) & _SPARE_BITS).any()


def _is_whole_number(array: Array) -> bool:
    """Whether it is one whole number, such as an exponent, which a trial must not move."""
    return array.size == 1 and float(array.item()).is_integer()


def _arbitrary(random: np.random.Generator, sign: int, array: Array) -> Array:
    drawn = sign * random.standard_normal(array.shape) * 10.0 ** random.integers(0, 4)
    return np.asarray(drawn > 0 if array.dtype in BOOL else drawn).astype(array.dtype)
