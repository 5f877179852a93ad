"""Element types and tensor types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import GraphError, choices

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = str | type | np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 32

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_NAMES = (*_FLOATS, *_INTS, "bool")
_NATIVE = {name: np.dtype(name) for name in _NAMES if name != "bfloat16"}


class _DTypes(Mapping[str, DType]):
    """Element types by name. Only bfloat16 imports ml_dtypes, to keep start-up short."""

    def __getitem__(self, name: str) -> DType:
        if name != "bfloat16":
            return _NATIVE[name]
        import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16

    def __contains__(self, name: object) -> bool:
        return name in _NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


DTYPES = _DTypes()


class DTypeSet:
    """Some element types, for `dtype in ...`. `str` describes them."""

    def __init__(self, *names: str, description: str = "") -> None:
        self.names = names
        self._native = {_NATIVE[name] for name in names if name in _NATIVE}
        self._description = description or " or ".join(names)

    def __contains__(self, dtype: Any) -> bool:
        if dtype in self._native:
            return True
        is_extension = getattr(dtype, "isbuiltin", 0) == 2
        return is_extension and "bfloat16" in self.names and dtype == DTYPES["bfloat16"]

    def __str__(self) -> str:
        return self._description


FLOAT = DTypeSet(*_FLOATS, description="a float type")
INT = DTypeSet(*_INTS, description="an integer type")
BOOL = DTypeSet("bool")
NUMBER = DTypeSet(*_FLOATS, *_INTS, description="a number type")
ANY = DTypeSet(*_NAMES)


def as_dtype(given: object) -> DType:
    """The element type that a name, a NumPy scalar type or a dtype stands for."""
    if isinstance(given, str):
        if given in DTYPES:
            return DTYPES[given]
    elif isinstance(given, np.dtype | type) and np.dtype(given) in ANY:
        return np.dtype(given)
    raise GraphError(f"{given!r} is not an element type; {choices(given, DTYPES)}")


def is_half(dtype: DType) -> bool:
    """Whether it is one of the 16-bit floats."""
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def working_dtype(dtype: DType) -> DType:
    """The type that an op works in: float32 for the 16-bit floats, else the type itself."""
    return _NATIVE["float32"] if is_half(dtype) else dtype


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


def plain_bools(array: Array) -> Array:
    """The array, with 1 for each true bool. Some of NumPy's loops misread any other byte."""
    if array.dtype.kind != "b" or np.asarray(array).view(np.uint8).max(initial=0) <= 1:
        return array
    return np.asarray(np.asarray(array).view(np.uint8) != 0)


def number_as(number: float, dtype: DType) -> Array:
    """A Python number as a rank-0 array. Only a float type may round it."""
    try:
        with np.errstate(all="ignore"):
            array = np.array(float(number) if dtype in FLOAT else number, dtype)
        if dtype in FLOAT or array.item() == number:
            return array
    except (OverflowError, TypeError, ValueError):
        pass
    raise GraphError(f"{number!r} is not a value of {dtype.name}")


def dtype_max(dtype: DTypeLike) -> Any:
    """The greatest finite value of an element type, as a Python number."""
    return _limits(as_dtype(dtype))[1]


def dtype_min(dtype: DTypeLike) -> Any:
    """The least finite value of an element type, as a Python number."""
    return _limits(as_dtype(dtype))[0]


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype in FLOAT:
        # Every float type keeps its largest number just below infinity.
        bits = np.array(np.inf, dtype).view(f"u{dtype.itemsize}")
        largest = float((bits - bits.dtype.type(1)).view(dtype))
        return -largest, largest
    return (False, True) if dtype in BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
