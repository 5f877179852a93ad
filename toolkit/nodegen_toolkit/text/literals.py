"""Names, numbers, types and members, both ways. Floats keep their bits."""

import dataclasses
import enum
import json
import math
import re
import struct
from functools import lru_cache
from typing import Any

import numpy as np

from nodegen_runtime import GraphError, ModelError, Size, TensorType
from nodegen_runtime.errors import choices
from nodegen_runtime.tensor import DTYPES, MAX_RANK
from nodegen_toolkit.text.size_reader import SizeReader, WrittenType
from nodegen_toolkit.text.size_writer import SizeWriter
from nodegen_toolkit.text.tokens import Cursor

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.]+")
_WORDS = {"true": True, "false": False, "none": None, "True": True, "False": False, "None": None}
_NAN_PREFIX = "nan_0x"
_MAX_NUMBER_LENGTH = 400
_SHAPE_RULE = "a shape is sizes of 0 or more, straight after the element type"


def string_text(text: str) -> str:
    # Only JSON's ASCII form escapes every character that is not printable.
    return json.dumps(text, ensure_ascii=not text.isprintable())


def name_text(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else string_text(name)


def float_text(number: float) -> str:
    bits = struct.pack(">d", number)
    if math.isnan(number) and bits != struct.pack(">d", math.nan):
        return _NAN_PREFIX + bits.hex()
    return repr(number)


def size_text(expression: str) -> str:
    """A size outside a type is a string, which needs no quotes if it reads as a word."""
    if expression.isidentifier() and expression not in _WORDS:
        try:
            parse_number(expression)
        except ValueError:
            return expression
    return expression if expression.isdecimal() else string_text(expression)


def member_text(value: object, *, whole: bool = True, sizes: SizeWriter | None = None) -> str:
    """A member as text. Unless `whole`, one that could not be read back shows its `repr`."""
    try:
        return _member_text(value, sizes or SizeWriter(whole=whole))
    except (GraphError, ModelError) as error:
        if whole:
            raise ModelError(f"cannot write the member {value!r}: {error}") from None
        return repr(value)


def _member_text(value: object, sizes: SizeWriter) -> str:
    if isinstance(value, np.dtype):
        return str(value.name)
    if isinstance(value, TensorType):
        return str(WrittenType(value.dtype, sizes.shape(value)))
    if isinstance(value, Size):
        return size_text(sizes.size(value))
    # A named tuple is a class of the user's.
    if isinstance(value, tuple) and not hasattr(value, "_fields") and not hasattr(value, "to_data"):
        return f"[{', '.join(_member_text(item, sizes) for item in value)}]"
    is_plain = type(value) in (bool, int, float, str)
    return _data_text(value if is_plain else to_data(value))


def _data_text(data: object) -> str:
    if data is None or isinstance(data, bool):
        return str(data).lower()
    if isinstance(data, int):
        return str(int(data))
    if isinstance(data, float):
        return float_text(float(data))
    if isinstance(data, str):
        return string_text(data)
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(_data_text, data))}]"
    if isinstance(data, dict) and all(isinstance(key, str) for key in data):
        pairs = [f"{string_text(key)}: {_data_text(item)}" for key, item in data.items()]
        return "{" + ", ".join(pairs) + "}"
    raise ModelError(f"{data!r} is not plain data; give its class to_data and from_data")


def unquoted(cursor: Cursor, text: str) -> str:
    """The text of a string that is, or is in, the next token."""
    try:
        return str(json.loads(text, strict=False))
    except ValueError as error:
        cause = str(error).partition(":")[0].removesuffix(" starting at").lower()
        raise cursor.error(f"this string is not valid: {cause}") from None


def read_name(cursor: Cursor, what: str) -> str:
    token = cursor.token
    if token.startswith('"'):
        token = unquoted(cursor, token)
    elif not re.fullmatch(r"[\w.]+", token):
        raise cursor.unexpected(what)
    cursor.take()
    return token


@lru_cache(maxsize=4096)
def _written_type(token: str) -> TensorType | WrittenType:
    dtype, _, sizes = token[:-1].partition("[")
    if re.fullmatch(r"[\d, ]*", sizes):
        return TensorType(dtype, map(int, sizes.split(",")) if sizes.strip() else ())
    shape, start, depth = [], 0, 0
    for mark in re.finditer(r"[(),]", sizes):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if mark[0] == "," and not depth:
            shape.append(sizes[start : mark.start()].strip())
            start = mark.end()
    shape.append(sizes[start:].strip())
    if len(shape) > MAX_RANK:
        raise GraphError(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    if any(re.fullmatch(r"-\d+", size) for size in shape):
        raise GraphError(_SHAPE_RULE)
    return WrittenType(DTYPES[dtype], tuple(shape))


def read_type(cursor: Cursor, sizes: SizeReader | None = None) -> TensorType:
    """Read a type. Without `sizes`, each size has to be a number."""
    place, written = cursor.place, read_written_type(cursor)
    if isinstance(written, TensorType):
        return written
    if sizes is None:
        raise cursor.error("the sizes of this type have to be numbers", place)
    try:
        return sizes.type(written)
    except GraphError as error:
        raise cursor.error(str(error), place) from None


def read_written_type(cursor: Cursor) -> TensorType | WrittenType:
    """Read a type. It is a TensorType if each size is a number, and else keeps their texts."""
    token = cursor.token
    if len(token) < 2 or token[-1] != "]" or token[0] in '"%':
        if token in DTYPES and cursor.following() == "[":
            raise cursor.error(_SHAPE_RULE)
        hint = f"; {choices(token, DTYPES)}" if cursor.following() == "[" else ""
        raise cursor.error(f"expected a type such as float32[2, 3], found {token[:40]!r}{hint}")
    try:
        found = _written_type(token) if len(token) < 1000 else _written_type.__wrapped__(token)
    except GraphError as error:
        raise cursor.error(str(error)) from None
    except ValueError:
        raise cursor.error("a shape is sizes with commas between them") from None
    cursor.take()
    return found


def parse_number(token: str) -> int | float:
    """The number in a Python literal, such as `1_000`, `0x10` or `inf`. Raises ValueError."""
    if len(token) > _MAX_NUMBER_LENGTH:
        raise ValueError(token)
    if token.startswith(_NAN_PREFIX) and len(token) == len(_NAN_PREFIX) + 16:
        return float(struct.unpack(">d", bytes.fromhex(token.removeprefix(_NAN_PREFIX)))[0])
    if token.lstrip("+-").isdecimal():
        return int(token)
    try:
        return int(token, 0)
    except ValueError:
        return float(token)


def read_data(cursor: Cursor, sizes: SizeReader | None = None) -> Any:
    """A number, a truth, a string, a type, a list or a mapping. Any other word is a string."""
    token = cursor.token
    if token == "[":
        return [read_data(cursor) for _ in cursor.items("[", "]")]
    if token == "{":
        return dict(_read_pair(cursor) for _ in cursor.items("{", "}"))
    if token.startswith('"'):
        return read_name(cursor, "a string")
    if token[-1:] == "]" and len(token) > 1:
        return read_type(cursor, sizes)
    if token in _WORDS:
        return _WORDS[cursor.take()]
    try:
        number = parse_number(token)
    except ValueError:
        if not token.isidentifier():
            raise cursor.unexpected("a number, a string or a list") from None
        return cursor.take()
    if number in (math.inf, -math.inf) and "inf" not in token.lower():
        raise cursor.error("this number is too large for a float")
    cursor.take()
    return number


def _read_pair(cursor: Cursor) -> tuple[str, Any]:
    key = read_name(cursor, "a key")
    cursor.expect(":")
    return key, read_data(cursor)


def to_data(value: Any) -> Any:
    """Turn an instance of a user's member class into the plain data that `from_data` takes.

    Raises GraphError unless it is an enum, a dataclass or a named tuple, or has a `to_data` method.
    """
    if hasattr(value, "to_data"):
        return value.to_data()
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "_asdict"):
        return value._asdict()
    if not dataclasses.is_dataclass(value):
        expected = "an enum, a dataclass, a named tuple or a class with to_data and from_data"
        raise GraphError(f"expected {expected}, found {value!r}")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
