"""Checks the samples, and cuts them into the feeds of single runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import DTYPES, Array, DType, Shape, is_real
from nodegen_toolkit.copies import unused_placeholders
from nodegen_toolkit.quantization.options import QuantizationError

Feeds: TypeAlias = dict[str, Array]
Runs: TypeAlias = Sequence[Feeds]
_Run = TypeVar("_Run")
_CHUNK = 1 << 22
"""So many elements are checked at once, to keep the copies small."""


def spread_out(runs: Sequence[_Run], most: int) -> list[_Run]:
    """At least one of some runs and at `most` so many, evenly spaced."""
    count = min(max(most, 1), len(runs))
    return [runs[number * len(runs) // count] for number in range(count)]


class Samples(Sequence[Feeds]):
    """An array for each input, whose first axis counts the samples.

    A sample is a whole input, or one row of an input whose first axis is a batch.
    """

    def __init__(self, function: rt.Function, arrays: Mapping[str, Any]) -> None:
        _check_names(function, arrays)
        inputs = function.inputs
        self._arrays = {name: _checked(name, arrays[name], type) for name, type in inputs.items()}
        if self._arrays and not any(array.size for array in self._arrays.values()):
            raise QuantizationError("samples: none of them has any element")
        self._types = {name: _fed_type(type, self._arrays[name]) for name, type in inputs.items()}
        counts = {name: len(array) for name, array in self._arrays.items()}
        if len({*counts.values()}) > 1:
            raise QuantizationError(f"samples: the inputs have different numbers of them, {counts}")
        batches = {name: self._rows(name) for name in self._arrays}
        if len({*batches.values()}) > 1:
            raise QuantizationError(
                f"samples: the inputs would take different numbers of them in one run, {batches}"
            )
        self._count, self._batch = max(counts.values(), default=1), max(batches.values(), default=1)

    def _rows(self, name: str) -> int:
        """How many samples of an input one run takes."""
        type = self._types[name]
        return type.shape[0] if self._arrays[name].ndim == type.ndim else 1

    def non_finite(self) -> list[str]:
        """For each input whose samples have a NaN or an infinity, where the first one is."""
        found = (
            _first_element(name, array, self._types[name], lambda part, _: ~np.isfinite(part))
            for name, array in self._arrays.items()
        )
        return [each for each in found if each]

    def __len__(self) -> int:
        """How many runs they take."""
        return -(-self._count // self._batch)

    @overload
    def __getitem__(self, index: int) -> Feeds: ...
    @overload
    def __getitem__(self, index: slice) -> Runs: ...
    def __getitem__(self, index: int | slice) -> Feeds | Runs:
        """The feeds of a run. A last batch that is short is filled up with the first samples."""
        if isinstance(index, slice):
            return [self[run] for run in range(len(self))[index]]
        rows = (np.arange(self._batch) + range(len(self))[index] * self._batch) % self._count
        return {
            name: self._arrays[name][rows].astype(dtype).reshape(shape)
            for name, (dtype, shape) in self._types.items()
        }


def _check_names(function: rt.Function, arrays: Mapping[str, Any]) -> None:
    if not isinstance(arrays, Mapping):
        found = type(arrays).__name__
        raise QuantizationError(f"samples: expected a mapping of names to arrays, found {found}")
    inputs, unused = function.inputs, unused_placeholders(function.module)
    for name in arrays:
        if name not in inputs and name not in unused:
            raise QuantizationError(f"samples: no input is named {name!r}; {choices(name, inputs)}")
    if missing := [f"{name!r} ({type})" for name, type in inputs.items() if name not in arrays]:
        raise QuantizationError(f"samples: there are none for input {', '.join(missing)}")


def _fed_type(type: rt.TensorType, array: Array) -> rt.TensorType:
    """A size that varies is that of the samples. A batch that varies is as small as it may be."""
    if array.ndim > type.ndim:
        return rt.TensorType(type.dtype, array.shape[1:])
    batch = type.shape[0]
    rows = max(batch.bounds[0], 1) if isinstance(batch, rt.Size) else batch
    return rt.TensorType(type.dtype, (rows, *array.shape[1:]))


def _fits(shape: Shape, wanted: Shape) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(isinstance(w, rt.Size) or s == w for s, w in pairs)


def _checked(name: str, given: Any, type: rt.TensorType) -> Array:
    where = f"samples of {name!r}"
    try:
        array = np.asarray(given)
    except ValueError:
        raise QuantizationError(f"{where}: they differ in shape") from None
    is_whole = array.ndim > 0 and _fits(array.shape[1:], type.shape)
    has_rows = array.ndim == type.ndim > 0 and not same(type.shape[0], 0)
    is_rows = has_rows and _fits(array.shape[1:], type.shape[1:])
    if not is_whole and not is_rows:
        shapes = [type.shape, type.shape[1:]] if type.ndim else [type.shape]
        expected = " or ".join(f"[{', '.join(map(str, ['samples', *each]))}]" for each in shapes)
        raise QuantizationError(
            f"{where}: expected the shape {expected}, found {list(array.shape)}"
        )
    if not len(array):
        raise QuantizationError(f"{where}: the array is empty")
    is_number = array.dtype.kind in "biuf" or array.dtype in DTYPES.values()
    if not is_number or (array.dtype.kind == "f" or is_real(array.dtype)) != is_real(type.dtype):
        raise QuantizationError(f"{where}: expected {type.dtype.name}, found {array.dtype.name}")
    if problem := _first_element(name, array, type, _is_lost):
        raise QuantizationError(problem)
    return array


def _is_lost(part: Array, dtype: DType) -> Array:
    """Which elements are out of the range of a type."""
    with np.errstate(all="ignore"):
        converted = part.astype(dtype)
    return np.asarray(
        np.isfinite(part) & ~np.isfinite(converted) if is_real(dtype) else converted != part
    )


def _first_element(
    name: str, array: Array, type: rt.TensorType, is_odd: Callable[[Array, DType], Array]
) -> str | None:
    """Describe the first element of an input's samples that `is_odd` picks, if there is one."""
    step = max(_CHUNK // max(array[0].size, 1), 1)
    for start in range(0, len(array), step) if array.size else ():
        for sample, *inside in np.argwhere(is_odd(array[start : start + step], type.dtype))[:1]:
            element = array[start + sample, *inside]
            kind = type.dtype.name
            what = "a NaN" if np.isnan(element) else f"{element}, which is no finite {kind},"
            place = [int(each) for each in inside]
            return f"samples of {name!r}: sample {start + sample} has {what} at {place}"
    return None
