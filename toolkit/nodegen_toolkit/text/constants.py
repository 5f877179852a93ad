"""The elements of constants, both ways and to the bit.

Small ones are nested lists, where those give the same bits back. Others are their bytes in base64.
"""

import base64
import math
from typing import Any

import numpy as np

from nodegen_runtime import TensorType
from nodegen_runtime.tensor import (
    BOOL,
    NARROW,
    Array,
    DType,
    Shape,
    dtype_max,
    dtype_min,
    is_real,
    working_dtype,
)
from nodegen_toolkit.text.literals import parse_number, read_data, read_name, read_type
from nodegen_toolkit.text.tokens import Cursor

MOST_LISTED = 64
MAX_FILLED_BYTES = 1 << 28
"""One number may stand for all elements. This is how much that may fill in one text."""
LEFT_OUT = "..."


def elements_text(array: Array, *, whole: bool) -> str:
    if array.size <= MOST_LISTED:
        # A narrow float's own text has too few digits to give each one back.
        shown = array.astype(working_dtype(array.dtype)) if array.dtype in NARROW else array
        words = [str(element).lower() for element in shown.flat]
        if _gives_back(words, array):
            return _nested(words, array.shape) if words else "[]"
    elif not whole:
        return LEFT_OUT
    return f'base64 "{base64.b64encode(array.tobytes()).decode()}"'


def _gives_back(words: list[str], array: Array) -> bool:
    """Whether reading the words gives the same bits. An unusual NaN or bool does not."""
    numbers = [word == "true" if array.dtype in BOOL else parse_number(word) for word in words]
    return _as_array(numbers, array.dtype).tobytes() == array.tobytes()


def _nested(words: list[str], shape: Shape) -> str:
    for size in reversed(shape):
        words = [f"[{', '.join(words[i : i + size])}]" for i in range(0, len(words), size)]
    return words[0]


def _as_array(numbers: list[Any], dtype: DType) -> Array:
    """The numbers as an array. Raises ValueError or OverflowError if one does not fit."""
    for number in numbers:
        is_whole = isinstance(number, int) or (isinstance(number, float) and number.is_integer())
        fits = isinstance(number, int | float) if is_real(dtype) else is_whole
        if not fits or ((dtype in BOOL or dtype in NARROW) and not _is_in_range(number, dtype)):
            raise ValueError(f"{number!r} is not a value of {dtype.name}")
    if not is_real(dtype):
        return np.array([int(number) for number in numbers], dtype)
    wide = np.array(numbers, np.float64)
    with np.errstate(all="ignore"):
        array = wide.astype(dtype)
    if (lost := np.isinf(array) & np.isfinite(wide)).any():
        raise ValueError(f"{wide[lost][0]} is too large for {dtype.name}")
    return array


def _is_in_range(number: float, dtype: DType) -> bool:
    """Whether a bool or a narrow type holds a number, which NumPy would wrap or saturate."""
    if isinstance(number, float) and not math.isfinite(number):
        with np.errstate(all="ignore"):
            return repr(np.array(number).astype(dtype).item()) == repr(number)
    return bool(dtype_min(dtype) <= number <= dtype_max(dtype))


class ConstantReader:
    """Reads `ELEMENTS : TYPE`, for all the constants of one text."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._filled = 0

    def read(self) -> Array:
        cursor, place = self._cursor, self._cursor.place
        if cursor.token == LEFT_OUT:
            raise cursor.error("these elements were left out; use `dumps` or `nodegen dump --full`")
        is_bytes = cursor.accept("base64")
        data = read_name(cursor, "a string") if is_bytes else read_data(cursor)
        cursor.expect(":")
        type = read_type(cursor)
        try:
            return _decoded(data, type) if is_bytes else self._listed(data, type)
        except (ValueError, OverflowError) as error:
            raise cursor.error(str(error), place) from None

    def _listed(self, data: object, type: TensorType) -> Array:
        if not isinstance(data, list):
            self._filled += type.nbytes
            if self._filled > MAX_FILLED_BYTES:
                limit = f"{MAX_FILLED_BYTES >> 20} MiB"
                raise ValueError(f"constants that one number fills are past the limit of {limit}")
            return np.full(type.shape, _as_array([data], type.dtype)[0], type.dtype)
        numbers, shape = _flattened(data)
        if shape not in (type.shape, (type.size,)):
            raise ValueError(f"expected the elements of {type}, found the shape {list(shape)}")
        return _as_array(numbers, type.dtype).reshape(type.shape)


def _flattened(data: list[Any]) -> tuple[list[Any], Shape]:
    shape = [len(data)]
    while data and isinstance(data[0], list):
        shape.append(len(data[0]))
        if not all(isinstance(row, list) and len(row) == shape[-1] for row in data):
            raise ValueError("the rows of this constant differ in length")
        data = [item for row in data for item in row]
    return data, tuple(shape)


def _decoded(text: str, type: TensorType) -> Array:
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError as error:
        raise ValueError(f"this is not base64: {error}") from None
    if len(raw) != type.nbytes:
        raise ValueError(f"expected the {type.nbytes} bytes of {type}, found {len(raw)}")
    return np.frombuffer(raw, type.dtype).reshape(type.shape)
