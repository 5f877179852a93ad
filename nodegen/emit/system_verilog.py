"""Spells a spec's names, numbers and fields in SystemVerilog, for the template of `isa.sv`."""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from nodegen.emit.c_header import joined_pieces
from nodegen.emit.unique_names import UniqueNames
from nodegen.encoding_model import BitField, FormatDef
from nodegen.model import InstrDef

_KEYWORDS = """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
    before begin bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle
    checker class clocking cmos config const constraint context continue cover covergroup
    coverpoint cross deassign default defparam design disable dist do edge else end endcase
    endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface
    endmodule endpackage endprimitive endprogram endproperty endsequence endspecify endtable
    endtask enum event eventually expect export extends extern final first_match for force foreach
    forever fork forkjoin function generate genvar global highz0 highz1 if iff ifnone ignore_bins
    illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library
    local localparam logic longint macromodule matches medium modport module nand negedge nettype
    new nexttime nmos nor noshowcancelled not notif0 notif1 null or output package packed parameter
    pmos posedge primitive priority program property protected pull0 pull1 pulldown pullup
    pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence rcmos real
    realtime ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0 rtranif1
    s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal
    showcancelled signed small soft solve specify specparam static string strong strong0 strong1
    struct super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout
    time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef
    union unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait
    wait_order wand weak weak0 weak1 while wildcard wire with within wor xnor xor
    mailbox process randomize semaphore std wreal
"""
"""Those of IEEE 1800, and in the last line the other names that Verilator's parser knows."""
_OWN_NAMES = "code_t kind_t unit_t registers_t kind_of length_of unit_of is_valid unknown no_unit"


def names(package: str) -> UniqueNames:
    """The names in a package's `isa.sv`. Members avoid those of types, which would hide them."""
    words = [*_KEYWORDS.split(), *_OWN_NAMES.split(), f"{package}_isa", f"{package}_decoder"]
    return UniqueNames(re.compile("|".join(words)))


class Member(NamedTuple):
    """A piece of a `field` in its format's struct, or else some bits that no field has."""

    pattern: tuple[str, ...]
    """What its name is made from."""
    low: int
    width: int
    field: BitField | None = None


def members_of(field: BitField) -> list[Member]:
    """The members that hold a field, the highest first. One of no bits has none."""
    members = []
    for (low, width), below in joined_pieces(field):
        part = f"_{below + width - 1}_{below}" if len(field.pieces) > 1 else ""
        members.append(Member(("{}" + part, field.name), low, width, field))
    return [each for each in reversed(members) if each.width]


def members(format: FormatDef) -> Iterator[Member]:
    """All the bits of a format, from the highest down."""
    held = [each for field in format.fields.values() for each in members_of(field)]
    top = format.bits
    for each in [*sorted(held, key=lambda each: -each.low), Member((), 0, 0)]:
        if (end := each.low + each.width) < top:
            yield Member(("unused_{}", str(end)), end, top - end)
        if each.width:
            yield each
        top = each.low


def vector(width: int, is_signed: bool = False) -> str:
    """The type of so many bits."""
    if width == 1 and not is_signed:
        return "logic"
    return f"logic {'signed ' * is_signed}[{width - 1}:0]"


def width_of(least: int, greatest: int) -> int:
    """The fewest bits that hold a range of integers, with a sign if any is negative."""
    if least < 0:
        return max(~least, greatest).bit_length() + 1
    return max(greatest.bit_length(), 1)


def bits_in(word: str, field: BitField) -> str:
    """An expression for the bits of a field in a plain vector."""
    return joined([f"{word}[{span(each.low, each.width)}]" for each in members_of(field)])


def joined(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{{{', '.join(parts)}}}"


def span(low: int, width: int) -> str:
    return f"{low + width - 1}:{low}" if width > 1 else str(low)


def value_of(field: BitField, parts: list[str]) -> str:
    """An expression for the value of a field, given one for each of its members."""
    width, bits = width_of(*field.limits), joined(parts)
    if not parts:
        return f"{'-' * (field.offset < 0)}{width}'d{abs(field.offset)}"
    if (field.scale, field.offset) == (1, 0):
        return bits
    # The value fits the width, so nothing is lost if a step on the way wraps around.
    text = f"{width}'($signed({bits}))" if field.type == "signed" else f"{width}'({bits})"
    if field.scale > 1:
        text += f" * {width}'d{field.scale}"
    if field.offset:
        text += f" {'+' if field.offset > 0 else '-'} {width}'d{abs(field.offset)}"
    return text


def constant(number: float) -> tuple[str, str]:
    """The type and the literal of any number."""
    if isinstance(number, float):
        bits = struct.pack(">d", number).hex()
        return "real", repr(number) if math.isfinite(number) else f"$bitstoreal(64'h{bits})"
    if abs(number) < 2**31:
        return "int", str(int(number))
    width = max(width_of(-abs(number), abs(number)), 64)
    return vector(width, is_signed=True), f"{'-' * (number < 0)}{width}'sd{abs(number)}"


def conditions(instr: InstrDef, word: str) -> list[str]:
    """What must hold for a word with an instruction's opcode to be valid."""
    assert instr.encoding is not None
    format, used = instr.encoding.format, instr.encoding.meanings
    fields = [each for each in format.fields.values() if each.name in used]
    # An instruction that says what it `does` ignores its other fields, and the gaps.
    allowed = sum(each.mask for each in (format.fields.values() if instr.meaning else fields))
    forbidden = (1 << format.bits) - 1 & ~allowed & ~(format.gaps if instr.meaning else 0)
    found = [
        f"{word}[{span(format.bits - run.end(), len(run[0]))}] == '0"
        for run in re.finditer("1+", f"{forbidden:0{format.bits}b}")
    ]
    limited = [each for each in fields if 0 < len(each.cases) < 1 << each.width]
    return found + [f"{bits_in(word, e)} < {e.width}'d{len(e.cases)}" for e in limited]
