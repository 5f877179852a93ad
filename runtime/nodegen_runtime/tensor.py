"""Element types and tensor types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import GraphError, NeedsIntegerError, choices
from nodegen_runtime.pickling import restore
from nodegen_runtime.sizes.guards import current_recording
from nodegen_runtime.sizes.holders import is_negative
from nodegen_runtime.sizes.size import Size

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""The type of a NumPy array of any shape and element type."""
DType: TypeAlias = np.dtype[Any]
"""The type of a NumPy dtype."""
DTypeLike: TypeAlias = str | type | np.dtype[Any]
"""What may stand for an element type: its name, a NumPy scalar type or a dtype."""
Shape: TypeAlias = tuple[int, ...]
"""The type of a shape. A `Size` may stand for any of the integers."""

MAX_RANK = 32
"""The most axes that a tensor may have."""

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
"""Every element type, as a mapping from its name to its NumPy dtype."""


class DTypeSet:
    """A set of element types, given by their names.

    Test it with `dtype in ...`. `str` gives the `description`, or else the names, for messages.
    """

    def __init__(self, *names: str, description: str = "") -> None:
        self.names = names
        """The names of the element types in the set."""
        self._native = {_NATIVE[name] for name in names if name in _NATIVE}
        self._description = description or " or ".join(names)

    def __contains__(self, dtype: Any) -> bool:
        if dtype in self._native:
            return True
        return getattr(dtype, "isbuiltin", 0) == _EXTENSION and dtype.type.__name__ in self.names

    def __str__(self) -> str:
        return self._description


FLOAT = DTypeSet(*_FLOATS, description="a float type")
"""The float types of 16 to 64 bits, which a spec calls `float`."""
INT = DTypeSet(*_INTS, description="an integer type")
"""The signed and unsigned integer types of 8 to 64 bits, which a spec calls `int`."""
BOOL = DTypeSet("bool")
"""The set that holds `bool` alone."""
NUMBER = DTypeSet(*_FLOATS, *_INTS, description="a number type")
"""The types of `FLOAT` and `INT`, which a spec calls `number`."""
ANY = DTypeSet(*_WIDE)
"""Every element type but the narrow ones, which a spec calls `any`."""
NARROW_FLOAT = DTypeSet(*_NARROW_FLOATS)
NARROW_INT = DTypeSet(*_NARROW_INTS)
NARROW = DTypeSet(*_NARROW_FLOATS, *_NARROW_INTS, description="a narrow type")
"""The floats of 8 or 4 bits and the integers of 4 or 2 bits, which a spec calls `narrow`."""
STORABLE = DTypeSet(*_NAMES)
"""Every element type, which a spec calls `storable`."""


def as_dtype(given: object) -> DType:
    """The element type that a name, a NumPy scalar type or a dtype stands for.

    Raises GraphError for anything else.
    """
    if isinstance(given, np.dtype) and given in STORABLE:
        return given
    if isinstance(given, str) and given in _NAMES:
        return DTYPES[given]
    if isinstance(given, type) and np.dtype(given) in STORABLE:
        return np.dtype(given)
    raise GraphError(f"{given!r} is not an element type; {choices(given, DTYPES)}")


def is_half(dtype: DType) -> bool:
    """Whether it is one of the 16-bit floats."""
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def working_dtype(dtype: DType) -> DType:
    """The type in which an op computes on elements of `dtype`.

    That is float32 for a shorter float, a byte for a shorter integer, and otherwise `dtype` itself.
    """
    if dtype.isbuiltin != _EXTENSION:
        return _NATIVE["float32"] if is_half(dtype) else dtype
    if dtype in NARROW_INT:
        return _NATIVE["uint8" if dtype.name.startswith("u") else "int8"]
    return _NATIVE["float32"]


def is_real(dtype: DType) -> bool:
    """Whether an element type is a float of any width, the narrow ones included."""
    return dtype in FLOAT or dtype in NARROW_FLOAT


def as_shape(given: Iterable[int]) -> Shape:
    """A tuple of the given integers and sizes. Raises GraphError unless a tensor can have it."""
    try:
        if _is_plain(shape := tuple(given)):
            return shape
        shape = tuple([size if isinstance(size, Size) else operator.index(size) for size in shape])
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


def _is_plain(shape: Shape) -> bool:
    """Whether a shape has only positive ints and is within the limits, as nearly all do."""
    count = 1
    for size in shape:
        if type(size) is not int or size <= 0:
            return False
        count *= size
    return len(shape) <= MAX_RANK and count < 1 << 59


class _TypeFields(NamedTuple):
    dtype: DType
    """The element type, as a NumPy dtype."""
    shape: Shape
    """The size of each axis."""


class TensorType(_TypeFields):
    """An element type and a shape, as in `TensorType("float32", (2, 3))`.

    It is an immutable named tuple of `dtype` and `shape`. The element types are `float16`,
    `bfloat16`, `float32`, `float64`, the signed and unsigned integers of 8 to 64 bits, `bool`, and
    the narrow types. A shape may have sizes that vary.
    """

    __slots__ = ()

    def __new__(cls, dtype: DTypeLike, shape: Iterable[int]) -> TensorType:
        return tuple.__new__(cls, (as_dtype(dtype), as_shape(shape)))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes in memory. An element of a narrow type takes a whole byte."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __hash__(self) -> int:
        try:
            return tuple.__hash__(self)
        except NeedsIntegerError:
            # Where `==` leaves guards, the type may equal one whose sizes are numbers.
            if current_recording() is not None:
                raise
            return hash((self.dtype, *(getattr(size, "key", size) for size in self.shape)))

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("type", self.dtype.name, self.shape)


class Typed:
    """Something that has a tensor type: a value of the graph or a buffer of the IR."""

    __slots__ = ("type",)
    type: TensorType
    """The element type and the shape together."""

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.type.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.type.size

    @property
    def nbytes(self) -> int:
        """The number of bytes in memory."""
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
