"""Energies, against counts that were made by hand."""

import numpy as np
import pytest

import nodegen_runtime as rt
from compiled_layers import attached, graph
from described_devices import FIXTURES, isa_of, word
from nodegen_toolkit import targets

SPEC = """
device: meter
area: 0.5 + N / 8
params: {N: 4}
host: {read_energy: 1000, write_energy: 10000}
memories:
  sram: {bytes: 256, alignment: 1, read_energy: 1, write_energy: 100}
  free: {entry: "int16[N]", depth: 4}
registers: {gain: uint8}
units: {dma: Copies., alu: Computes.}
formats:
  word: {bits: 32, pack: {opcode: 4, m: 4, n: 4, k: 4, add: 1}}
instr_bases:
  alu: {format: word, unit: alu, cycles: 1}
  dma: {base: alu, unit: dma}
instrs:
  Load: {base: dma, fixed: {opcode: 1}, for: {i: n}, does: "sram(int8)[i] = host(int8)[i]"}
  Store: {base: dma, fixed: {opcode: 2}, for: {i: n}, does: "host(int8)[i] = sram(int8)[i]"}
  Product:
    base: alu
    fixed: {opcode: 3}
    for: {i: m, j: n}
    let:
      dest: sram(int16, 64)[i * n + j]
      total: sum(sram(int8)[i * k + c] * sram(int8, 32)[c * n + j] for c in range(k))
    does: dest = (dest if add else 0) + total
    energy: steps * k / 8
  Triangle:
    base: alu
    fixed: {opcode: 4}
    for: {i: n, j: [i, n]}
    does: free[0] = sram(int8)[j] if i < j else 0
  Runs:
    base: alu
    fixed: {opcode: 5}
    does: free[0] = sum(sram(int8, 1)[c] for c in range(sram(uint8)[0]))
  Set: {base: alu, fixed: {opcode: 6}, sets: {gain: n}}
  Burn: {base: alu, fixed: {opcode: 7}, energy: gain - 2.5}
"""


@pytest.fixture(scope="module")
def isa(make_pack):
    return isa_of(make_pack, "meter", SPEC)


def run(isa, *words):
    images = {"host": bytes(16), "sram": bytes([3] * 256)}
    return targets.Simulator(isa, images, engine="numpy").run(b"".join(words))


@pytest.mark.parametrize(
    ("kind", "fields", "energy"),
    [
        ("Load", {"n": 5}, 5 * 1000 + 5 * 100),
        ("Store", {"n": 5}, 5 * 1 + 5 * 10000),
        ("Product", {"m": 2, "n": 3, "k": 5}, 30 / 8 + 10 + 15 + 12 * 100),
        ("Product", {"m": 2, "n": 3, "k": 5, "add": 1}, 30 / 8 + 10 + 15 + 12 + 12 * 100),
        ("Product", {"m": 0, "n": 3, "k": 5}, 0),
        ("Triangle", {"n": 4}, 4 + 3 + 2 + 1),
        ("Runs", {}, 1 + 1),
    ],
)
def test_an_instruction_takes_its_own_energy_and_that_of_its_bytes(isa, kind, fields, energy):
    assert run(isa, word(isa, kind, **fields)).energy == energy


def test_an_energy_may_read_a_register_and_may_not_be_negative(isa):
    assert run(isa, word(isa, "Set", n=3), word(isa, "Burn"), word(isa, "Burn")).energy == 1
    with pytest.raises(targets.StreamError, match="its `energy` is negative"):
        run(isa, word(isa, "Set", n=2), word(isa, "Burn"))


def test_the_table_has_the_energy_of_each_unit(isa):
    rows = str(run(isa, word(isa, "Load", n=2), word(isa, "Triangle", n=2))).splitlines()[-4:]
    assert [each.split() for each in rows] == [
        ["pJ", "modelled", "energy"],
        ["2,200", "dma"],
        ["3", "alu"],
        ["2,203", "in", "all"],
    ]
    assert isa.device.area == 1


def test_a_program_has_the_energy_of_its_host_and_is_not_run_for_it(make_pack, monkeypatch):
    keys = "host: {cycle_energy: 7, read_energy: 1, write_energy: 1}\npins: {Add: {host: false}}"
    package = make_pack("hot_lane", (FIXTURES / "lane.yaml").read_text() + keys)
    arrays = [np.ones(100, "float32")] * 2
    function, feeds = graph(lambda g, x, y: g.tanh(g.add(x, y)), *arrays)
    program = rt.compile(function, attached(function, package))
    monkeypatch.setattr(type(program), "run", None)
    timeline = targets.timeline(program, feeds)
    assert timeline.host_cycles and timeline.energy == 3 * 400 + 7 * timeline.host_cycles
