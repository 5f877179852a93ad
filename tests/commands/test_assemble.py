"""`nodegen assemble` and `nodegen disassemble`."""

import subprocess
import sys
from pathlib import Path

import pytest

from nodegen.cli import main

SPEC = """
device: tiny
registers: {count: uint8}
formats:
  word: {bits: 16, pack: {opcode: 8, n: 8}}
instrs:
  Set: {format: word, fixed: {opcode: 1}, sets: {count: n}}
"""
CODE, LISTING = bytes([1, 10, 1, 255]), "00000000  Set n=10\n00000002  Set n=255\n"


@pytest.fixture(scope="module", autouse=True)
def pack(make_pack):
    Path("saved").mkdir()
    for name in ("code.bin", "saved/code.bin"):
        Path(name).write_bytes(CODE)
    Path("code.txt").write_text(LISTING)
    return make_pack("tiny", SPEC)


@pytest.mark.parametrize(
    "arguments",
    ["code.bin --pack tiny_ops", "tiny_ops/ code.bin", "--pack tiny_ops --backend tiny saved"],
)
def test_a_listing_is_printed(arguments, capsys):
    assert main(["disassemble", *arguments.split()]) == 0
    assert capsys.readouterr().out == LISTING


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_listing_is_read_as_people_save_it(encoding):
    Path("saved.txt").write_text(f"# à la carte\n{LISTING}", encoding, newline="\r\n")
    assert main(["assemble", "saved.txt", "--pack", "tiny_ops", "--out", f"{encoding}.bin"]) == 0
    assert Path(f"{encoding}.bin").read_bytes() == CODE


def test_both_work_in_a_pipe_with_the_package_of_the_project():
    Path("pyproject.toml").write_text('[tool.nodegen]\nout = "tiny_ops"\n')
    try:
        for command, given, wanted in [
            ("assemble", LISTING.encode(), CODE),
            ("disassemble", CODE, LISTING.encode()),
        ]:
            line = [sys.executable, "-m", "nodegen", command, "-"]
            assert subprocess.run(line, input=given, capture_output=True).stdout == wanted
    finally:
        Path("pyproject.toml").unlink()


def test_what_comes_before_damage_is_printed_but_no_file_is_written(capsys):
    Path("cut.bin").write_bytes(CODE + b"\1")
    assert main(["disassemble", "tiny_ops", "cut.bin"]) == 1
    out, err = capsys.readouterr()
    assert out == LISTING and err.startswith("cut.bin: error: instruction 2 at byte 4 (Set)")
    assert main(["disassemble", "tiny_ops", "cut.bin", "--out", "cut.txt"]) == 1
    assert list(Path().glob("cut.txt*")) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("assemble tiny_ops bad.txt --out code.bin", "bad.txt:2:5: error: 256 does not fit"),
        ("assemble tiny_ops code.bin --out new.bin", "code.bin:1:1: error: no instruction is"),
        ("assemble tiny_ops code.txt --out ./code.txt", "reads or writes this file already"),
        ("disassemble tiny_ops saved --out saved/code.bin", "reads or writes this file already"),
        ("disassemble tiny_ops absent.bin", "absent.bin: error: No such file"),
        ("disassemble tiny_ops code.bin --out absent/a.txt", "absent/a.txt: error: No such file"),
        ("disassemble code.bin tiny_ops", "give the package before code.bin"),
        ("disassemble code.bin", "as `--pack PACKAGE`"),
        ("disassemble nodegen_ops code.bin", "no instruction of nodegen_ops has a `format`"),
        ("assemble code.txt code.bin --pack tiny_ops", "the output goes after --out"),
    ],
)
def test_an_error_leaves_all_files_as_they_were(arguments, message, capsys):
    Path("bad.txt").write_text("Set n=1\nSet n=256\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.[bt][ix][nt]")}
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.[bt][ix][nt]")} == before
