"""A `formats` entry becomes a FormatDef: the length of an instruction and its bit fields."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from nodegen.builders import names
from nodegen.builders.known_words import known_words
from nodegen.builders.params import integer_at
from nodegen.builders.sections import Sections
from nodegen.diagnostics import SpecError
from nodegen.encoding_model import BYTES, BitField, FormatDef, Piece
from nodegen.formula import constants
from nodegen.model import Namespace
from nodegen.spec.bases import with_bases
from nodegen.spec.schema import DTYPES
from nodegen.spec.tree import Table, Text

_MOST_BITS = 4096
_WIDEST_FIELD = 64
_RANGE = re.compile(r"\[?\s*(\d{1,9})\s*(?:(?:\.\.|:|-|\N{EN DASH})\s*(\d{1,9}))?\s*\]?", re.ASCII)


class _Layout(NamedTuple):
    """The fields of a format by name, and the gaps that its `pack` keys leave."""

    fields: dict[str, BitField]
    gaps: list[BitField]

    @property
    def end(self) -> int:
        return max((each.high + 1 for each in (*self.fields.values(), *self.gaps)), default=0)


def add_formats(sections: Sections, space: Namespace, *, checks_words: bool) -> None:
    """Put an op set's formats in its namespace."""
    entries = list(sections.entries("formats", "format"))
    space.format_entries.update((key.value, entry) for key, entry, _ in entries)
    layouts: dict[str, _Layout] = {}
    for key, entry, _ in entries:
        space.broken.add(f"format {key.value}")
        with sections.report.catching():
            if key.value in space.formats:
                raise SpecError(key.at, f"there is a format named {key.value!r} already")
            format = _format(key, entry, space, layouts)
            if checks_words:
                format = replace(format, examples=known_words(entry, format, {}, space))
            space.formats[key.value] = format
            space.broken.remove(f"format {key.value}")


def _format(key: Text, entry: Table, space: Namespace, layouts: dict[str, _Layout]) -> FormatDef:
    bits = integer_at(with_bases(entry, space.format_entries), "bits", space)
    if bits is None or not 0 < bits <= _MOST_BITS or bits % 8:
        rule = f"a multiple of 8, up to {_MOST_BITS}"
        raise SpecError(key.at, f"a format needs its length in `bits`: {rule}")
    layout = _layout(entry, space, layouts)
    fields = sorted(layout.fields.values(), key=lambda field: field.low)
    if outside := [each for each in (*fields, *layout.gaps) if each.high >= bits]:
        ends = ", ".join(f"{each.name!r} ends at bit {each.high}" for each in outside)
        message = f"the format {key.value!r} has the bits 0..{bits - 1}, but {ends}"
        raise SpecError(outside[0].bits_at, message)
    _check_apart(fields)
    return FormatDef(
        name=names.identifier(key, "a format"),
        doc=entry.string("doc"),
        bits=bits,
        fields={field.name: field for field in fields},
        gaps=sum(gap.mask for gap in layout.gaps) & ~sum(field.mask for field in fields),
    )


def _layout(entry: Table, space: Namespace, known: dict[str, _Layout]) -> _Layout:
    """The fields of an entry's bases, then its own `fields`, and after all of them its `pack`."""
    layout = _Layout({}, [])
    for base in entry.texts("base"):
        if base.value not in known:
            known[base.value] = _layout(space.format_entries[base.value], space, known)
        layout.fields.update(known[base.value].fields)
        layout.gaps.extend(each for each in known[base.value].gaps if each not in layout.gaps)
    for name, each in entry.table("fields").table_entries():
        layout.fields[name.value] = _field(name, each, tuple(_pieces(each, space)), space)
    low = layout.end
    for name, each in entry.table("pack").table_entries():
        width = constants.integer(each.text("width"), space.params)
        if not 0 <= width <= _MOST_BITS:
            raise SpecError(each.text("width").at, f"a field cannot have {width} bits")
        if name.value in layout.fields:
            note = (layout.fields[name.value].at, "it is here")
            raise SpecError(name.at, f"the format has a field {name.value!r} already", note)
        if name.value.startswith("_"):
            gap = BitField(
                name=name.value, at=name.at, bits_at=name.at, pieces=(Piece(low, width),)
            )
            layout.gaps.append(gap)
        else:
            layout.fields[name.value] = _field(name, each, (Piece(low, width),), space)
        low += width
    return layout


def _check_apart(fields: list[BitField]) -> None:
    pieces = [(piece, field) for field in fields for piece in field.pieces if piece.width]
    pieces.sort(key=lambda pair: pair[0])
    for (below, lower), (above, upper) in pairwise(pieces):
        if above.low <= below.high:
            both = f"the fields {lower.name!r} and {upper.name!r}"
            both = f"two pieces of {upper.name!r}" if lower is upper else both
            note = (lower.at, f"{lower.name!r} has the bits {below.low}..{below.high}")
            raise SpecError(upper.at, f"{both} overlap at bit {above.low}", note)


def _field(key: Text, entry: Table, pieces: tuple[Piece, ...], space: Namespace) -> BitField:
    scale = integer_at(entry, "scale", space)
    field = BitField(
        name=names.identifier(key, "a field", [BYTES, *DTYPES]),
        at=key.at,
        bits_at=entry["bits" if "bits" in entry else "width"].at,
        doc=entry.string("doc"),
        pieces=pieces,
        type=entry.string("type") or "unsigned",
        scale=1 if scale is None else scale,
        offset=integer_at(entry, "offset", space) or 0,
        cases=tuple(case.value for case in entry.texts("cases")),
    )
    if field.width > _WIDEST_FIELD:
        raise SpecError(field.bits_at, f"a field has at most {_WIDEST_FIELD} bits")
    is_number = field.type != "float" and not field.cases
    if not is_number and ("scale" in entry or "offset" in entry):
        raise SpecError(key.at, "only a field of integers has a `scale` or an `offset`")
    if field.scale < 1:
        raise SpecError(entry.text("scale").at, "a scale is 1 or more")
    if field.type == "float" and field.width not in (32, 64):
        raise SpecError(key.at, f"a float field has 32 or 64 bits, found {field.width}")
    if field.type == "signed" and not field.width:
        raise SpecError(key.at, "a signed field needs a bit for its sign")
    if field.cases:
        _check_cases(field, entry)
    if not _fits_in_64_bits(field):
        raise SpecError(key.at, "with its scale and offset, this field's values exceed 64 bits")
    return field


def _fits_in_64_bits(field: BitField) -> bool:
    """Whether the C header can hold the field's offset and its values in 64-bit integers."""
    least, greatest = field.limits
    value_bits = 63 if least < 0 else 64
    is_held = abs(field.offset) < 2**63 and field.scale < 2**63
    return is_held and least >= -(2**63) and greatest < 2**value_bits


def _check_cases(field: BitField, entry: Table) -> None:
    if "type" in entry:
        raise SpecError(entry.key_at["type"], "a field with `cases` has no `type`")
    if len(field.cases) > 1 << field.width:
        raise SpecError(field.at, f"{len(field.cases)} cases do not fit in {field.width} bits")
    claims = names.Claims()
    for case in entry.texts("cases"):
        claims.claim(f"the case {case.value!r}", case.at)


def _pieces(entry: Table, space: Namespace) -> Iterator[Piece]:
    texts = entry.texts("bits")
    if not texts:
        raise SpecError(entry["bits"].at, "expected a bit such as 7, or a range such as 8..15")
    if len(texts) == 2 and all(text.value.strip().isdigit() for text in texts):
        low, high = (text.value.strip() for text in texts)
        pieces = f"two single bits as [{low}..{low}, {high}..{high}]"
        raise SpecError(entry["bits"].at, f"write a range of bits as {low}..{high}, or {pieces}")
    for text in texts:
        ends = sorted(_ends(text, space))
        if not 0 <= ends[0] <= ends[-1] < _MOST_BITS:
            wrong = ends[0] if ends[0] < 0 else ends[-1]
            raise SpecError(text.at, f"bit {wrong} is past the end of any format")
        yield Piece(ends[0], ends[-1] - ends[0] + 1)


def _ends(text: Text, space: Namespace) -> list[int]:
    """The one bit of a piece, or its two ends, of which the text may give either first."""
    if found := _RANGE.fullmatch(text.value.strip()):
        return [int(found[1]), int(found[2] or found[1])]
    ends = list(re.finditer(".+", text.value.replace("..", "\n\n")))
    has_param = any(name in space.params for name in re.findall(r"\w+", text.value))
    if not has_param or len(ends) != text.value.count("..") + 1 or len(ends) > 2:
        raise SpecError(text.at, "expected a bit such as 7, or a range such as 8..15 or 15:8")
    return [constants.integer(Text(e[0], text.locate(e.start())), space.params) for e in ends]
