"""From code to a listing and back."""

import random
import struct

import pytest

from described_devices import isa_of
from nodegen_toolkit.targets import StreamError, listings
from nodegen_toolkit.text import ParseError

SPEC = """
device: listed
memories:
  sram: {bytes: 64}
registers: {kept: float64}
formats:
  short:
    bits: 32
    pack:
      opcode: 4
      step: {width: 6, type: signed, scale: 2, offset: -3}
      _: 2
      mode: {width: 2, cases: [plain, "a, b # c", "7"]}
      spare: {width: 2, cases: [low, high]}
      nothing: 0
  long:
    bits: 200
    fields:
      opcode: 0..3
      split: [4..6, 60..70]
      gain: {bits: 8..39, type: float}
      fine: {bits: 71..134, type: float}
      huge: 135..198
instrs:
  Add: {format: short, fixed: {opcode: 1}, sets: {kept: step + (mode == "plain")}}
  Face: {format: long, fixed: {opcode: 2}, sets: {kept: split + gain + fine + huge}}
  Fill:
    operands: {dest: {kind: out, memory: sram}}
    element: dest[*i] = 0
    encoding:
      format: long
      opcode: 3
      operands: {dest: {type: "int8[huge]", address: split}}
"""


@pytest.fixture(scope="module")
def isa(make_pack):
    return isa_of(make_pack, "listed", SPEC)


def add(step=0, gap=0, mode=0, spare=0):
    return struct.pack("<I", 1 | step << 4 | gap << 10 | mode << 12 | spare << 14)


def face(gain=0, fine=0, huge=0, split=0, opcode=2):
    word = opcode | split % 8 << 4 | split // 8 << 60 | gain << 8 | fine << 71 | huge << 135
    return word.to_bytes(25, "little")


def test_a_listing_shows_every_bit(isa):
    code = add(63) + add(1, 3, 1, 3) + face(0x7FA00001, 0x7FF8 << 48, 2**64 - 1, 1001)
    listing = (
        "00000000  Add step=-5 mode=plain\n"
        '00000004  Add step=-1 mode="a, b # c" spare=0x3 _=0xc00\n'
        "00000008  Face split=1001 gain=nan(0x7fa00001) fine=nan huge=18446744073709551615\n"
    )
    assert isa.disassemble(code) == listing
    assert isa.assemble(listing) == code
    assert (isa.disassemble(b""), isa.assemble("")) == ("", b"")


def test_random_code_comes_back_exactly(isa, monkeypatch):
    monkeypatch.setattr(listings, "_LINES_IN_PIECE", 100)
    bits, words = random.Random(0).getrandbits, []
    for _ in range(500):
        is_special = bits(1)
        gain, fine = bits(32) | is_special * 0xFF << 23, bits(64) | is_special * 0x7FF << 52
        words += [add(bits(6), bits(2), bits(8) % 3, bits(2))] * bits(2)
        words += [face(gain >> bits(5), fine, bits(64), bits(14)), face(gain, 1 << 63)]
        words += [face(huge=bits(64), split=bits(14), opcode=3), face(0xFF800000)] * bits(1)
    code = b"".join(words)
    assert isa.assemble(isa.disassemble(code)) == code


@pytest.mark.parametrize(
    "listing",
    [
        "Face split=16 gain=0.5",
        "\ufeff# a comment\r\n\r\n  0x40:\tFace  gain = .5 , split = 0x1_0 // another\r\n",
        "00000fff  Face split=0b10000 gain=5E-1 fine=0 opcode=2 ; one more\r",
        "Face split=+16.0 gain=+0.50 huge=false#",
        "Face split=1.6e1 gain=0.5 huge=\u22120",
        "Face split=0O20 gain=0.5 huge=00",
    ],
)
def test_other_spellings_give_the_same_code(isa, listing):
    assert isa.assemble(listing) == face(0x3F000000, split=16)


def test_a_field_that_is_left_out_has_bits_of_0_and_a_case_may_be_a_number(isa):
    assert isa.assemble("Add\nAdd mode=1\nAdd mode=7") == add() + add(mode=1) + add(mode=2)


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("00000004  Addd", 11, "no instruction is named 'Addd'; did you mean 'Add'?"),
        ("Add stop=1", 5, "Add has no field 'stop'; did you mean 'step'?"),
        ("Add step=1 step=1", 12, "the field 'step' is given twice"),
        ("Add step=2", 5, "2 does not fit the field 'step', which holds -67 to 59 in steps of 2"),
        ("Add step=1.5", 5, "expected an integer, found '1.5'"),
        ("Add step=inf", 5, "expected an integer, found 'inf'"),
        ("Add step=011", 5, "011 may be octal or decimal"),
        ("Add step=one", 5, "expected a number, found 'one'"),
        ("Add step=", 5, "expected FIELD=VALUE, found 'step='"),
        ("Face split=1,000", 14, "expected FIELD=VALUE, found '000'"),
        ("Face split=8/2", 13, "expected FIELD=VALUE, found '/'"),
        ("Add mode=3", 5, "3 does not fit the field 'mode', which holds one of plain"),
        ("Add mode=odd", 5, "odd does not fit the field 'mode'"),
        ("Add opcode=2", 5, "Add has 1 fixed in the field 'opcode'"),
        ("Add _=1", 5, "the gaps of Add are only the bits 0xc00"),
        ("Fill gain=1", 6, "Fill does not use the field 'gain', so its bits must be 0"),
        ("Face gain=1e39", 6, "does not fit the field 'gain'"),
        ("Face fine=1e999", 6, "1e999 is too large for a float"),
        ("Face gain=nan(0x1)", 6, "0x1 is no NaN of 32 bits"),
        pytest.param("Face huge=" + "9" * 5000, 6, "past the limit", id="a long number"),
        pytest.param("Add" + " " * 2**20, 1, "the line is past the limit", id="a long line"),
    ],
)
def test_an_error_has_its_place_and_cause(isa, line, column, message):
    with pytest.raises(ParseError) as caught:
        isa.assemble(f"Add\n\n{line}\nAdd", path="a.txt")
    first, _, caret = str(caught.value).splitlines()
    assert first.startswith(f"a.txt:3:{column}: error: ") and message in first
    assert (caught.value.line, caught.value.column, len(caret)) == (3, column, 8 + column)


def test_an_endless_listing_is_refused(isa, monkeypatch):
    monkeypatch.setattr(listings, "MOST_INSTRUCTIONS", 10)
    with pytest.raises(ParseError, match=":11:1: error: the code is past the limit"):
        isa.assemble(iter(lambda: "Add", None))


def test_damaged_code_has_no_listing(isa):
    with pytest.raises(StreamError, match=r"instruction 1 at byte 4 \(Add\): bit 31 is set"):
        isa.disassemble(add() + add(spare=1 << 17))
