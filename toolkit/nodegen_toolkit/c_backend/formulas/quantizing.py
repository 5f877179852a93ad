"""Recognises the last steps of quantizing, for which `functions.h` has a faster form."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from nodegen_runtime.formulas.terms import FLOAT32, Term
from nodegen_runtime.tensor import DType
from nodegen_toolkit.c_backend.formulas.expressions import literal

_LARGEST_EXPONENT = 60
"""With a divisor whose exponent is within this, no step near a tie overflows or loses digits."""
_NEIGHBOURS = np.arange(-4, 5, dtype=np.int32)


def nearest_level(last: Term, names: Mapping[Term, str]) -> str | None:
    """The call for `cast(minimum(maximum(round(x) + zero, low), high))`, if the term is that.

    `names` has the C text of the terms inside it.
    """
    if last.kind != "cast" or not _is_short_integer(last.dtype):
        return None
    capped = _arguments(last.arguments[0], "minimum")
    raised = capped and _arguments(capped[0], "maximum")
    added = raised and _arguments(raised[0], "add")
    if not added:
        return None
    limits = np.iinfo(last.dtype)
    operands = [
        _unrounded(added[0], _most_steps(added[1], last.dtype), names),
        _zero_point(added[1], names),
        *(_whole_number(each[1], limits.min, limits.max) for each in (raised, capped)),
    ]
    return None if None in operands else f"nearest_level({', '.join(map(str, operands))})"


def _is_short_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def _arguments(value: Term, primitive: str) -> tuple[Term, ...]:
    """The arguments of a term, if it is this primitive in float32."""
    return value.arguments if value.kind == primitive and value.dtype == FLOAT32 else ()


def _most_steps(zero_point: Term, dtype: DType) -> int | None:
    """How far a byte can be from its zero point, if that is known."""
    if dtype.itemsize > 1 or _whole_number(zero_point, -128, 255) is None:
        return None
    return 255 + 128


def _quotient(value: Term, most_steps: int | None, names: Mapping[Term, str]) -> str:
    """The value, or a faster form that rounds alike if it is a division by a number."""
    divided = _arguments(value, "div")
    if most_steps is not None and divided and (divisor := divided[1]).kind == "constant":
        parts = reciprocal_parts(divisor.number, most_steps)
        if parts is not None:
            numbers = ", ".join(literal(np.asarray(each)) for each in (divisor.detail, *parts))
            return f"rough_quotient({names[divided[0]]}, {numbers})"
    return names[value]


def _unrounded(value: Term, most_steps: int | None, names: Mapping[Term, str]) -> str | None:
    """The `x` of `round(x)`, or of `where(is_nan, 0, round(x))`."""
    if rounded := _arguments(value, "round"):
        return _quotient(rounded[0], most_steps, names)
    choice = _arguments(value, "where")
    if not choice or choice[1].number != 0 or not (rounded := _arguments(choice[2], "round")):
        return None
    quotient = _quotient(rounded[0], most_steps, names)
    if choice[0].kind == "isnan" and choice[0].arguments == rounded:
        return f"without_nan({quotient})"
    return f"pick({names[choice[0]]}, splat(0), {quotient})"


def _whole_number(value: Term, low: int, high: int) -> str | None:
    """The value as a C vector of integers, if it is a whole number from `low` to `high`."""
    number = value.number
    is_whole = number is not None and number.is_integer() and low <= number <= high
    return f"splat_int32({number:.0f})" if is_whole else None


def _zero_point(value: Term, names: Mapping[Term, str]) -> str | None:
    """The value as a C vector of integers, if it is a whole number or a cast short integer."""
    if converted := _arguments(value, "cast"):
        return names[converted[0]] if _is_short_integer(converted[0].dtype) else None
    return _whole_number(value, -(1 << 16), 1 << 16)


@lru_cache(maxsize=4096)
def reciprocal_parts(divisor: float, most: int) -> tuple[np.float32, np.float32] | None:
    """`large` and `small`, such that `fma(x, large, x * small)` can stand for `x / divisor`.

    Rounded to integers, they agree for every float32 whose quotient is within `most` of zero, and
    are both beyond it for the others. Both rise with `x` and change sign with it, so it is enough
    to compare them around each positive tie.
    """
    if not 2.0**-_LARGEST_EXPONENT < divisor < 2.0**_LARGEST_EXPONENT:
        return None
    large = np.float32(1 / divisor)
    if float(large) >= 1 / divisor:
        # Two positive parts keep an infinity from becoming NaN.
        large = np.nextafter(large, np.float32(0))
    small = np.float32(1 / divisor - float(large))
    ties = ((np.arange(most + 1) + 0.5) * divisor).astype(np.float32)
    x = (ties.view(np.int32)[:, None] + _NEIGHBOURS).view(np.float32)
    expected = np.rint(x / np.float32(divisor))
    fused = x.astype(np.float64) * float(large) + x * small
    # That sum is rounded, so the exact one is only known to lie between its neighbours.
    for bound in (np.nextafter(fused, 0), np.nextafter(fused, np.inf)):
        if not np.array_equal(np.rint(bound.astype(np.float32)), expected):
            return None
    return large, small
