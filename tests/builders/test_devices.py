"""A bad description of a device and its message, side by side."""

import pytest

from nodegen.diagnostics import CommandError
from specs import build

SPEC = """
backends: {chip: m.Chip}
memories:
  sram: {bytes: 64}
units: {alu: Works.}
formats:
  word:
    bits: 32
    fields: {opcode: 0..3, dest: 4..9, n: 10..15, gain: 16..23, kind: {bits: 24, cases: [a, b]}}
instrs:
  Fill:
    backend: chip
    operands: {dest: {kind: out, memory: sram}}
    members: {gain: int}
    unit: alu
    cycles: dest.size
    encoding: {format: word, opcode: 1, operands: {dest: "int8[n]"}}
  Stop:
    backend: chip
    side_effects: true
    encoding: {format: word, opcode: 2}
"""
CASES = [
    ("{bytes: 64}", "{alignment: 4}", "a memory needs its size in `bytes`"),
    ("{bytes: 64}", "{bytes: 64, alignment: 0}", "expected an alignment from 1"),
    ("units:", "  host: {bytes: 1}\nunits:", "'host' cannot be a memory"),
    ("memory: sram", "memory: sarm", "unknown memory 'sarm'; did you mean 'sram'?"),
    ("memory: sram", "memory: [sram, host]", "write an instruction for each memory"),
    ("unit: alu", "unit: all", "unknown unit 'all'"),
    ("    unit: alu\n", "", "an instruction with `cycles` also needs `unit`"),
    ("cycles: dest.size", "cycles: dest", "expected a number"),
    ("unit: alu", "unit: alu\n    transfer: true", "a transfer has an `out` operand, then"),
    ("bits: 32", "bits: 30", "a multiple of 8"),
    ("n: 10..15", "n: 9..15", "the fields 'dest' and 'n' overlap at bit 9"),
    ("n: 10..15", "n: 25..32", "has the bits 0..31, but 'n' ends at bit 32"),
    ("n: 10..15", "n: ten", "expected a bit such as 7"),
    ("n: 10..15", "n: [10, 15]", "write a range of bits as 10..15"),
    ("n: 10..15", "n: {bits: 10..15, scale: 0}", "a scale is 1 or more"),
    ("n: 10..15", "n: {bits: 10..15, type: float}", "a float field has 32 or 64 bits"),
    ("[a, b]", "[a, b, c]", "3 cases do not fit in 1 bits"),
    ("opcode: 2}", "opcode: 1}", "Stop has the same opcode as Fill"),
    ("opcode: 2}", "opcode: {n: 1}}", "Stop cannot be told by its opcode from Fill"),
    ("opcode: 2}", "opcode: 16}", "16 does not fit in the 4 bits of the opcode"),
    ("opcode: 1,", "opcode: {opcode: 1, n: 2},", "the field 'n' is part of the opcode, and also"),
    ("format: word, opcode: 2", "format: ward, opcode: 2", "unknown format 'ward'"),
    ("format: word, opcode: 2", "format: word", "an encoding needs the key 'opcode'"),
    (', operands: {dest: "int8[n]"}', "", "the encoding lacks the type of 'dest'"),
    ('"int8[n]"', '{type: "int8[n]", address: 64}', "64 is past the 64 bytes of sram"),
    ("int8[n]", "int8[m]", "unknown name 'm'"),
    ("int8[n]", "int8[2 * n]", "no member, address or dimension of its own fills the field 'n'"),
    ("int8[n]", "bytes[n, n]", "`bytes` has one dimension"),
    ("int8[n]", "kind[n]", "the field 'kind' has the case 'a', which this cannot be"),
    ("{gain: int}", "{gain: float}", "this needs a field of floats, but 'gain' holds integers"),
    ("{gain: int}", "{gain: string}", "no field can hold a member of type string"),
    ("{gain: int}", "{loss: int}", "unknown field of word: 'loss'"),
    ("instrs:", "host: {step_cycles: 1}\ninstrs:", "`host` goes with the `device` that it serves"),
    ("{alu: Works.}", "{alu: {bus: dram}}", "a unit with a bus belongs to a device"),
    ("instrs:", "device: d\nlaunch: {cycles: -1}\ninstrs:", "expected from 0 to 2**32 cycles"),
    ("instrs:", "supports: {Add: {chip: 'True'}}\ninstrs:", "give backend chip no IRGen case"),
]


@pytest.mark.parametrize(("old", "new", "message"), CASES)
def test_one_fault_gives_one_error(tmp_path, old, new, message):
    with pytest.raises(CommandError) as caught:
        build(tmp_path, SPEC.replace(old, new, 1))
    lines = str(caught.value).splitlines()
    assert lines[0].startswith(f"{tmp_path}/ops.yaml:") and message in lines[0]
    assert lines[-1] == "1 error"


@pytest.mark.parametrize("bits", ["10..15", "15:10", "'[15:10]'", "10-15", "15 .. 10"])
def test_the_ways_to_write_a_range(tmp_path, bits):
    opset = build(tmp_path, SPEC.replace("10..15", bits))
    field = opset.namespace.formats["word"].fields["n"]
    assert (field.low, field.width) == (10, 6)
