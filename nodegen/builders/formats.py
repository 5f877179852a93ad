"""A `formats` entry becomes a FormatDef: the length of an instruction and its bit fields."""

import re
from itertools import pairwise

from nodegen.builders import names
from nodegen.builders.sections import Sections
from nodegen.diagnostics import SpecError
from nodegen.encoding_model import BYTES, BitField, FormatDef
from nodegen.model import Namespace
from nodegen.spec.bases import with_bases
from nodegen.spec.schema import DTYPES
from nodegen.spec.tree import Table, Text

_MOST_BITS = 4096
_WIDEST_FIELD = 64
_RANGE = re.compile(r"\[?\s*(\d{1,9})\s*(?:(?:\.\.|:|-|\N{EN DASH})\s*(\d{1,9}))?\s*\]?", re.ASCII)


def add_formats(sections: Sections, space: Namespace) -> None:
    """Put an op set's formats in its namespace."""
    entries = list(sections.entries("formats", "format"))
    space.format_entries.update((key.value, entry) for key, entry, _ in entries)
    for key, entry, _ in entries:
        space.broken.add(f"format {key.value}")
        with sections.report.catching():
            if key.value in space.formats:
                raise SpecError(key.at, f"there is a format named {key.value!r} already")
            merged = with_bases(entry, space.format_entries)
            space.formats[key.value] = _format(key, merged, entry.string("doc"))
            space.broken.remove(f"format {key.value}")


def _format(key: Text, entry: Table, doc: str) -> FormatDef:
    bits = entry.integer("bits")
    if bits is None or not 0 < bits <= _MOST_BITS or bits % 8:
        rule = f"a multiple of 8, up to {_MOST_BITS}"
        raise SpecError(key.at, f"a format needs its length in `bits`: {rule}")
    fields = [_field(name, each, bits) for name, each in entry.table("fields").table_entries()]
    fields.sort(key=lambda field: field.low)
    for lower, upper in pairwise(fields):
        if upper.low <= lower.high:
            message = f"the fields {lower.name!r} and {upper.name!r} overlap at bit {upper.low}"
            note = (lower.at, f"{lower.name!r} has the bits {lower.low}..{lower.high}")
            raise SpecError(upper.at, message, note)
    by_name = {field.name: field for field in fields}
    return FormatDef(name=names.identifier(key, "a format"), doc=doc, bits=bits, fields=by_name)


def _field(key: Text, entry: Table, bits: int) -> BitField:
    low, high = _bits(entry.text("bits"), bits)
    scale = entry.integer("scale")
    field = BitField(
        name=names.identifier(key, "a field", [BYTES, *DTYPES]),
        at=key.at,
        doc=entry.string("doc"),
        low=low,
        width=high - low + 1,
        type=entry.string("type") or "unsigned",
        scale=1 if scale is None else scale,
        offset=entry.integer("offset") or 0,
        cases=tuple(case.value for case in entry.texts("cases")),
    )
    is_number = field.type != "float" and not field.cases
    if not is_number and ("scale" in entry or "offset" in entry):
        raise SpecError(key.at, "only a field of integers has a `scale` or an `offset`")
    if field.scale < 1:
        raise SpecError(entry.text("scale").at, "a scale is 1 or more")
    if field.type == "float" and field.width not in (32, 64):
        raise SpecError(key.at, f"a float field has 32 or 64 bits, found {field.width}")
    if field.cases:
        _check_cases(field, entry)
    if not _fits_in_64_bits(field):
        raise SpecError(key.at, "with its scale and offset, this field's values exceed 64 bits")
    return field


def _fits_in_64_bits(field: BitField) -> bool:
    """Whether the C header can hold the field's offset and its values in 64-bit integers."""
    least, greatest = field.limits
    value_bits = 63 if least < 0 else 64
    return abs(field.offset) < 2**63 and least >= -(2**63) and greatest < 2**value_bits


def _check_cases(field: BitField, entry: Table) -> None:
    if "type" in entry:
        raise SpecError(entry.key_at["type"], "a field with `cases` has no `type`")
    if len(field.cases) > 1 << field.width:
        raise SpecError(field.at, f"{len(field.cases)} cases do not fit in {field.width} bits")
    claims = names.Claims()
    for case in entry.texts("cases"):
        claims.claim(f"the case {case.value!r}", case.at)


def _bits(text: Text, bits: int) -> tuple[int, int]:
    """The lowest and the highest bit of a field. The text may give either first."""
    found = _RANGE.fullmatch(text.value.strip())
    if found is None:
        raise SpecError(text.at, "expected a bit such as 7, or a range such as 8..15 or 15:8")
    low, high = sorted([int(found[1]), int(found[2] or found[1])])
    if high >= bits:
        raise SpecError(text.at, f"bit {high} is past the format's last, which is {bits - 1}")
    if high - low >= _WIDEST_FIELD:
        raise SpecError(text.at, f"a field has at most {_WIDEST_FIELD} bits")
    return low, high
