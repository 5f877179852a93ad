"""Drawn programs are valid, use all of a device, and show what is wrong with one from outside."""

import os
import re
import shlex
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from random import Random

import numpy as np
import pytest

import looped_devices
from described_devices import SPECS, isa_of
from nodegen.cli import main
from nodegen.testing import CheckError, check, check_device
from nodegen.testing.programs.drawing import drawn
from nodegen.testing.programs.kinds import kinds_of
from nodegen_toolkit.targets import Simulator
from nodegen_toolkit.targets.simulation.c_engine import CEngine


@pytest.fixture(scope="module")
def relay(make_pack):
    return make_pack("drawn_relay", looped_devices.RELAY)


@pytest.fixture(scope="module")
def lane(make_pack):
    return make_pack("drawn_lane", SPECS["lane"].read_text())


@pytest.fixture(autouse=True)
def _kept_files_go_to_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def programs_of(isa, count):
    return [drawn(isa, kind, Random(seed)) for kind in kinds_of(isa) for seed in range(count)]


@pytest.mark.parametrize("name", ["vta", "gemmini", "npu"])
def test_each_instruction_gets_a_valid_program(make_pack, name):
    isa = isa_of(make_pack, f"drawn_{name}", SPECS[name].read_text())
    changed = []
    for kind, program in zip(kinds_of(isa), programs_of(isa, 1), strict=True):
        simulator = Simulator(isa, {"host": program.image.tobytes()}, engine="numpy")
        simulator.run(program.code)
        assert kind.name in {each.kind for each in isa.decode(program.code)}
        changed.append(np.any(simulator.memories["host"] != program.image))
    assert np.mean(changed) > 0.6


def test_programs_take_each_branch_with_loops_strides_and_high_addresses(relay):
    isa = import_module(f"{relay}.isa").ISA
    programs = programs_of(isa, 5)
    code = [each for program in programs for each in isa.decode(program.code)]
    mixes, rows = ([e.fields for e in code if e.kind == kind] for kind in ("Mix", "Rows"))
    assert {each["mode"] for each in mixes if each["count"] > 1} == {0, 1, 2}
    assert all(each["step"] < 16 for each in mixes if each["mode"] == 2 and each["count"])
    assert any(each["count"] > 1 and each["step"] > 1 for each in rows)
    assert any(each["near"] >= 128 and each["far"] >= 32768 for each in rows)
    assert [each.code for each in programs_of(isa, 1)] == [each.code for each in programs[::5]]


def test_a_described_device_passes_strictly(relay, capsys):
    assert main(["test", relay, "--strict", "--draws", "4"]) == 0
    assert capsys.readouterr().out == f"{relay}: 6 passed\n"


def test_a_fault_of_the_c_engine_shows(relay, monkeypatch):
    monkeypatch.setattr(CEngine, "run", lambda self, numbers: None)
    with pytest.raises(CheckError, match="the simulator's C engine differs in"):
        check(relay, "Rows", draws=8)


def test_an_instruction_without_a_valid_program_is_not_run(make_pack, capsys):
    spec = """\
    device: stuck
    memories: {cells: {bytes: 64}}
    units: {only: Does it all.}
    formats: {word: {bits: 32, pack: {code: 4, far: 16}}}
    instrs:
      Leak: {format: word, unit: only, fixed: {code: 1}, cycles: 1,
             does: "host(uint8, far)[0] = cells(uint8)[0]"}
      Rest: {format: word, unit: only, fixed: {code: 2}, cycles: 1}
    """
    assert main(["test", make_pack("drawn_stuck", spec), "--strict", "--draws", "1"]) == 1
    assert "Not run:\n  Leak: no valid program was drawn for it\n" in capsys.readouterr().out


def test_a_faithful_device_agrees(relay):
    uses = check_device(relay, looped_devices.relay, draws=30)
    assert uses["Stop"] == 30 and min(uses.values()) >= 5


@pytest.mark.parametrize("fault", [None, "it rounds otherwise"])
def test_floats_may_be_added_in_another_order_and_round_otherwise(lane, fault):
    check_device(lane, partial(looped_devices.lane, fault=fault), draws=24)


@pytest.mark.parametrize(
    ("device", "fault", "culprit"),
    [
        ("relay", "one route for all", "Routes"),
        ("relay", "rows have no stride", "Rows"),
        ("relay", "lanes are reversed", "Mix"),
        ("relay", "it subtracts", "Mix"),
        ("relay", "totals have no stride", "Drain"),
        ("relay", "it crashes", "Drain"),
        ("lane", "sums are too large", "Add"),
        ("lane", "it never adds", "Multiply"),
    ],
)
def test_a_planted_fault_is_blamed_on_its_instruction(request, device, fault, culprit):
    faulty = partial(getattr(looped_devices, device), fault=fault)
    with pytest.raises(CheckError, match=rf"ops.yaml:\d+:3: error: {culprit}: the device"):
        check_device(request.getfixturevalue(device), faulty)


def test_instructions_that_no_program_tells_apart_are_both_named(relay):
    with pytest.raises(CheckError, match=r"(?s)error: Mix: .*may instead be in .*Drain"):
        check_device(relay, partial(looped_devices.relay, fault="a bit is flipped"))


def test_the_report_has_a_least_program_and_its_files(lane):
    with pytest.raises(CheckError) as caught:
        check_device(lane, partial(looped_devices.lane, fault="sums are too large"))
    report = str(caught.value)
    assert re.findall(r"^    [0-9a-f]{8}  (\w+)", report, re.M)[-2:] == ["Add", "Store"]
    folder = Path(re.search(r" are in (.*)", report)[1])
    host = np.fromfile(folder / "host_in.bin", np.uint8)
    looped_devices.lane((folder / "code.bin").read_bytes(), host)
    assert host.tobytes() == (folder / "host_expected.bin").read_bytes()


def test_instructions_with_kernels_are_drawn_too(make_pack):
    spec = """\
    memories: {pad: {bytes: 1024, alignment: 4}}
    units: {only: Does it all.}
    formats: {word: {bits: 64, fields: {opcode: 0..3, dest: 8..23, src: 24..39, size: 40..47}}}
    instr_bases:
      counted: {unit: only, cycles: 1}
    instrs:
      Fetch:
        base: counted
        operands: {dest: {kind: out, memory: pad}, src: in}
        kernel: drawn_kernels_kernels.copy
        encoding: {format: word, opcode: 1, operands: {dest: "bytes[size]", src: "bytes[size]"}}
      Invert:
        base: counted
        operands: {dest: out, src: {kind: in, memory: pad}}
        kernel: drawn_kernels_kernels.invert
        encoding: {format: word, opcode: 2, operands: {dest: "bytes[size]", src: "bytes[size]"}}
    """
    kernels = """\
    def copy(dest, src):
        dest[...] = src

    def invert(dest, src):
        dest[...] = ~src
    """

    def device(code, host, longest=255):
        pad = np.zeros(1024, np.uint8)
        for word in looped_devices.words(code, 8):
            kind, dest, src, size = looped_devices.fields(word, 8, 16, 16, 8)
            if kind == 1:
                pad[dest : dest + size] = host[src : src + size]
            else:
                host[dest : dest + min(size, longest)] = ~pad[src : src + min(size, longest)]

    package = make_pack("drawn_kernels", spec, kernels)
    assert min(check_device(package, device, draws=10).values()) >= 5
    with pytest.raises(CheckError, match="error: Invert: the device differs"):
        check_device(package, partial(device, longest=0))


def script(text):
    return shlex.join([sys.executable, "-Sc", f"import os, shutil, sys, time; {text}"])


def test_a_command_runs_as_many_programs_as_asked_for(lane, capsys):
    command = shlex.join([sys.executable, looped_devices.__file__, "lane"])
    assert main(["test", lane, "--device", command, "--draws", "2", "--op", "Add"]) == 0
    agrees = "Programs on which the device agrees with the simulator: 2"
    assert capsys.readouterr().out == f"{agrees}\n{lane}: 1 passed\n"


def test_a_command_that_does_nothing_fails_and_can_be_run_again(lane, capsys):
    command = ["test", lane, "--device", 'sh -c \'cp "$1" "$2"\'', "--seed", "0", "--draws", "3"]
    assert main([*command, "--op", "Store"]) == 1
    out, err = capsys.readouterr()
    assert "failed: " in out and f"again: nodegen {shlex.join(command)} --op Store\n" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "the command for the device is empty"),
        ("board 'open", "No closing quotation"),
        ("./no-such-board; true", "cannot run './no-such-board;': No such file"),
        (script("sys.exit('no board')"), "does nothing, .* exits with status 1: no board"),
        (script("pass"), "does not write HOST_OUT"),
        (script("open(sys.argv[3], 'w').write('abc')"), "writes 3 bytes to HOST_OUT, but"),
    ],
)
def test_a_command_that_cannot_be_used_is_an_error(lane, capsys, command, message):
    assert main(["test", lane, "--device", command]) != 0
    assert re.search(message, capsys.readouterr().err)


def test_a_command_that_hangs_is_killed(lane, capsys, tmp_path):
    note = tmp_path / "pid"
    command = shlex.join(["sh", "-c", f"echo $$ > {shlex.quote(str(note))}; exec sleep 60"])
    assert main(["test", lane, "--device", command, "--timeout", "0.5"]) != 0
    assert "does not end within the limit of 0.5 s" in capsys.readouterr().err
    with pytest.raises(ProcessLookupError):
        os.kill(int(note.read_text()), 0)


def test_a_package_without_a_device_is_refused():
    with pytest.raises(CheckError, match="has no encoded instruction"):
        check_device("nodegen_ops", looped_devices.lane)
