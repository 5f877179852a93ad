"""Element types and tensor types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from nodegen_runtime.errors import GraphError, choices

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = str | type | np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 32

_FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
_INTS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES: dict[str, DType] = {np.dtype(t).name: np.dtype(t) for t in (*_FLOATS, *_INTS, bool)}


def dtypes(*names: str) -> frozenset[DType]:
    return frozenset(DTYPES[name] for name in names)


FLOAT = dtypes("float16", "bfloat16", "float32", "float64")
INT = dtypes(*_INTS)
BOOL = dtypes("bool")
NUMBER = FLOAT | INT
ANY = NUMBER | BOOL


def as_dtype(given: object) -> DType:
    """The element type that a name, a NumPy scalar type or a dtype stands for."""
    if isinstance(given, str):
        if given in DTYPES:
            return DTYPES[given]
    elif isinstance(given, np.dtype | type) and np.dtype(given) in ANY:
        return np.dtype(given)
    raise GraphError(f"{given!r} is not an element type; {choices(given, DTYPES)}")


def as_shape(given: Iterable[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise GraphError(f"a shape is a sequence of integers, found {given!r}") from None
    if len(shape) > MAX_RANK:
        raise GraphError(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    if shape and min(shape) < 0:
        raise GraphError(f"shape {list(shape)} has a negative dimension")
    if math.prod(filter(None, shape)) >= 1 << 59:
        raise GraphError(f"shape {list(shape)} is past the limit of 2**59 elements")
    return shape


class _TypeFields(NamedTuple):
    dtype: DType
    shape: Shape


class TensorType(_TypeFields):
    """An element type and a static shape."""

    __slots__ = ()

    def __new__(cls, dtype: DTypeLike, shape: Iterable[int]) -> TensorType:
        return tuple.__new__(cls, (as_dtype(dtype), as_shape(shape)))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


class Typed:
    """Something that has a tensor type: a value of the graph or a buffer of the IR."""

    __slots__ = ("type",)
    type: TensorType

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def nbytes(self) -> int:
        return self.type.nbytes


def describe_dtypes(allowed: frozenset[DType]) -> str:
    classes = {FLOAT: "a float type", INT: "an integer type", NUMBER: "a number type"}
    return classes.get(allowed) or " or ".join(n for n, t in DTYPES.items() if t in allowed)


def number_as(number: float, dtype: DType) -> Array:
    """A Python number as a rank-0 array. Only a float type may round it."""
    try:
        with np.errstate(all="ignore"):
            array = np.array(float(number) if dtype in FLOAT else number, dtype)
        if dtype in FLOAT or array.item() == number:
            return array
    except (OverflowError, ValueError):
        pass
    raise GraphError(f"{number!r} is not a value of {dtype.name}")
