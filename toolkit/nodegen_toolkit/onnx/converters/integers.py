"""Arithmetic on integers that stays exact where a detour through floats would round."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.tensor import DType
from nodegen_standard.functions import reduced_count
from nodegen_toolkit.conversions import cast


def _wrapped(g: GraphBuilder, number: int, dtype: DType) -> Value:
    return g.constant("integer", np.array(number % 2**64, np.uint64).astype(dtype))


def _in_64_bits(g: GraphBuilder, x: Value) -> Value:
    return x if x.dtype == "uint64" else cast(g, x, "int64")


def is_below(g: GraphBuilder, x: Value, bound: float) -> Value:
    """`x < bound`, for a bound that the type need not hold."""
    limits = np.iinfo(x.dtype)
    if limits.min < bound <= limits.max:
        return g.lt(x, _wrapped(g, math.ceil(bound), x.dtype))
    return g.splat(x.shape, int(bound > limits.max), "bool")


def is_above(g: GraphBuilder, x: Value, bound: float) -> Value:
    """`x > bound`, for a bound that the type need not hold."""
    limits = np.iinfo(x.dtype)
    if limits.min <= bound < limits.max:
        return g.gt(x, _wrapped(g, math.floor(bound), x.dtype))
    return g.splat(x.shape, int(bound < limits.min), "bool")


def truncated_sum(g: GraphBuilder, x: Value, number: float) -> Value:
    """`x + number`, rounded towards zero. Past the type's ends it wraps."""
    total = g.add(x, _wrapped(g, math.floor(number), x.dtype))
    if number.is_integer():
        return total
    return g.add(total, cast(g, is_below(g, x, -number), x.dtype))


def mean(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """The mean, truncated. Quotients and remainders are summed apart, so no sum overflows."""
    x, count = _in_64_bits(g, x), max(reduced_count(x.shape, tuple(axes)), 1)
    rests = g.sum(g.fmod(x, count), axes, keep)
    whole, rest = g.sum(g.div(x, count), axes, keep), g.remainder(rests, count)
    floor = g.add(whole, g.div(g.sub(rests, rest), count))
    return g.add(floor, cast(g, g.logical_and(g.lt(floor, 0), g.gt(rest, 0)), x.dtype))


def norm(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """The root of the sum of squares, rounded down: a float's guess, mended by Newton's method."""

    def total(terms: Value) -> Value:
        return g.sum(terms, axes, keep)

    def split_square(value: Value) -> tuple[Value, Value]:
        """The square of the bits from 40 on, in units of 2 ** 80, and the rest of the square."""
        high, low = g.bitwise_right_shift(value, 40), g.bitwise_and(value, 2**40 - 1)
        real, low = cast(g, value, "float64"), cast(g, low, "float64")
        return g.mul(high, high), g.mul(low, g.sub(g.mul(real, 2), low))

    sizes = cast(g, g.abs(_in_64_bits(g, x)), "uint64")
    reals = cast(g, sizes, "float64")
    root = g.clip(g.floor(g.sqrt(total(g.mul(reals, reals)))), 1, math.nextafter(2.0**64, 0))
    guess = cast(g, root, "uint64")
    (highs, lows), (high, low) = split_square(sizes), split_square(guess)
    high_excess = cast(g, cast(g, g.sub(total(highs), high), "int64"), "float64")
    step = g.div(g.add(g.mul(high_excess, 2.0**80), g.sub(total(lows), low)), g.mul(root, 2))
    nearest = g.add(guess, cast(g, cast(g, g.round(step), "int64"), "uint64"))
    # Close to a whole root the excess is small, so integers that wrap still give its sign.
    excess = cast(g, g.sub(total(g.mul(sizes, sizes)), g.mul(nearest, nearest)), "int64")
    fraction = g.sub(step, g.round(step))
    is_over = g.where(g.lt(g.abs(fraction), 0.125), g.lt(excess, 0), g.lt(fraction, 0))
    return g.sub(nearest, cast(g, is_over, "uint64"))


def log_sum_exp(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """`log(sum(exp(x)))`, truncated. Only the distances from the largest element become floats."""
    x = _in_64_bits(g, x)
    peak = g.amax(x, axes, keepdims=True)
    distances = cast(g, cast(g, g.sub(peak, x), "uint64"), "float64")
    gain = g.log(g.sum(g.exp(g.neg(distances)), axes, keep))
    floor = g.add(g.reshape(peak, gain.shape), cast(g, gain, x.dtype))
    is_raised = g.logical_and(g.lt(floor, 0), g.gt(gain, g.floor(gain)))
    return g.add(floor, cast(g, is_raised, x.dtype))


def blended(
    g: GraphBuilder, x: Value, blend: Callable[[Value], Value], *, shifts: bool = True
) -> Value:
    """Round and saturate what a function of floats makes of `x`.

    `shifts` says that a number added to the input is added to the result, as in a weighted mean.
    """
    limits = np.iinfo(x.dtype)
    if x.dtype.itemsize < 8:
        real = blend(cast(g, x, "float32" if x.dtype.itemsize < 4 else "float64"))
        return cast(g, g.clip(g.round(real), limits.min, limits.max), x.dtype)
    origin = g.scalar(0, x.dtype)
    if shifts:
        # A float holds the distances between large integers that lie close together.
        lowest, highest = g.amin(x, range(x.ndim)), g.amax(x, range(x.ndim))
        is_close = g.lt(cast(g, g.sub(highest, lowest), "uint64"), 2**52)
        # An even origin keeps the side to which halves round.
        origin = g.where(is_close, g.sub(lowest, g.bitwise_and(lowest, 1)), origin)
    real = g.round(blend(cast(g, g.sub(x, origin), "float64")))
    upper = g.floor(g.div(real, 2.0**32))
    lower = g.sub(real, g.mul(upper, 2.0**32))
    distance = g.add(g.mul(cast(g, upper, "int64"), 2**32), cast(g, lower, "int64"))
    exact = g.add(origin, cast(g, distance, x.dtype))
    rough = g.add(real, cast(g, origin, "float64"))
    has_wrapped = g.gt(g.abs(g.sub(cast(g, exact, "float64"), rough)), 2.0**62)
    top, bottom = (_wrapped(g, end, x.dtype) for end in (limits.max, limits.min))
    return g.where(has_wrapped, g.where(g.gt(rough, 0), top, bottom), exact)
