"""Checks a layout of bits against `examples`: words whose fields are known from elsewhere.

An encoder and a decoder that come from one spec share its mistakes, so only these can show one.
"""

import re
import struct
from collections.abc import Mapping

from nodegen.diagnostics import FollowOnError, SpecError, unknown
from nodegen.encoding_model import BitField, FormatDef, KnownWord
from nodegen.formula import constants
from nodegen.model import Namespace
from nodegen.spec.tree import Table, Text

_FLOAT_CODES = {32: "<f", 64: "<d"}


def known_words(
    entry: Table, format: FormatDef, fixed: Mapping[str, int], space: Namespace
) -> tuple[KnownWord, ...]:
    """The `examples` of a format, or of an instruction that has these bits in `fixed` fields."""
    return tuple(_checked(each, format, fixed, space) for each in entry.tables("examples"))


def field_named(name: Text, format: FormatDef) -> BitField:
    if name.value not in format.fields:
        raise unknown(name.at, f"field of {format.name}:", name.value, format.fields)
    return format.fields[name.value]


def field_bits(field: BitField, text: Text, space: Namespace) -> int:
    """The bits that a field has when it holds the value that a spec gives it."""
    if field.cases:
        if text.value not in field.cases:
            raise unknown(text.at, f"case of {field.name}:", text.value, field.cases)
        return field.cases.index(text.value)
    if field.type == "float":
        number = constants.number(text, space.params)
        try:
            return int.from_bytes(struct.pack(_FLOAT_CODES[field.width], number), "little")
        except (OverflowError, struct.error):
            raise _misfit(field, text, number, f"a float of {field.width} bits") from None
    value, (least, greatest) = constants.integer(text, space.params), field.limits
    steps, rest = divmod(value - field.offset, field.scale)
    if rest or not least <= value <= greatest:
        held = f"{least} to {greatest}" + (f" in steps of {field.scale}" * (field.scale > 1))
        raise _misfit(field, text, value, held)
    return steps % (1 << field.width)


def _misfit(field: BitField, text: Text, value: float, held: str) -> SpecError:
    message = f"{value} does not fit the field {field.name!r}, which holds {held}"
    return SpecError(text.at, message, (field.at, "the field is here"))


def _checked(
    example: Table, format: FormatDef, fixed: Mapping[str, int], space: Namespace
) -> KnownWord:
    if not example.is_whole:
        raise FollowOnError
    if "hex" not in example:
        raise SpecError(example.at, "a known word needs its bytes in `hex`")
    text, bits = example.text("hex"), dict(fixed)
    for name, value in example.table("fields").text_entries():
        given = field_bits(field_named(name, format), value, space)
        if bits.setdefault(name.value, given) != given:
            raise SpecError(value.at, f"the instruction has another value fixed in {name.value!r}")
    known = _word(text, format)
    encoded = sum(format.fields[name].placed(each) for name, each in bits.items())
    if wrong := (known ^ encoded) & ~format.gaps:
        raise SpecError(text.at, _difference(known, encoded, wrong, format))
    return KnownWord(text.at, known.to_bytes(format.bits // 8, "little"))


def _word(text: Text, format: FormatDef) -> int:
    """The word as a number. After `0x` the text is that number, and else the bytes in order."""
    digits = re.sub(r"[\s_]", "", text.value).lower()
    is_number, nbytes = digits.startswith("0x"), format.bits // 8
    digits = digits.removeprefix("0x")
    if not re.fullmatch("[0-9a-f]+", digits):
        raise SpecError(text.at, "expected hexadecimal digits")
    if len(digits) > 2 * nbytes or (len(digits) < 2 * nbytes and not is_number):
        needed = f"the {nbytes} bytes of the format {format.name} take {2 * nbytes} digits"
        raise SpecError(text.at, f"{needed}, found {len(digits)}")
    return int(digits, 16) if is_number else int.from_bytes(bytes.fromhex(digits), "little")


def _difference(known: int, encoded: int, wrong: int, format: FormatDef) -> str:
    nbytes = format.bits // 8
    raw = encoded.to_bytes(nbytes, "little")
    message = f"these fields encode as the bytes {raw.hex()}, and not as this known word"
    if known.to_bytes(nbytes, "big") == raw:
        order = "`hex` has the bytes in the order of the code, or after `0x` the highest bit first"
        return f"{message}, whose bytes are the other way round; {order}"
    names = [repr(each.name) for each in format.fields.values() if each.mask & wrong]
    where = f"the bits of {', '.join(names)}" if names else f"bit {wrong.bit_length() - 1}"
    return f"{message}; they differ in {where}"
