"""Element types and tensor types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import GraphError, choices
from nodegen_runtime.sizes.holders import is_negative
from nodegen_runtime.sizes.size import Size

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = str | type | np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
"""A `Size` may stand for any of the integers, and does what they do."""

MAX_RANK = 32

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_WIDE = (*_FLOATS, *_INTS, "bool")
_NARROW_FLOATS = (
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn",
)
_NARROW_INTS = ("int4", "uint4", "int2", "uint2")
_NAMES = (*_WIDE, *_NARROW_FLOATS, *_NARROW_INTS)
_NATIVE = {name: np.dtype(name) for name in _WIDE if name != "bfloat16"}
_EXTENSION = 2
"""NumPy's `isbuiltin` for a type that another library defines."""


class _DTypes(Mapping[str, DType]):
    """Element types by name. Only those that need it import ml_dtypes, to keep start-up short."""

    def __getitem__(self, name: str) -> DType:
        if name in _NATIVE or name not in _NAMES:
            return _NATIVE[name]
        extension: DType = np.dtype(getattr(import_module("ml_dtypes"), name))
        return extension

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
        return getattr(dtype, "isbuiltin", 0) == _EXTENSION and dtype.type.__name__ in self.names

    def __str__(self) -> str:
        return self._description


FLOAT = DTypeSet(*_FLOATS, description="a float type")
INT = DTypeSet(*_INTS, description="an integer type")
BOOL = DTypeSet("bool")
NUMBER = DTypeSet(*_FLOATS, *_INTS, description="a number type")
ANY = DTypeSet(*_WIDE)
"""All but the narrow types, which an op has to ask for."""
NARROW_FLOAT = DTypeSet(*_NARROW_FLOATS)
NARROW_INT = DTypeSet(*_NARROW_INTS)
NARROW = DTypeSet(*_NARROW_FLOATS, *_NARROW_INTS, description="a narrow type")
STORABLE = DTypeSet(*_NAMES)


def as_dtype(given: object) -> DType:
    """The element type that a name, a NumPy scalar type or a dtype stands for."""
    if isinstance(given, str):
        if given in DTYPES:
            return DTYPES[given]
    elif isinstance(given, np.dtype | type) and np.dtype(given) in STORABLE:
        return np.dtype(given)
    raise GraphError(f"{given!r} is not an element type; {choices(given, DTYPES)}")


def is_half(dtype: DType) -> bool:
    """Whether it is one of the 16-bit floats."""
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def working_dtype(dtype: DType) -> DType:
    """The type that an op works in: float32 for shorter floats, a byte for shorter integers."""
    if dtype.isbuiltin != _EXTENSION:
        return _NATIVE["float32"] if is_half(dtype) else dtype
    if dtype in NARROW_INT:
        return _NATIVE["uint8" if dtype.name.startswith("u") else "int8"]
    return _NATIVE["float32"]


def is_real(dtype: DType) -> bool:
    """Whether it is a float of any width, and so may round a number."""
    return dtype in FLOAT or dtype in NARROW_FLOAT


def as_shape(given: Iterable[int]) -> Shape:
    try:
        shape = tuple([size if isinstance(size, Size) else operator.index(size) for size in given])
    except TypeError:
        raise GraphError(f"a shape is a sequence of integers, found {given!r}") from None
    if len(shape) > MAX_RANK:
        raise GraphError(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    numbers = [size for size in shape if type(size) is int]
    if min(numbers, default=0) < 0 or (len(numbers) < len(shape) and any(map(is_negative, shape))):
        raise GraphError(f"shape {list(shape)} has a negative dimension")
    if math.prod(filter(None, numbers)) >= 1 << 59:
        raise GraphError(f"shape {list(shape)} is past the limit of 2**59 elements")
    return shape


class _TypeFields(NamedTuple):
    dtype: DType
    shape: Shape


class TensorType(_TypeFields):
    """An element type and a shape."""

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


def number_as(number: float, dtype: DTypeLike) -> Array:
    """A Python number as a rank-0 array. Only a float type may round it."""
    dtype = as_dtype(dtype)
    try:
        with np.errstate(all="ignore"):
            if is_real(dtype):
                return np.array(float(number), dtype)
            # Some releases of ml_dtypes mishandle a Python number that is out of range.
            array = np.array(number, working_dtype(dtype)).astype(dtype)
        if array.item() == number:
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
    if dtype in NARROW:
        library = import_module("ml_dtypes")
        limits = library.iinfo(dtype) if dtype in NARROW_INT else library.finfo(dtype)
        return np.array(limits.min, dtype).item(), np.array(limits.max, dtype).item()
    if dtype in FLOAT:
        # Every float type keeps its largest number just below infinity.
        bits = np.array(np.inf, dtype).view(f"u{dtype.itemsize}")
        largest = float((bits - bits.dtype.type(1)).view(dtype))
        return -largest, largest
    return (False, True) if dtype in BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
