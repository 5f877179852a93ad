"""Serves specs/effects.yaml."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from nodegen_runtime.errors import CompileError, RunError, choices
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.tensor import Array, plain_bools

Externals = Mapping[str, Callable[..., Any]]


def _counts(values: Array, low: float, high: float, bins: int) -> Array:
    """Unlike `np.histogram`, this takes a range of any width, even none."""
    places = values - low
    places /= high - low or 1
    places *= bins
    return np.bincount(places.clip(0, bins - 1, out=places).astype(np.int64), minlength=bins)


def _rebinned(histogram: Array, old: tuple[float, float], new: tuple[float, float]) -> Array:
    bins, below = len(histogram), np.append(0, np.cumsum(histogram, dtype=np.float64))
    if old[0] == old[1]:
        counts: Array = _counts(np.array(old[:1]), *new, bins) * below[-1]
    else:
        counts = np.diff(np.interp(np.linspace(*new, bins + 1), np.linspace(*old, bins + 1), below))
    return counts


def quantization_profile(input: Array, histogram: Array, limits: Array) -> None:
    values = input.astype(limits.dtype).reshape(-1)
    is_finite = np.isfinite(values)
    values = (values if is_finite.all() else values[is_finite]).astype(np.float64, copy=False)
    if not values.size:
        return
    new = float(values.min()), float(values.max())
    if histogram.any():
        old = float(limits[0]), float(limits[1])
        new = min(new[0], old[0]), max(new[1], old[1])
        if new != old:
            histogram[...] = _rebinned(histogram, old, new)
    histogram += _counts(values, *new, len(histogram))
    limits[...] = new


def trace_event(data: Array, *, index: int) -> None:
    data[index] = time.monotonic_ns() // 1000


def _external(name: str, externals: Externals) -> Callable[..., Any]:
    if name not in externals:
        raise CompileError(
            f"ExternalFunctionCall: no function is named {name!r}; {choices(name, externals)}\n"
            f"Pass it to `compile` as externals={{{name!r}: function}}."
        )
    if not callable(externals[name]):
        found = type(externals[name]).__name__
        raise CompileError(
            f"ExternalFunctionCall: externals[{name!r}] must be callable, found {found}"
        )
    return externals[name]


def bind_external(self: Instruction, arrays: Sequence[Array], externals: Externals) -> Step:
    _external(self.members["function_name"], externals)
    return partial(call_external, arrays[0], arrays[1:], externals=externals, **self.members)


def call_external(
    dest: Array,
    arguments: Sequence[Array],
    *,
    function_name: str,
    externals: Externals = MappingProxyType({}),
    **text: str,
) -> None:
    # With copies, the function may keep or change what it is given.
    result = _external(function_name, externals)(*(array.copy() for array in arguments))
    if not isinstance(result, np.ndarray | np.generic):
        found = f"a {type(result).__name__}"
    elif (result.dtype, result.shape) != (dest.dtype, dest.shape):
        found = f"{result.dtype}{list(result.shape)}"
    else:
        dest[...] = plain_bools(np.asarray(result))
        return
    raise RunError(f"{function_name!r} must return {dest.dtype}{list(dest.shape)}, found {found}")
