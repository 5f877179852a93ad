"""Finds a multiplication that rounds to the same integers as a division does, which is slower."""

from functools import lru_cache

import numpy as np

_LARGEST_EXPONENT = 60
"""Within it, no step near a tie overflows or loses digits."""
_NEIGHBOURS = np.arange(-4, 5, dtype=np.int32)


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
