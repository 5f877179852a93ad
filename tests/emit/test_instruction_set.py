"""`isa.md` and `isa.h` for a device whose instructions say what they do."""

import subprocess
from pathlib import Path

import pytest

SPEC = """
device: quirky
params: {ROWS: 4, BELOW: -3, HALF: 0.5, TOP: 0xffffffffffffffff, LEAST: -2 ** 63, ALL: .inf}
memories:
  rows: {entry: "int16[3]", depth: ROWS, doc: "a | b"}
  steps: {entry: step, depth: 2}
  flat: {bytes: 64}
registers:
  int: {type: int8, doc: "*/ #error"}
  int_: uint16[3]
  "NULL": float32
  INT8_MAX: float16
  quirky_ops_param_ROWS: float64
units:
  front: {signals: {back: give}, queue: 4}
  back: {awaits: {front: take}, latency: 7}
formats:
  step:
    bits: 16
    fields: {where: [12..15, 0..1]}
    examples: [{fields: {where: 0x21}, hex: "0210"}]
  a: {bits: 8, fields: {get_b: 0..3}}
  a_get: {bits: 8, fields: {b: 4..7}}
  store:
    bits: 32
    fields:
      opcode: 0..6
      imm: {bits: [7..11, 25..31], type: signed}
      width: {bits: 12..13, cases: [byte, half, word]}
      bias: {bits: [14..15, 20..21], type: signed, scale: 4, offset: 1}
      give: 16
      take: 17
  real:
    bits: 80
    fields:
      opcode: 0..6
      gain: {bits: [24..39, 8..23], type: float}
      unit: {bits: 40..71, type: float}
      take: 72
    pack: {nothing: {width: 0, offset: 5}}
instrs:
  Put:
    format: store
    unit: front
    fixed: {opcode: 0x23, width: word, bias: -7}
    let: {unread: 1, half: imm // 2}
    require: [imm >= 0]
    for: {i: [1, ROWS]}
    does: rows[i] = host(int16, imm)[half + steps[0].where] + flat(a)[0].get_b + flat(a_get)[0].b
    cycles: 2
    examples: [{fields: {imm: 8}, hex: "0x0030a423"}]
  Keep:
    format: real
    unit: back
    fixed: {opcode: 1, unit: -1.5}
    sets: {int: nothing, "int_[0]": 1, "NULL": gain, INT8_MAX: 1, quirky_ops_param_ROWS: 1}
    cycles: 1
"""


@pytest.fixture(scope="module")
def package(make_pack):
    return make_pack("quirky", SPEC)


def run_in_c(package, statements):
    includes = ["#include <assert.h>", f'#include "{package}/isa.h"']
    Path("main.c").write_text("\n".join([*includes, "int main(void) {", statements, "}"]))
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *flags, "main.c"], check=True)
    subprocess.run(["./a.out"], check=True)


def test_the_header_reads_and_writes_each_sort_of_field(package):
    statements = r"""
    uint8_t word[10];
    Q_start(word, Q_Put);
    assert(!memcmp(word, "\x23\xa0\x30\x00", 4) && Q_kind_of(word, 4) == Q_Put);
    assert(Q_store_get_bias(word) == -7 && Q_store_get_width(word) == 2);
    assert(Q_store_set_imm(word, -2019) == 0 && !memcmp(word, "\xa3\xae\x30\x80", 4));
    assert(Q_store_set_imm(word, 2048) == -1 && Q_store_get_imm(word) == -2019);
    assert(Q_store_set_bias(word, 9) == 0 && Q_kind_of(word, 4) == Q_unknown);

    Q_start(word, Q_Keep);
    assert(Q_real_set_gain(word, 1.5) == 0 && Q_real_get_gain(word) == 1.5);
    assert(Q_real_set_nothing(word, 5) == 0 && Q_real_set_nothing(word, 6) == -1);
    assert(!memcmp(word, "\x01\xc0\x3f\0\0\0\0\xc0\xbf\0", 10));
    assert(Q_real_get_nothing(word) == 5 && Q_kind_of(word, 10) == Q_Keep);
    assert(Q_step_get_where((const uint8_t *)"\x02\x10") == 0x21 && Q_format_step_bytes == 2);

    assert(Q_param_ROWS == 4 && 1 - Q_param_BELOW == 4 && Q_param_HALF == 0.5);
    assert(Q_param_TOP == UINT64_MAX && Q_param_LEAST == INT64_MIN && Q_param_ALL > DBL_MAX);
    assert(Q_memory_rows_depth == 4 && Q_memory_rows_entry_size == 6);
    struct Q_registers state = {-1, {1, 2, 3}, 0.5f, 0x3c00, 0.1};
    assert(state.int_ == -1 && state.int__[2] == 3 && state.NULL_ == 0.5);
    assert(sizeof state.INT8_MAX_ == 2 && state.Q_param_ROWS_ == 0.1);
    """
    run_in_c(package, statements.replace("Q_", f"{package}_"))


def test_the_header_has_the_meaning_as_a_comment(package):
    assert "       half = imm // 2 */" in Path(package, "isa.h").read_text()


def test_the_reference_has_the_meaning_beside_the_bits(package):
    reference = Path(package, "isa.md").read_text()
    assert "require imm >= 0\nfor i in range(1, ROWS):\n    rows[i] = host(" in reference
    assert "cycles = 2\nwhere\n    half = imm // 2\n```" in reference
    assert "imm[11:5]" in reference and "imm[4:0]" in reference
    assert {
        "| `BELOW` | -3 |",
        "| `flat` | 64 | 8 |  |",
        r"| `rows` | `int16[3]` | 4 | 24 | a \| b |",
        "| `steps` | [`step`](#the-table-format-step) | 2 | 4 |  |",
        "| `int_` | `uint16[3]` |  |",
        "| `front` | [Put](#put) | `back` by `give` |  | 4 | 0 |  |",
        "| `back` | [Keep](#keep) |  | `front` by `take` | endless | 7 |  |",
        "## The table format `step`",
        "| 12..15, then 0..1 | `where` | 0 to 63 |  |",
        "| `0210` | `where=33` |",
        "| 7..11, then 25..31 | `imm` | an address on the host | -2048 to 2047 |  |",
        "| 12..13 | `width` | fixed | `word` |  |",
        "| 14..15, then 20..21 | `bias` | fixed | -7 |  |",
        "| 16 | `give` | token: sends a token to `back` | 0 to 1 |  |",
        "| 17 | `take` | ignored |  |  |",
        "| `23a43000` | `imm=8` |",
        "| 40..71 | `unit` | fixed | -1.5 |  |",
        "| none | `nothing` | an argument | 5 to 5, which is the bits plus 5 |  |",
    } - set(reference.splitlines()) == set()


def test_the_reference_says_which_units_share_a_bus(make_pack):
    package = make_pack("bused", "device: bused\nunits: {load: {bus: dram}, alu: Adds.}")
    reference = Path(package, "isa.md").read_text()
    assert "| `load` |  | `dram` |  |\n| `alu` |  | its own | Adds. |" in reference


@pytest.mark.parametrize(
    ("name", "rest", "kind"),
    [
        ("bare", "", "unknown"),
        ("lone", "formats: {word: {bits: 8}}\ninstrs: {Stop: {format: word}}", "Stop"),
    ],
)
def test_a_device_needs_no_instruction_and_an_instruction_no_opcode(make_pack, name, rest, kind):
    package = make_pack(name, f"device: {name}\nparams: {{N: 2}}\n{rest}")
    assert "| `N` | 2 |" in Path(package, "isa.md").read_text()
    found = f"{package}_kind_of(word, 1) == {package}_{kind}"
    run_in_c(package, f"uint8_t word[1] = {{0}}; assert({found} && {package}_param_N == 2);")
