"""The C header and the reference of a device's instruction set."""

import re
from itertools import groupby
from typing import Any

import jinja2

from nodegen.builders.addresses import places_in
from nodegen.emit.markdown import cell, code, prose
from nodegen.encoding_model import BitField, EncodingDef, FormatDef
from nodegen.model import InstrDef, OpSetDef
from nodegen.spec.files import MARK

_BITS_PER_ROW = 32
_BIT_WIDTH = 3
"""The characters that a bit takes in a diagram."""


def device_instructions(opset: OpSetDef) -> list[InstrDef]:
    """The instructions with an encoding, a unit or `transfer`, inherited ones too."""
    instrs = opset.namespace.instrs.values()
    return [each for each in instrs if each.encoding or each.timing or each.is_transfer]


def formats_in_use(opset: OpSetDef) -> list[FormatDef]:
    """The formats of the instructions, and then those of the tables."""
    instrs = device_instructions(opset)
    formats = [each.encoding.format for each in instrs if each.encoding]
    types = [each.entry for each in opset.namespace.memories.values() if each.entry]
    for meaning in (each.meaning for each in instrs if each.meaning):
        types += [place.type for place in places_in(meaning.statements)]
    return list(dict.fromkeys([*formats, *(each.format for each in types if each.format)]))


def module_context(opset: OpSetDef) -> dict[str, Any]:
    """What the template of `isa.py` is given."""
    return {
        "instrs": device_instructions(opset),
        "formats": formats_in_use(opset),
        "pieces": lambda field: repr(tuple(map(tuple, field.pieces))),
        "field_names": lambda tokens: {unit: field.name for unit, field in tokens.items()},
    }


def render_documents(opset: OpSetDef, env: jinja2.Environment) -> dict[str, str]:
    """`isa.h` and `isa.md`, by their names."""
    instrs = device_instructions(opset)
    encoded = [each for each in instrs if each.encoding]
    context: dict[str, Any] = {
        "mark": MARK,
        "opset": opset,
        "instrs": instrs,
        "encoded": encoded,
        "formats": formats_in_use(opset),
    }
    reference = env.get_template("isa.md.j2")
    files = {"isa.md": reference.render(context, cell=cell, code=code, prose=prose, draw=_diagram)}
    if encoded:
        header = env.get_template("isa.h.j2")
        files["isa.h"] = header.render(
            context, comment=_comment, c_type=_c_type, unsigned=_unsigned
        )
    return files


def _comment(text: str) -> str:
    """A C comment. Its text can neither end it, start another, nor hold a trigraph."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    safe = re.sub(r"(?<=[*/?])(?=[*/?])", " ", " ".join(printable.split()))
    return f"/* {safe} */"


def _c_type(field: BitField) -> str:
    if field.type == "float":
        return "double"
    return "int64_t" if field.limits[0] < 0 else "uint64_t"


def _unsigned(number: int) -> str:
    """A C expression for a number as a `uint64_t`, in which a negative one wraps around."""
    return f"{number}u" if number >= 0 else f"-(uint64_t){-number}u"


def _diagram(encoding: EncodingDef) -> str:
    """A box for each field, from the highest bit down. Fixed bits show their values."""
    format, meanings = encoding.format, encoding.meanings
    owners: list[str | None] = [None] * format.bits
    for field in format.fields.values():
        if field.name in meanings:
            for low, width in field.pieces:
                owners[low : low + width] = [field.name] * width
    lines = []
    for low in reversed(range(0, format.bits, _BITS_PER_ROW)):
        row = reversed(range(low, min(low + _BITS_PER_ROW, format.bits)))
        numbers, border, labels = " ", "+", "|"
        for owner, group in groupby(row, owners.__getitem__):
            bits = list(group)
            room = len(bits) * _BIT_WIDTH - 1
            label = owner or "0"
            if owner in encoding.opcode:
                label = " ".join(str(encoding.pattern >> bit & 1) for bit in bits)
            numbers += _ends(bits[0], bits[-1], room)
            border += "-" * room + "+"
            labels += label[:room].center(room) + "|"
        lines += [numbers.rstrip(), border, labels, border]
    return "\n".join(lines)


def _ends(high: int, low: int, room: int) -> str:
    """The numbers of a box's bits, as far as they fit above it."""
    left, right = str(high), str(low)
    if high != low and len(left) + len(right) < room:
        return left + right.rjust(room - len(left)) + " "
    return (right if len(right) <= room else "").rjust(room) + " "
