"""What the second release wrote for a device still opens, and means what it did."""

import hashlib
import json
import re
import struct
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from nodegen.cli import main
from nodegen_toolkit import targets
from small_device import read_hex

FROZEN = Path(__file__).parents[2] / "fixtures" / "release_2" / "frozen" / "targets"
DEVICE = ["--pack", "heirloom_ops", "--backend", "heirloom"]
X, WEIGHTS = np.float32([1, -2, 3, 0.5]), np.float32([10, 20, 30, 40])
Y = 1.5 * X + WEIGHTS - 3
# Two loads and a store take 16 / 4 cycles each, and the blend takes 2 + 4.
EVENTS = [("Load", 0, 4), ("Load", 4, 4), ("VectorBlend", 8, 6), ("Store", 14, 4)]


def stored(name):
    return (FROZEN / name).read_bytes()


@pytest.fixture(scope="module")
def isa(make_pack):
    sources = stored("device.yaml").decode(), stored("heirloom_kernels.py").decode()
    return import_module(f"{make_pack('heirloom', *sources)}.isa").ISA


def test_the_binary_runs(isa):
    layout, code = json.loads(stored("binary/layout.json")), stored("binary/code.bin")
    for name in ("code.bin", "host.bin"):
        assert hashlib.sha256(stored(f"binary/{name}")).hexdigest() == layout["sha256"][name]
    assert layout["segment_bytes"] == [len(code)] == [8 + 8 + 12 + 8]
    simulator = targets.Simulator(isa, {"host": stored("binary/host.bin")})
    places = [layout["placeholders"][name] for name in "xy"]
    x, y = (
        np.ndarray(each["shape"], each["dtype"], simulator.memories["host"], each["address"])
        for each in places
    )
    x[...] = X
    events = simulator.run(code).events
    assert y.tolist() == Y.tolist()
    assert [(each.inst.kind, each.start, each.end - each.start) for each in events] == EVENTS


def test_the_code_has_the_bits_that_the_spec_says(isa):
    code = stored("binary/code.bin")
    word, unused, gain = struct.unpack("<IIf", code[16:28])
    opcode, count, shift, kind = word & 0xF, word >> 16 & 0xFF, word >> 24 & 0x3F, word >> 30
    assert (opcode, count, shift, kind, unused, gain) == (3, 4, 64 - 3, 1, 0, 1.5)
    assert isa.disassemble(code) == stored("binary/code.txt").decode()
    assert isa.assemble(stored("binary/code.txt").decode()) == code


def test_the_vectors_pass_on_the_simulator(isa):
    folder = FROZEN / "vectors" / "segment_0"
    lines = (folder / "code.hex").read_text().splitlines()
    code = b"".join(bytes.fromhex(line.partition("//")[0])[::-1] for line in lines)
    bench = targets.Simulator(isa, {"host": bytes(256)})
    for name, memory in bench.memories.items():
        for address, byte in read_hex(folder / f"{name}.before.hex").items():
            memory[address] = byte
    bench.run(code)
    after = {name: read_hex(folder / f"{name}.after.hex") for name in bench.memories}
    assert bytes(after["host"].values()) == Y.tobytes()
    for name, expected in after.items():
        assert {address: bench.memories[name][address] for address in expected} == expected


def test_new_files_keep_what_readers_of_the_stored_ones_rely_on(isa):
    options = ["--binary", "binary", "--vectors", "vectors", "--trace", "trace.json"]
    assert main(["simulate", str(FROZEN / "blend.nodegen"), *DEVICE, *options]) == 0
    for path in [*FROZEN.glob("binary/*"), *FROZEN.glob("vectors/*/*")]:
        assert path.relative_to(FROZEN).is_file()

    old, new = (json.loads((root / "binary/layout.json").read_text()) for root in (FROZEN, Path()))
    assert old.keys() <= new.keys()
    assert old["placeholders"]["x"].keys() <= new["placeholders"]["x"].keys()
    for root in (FROZEN, Path()):
        entries = json.loads((root / "trace.json").read_text())["traceEvents"]
        assert [(e["name"], e["ts"], e["dur"]) for e in entries if e["ph"] == "X"] == EVENTS

    old_names, new_names = (
        set(re.findall(r"\bheirloom_ops_\w+", path.read_text()))
        for path in (FROZEN / "isa.h", Path("heirloom_ops/isa.h"))
    )
    assert "heirloom_ops_arithmetic_get_gain" in old_names and old_names <= new_names


def test_the_reduced_case_still_shows_its_fault(isa, capsys):
    case = [str(FROZEN / "reduced.nodegen"), "--input", str(FROZEN / "reduced.npz")]
    capsys.readouterr()
    assert main(["compare", *case, *DEVICE]) == 1
    assert "size[1] is -4.0 on the backend, but 4.0 on the interpreter" in capsys.readouterr().out


def test_the_tensors_of_both_sides_are_named_as_they_were(isa):
    model = [str(FROZEN / "wrong.nodegen"), "--input", str(FROZEN / "x.npy")]
    assert main(["compare", *model, *DEVICE, "--tensors", "tensors.npz"]) == 1
    for root in (FROZEN, Path()):
        with np.load(root / "tensors.npz") as arrays:
            assert arrays["backend/size"].tolist() == (X + X).tolist()
            assert arrays["interpreter/size"].tolist() == abs(X + X).tolist()
