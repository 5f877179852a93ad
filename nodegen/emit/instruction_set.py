"""The C header, the SystemVerilog package and the reference of a device's instruction set."""

import struct
from itertools import groupby
from typing import Any

import jinja2

from nodegen.builders.addresses import places_in
from nodegen.emit import c_header, system_verilog
from nodegen.emit.markdown import cell, code, prose
from nodegen.encoding_model import BitField, EncodingDef, FormatDef
from nodegen.machine_model import ELEMENT_BYTES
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
    return list(dict.fromkeys([*formats, *_tables(opset)]))


def _tables(opset: OpSetDef) -> list[FormatDef]:
    """The formats of the memories' entries, and those as which a formula reads some bytes."""
    types = [each.entry for each in opset.namespace.memories.values() if each.entry]
    for meaning in (each.meaning for each in device_instructions(opset) if each.meaning):
        types += [place.type for place in places_in(meaning.statements)]
    return list(dict.fromkeys(each.format for each in types if each.format))


def module_context(opset: OpSetDef) -> dict[str, Any]:
    """What the template of `isa.py` is given."""
    return {
        "instrs": device_instructions(opset),
        "formats": formats_in_use(opset),
        "pieces": lambda field: repr(tuple(map(tuple, field.pieces))),
        "field_names": lambda tokens: {unit: field.name for unit, field in tokens.items()},
    }


def render_documents(opset: OpSetDef, env: jinja2.Environment) -> dict[str, str]:
    """`isa.h`, `isa.sv` and `isa.md`, by their names."""
    instrs, space = device_instructions(opset), opset.namespace
    encoded, formats = [each for each in instrs if each.encoding], formats_in_use(opset)
    context: dict[str, Any] = {
        "mark": MARK,
        "opset": opset,
        "space": space,
        "instrs": instrs,
        "encoded": encoded,
        "formats": formats,
        "tables": _tables(opset),
        "value_in": _value_in,
    }
    markdown = {"cell": cell, "code": code, "prose": prose, "draw": _diagram}
    files = {"isa.md": env.get_template("isa.md.j2").render(context, **markdown)}
    if encoded or space.device:
        context |= {"c": c_header, "sv": system_verilog, "element_bytes": ELEMENT_BYTES}
        for file, language in (("isa.h", c_header), ("isa.sv", system_verilog)):
            template = env.get_template(f"{file}.j2")
            files[file] = template.render(context, name=language.names(opset.name))
    return files


def _value_in(field: BitField, word: int | bytes) -> float | str:
    """The value that a field has in a word. A case that has no name is its number."""
    whole = word if isinstance(word, int) else int.from_bytes(word, "little")
    pieces = c_header.joined_pieces(field)
    bits = sum((whole >> piece.low) % (1 << piece.width) << below for piece, below in pieces)
    if field.type == "float":
        raw = bits.to_bytes(field.width // 8, "little")
        return float(struct.unpack("<f" if field.width == 32 else "<d", raw)[0])
    if field.type == "signed" and bits >> (field.width - 1):
        bits -= 1 << field.width
    is_named = 0 <= bits < len(field.cases)
    return field.cases[bits] if is_named else bits * field.scale + field.offset


def _diagram(format: FormatDef, encoding: EncodingDef | None = None) -> str:
    """A box for each field in use, from the highest bit down. Fixed bits show their values."""
    used, fixed = (encoding.meanings, encoding.mask) if encoding else (format.fields, 0)
    owners = ["0"] * format.bits
    for field in (each for each in format.fields.values() if each.name in used):
        for (low, width), below in c_header.joined_pieces(field):
            part = f"[{below + width - 1}:{below}]" if len(field.pieces) > 1 else ""
            owners[low : low + width] = [field.name + part] * width
    lines = []
    for low in reversed(range(0, format.bits, _BITS_PER_ROW)):
        row = reversed(range(low, min(low + _BITS_PER_ROW, format.bits)))
        numbers, border, labels = " ", "+", "|"
        for label, group in groupby(row, owners.__getitem__):
            bits = list(group)
            room = len(bits) * _BIT_WIDTH - 1
            if encoding and fixed >> bits[0] & 1:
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
