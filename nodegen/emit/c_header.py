"""Spells a spec's names, numbers and text in C, for the template of `isa.h`."""

import math
import re
from collections.abc import Iterator, Sequence

from nodegen.emit.unique_names import UniqueNames
from nodegen.encoding_model import BitField, Piece
from nodegen.machine_model import ELEMENT_BYTES

_TAKEN_IN_C = r"""
    asm|auto|bool|case|char|const|default|do|double|enum|extern|false|float|goto|inline|int
    |long|register|restrict|short|signed|sizeof|static|struct|switch|true|typedef|typeof|union
    |unsigned|void|volatile|linux|unix|errno
    |NULL|DECIMAL_DIG|(FLT|L?DBL)_\w*[^_]|[A-Z\d_]+_(MIN|MAX|WIDTH)
"""
"""The keywords that Python does not have too, and the macros that the header's includes bring."""
_FLOAT_TYPES = {"float32": "float", "float64": "double"}


def names(package: str) -> UniqueNames:
    """The names in a package's `isa.h`, which start with its own."""
    reserved = re.compile(f"{_TAKEN_IN_C}|{package}_isa_h", re.VERBOSE)
    return UniqueNames(reserved, f"{package}_")


def comment(text: str, lines: Sequence[str] = ()) -> str:
    """A C comment, with some `lines` of code below its text.

    Nothing in it can end it, start another, or be a trigraph.
    """
    parts = [" ".join(_printable(text).split()), *(f"   {_printable(each)}" for each in lines)]
    safe = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", "\n".join(parts))
    return f"/* {safe} */"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text).rstrip()


def field_type(field: BitField) -> str:
    if field.type == "float":
        return "double"
    return "int64_t" if field.limits[0] < 0 else "uint64_t"


def is_plain(field: BitField) -> bool:
    """Whether the accessors of a field take and give just its bits."""
    return (field.type, field.scale, field.offset) == ("unsigned", 1, 0)


def element_type(dtype: str) -> str:
    """The type for a dtype. A float that C lacks is kept as its bits."""
    if "int" in dtype:
        return f"{dtype}_t"
    return _FLOAT_TYPES.get(dtype, f"uint{8 * ELEMENT_BYTES[dtype]}_t")


def unsigned(number: int) -> str:
    """A C expression for a number as a `uint64_t`, in which a negative one wraps around."""
    return f"{number}u" if number >= 0 else f"-(uint64_t){-number}u"


def literal(number: float) -> str:
    """A C expression for any number. An integer of more than 64 bits becomes a double."""
    if not math.isfinite(number):
        return f"({0.0 if math.isnan(number) else math.copysign(1, number)} / 0.0)"
    if isinstance(number, float) or not -(2**63) <= number < 2**64:
        return f"({float(number)})"
    if number < 0:
        return f"({number})" if number > -(2**63) else "INT64_MIN"
    return f"{number}" if number < 2**63 else f"{number}u"


def joined_pieces(field: BitField) -> Iterator[tuple[Piece, int]]:
    """Each piece of a field, with the number of the field's bits that lie below it."""
    below = 0
    for piece in field.pieces:
        yield piece, below
        below += piece.width
