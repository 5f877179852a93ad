"""The encoder, the decoder, the C header and the reference."""

import ctypes
import struct
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

import nodegen_runtime as rt
from nodegen.cli import main
from nodegen.testing import CheckError, check, names
from nodegen_toolkit.targets import BitField, EncodingError, Format

VTA = Path(__file__).parents[2] / "fixtures" / "vta.yaml"
ODD = r"""
memories:
  sram: {bytes: 256, doc: "a | b <script>"}
formats:
  wide:
    doc: "*/ int x = ; /* ??/"
    bits: 256
    fields:
      opcode: 0..7
      dest: {bits: 8..15, scale: 4, doc: "ends with a backslash \\"}
      kind: {bits: 16..17, cases: [int8, float32]}
      count: {bits: 18..21, offset: 1}
      shift: {bits: 22..27, type: signed, scale: 2, offset: -3}
      gain: {bits: 32..63, type: float}
      fine: {bits: 64..127, type: float}
      whole: {bits: 131..194, type: signed}
      byte: 200..207
      above: {bits: 208..211, type: signed, scale: 3, offset: 100}
instrs:
  Fill:
    doc: "\"\"\"\n#error */"
    backend: odd
    operands: {dest: {kind: out, memory: sram}}
    members: {shift: int, gain: float, fine: float, whole: int}
    encoding: {format: wide, opcode: 0xA5, operands: {dest: "kind[count, 2]"}}
"""
MEMBERS = {"shift": -7, "gain": 0.1, "fine": 0.1, "whole": -(2**63)}


@pytest.fixture(scope="module")
def vta(make_pack):
    return import_module(f"{make_pack('vta', VTA.read_text())}.isa").ISA


@pytest.fixture(scope="module")
def odd(make_pack):
    return import_module(f"{make_pack('odd', ODD)}.isa").ISA


def c_bit_fields(*fields):
    """The bytes of a C struct of `uint64_t` bit fields, given their widths and values."""

    class Struct(ctypes.LittleEndianStructure):
        _fields_ = [(f"f{i}", ctypes.c_uint64, width) for i, (width, _) in enumerate(fields)]

    return bytes(Struct(*(value for _, value in fields)))


def instruction(isa, kind, types, **members):
    cls = isa.opset.instructions[kind]
    return cls([rt.Activation("a", rt.TensorType(*each)) for each in types], members)


def test_vta_is_encoded_as_a_c_struct_of_its_widths(vta):
    flags = {"pop_prev": True, "pop_next": False, "push_prev": False, "push_next": True}
    bits = [(1, 1), (1, 0), (1, 0), (1, 1)]
    types = [("int8", [6, 12, 16]), ("int8", [25, 16])]
    window = {"size": [3, 5], "x_stride": 10, "pads": [1, 2, 3, 4]}
    load = vta.encode(instruction(vta, "LoadInputs", types, **flags, **window), [160, 16 << 31])
    sizes = [(16, 3), (16, 5), (16, 10), (4, 1), (4, 2), (4, 3), (4, 4)]
    assert load == c_bit_fields((3, 0), *bits, (3, 2), (16, 10), (32, 1 << 31), *sizes)

    loops = {"reset": False, "begin": 7, "end": 9, "outer": 16383, "inner": 2}
    loops |= {"dest_steps": [2047, 1], "src_steps": [3, 4], "operation": "shift"}
    types = [("int32", [2048, 16]), ("uint32", [8192])]
    alu = instruction(vta, "Alu", types, **flags, **loops, use_immediate=True, immediate=-2)
    counts = [(1, 0), (13, 7), (14, 9), (14, 16383), (14, 2), (11, 2047), (11, 1), (11, 3), (11, 4)]
    expected = c_bit_fields((3, 4), *bits, *counts, (3, 3), (1, 1), (16, 0xFFFE))
    assert vta.encode(alu, [0, 0]) == expected
    assert [each.kind for each in vta.decode(load + expected)] == ["LoadInputs", "Alu"]
    with pytest.raises(EncodingError, match="must lie at 0, not at 64"):
        vta.encode(alu, [64, 0])


def test_the_tester_takes_every_encoding_through_python_and_c(vta, odd):
    assert names("vta_ops") == ["LoadInputs", "LoadWeights", "Gemm", "Finish", "Alu"]
    for package in ("vta_ops", "odd_ops"):
        assert [check(package, name, strict=True) for name in names(package)] == [[]] * len(
            names(package)
        )


def test_the_tester_finds_a_header_that_disagrees(make_pack, monkeypatch):
    header = Path(make_pack("skewed", ODD), "isa.h")
    header.write_text(header.read_text().replace("(word, 18, 4", "(word, 18, 3"))
    with pytest.raises(CheckError, match="Fill: the C header reads and writes"):
        check("skewed_ops", "Fill")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no C compiler" in check("skewed_ops", "Fill")[0]


def test_the_header_writes_just_the_values_that_fit(odd):
    fitting = {
        "byte": [0, 255],
        "dest": [0, 4, 1020],
        "above": [76, 97, 100, 121],
        "shift": [-67, -3, 59],
        "count": [1, 16],
        "kind": [1],
        "whole": ["INT64_MIN", -1, "INT64_MAX"],
        "gain": [0.5, "FLT_MAX", "-INFINITY"],
    }
    others = {
        "byte": [300, 256, -1],
        "dest": [6, 1024],
        "above": [73, 98, 124],
        "shift": [-69, -4, 61, "INT64_MIN"],
        "count": [0, 17],
        "kind": [2],
        "gain": [1e39, -1e39],
    }
    lines = ["uint8_t word[32] = {0}, zeros[32] = {0};"]
    for name, values in others.items():
        lines += [f"assert(odd_ops_wide_set_{name}(word, {each}) == -1);" for each in values]
    lines.append("assert(!memcmp(word, zeros, 32));")
    for name, values in fitting.items():
        for each in values:
            lines.append(f"assert(odd_ops_wide_set_{name}(word, {each}) == 0);")
            lines.append(f"assert(odd_ops_wide_get_{name}(word) == {each});")
    includes = ["#include <assert.h>", "#include <math.h>", '#include "odd_ops/isa.h"']
    Path("fits.c").write_text("\n".join([*includes, "int main(void) {", *lines, "}"]))
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "fits.c"], check=True)
    subprocess.run(["./a.out"], check=True)


def test_each_sort_of_field(odd):
    code = odd.encode(instruction(odd, "Fill", [("float32", [2, 8, 2])], **MEMBERS), [12])
    head = 0xA5 | 3 << 8 | 1 << 16 | 15 << 18 | 0b111110 << 22
    assert code == struct.pack("<Ifd", head, 0.1, 0.1) + (1 << 66).to_bytes(16, "little")
    assert odd.disassemble(code) == (
        "00000000  Fill dest=12 kind=float32 count=16 shift=-7 gain=0.10000000149011612 fine=0.1"
        " whole=-9223372036854775808\n"
    )


@pytest.mark.parametrize(
    ("type", "address", "members", "message"),
    [
        (("int8", [17, 2]), 0, {}, "17 does not fit the field 'count', which holds 1 to 16"),
        (
            ("int8", [1, 2]),
            6,
            {},
            "6 does not fit the field 'dest', which holds 0 to 1020 in steps",
        ),
        (("int16", [1, 2]), 0, {}, "int16 does not fit the field 'kind'"),
        (("int8", [1, 3]), 0, {}, r"'dest' is int8\[1, 3\], but its encoding says int8\[1, 2\]"),
        (("int8", [1, 2]), 0, {"shift": -69}, "-69 does not fit the field 'shift'"),
        (("int8", [1, 2]), 0, {"gain": 1e39}, "does not fit the field 'gain'"),
    ],
)
def test_what_does_not_fit_names_the_instruction_and_the_field(
    odd, type, address, members, message
):
    with pytest.raises(EncodingError, match=f"^Fill: .*{message}"):
        odd.encode(instruction(odd, "Fill", [type], **MEMBERS | members), [address])


def test_the_reference_draws_the_bits_and_keeps_text_as_text(odd):
    reference = Path("odd_ops/isa.md").read_text()
    assert r"a \| b \<script\>" in reference
    assert "| 18..21 | `count` | `dest.shape[0]` | 1 to 16, which is the bits plus 1 |" in reference
    numbers, _, labels, _ = reference.split("\n```\n")[0].splitlines()[-4:]
    assert numbers.split() == ["31", "28", "27", "22", "21", "18", "17", "16", "15", "8", "7", "0"]
    boxes = labels.strip("|").split("|")
    assert [box.strip() for box in boxes] == [
        "0",
        "shift",
        "count",
        "kind",
        "dest",
        "1 0 1 0 0 1 0 1",
    ]
    assert [(len(box) + 1) // 3 for box in boxes] == [4, 6, 4, 2, 8, 8]


def test_the_reference_says_that_raw_bytes_are_counted(make_pack):
    package = make_pack("raw", ODD.replace("kind[count, 2]", "bytes[count]"))
    assert "| `count` | `dest.nbytes` |" in Path(package, "isa.md").read_text()


def test_the_files_go_when_the_encodings_do(make_pack):
    package = Path(make_pack("brief", ODD))
    assert sorted(path.name for path in package.glob("isa.*")) == [
        "isa.h",
        "isa.md",
        "isa.py",
        "isa.sv",
    ]
    Path("brief/ops.yaml").write_text(ODD.partition("    encoding:")[0])
    assert main(["generate", "brief", "--out", "brief_ops"]) == 0
    assert list(package.glob("isa.*")) == []


def test_an_integer_that_is_too_large_for_a_float_field_is_refused():
    word = Format("word", 32, [BitField("gain", ((0, 32),), type="float")])
    with pytest.raises(ValueError, match="does not fit the field 'gain'"):
        word.pack({"gain": 10**39})
