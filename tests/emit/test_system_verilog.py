"""The text of `isa.sv`. The tests in tests/rtl give it to Verilator."""

import re
from pathlib import Path

import pytest

SPEC = Path(__file__).parents[1] / "fixtures/awkward_names.yaml"


@pytest.fixture(scope="module")
def text(make_pack):
    return Path(make_pack("awkward", SPEC.read_text()), "isa.sv").read_text(encoding="utf-8")


def code_of(text):
    """The lines of a text, without comments and indentation."""
    return [each.strip() for each in re.sub(r"(?s)/\*.*?\*/", "", text).splitlines()]


def test_a_struct_has_all_bits_from_the_highest_down_under_names_that_are_free(text):
    lines = code_of(text)
    end = lines.index("} reg_t;")
    assert lines[end - 8 : end] == [
        "typedef struct packed {",
        "logic [3:0] wire_3_0;",
        "logic [3:0] unused_8;",
        "logic [1:0] kind_t__;",
        "logic reg_t_;",
        "logic unused_8_;",
        "logic [1:0] wire_5_4;",
        "logic [1:0] wire_5_4_;",
    ]
    assert {"logic [63:0] time_;", "logic signed [7:0] logic_;", "unit_t_,"} <= set(lines)


@pytest.mark.parametrize(
    "line",
    [
        "localparam int param_n = -3;",
        "localparam real param_HALF = 0.5;",
        "localparam logic signed [64:0] param_TOP = 65'sd18446744073709551615;",
        "localparam real param_ALL = $bitstoreal(64'h7ff0000000000000);",
        "localparam int memory_table_depth = 4;",
        "localparam logic [3:0] code_t_is_X = 4'd1;",
        "localparam logic [3:0] Put_process = 4'd14;",
        "logic [2:0][15:0] logic__;",
        "return 6'($signed({word.process_3_2, word.process_1_0})) * 6'd4 + 6'd1;",
        "return -4'd5;",
        "if (code[3:0] == Stop_opcode) return Stop;",
        "Put: return code[24] == '0 && code[6:4] == '0 && code[13:12] < 2'd3;",
    ],
)
def test_constants_values_and_the_decoder(text, line):
    assert line in code_of(text)


def test_the_text_of_a_spec_is_neither_code_nor_a_directive(text):
    code = "\n".join(code_of(text))
    assert "`" not in code and code.count("endpackage") == 1
    assert "verilator lint_off NOTHING" in text and "synopsys translate_off" in text
    assert re.findall(r"/\*\s*(?:verilator|synopsys|synthesis|pragma) (\w+)", text) == [
        "lint_save",
        *["lint_off"] * 3,
        "lint_restore",
    ]
