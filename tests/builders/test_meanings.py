"""A bad description of what a device's instructions do and its message, side by side."""

import json
from contextlib import nullcontext

import jsonschema
import pytest
import yaml

from described_devices import FIXTURES, SPECS
from nodegen.builders.load import load_package
from nodegen.builders.warnings import warnings_of
from nodegen.cli import main
from nodegen.diagnostics import CommandError
from specs import build

SPEC = """\
device: chip
params: {DEPTH: 16 * N, N: 4}
memories:
  rows: {entry: "int8[N]", depth: DEPTH}
  jobs: {entry: job, depth: 4}
  flat: {bytes: 256}
registers:
  gain: int8
  bias: int8[2]
units:
  dma: {signals: {alu: push}, awaits: {alu: pop}}
  alu: {signals: {dma: push}, awaits: {dma: pop}, queue: 2}
formats:
  job: {bits: 8, pack: {row: 6, _: 2}}
  word: {bits: 32, pack: {op: 2, push: 1, pop: 1, at: log2(DEPTH), n: 4, far: 8}}
instrs:
  Load:
    format: word
    fixed: {op: 0}
    unit: dma
    for: {i: n}
    does: rows[at + i] = host(rows)[far + i]
    cycles: written_bytes
    examples: {fields: {at: 1, n: 2, far: 3}, hex: 10 c8 00 00}
  Scale:
    format: word
    fixed: {op: 1}
    unit: alu
    for: {u: n}
    let: {row: "jobs[u].row"}
    require: n > 0
    distance: {of: row, at_least: 2}
    does: rows[row] = rows[row] * gain + bias[0] + flat(int8, far)[u]
    cycles: steps
  Set: {format: word, fixed: {op: 2}, unit: alu, cycles: 1, sets: {gain: far, "bias[n]": at}}
launch: {ends_with: Set}
"""
SCALE = "rows[row] * gain + bias[0] + flat(int8, far)[u]"
CASES = [
    ("16 * N", "16 * M", "unknown param 'M'"),
    ("N: 4", "N: DEPTH // 16", "params form a cycle: DEPTH -> N -> DEPTH"),
    ("launch: {", "---\ndevice: other\nlaunch: {", "`device` is defined twice"),
    ("16 * N", "16 / (N - 4)", "cannot work this out: division by zero"),
    ("16 * N", "9 ** 9 ** 9", "this is too large"),
    ("{bytes: 256}", "{bytes: N / 3}", "expected an integer, found N / 3 = 1.33"),
    ("{bytes: 256}", "{bytes: 256, depth: 4}", "has `entry` and `depth`, or `bytes`"),
    ('"int8[N]"', '"int9[N]"', "unknown element type 'int9'"),
    ('"int8[N]"', '"int8[N - 4]"', "at least one element, found 0"),
    ("entry: job", "entry: jab", "unknown type 'jab'; did you mean 'job'?"),
    ("bias: int8[2]", "bias: int8[2, 2]", "a register's type is a dtype, or an array"),
    ("  gain: int8", "  gain: int8\n  spare: int8", "no instruction has the register spare"),
    ("  gain: int8", "  gain: int8\n  N: int8", "'N' cannot be a register: a param has"),
    (", awaits: {dma: pop}", "", "this token has no receiver: alu has no `awaits` for dma"),
    ("signals: {dma: push}, ", "", "this token has no sender: alu has no `signals` for dma"),
    ("{alu: push}", "{alu: posh}", "no instruction of the unit dma has a field 'posh'"),
    ("units:", "units:\n  idle: Does nothing.", "the unit idle has no tokens, but either all"),
    ("queue: 2", "queue: 0", "a queue holds from 1"),
    ("far: 8}", "far: 19}", "has the bits 0..31, but 'far' ends at bit 32"),
    ("far: 8}", "far: 8, flat: 1}", "'flat' cannot be an instruction's field: a memory has"),
    ("far: 8}", "far: 8}, fields: {x: [0..3, 2]}", "two pieces of 'x' overlap at bit 2"),
    ("{bytes: 256}", "{bytes: 257}", "flat has 257 bytes, but the field 'far' reaches only the"),
    ("row: 6, _: 2", "row: 5, _: 3", "rows has 64 entries, but the field 'row' reaches only the"),
    ("{op: 1}", "{op: 0}", "Scale has the same opcode as Load"),
    ("{op: 1}", "{push: 1}", "Scale cannot be told by its opcode from Load"),
    ("{op: 1}", "{op: 4}", "4 does not fit the field 'op', which holds 0 to 3"),
    ("{op: 1}", "{ops: 1}", "unknown field of word: 'ops'"),
    ("n: 4, far: 8", "far: 8, n: 4", "they differ in the bits of 'far', 'n'"),
    ("10 c8 00 00", "0000c810", "whose bytes are the other way round"),
    ("10 c8 00 00", "10 c8 00", "take 8 digits, found 6"),
    ("{at: 1,", "{op: 1, at: 1,", "another value fixed in 'op'"),
    ("ends_with: Set", "ends_with: Stop", "unknown instruction 'Stop'"),
    ("    cycles: steps", "    cycles: steps\n    kernel: m.f", "with `format` has no `kernel`"),
    ("    unit: dma\n", "", "an instruction with `cycles` also needs `unit`"),
    (
        "cycles: steps",
        "cycles: jobs[0].row",
        "comes from fields and registers, and cannot read jobs",
    ),
    ("cycles: steps", "cycles: u", "unknown name 'u'"),
    ("{u: n}", "{u: n / 2}", "a loop's end is an integer, and this is a float"),
    ("{u: n}", "{u: [0, n, 2]}", "`u: [start, stop]`, with no step"),
    ("{u: n}", "{u: range(n)}", "write a loop as `u: n`"),
    ("require: n > 0", "require: n > 0, far > 0", "a condition is one formula"),
    ("rows[row] = ", "rows[0], rows[1] = ", "an assignment has one target"),
    ("{u: n}", "{u: n, far: 2}", "'far' cannot be a counter"),
    ("let: {", "let: {gain: 1, ", "'gain' cannot be a `let` name: a register has"),
    ("jobs[u].row", "jobs[u].rows", "unknown field of job: 'rows'"),
    ("jobs[u].row", "rows[u].row", "only an entry of a table has fields"),
    ("at_least: 2", "at_least: 2, along: v", "unknown counter 'v'"),
    ("rows[row] = ", "rows[row] == ", "expected an assignment"),
    ("rows[row] = ", "gain = ", "give a register its value under `sets`"),
    ("rows[row] = ", "jobs[u].row = ", "an entry of a table is assigned whole"),
    ("rows[row] = ", "rows[row][0] = ", "cannot assign an entry of the shape [4] to one number"),
    (SCALE, "rows", "this is all of rows; pick an entry"),
    (SCALE, "rows[64]", "expected an index from 0 to 63, found 64"),
    (SCALE, "rows[0][N]", "expected an index from 0 to 3, found 4"),
    (SCALE, "rows[rows[0]]", "an index is one number, found an entry of the shape [4]"),
    (SCALE, "rows[0][1:]", "an entry has no slices"),
    (SCALE, "rows[0] + host(int8[3])[0]", "the shapes [4] and [3] do not broadcast"),
    (SCALE, "rows[0] @ host(int8[3, 4])[0]", "`@` cannot multiply the shapes [4] and [3, 4]"),
    (SCALE, "rows[flat(float32)[0]]", "an index is an integer, and this is a float"),
    (SCALE, "flat[0]", "say what flat holds and where"),
    (SCALE, "rows(int8)[0]", "rows is an array of entries; write rows[...]"),
    (SCALE, "bias", "the register bias is an array"),
    (SCALE, "gian", "unknown name 'gian'; did you mean 'gain'?"),
    (SCALE, "sum(rows[0])", "here sum goes with a loop"),
    ("{gain: far,", "{gain: far, loss: 0,", "unknown register 'loss'"),
]


@pytest.mark.parametrize(("old", "new", "message"), CASES)
def test_one_fault_gives_one_error(tmp_path, old, new, message):
    assert old in SPEC
    with pytest.raises(CommandError) as caught:
        build(tmp_path, SPEC.replace(old, new, 1))
    lines = str(caught.value).splitlines()
    assert lines[0].startswith(f"{tmp_path}/ops.yaml:") and message in lines[0]
    assert "^" in lines[2] and lines[-1] == "1 error"


def test_a_require_may_state_that_a_field_reaches_less(tmp_path):
    spec = SPEC.replace("{bytes: 256}", "{bytes: 999}").replace("n > 0", "far < 256")
    assert build(tmp_path, spec).namespace.memories["flat"].nbytes == 999


@pytest.mark.parametrize(
    ("loop", "place", "reaches"),
    [
        ("16", "m(int8)[16 * i + a]", True),
        ("[a, 256]", "m(int8)[i]", True),
        ("a", "m(int8)[a - 1 - i]", True),
        ("16", "m(int8, a << 4)[i]", True),
        ("8", "m(int8, a << 3)[i]", False),
        ("16", "m(int8)[a + i]", False),
    ],
)
def test_only_a_field_that_an_address_starts_from_must_reach_all(tmp_path, loop, place, reaches):
    spec = f"""
    device: chip
    memories: {{m: {{bytes: 256}}}}
    formats: {{f: {{bits: 8, pack: {{a: 4}}}}}}
    instrs: {{Clear: {{format: f, for: {{i: {loop}}}, does: "{place} = 0"}}}}
    """
    with nullcontext() if reaches else pytest.raises(CommandError, match="reaches only"):
        assert build(tmp_path, spec).instrs[0].meaning


def test_without_a_device_there_are_no_such_instructions(tmp_path):
    spec = "formats: {f: {bits: 8}}\ninstrs: {A: {format: f}}"
    with pytest.raises(CommandError, match="belongs to a device; name one with `device: NAME`"):
        build(tmp_path, spec)


@pytest.mark.parametrize("word", ["10c80000", "'10 C8 00 00'", "0xc810", "0x0000_C810"])
def test_the_ways_to_write_a_known_word(tmp_path, word):
    (example,) = build(tmp_path, SPEC.replace("10 c8 00 00", word)).instrs[0].encoding.examples
    assert example.code == bytes([0x10, 0xC8, 0, 0])


@pytest.mark.parametrize("number", ["1e39", "-1e39", "1" + "0" * 39])
def test_a_float_that_is_too_large_for_its_field_is_refused(tmp_path, number):
    spec = f"""
    formats:
      f:
        bits: 32
        pack: {{x: {{width: 32, type: float}}}}
        examples: {{fields: {{x: {number}}}, hex: 0x7f800000}}
    """
    with pytest.raises(CommandError, match="does not fit the field 'x', which holds a float of 32"):
        build(tmp_path, spec)


def test_a_pack_goes_on_from_its_bases_and_a_field_may_have_pieces(tmp_path):
    spec = """
    params: {N: 5}
    formats:
      head: {bits: 32, pack: {op: 7, _: N}}
      tail: {base: head, fields: {funct: 12..N + 9}, pack: {_: 1, rs: N, none: log2(1)}}
      store:
        bits: 32
        fields: {imm: [7..11, 25..31]}
        examples: {fields: {imm: 0x821}, hex: 0x82000080}
    """
    formats = build(tmp_path, spec).namespace.formats
    places = {name: field.pieces for name, field in formats["tail"].fields.items()}
    assert places == {"op": ((0, 7),), "funct": ((12, 3),), "rs": ((16, 5),), "none": ((21, 0),)}
    assert formats["tail"].gaps == 0b1000_1111_1000_0000
    assert formats["store"].fields["imm"].width == 12


def test_settings_reach_the_package_and_its_model(make_pack, capsys):
    package = make_pack("set_chip", SPEC)
    command = ["generate", "set_chip", "--out", package]
    assert main([*command, "--set", "N = 0x2", "--strict"]) == 0
    space = load_package(package).namespace
    assert space.params == {"N": 2, "DEPTH": 32} and space.memories["rows"].nbytes == 64
    assert main([*command, "--check", "--set", "N=0x2"]) == 0
    assert main([*command, "--check"]) == 1
    for setting, message in [
        ("M=2", "unknown param 'M'"),
        ("N", "--set takes NAME=VALUE"),
        ("N=two", "unknown param 'two'"),
        ("N=64", "rows has 1,024 entries, but the field 'row' reaches only the first 64"),
    ]:
        capsys.readouterr()
        assert main([*command, "--set", setting]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("path", [*SPECS.values(), FIXTURES / "oddity.yaml"], ids=lambda p: p.stem)
def test_whole_devices_fit_the_schema_and_give_no_warning(tmp_path, capsys, path):
    assert main(["schema"]) == 0
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(capsys.readouterr().out))
    assert not warnings_of(build(tmp_path, path.read_text()))
