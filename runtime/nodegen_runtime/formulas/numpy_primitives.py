"""The primitives of formulas in NumPy. Each takes its operands, and perhaps `out`."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min, working_dtype

ERF_SERIES = (
    1.1283792813826048,
    0.1027689963795475,
    -0.00019170502832681685,
    -0.0006198867525650375,
    8.767380335646088e-05,
    -5.674198309256737e-06,
    1.4217108352797257e-07,
)
"""The coefficients of P, lowest first, for which tanh(x * P(x * x)) is erf(x) to 1e-7."""


def store(out: Array | None, value: Any) -> Any:
    """Copy `value` into `out`, converting it, and return `out`. If that is None, return `value`."""
    if out is None:
        return value
    np.copyto(out, value, casting="unsafe")
    return out


def div(a: Any, b: Any, out: Array | None = None) -> Any:
    """The primitive `div`: true division for floats, and rounding towards zero for integers."""
    if _is_float(a) or _is_float(b):
        return np.divide(a, b, out=out, casting="unsafe")
    return store(out, np.floor_divide(a - np.fmod(a, b), b))


def power(a: Any, b: Any, out: Array | None = None) -> Any:
    """The primitive `pow`. Unlike in NumPy, an integer to a negative power rounds towards zero."""
    if _is_float(a) or _is_float(b) or np.all(b >= 0):
        return np.power(a, b, out=out, casting="unsafe")
    exact = np.power(a, np.where(b < 0, b & 1, b))
    return store(out, np.where((b < 0) & (np.abs(a) != 1), 0, exact).astype(np.result_type(a, b)))


def real(number: Any) -> Any:
    """Return `number`, or raise ValueError if it is complex, as `**` makes of a negative base."""
    if isinstance(number, complex):
        raise ValueError("a negative number has no fractional power")
    return number


def _is_float(x: Any) -> bool:
    return x.dtype.kind not in "biu" if hasattr(x, "dtype") else isinstance(x, float)


def where(condition: Any, a: Any, b: Any, out: Array | None = None) -> Any:
    """The primitive `where`: the elements of `a` where `condition` holds, and else those of `b`."""
    return store(out, np.where(condition, a, b))


def cast(x: Any, dtype: Any, out: Array | None = None) -> Any:
    """The primitive `cast`: `x` converted to `dtype`.

    A float that becomes an integer rounds towards zero and saturates, and NaN becomes 0.
    """
    x, dtype = np.asarray(x), np.dtype(dtype)
    if saturates(x.dtype, dtype):
        x = _saturated(x.astype(working_dtype(x.dtype), copy=False), dtype)
    is_direct = out is not None and out.dtype == dtype
    return store(out, x if is_direct else x.astype(dtype))


@cache
def saturates(source: DType, target: DType) -> bool:
    """Whether a conversion is from a float type to an integer type."""
    return working_dtype(source).kind == "f" and working_dtype(target).kind in "iu"


def _saturated(x: Array, dtype: DType) -> Array:
    """Numbers that `astype` turns into the saturated values of `x`."""
    least, greatest, own = dtype_min(dtype), dtype_max(dtype), working_dtype(dtype)
    # Every float type holds these two exactly, though it may not hold `greatest`.
    low, beyond = float(least), float(greatest + 1)
    if own == dtype and low <= x.min(initial=0) and x.max(initial=0) < beyond:
        return x
    whole = np.where((x >= low) & (x < beyond), x, 0).astype(own)
    whole[x < low], whole[x >= beyond] = least, greatest
    return whole


def erf(x: Any, out: Array | None = None) -> Any:
    """The primitive `erf`: the error function of each element."""
    x = np.asarray(x)
    if x.dtype.itemsize >= 8 or x.dtype.kind in "iu":
        return store(out, _erf64(x.astype(np.float64, copy=False)))
    single = x.astype(np.float32, copy=False)
    square = single * single
    total = square * ERF_SERIES[-1]
    for coefficient in ERF_SERIES[-2:0:-1]:
        total += coefficient
        total *= square
    total += ERF_SERIES[0]
    total *= single
    return store(out, np.tanh(total).astype(x.dtype, copy=False))


@cache
def _erf_taylor() -> Array:
    """Row n holds the n-th Taylor coefficient of erf at 0, 1/32, ..., 6."""
    at = np.arange(193) / 32
    slope = 2 / math.sqrt(math.pi) * np.exp(-at * at)
    rows = [np.array([math.erf(x) for x in at])]
    before, hermite = np.zeros_like(at), np.ones_like(at)
    for n in range(8):
        rows.append(slope * hermite * (-1) ** n / math.factorial(n + 1))
        before, hermite = hermite, 2 * at * hermite - 2 * n * before
    return np.array(rows)


def _erf64(x: Array) -> Any:
    size = np.minimum(np.abs(x), 6.0)
    nearest = np.rint(np.nan_to_num(size) * 32).astype(np.intp)
    step = size - nearest / 32
    total = 0.0
    for row in _erf_taylor()[::-1]:
        total = total * step + row[nearest]
    return np.copysign(total, x)


def logb(x: Any, out: Array | None = None) -> Any:
    """The primitive `logb`: the exponent of each float, which is `floor(log2(abs(x)))` exactly."""
    fraction, exponent = np.frexp(x)
    special = np.where(fraction == 0, -np.inf, np.abs(fraction))
    is_ordinary = np.isfinite(fraction) & (fraction != 0)
    return store(out, np.where(is_ordinary, (exponent - 1).astype(fraction.dtype), special))


_OWN: dict[str, Callable[..., Any]] = {
    "div": div,
    "pow": power,
    "where": where,
    "choose": where,
    "erf": erf,
    "logb": logb,
}
_UFUNC_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "floor_div": "floor_divide",
    "neg": "negative",
    "round": "rint",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "bitwise_not": "invert",
}


def numpy_function(primitive: str, dtype: DType) -> Callable[..., Any]:
    """The NumPy function for a primitive whose result has `dtype`.

    It takes the operands, and perhaps `out`. It is a ufunc wherever NumPy has a fitting one.
    """
    if primitive == "cast":
        return lambda x, out=None: cast(x, dtype, out)
    is_ufunc = primitive not in _OWN or (primitive in ("div", "pow") and dtype.kind == "f")
    return getattr(np, _UFUNC_NAMES.get(primitive, primitive)) if is_ufunc else _OWN[primitive]
