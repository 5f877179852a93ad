"""The C model, through its library, against recorded programs and results worked out by hand."""

import ctypes
import struct
from ctypes import c_char_p, c_int, c_longlong, c_void_p
from pathlib import Path

import numpy as np
import pytest

import small_device
from built_bundles import make
from described_devices import FIXTURES, SPECS, isa_of
from nodegen.cli import main
from nodegen_toolkit import targets

SIGNATURES = {
    "open": (c_void_p, c_void_p, c_longlong, c_longlong),
    "run": (c_int, c_void_p, c_char_p, c_longlong),
    "step": (c_int, c_void_p, c_char_p),
    "get": (c_longlong, c_void_p, c_int, c_longlong),
    "set": (c_int, c_void_p, c_int, c_longlong, c_longlong),
    "fault": (c_char_p, c_void_p),
}
SCALER = """
device: scaler
memories:
  cells: {entry: int32, depth: 8}
registers: {gain: float32, offsets: "int8[2]"}
units:
  dma: {signals: {alu: signal}, awaits: {alu: wait}}
  alu: {signals: {dma: signal}, awaits: {dma: wait}}
formats:
  head: {bits: 48, pack: {opcode: 3, wait: 1, signal: 1}}
  copy: {base: head, pack: {n: 4, how: {width: 2, cases: [a, b, c]}, far: {width: 32, scale: 4}}}
  tune: {base: head, pack: {i: 1, offset: {width: 8, type: signed}, x: {width: 32, type: float}}}
instr_bases:
  each: {format: copy, unit: dma, for: {k: n}, cycles: n}
instrs:
  Load: {base: each, fixed: {opcode: 1}, does: "cells[k] = host(int32, far)[k]"}
  Store:
    {base: each, fixed: {opcode: 2}, require: 'how != "c"', does: "host(int32, far)[k] = cells[k]"}
  Scale:
    {base: each, fixed: {opcode: 3}, unit: alu, does: "cells[k] = cells[k] * gain + offsets[1]"}
  Tune:
    {format: tune, fixed: {opcode: 4}, unit: dma, cycles: 1, sets: {gain: x, "offsets[i]": offset}}
"""
HOST, CELLS, GAIN, OFFSETS = range(4)
# Scale stands before the load that it waits for, and so reads the first gain.
LISTING = """
Tune i=1 offset=-3 x=2.0
Scale n=3 wait=1 signal=1
Tune i=1 offset=50 x=0.5
Load far={start} n=3 signal=1
Store far={end} n=3 wait=1
"""


class Model:
    def __init__(self, isa):
        self.isa, name = isa, f"{isa.opset.name}_model"
        assert main(["cmodel", isa.opset.name, "--out", name]) == 0
        make(name, f"{name}.so", flags="-O1")
        library = ctypes.CDLL(str(Path(name, f"{name}.so").resolve()))
        for function, (result, *parameters) in SIGNATURES.items():
            setattr(self, function, own := library[f"{name}_{function}"])
            own.restype, own.argtypes = result, parameters

    def fault_of(self, code, host, address=0):
        """Runs a segment on `host`, in place."""
        model = self.open(host.ctypes.data, host.nbytes, address)
        return self.fault(model).decode() if self.run(model, code, len(code)) else None


@pytest.fixture(scope="module")
def scaler(make_pack):
    return Model(isa_of(make_pack, "scaler", SCALER))


def test_recorded_programs_leave_what_the_makers_simulator_left(make_pack):
    model = Model(isa_of(make_pack, "modelled_vta", SPECS["vta"].read_text(), "UOP_DISTANCE=1"))
    with np.load(FIXTURES / "vta_recorded.npz") as file:
        for number in range(24):
            host = file[f"before_{number}"]
            assert model.fault_of(file[f"code_{number}"].tobytes(), host) is None
            assert np.array_equal(host, file[f"after_{number}"])


@pytest.mark.parametrize("address", [0, 1 << 33])
def test_units_follow_their_tokens_and_registers_the_code(scaler, address):
    host = np.int32([1, 2, 30, 0, 0, 0])
    code = scaler.isa.assemble(LISTING.format(start=address, end=address + 12))
    assert scaler.fault_of(code, host, address) is None
    assert host.tolist() == [1, 2, 30, -1, 1, 57]


@pytest.mark.parametrize(
    ("listing", "fault"),
    [
        ("Load far=60 n=1", "(Load): it reads byte 60, which lies outside host"),
        ("Store far=120 n=3", "(Store): it writes byte 128, which lies outside host"),
        ("Load far=64 n=9", "(Load): it writes entry 8, which lies outside cells"),
        ("Store far=64 how=c", '(Store): it requires how != "c"'),
        ("Scale n=1", "(Scale): it reads gain, which is not set"),
        ("Scale wait=1", "(Scale): it waits for a token that never comes"),
    ],
)
def test_a_fault_names_the_instruction_and_the_cause(scaler, listing, fault):
    code = scaler.isa.assemble(f"Load\n{listing}")
    found = scaler.fault_of(code, np.zeros(16, "int32"), 64)
    assert found.replace("'", '"') == f"instruction 1 {fault}"


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("07 00 00 00 00 00", ": no opcode matches it"),
        ("01 00 00 00", " (Load): the code ends after 4 of its bytes"),
        ("01 00 00 00 00 80", " (Load): it has a bit or a case that no field has"),
        ("02 06 00 00 00 00", " (Store): it has a bit or a case that no field has"),
    ],
)
def test_an_invalid_word_is_refused(scaler, code, fault):
    assert scaler.fault_of(bytes.fromhex(code), np.zeros(1, "u1")) == f"instruction 0{fault}"


def test_a_test_bench_can_set_step_and_get(scaler):
    model = scaler.open(None, 8, 0)
    for place, index, value in [(CELLS, 0, 7), (OFFSETS, 1, -1), (GAIN, 0, bits_of(3.0))]:
        assert scaler.set(model, place, index, value) == 0
    for line in ("Scale n=1 wait=1", "Store far=4 n=1", "Tune i=0 offset=-9 x=0.25"):
        assert scaler.step(model, scaler.isa.assemble(line)) == 0
    found = [scaler.get(model, *each) for each in [(HOST, 4), (OFFSETS, 0), (GAIN, 0), (HOST, 8)]]
    assert found == [20, -9, bits_of(0.25), -1]
    assert scaler.set(model, OFFSETS, 2, 0) and scaler.fault(model) == b"the place 3 has no index 2"


def bits_of(number):
    return struct.unpack("<q", struct.pack("<d", number))[0]


@pytest.mark.parametrize("engine", ["c", "numpy"])
def test_vectors_can_hold_what_each_instruction_changes(scaler, engine, tmp_path):
    host = np.int32([1, 2, 30, 0, 0, 0]).tobytes()
    code = scaler.isa.assemble(LISTING.format(start=0, end=12))
    targets.Simulator(scaler.isa, {"host": host}, engine=engine).run(code, tmp_path, steps=True)
    legend, *lines = (tmp_path / "steps.hex").read_text().splitlines()
    assert legend.endswith("0 is host, 1 is cells, 2 is gain, 3 is offsets")
    assert {len(line.replace("_", "")) for line in lines} == {384 // 4}

    def data(dtype, *numbers):
        return int.from_bytes(np.array(numbers, dtype).tobytes(), "little")

    assert [[int(part, 16) for part in line.split("_")] for line in lines] == [
        [0, GAIN, 8, 0, bits_of(2.0)],
        [0, OFFSETS, 8, 1, data("int64", -3)],
        [2, GAIN, 8, 0, bits_of(0.5)],
        [2, OFFSETS, 8, 1, 50],
        [3, CELLS, 12, 0, data("int32", 1, 2, 30)],
        [1, CELLS, 12, 0, data("int32", -1, 1, 57)],
        [4, HOST, 12, 12, data("int32", -1, 1, 57)],
    ]


def test_a_model_needs_instructions_that_say_what_they_do(make_pack, capsys):
    package = small_device.generate(make_pack, "without_model").__name__
    assert main(["cmodel", package, "--out", "no_model"]) == 1
    assert "has no C model, since only instructions with `format`" in capsys.readouterr().err
    assert not Path("no_model").exists()
