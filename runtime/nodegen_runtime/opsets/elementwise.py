"""What generated element-wise kernels need beyond NumPy's own ufuncs."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from nodegen_runtime.ir.instruction import Instruction, Operand, Step
from nodegen_runtime.opsets.checks import broadcast_to_first
from nodegen_runtime.tensor import FLOAT, Array

_CHUNK = 1 << 15

ERF_SERIES = (
    1.1283792813826048,
    0.1027689963795475,
    -0.00019170502832681685,
    -0.0006198867525650375,
    8.767380335646088e-05,
    -5.674198309256737e-06,
    1.4217108352797257e-07,
)
"""erf(x) is tanh(x * P(x * x)) to 1e-7, with these minimax coefficients of P."""


class ComputeInstruction(Instruction):
    """The base of instructions that come from a `compute` formula: one result, then inputs."""

    __slots__ = ()
    is_data_parallel = True
    ufunc_call: ClassVar[tuple[Any, ...]] = ()
    """For a formula that is one ufunc on floats: the ufunc, then operand fields and numbers."""

    def check(self) -> None:
        broadcast_to_first(self)

    def bind(self, arrays: Sequence[Array]) -> Step:
        dtype = arrays[-1].dtype
        if not self.ufunc_call or dtype not in FLOAT or arrays[0].dtype != dtype:
            return in_chunks(partial(self.numpy_kernel, **self.members), arrays)
        ufunc, *fields = self.ufunc_call
        args = [arrays[f.index] if type(f) is Operand else np.array(f, dtype) for f in fields]
        if ufunc in (np.maximum, np.minimum):
            given = zip(fields, args, strict=True)
            args = [a if type(f) is Operand else tiled(a, arrays[0]) for f, a in given]
            return partial(ufunc, *args, out=arrays[0])
        # A positional output is faster, and NumPy takes one for all but the two above.
        return partial(ufunc, *args, arrays[0])


def in_chunks(kernel: Callable[..., object], arrays: Sequence[Array]) -> Step:
    """Bind an element-wise kernel piece by piece, so that its temporaries stay in cache."""
    result = arrays[0]
    if result.size <= 2 * _CHUNK:
        return partial(kernel, *arrays)
    # Leading axes merge as far as each operand has all of them or none.
    shapes = [(1,) * (result.ndim - array.ndim) + array.shape for array in arrays]
    axes = max(
        count
        for count in range(1, result.ndim + 1)
        if all(shape[:count] in (result.shape[:count], (1,) * count) for shape in shapes)
    )
    rows = [array.reshape(-1, *shape[axes:]) for array, shape in zip(arrays, shapes, strict=True)]
    height = max(_CHUNK // (result.size // len(rows[0])), 1)
    if len(rows[0]) > height << 16:
        return partial(kernel, *arrays)
    pieces = [
        [row if len(row) == 1 else row[start : start + height] for row in rows]
        for start in range(0, len(rows[0]), height)
    ]

    def step() -> None:
        for piece in pieces:
            kernel(*piece)

    return step


def tiled(small: Any, like: Array) -> Array:
    """A number or a row, repeated over as many of the last axes of `like` as stay in cache.

    NumPy is slow over short rows, and has no vector loop for the maximum with one number.
    """
    shape = like.shape
    while len(shape) > np.ndim(small) and math.prod(shape) > _CHUNK // 2:
        shape = shape[1:]
    return np.full(shape, small, like.dtype)


def store(out: Array | None, value: Any) -> Any:
    if out is None:
        return value
    np.copyto(out, value, casting="unsafe")
    return out


def div(a: Any, b: Any, out: Array | None = None) -> Any:
    """True division for floats; for integers, rounding towards zero."""
    if _is_float(a) or _is_float(b):
        return np.divide(a, b, out=out, casting="unsafe")
    return store(out, np.floor_divide(a - np.fmod(a, b), b))


def power(a: Any, b: Any, out: Array | None = None) -> Any:
    """NumPy's power, but an integer to a negative power rounds towards zero."""
    if _is_float(a) or _is_float(b) or np.all(b >= 0):
        return np.power(a, b, out=out, casting="unsafe")
    exact = np.power(a, np.where(b < 0, b & 1, b))
    return store(out, np.where((b < 0) & (np.abs(a) != 1), 0, exact).astype(np.result_type(a, b)))


def real(number: Any) -> Any:
    """Refuse the complex number that Python's `**` makes of a negative base."""
    if isinstance(number, complex):
        raise ValueError("a negative number has no fractional power")
    return number


def _is_float(x: Any) -> bool:
    return x.dtype in FLOAT if hasattr(x, "dtype") else isinstance(x, float)


def where(condition: Any, a: Any, b: Any, out: Array | None = None) -> Any:
    return store(out, np.where(condition, a, b))


def cast(x: Any, dtype: Any, out: Array | None = None) -> Any:
    is_direct = out is not None and out.dtype == dtype
    return store(out, x if is_direct else np.asarray(x).astype(dtype))


def erf(x: Any, out: Array | None = None) -> Any:
    x = np.asarray(x)
    if x.dtype == np.float64:
        return store(out, _erf64(x))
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
