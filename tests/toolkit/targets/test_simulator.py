"""The simulator, binaries, test vectors, cycles and `nodegen simulate`."""

import hashlib
import json
from pathlib import Path
from random import Random

import numpy as np
import pytest

import nodegen_runtime as rt
from full_disk import files_limited_to
from helpers import new_builder
from nodegen.cli import main
from nodegen_runtime.passes.backend import find_backend
from nodegen_toolkit import targets, text
from small_device import VECTOR, X, finished, generate, read_hex


@pytest.fixture(scope="module")
def pack(make_pack):
    return generate(make_pack, "simulated")


@pytest.fixture(scope="module")
def function(pack):
    """y = -x * [1, 2, 3, 4]"""
    g = new_builder(pack.GraphBuilder)
    turned = g.neg(g.placeholder("x", *VECTOR), name="turned")
    g.save("y", g.mul(turned, g.constant("w", np.float32([1, 2, 3, 4])), name="scaled"))
    return g.function


@pytest.fixture(scope="module")
def binary(function):
    return targets.assemble(rt.compile(function, "small", skip=["simplify"]))


def test_the_saved_files_are_all_that_a_simulator_needs(pack, binary, tmp_path):
    binary.save(tmp_path / "out")
    places = json.loads((tmp_path / "out/layout.json").read_text())["placeholders"]
    image = bytearray((tmp_path / "out/host.bin").read_bytes())
    x, y = (slice(places[name]["address"], places[name]["address"] + 16) for name in "xy")
    image[x] = X.tobytes()
    simulator = targets.Simulator(pack.isa.ISA, {"host": image})
    timeline = simulator.run((tmp_path / "out/code.bin").read_bytes())
    assert simulator.memories["host"][y].view("float32").tolist() == [-1, 4, -9, -2]
    # The second load overlaps the negation.
    assert [event[1:] for event in timeline.events] == [
        ("dma", 0, 16),
        ("alu", 16, 56),
        ("dma", 16, 32),
        ("alu", 56, 96),
        ("dma", 96, 112),
    ]


def test_vectors_hold_what_a_bench_loads_and_expects(pack, binary, tmp_path):
    assert binary.run({"x": X}, vectors=tmp_path)["y"].tolist() == [-1, 4, -9, -2]
    folder = tmp_path / "segment_0"
    lines = (folder / "code.hex").read_text().splitlines()
    code = b"".join(bytes.fromhex(line.partition("//")[0])[::-1] for line in lines)
    assert code == binary.code
    images = {"host": bytearray(b"\xee" * len(binary.image)), "sram": bytearray(b"\xee" * 1024)}
    for name, image in images.items():
        for address, byte in read_hex(folder / f"{name}.before.hex").items():
            image[address] = byte
    bench = targets.Simulator(pack.isa.ISA, images)
    bench.run(code)
    after = {name: read_hex(folder / f"{name}.after.hex") for name in images}
    assert bytes(after["host"].values()) == np.float32([-1, 4, -9, -2]).tobytes()
    for name, expected in after.items():
        assert {address: bench.memories[name][address] for address in expected} == expected


def with_bits(code, *bits):
    return (int.from_bytes(code, "little") ^ sum(1 << bit for bit in bits)).to_bytes(
        len(code), "little"
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda code: code[:-3],
            r"4 at byte 32 \(Store\): the stream ends after 7 of its 10 bytes",
        ),
        (lambda code: with_bits(code, 83), "instruction 1 at byte 10: no opcode matches"),
        (lambda code: with_bits(code, 45), r"0 at byte 0 \(Load\): bit 45 is set, but no field"),
        (lambda code: with_bits(code, 79), r"'src' takes the bytes 2147\d+ to \d+ of host"),
        (lambda code: with_bits(code, 84), "the operand 'dest' overwrites 'src'"),
    ],
)
def test_a_damaged_stream_is_refused_before_anything_runs(pack, binary, damage, message):
    simulator = targets.Simulator(pack.isa.ISA, {"host": b"\x01" * len(binary.image)})
    with pytest.raises(targets.StreamError, match=message):
        simulator.run(damage(binary.code))
    assert not simulator.memories["sram"].any()


def test_any_damage_gives_a_stream_error_or_a_run(pack, binary):
    random, refused = Random(0), 0
    streams = [with_bits(binary.code, bit) for bit in range(8 * len(binary.code))]
    for code in [*streams, *(random.randbytes(40) for _ in range(100))]:
        try:
            targets.Simulator(pack.isa.ISA, {"host": binary.image}).run(code)
        except targets.StreamError:
            refused += 1
    assert refused > len(streams) / 2


def test_cycles_that_fail_are_found_before_anything_runs(pack, binary, monkeypatch):
    monkeypatch.setitem(pack.isa.ISA.timings, pack.TimesInst, targets.Timing("alu", lambda _: -1))
    simulator = targets.Simulator(pack.isa.ISA, {"host": b"\x01" * len(binary.image)})
    with pytest.raises(targets.StreamError, match=r"instruction 3 .* the `cycles` of Times"):
        simulator.run(binary.code)
    assert not simulator.memories["sram"].any()


def test_vectors_expect_nothing_of_scratch(pack, tmp_path):
    def at(address, kind, *types):
        buffers = [rt.Activation("a", each, "sram") for each in types]
        return pack.isa.ISA.encode(pack.OPSET.instructions[kind](buffers), address)

    code = at([0, 64], "Negate", VECTOR, VECTOR) + at([8], "Churn", rt.TensorType("uint8", [4]))
    targets.Simulator(pack.isa.ISA, {}).run(code, vectors=tmp_path)
    assert list(read_hex(tmp_path / "sram.after.hex")) == [*range(8), *range(12, 16)]


def test_wrong_images(pack):
    with pytest.raises(rt.RunError, match="no memory is named 'dram'"):
        targets.Simulator(pack.isa.ISA, {"dram": b""})
    with pytest.raises(rt.RunError, match="'bank' has 300 bytes, but the memory has 256"):
        targets.Simulator(pack.isa.ISA, {"bank": bytes(300)})


def test_an_instruction_without_an_encoding_is_named(pack):
    b = pack.IRBuilder(rt.IRFunction("main"))
    b.create_copy(b.create_alloc_activation("a", VECTOR, "bank"), b.create_weight("x", VECTOR))
    with pytest.raises(targets.EncodingError, match="`transfer: true` copies from host to bank"):
        targets.assemble(rt.compile(finished(b), "small"))


@pytest.mark.parametrize(("buffers", "cycles"), [(1, 4 * (16 + 40)), (2, 16 + 4 * 40)])
def test_a_load_waits_until_its_buffer_has_been_read(pack, buffers, cycles):
    b = pack.IRBuilder(rt.IRFunction("main"))
    x, slots = b.create_weight("x", VECTOR), targets.Slots(b, "in", "float32", 4, "sram", buffers)
    result = b.create_alloc_activation("result", VECTOR, "sram")
    for _ in range(4):
        loaded = slots.take([4])
        b.create_load(loaded, x)
        b.create_negate(result, loaded)
    timeline = targets.timeline(rt.compile(finished(b), "small", optimize=False))
    assert (timeline.cycles, timeline.busy("dma"), timeline.busy("alu")) == (cycles, 64, 160)
    assert timeline.utilization("alu") == 160 / cycles


def test_the_device_waits_for_the_host(pack):
    g = new_builder(pack.GraphBuilder)
    g.save("y", g.neg(g.tanh(g.neg(g.placeholder("x", *VECTOR), name="a")), name="b"))
    timeline = targets.timeline(rt.compile(g.function, "small", optimize=False))
    assert timeline.cycles == 2 * (16 + 40 + 16)
    assert {names: part.cycles for names, part in timeline.by_node().items()} == {
        ("a",): 72,
        ("b",): 72,
    }


def test_the_command(function, capsys):
    Path("m.nodegen").write_text(text.dumps(function.module))
    np.save("x.npy", X)
    command = ["simulate", "m.nodegen", "--pack", "simulated_ops", "--input", "x.npy"]
    files = ["--binary", "built", "--vectors", "bench", "--trace", "t.json", "--out", "y.npz"]
    capsys.readouterr()
    assert main([*command, "--backend", "small", "--skip", "simplify", *files]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "Nodes: 2 on the device, 0 on the host. Borders: 0."
    assert lines[-3:] == ["48 42.9% dma", "80 71.4% alu", "112 in all"]
    assert "56 29% 71% turned" in lines
    assert np.load("y.npz")["y"].tolist() == [-1, 4, -9, -2]
    assert len(Path("built/code.txt").read_text().splitlines()) == 5
    assert Path("bench/segment_0/code.hex").exists()
    spans = [e for e in json.loads(Path("t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [(e["name"], e["tid"], e["ts"], e["dur"]) for e in spans][1] == ("Negate", 1, 16, 40)

    assert main([*command, "--backend", "interpreter"]) == 1
    assert "gives the device nothing to do" in capsys.readouterr().err


def simulate(function, *options):
    Path("m.nodegen").write_text(text.dumps(function.module))
    return main(
        ["simulate", "m.nodegen", "--pack", "simulated_ops", "--backend", "small", *options]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "m.nodegen"], "reads or writes this file already"),
        (["--out", "same", "--trace", "same"], "reads or writes this file already"),
        (["--binary", "new", "--out", "new/code.bin"], "reads or writes this file already"),
        (["--trace", "absent/t.json"], "its folder does not exist"),
        (["--binary", "m.nodegen"], "this is a file"),
        (["--vectors", "m.nodegen"], "this is a file"),
    ],
)
def test_the_command_refuses_a_destination_before_it_starts(function, capsys, options, message):
    assert simulate(function, *options) == 1
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


@pytest.mark.parametrize(
    ("option", "file"), [("--binary", "layout.json"), ("--vectors", "segment_0/code.hex")]
)
def test_the_command_replaces_only_what_it_wrote(function, capsys, tmp_path, option, file):
    own, users = tmp_path / "own" / file, tmp_path / "users" / file
    assert simulate(function, option, str(tmp_path / "own")) == 0
    own.chmod(0o600)
    assert simulate(function, option, str(tmp_path / "own")) == 0
    assert own.stat().st_mode & 0o777 == 0o600
    users.parent.mkdir(parents=True)
    for folder, path in (("own", own), ("users", users)):
        path.write_text("mine")
        assert simulate(function, option, str(tmp_path / folder)) == 1
        assert f"{file}: error: nodegen did not write this" in capsys.readouterr().err
        assert path.read_text() == "mine"


def test_the_command_writes_a_file_into_a_folder_that_it_makes(function):
    assert simulate(function, "--binary", "fresh", "--trace", "fresh/t.json") == 0
    assert json.loads(Path("fresh/t.json").read_text())["traceEvents"]


def test_the_command_encodes_for_the_sizes_of_its_inputs(pack, capsys):
    g = new_builder(pack.GraphBuilder)
    g.save("y", g.neg(g.placeholder("x", "float32", [rt.Dim("n", max=8)])))
    np.save("x.npy", X[:3])
    assert simulate(g.function, "--input", "x.npy", "--binary", "three", "--out", "y.npz") == 0
    printed = capsys.readouterr().out
    assert printed.startswith("The code is for just n = 3\n")
    assert printed.split()[-3] == str(12 + 30 + 12)
    assert np.load("y.npz")["y"].tolist() == [-1, 2, -3]
    assert json.loads(Path("three/layout.json").read_text())["placeholders"]["x"]["shape"] == [3]

    np.save("matrix.npy", X.reshape(2, 2))
    for wrong, message in [("x=matrix.npy", "found float32[2, 2]"), ("other=x.npy", "'other'")]:
        assert simulate(g.function, "--input", wrong) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("tool", [targets.assemble, targets.timeline])
def test_sizes_that_vary_inside_the_code_are_refused(pack, tool):
    given = new_builder(pack.GraphBuilder)
    given.save("y", given.neg(given.placeholder("x", "float32", [rt.Dim("n", max=8)])))
    backend = find_backend(given.function, "small")
    backend.takes_varying_sizes = True
    with pytest.raises(rt.CompileError, match="needs fixed sizes, but these vary: 'n'"):
        tool(rt.compile(given.function, backend))
    with pytest.raises(rt.CompileError, match=r"expected the Program .* found Function"):
        tool(given.function)


def test_a_backend_that_ignores_transfers_is_told_why(function):
    class Plain(rt.Backend):
        name = "small"

    with pytest.raises(targets.EncodingError, match=r"Load copies .* that extends Accelerator"):
        targets.assemble(rt.compile(function, Plain(), optimize=False))


def test_a_kernel_that_fails_is_shown_its_operands(pack, binary, monkeypatch):
    monkeypatch.setattr(pack.NegateInst, "numpy_kernel", staticmethod(lambda dest, src: src[0, 0]))
    message = r"\(Negate\): IndexError: .*\n.* dest: float32\[4\], src: float32\[4\]"
    with pytest.raises(targets.StreamError, match=message):
        binary.run({"x": X})


def test_code_past_the_limit_is_refused(pack):
    with pytest.raises(targets.StreamError, match="268,435,457 bytes, but the limit is 256 MiB"):
        targets.Simulator(pack.isa.ISA, {}).run(bytes(2**28 + 1))


def test_a_timeline_names_an_unknown_unit_and_counts_the_rows_that_it_omits(function):
    timeline = targets.timeline(rt.compile(function, "small", optimize=False))
    with pytest.raises(rt.RunError, match="no unit is named 'dmaa'; did you mean 'dma'"):
        timeline.busy("dmaa")
    assert timeline.table(1).splitlines()[2].strip() == "and 1 more"
    assert "more" not in timeline.table(2)


def test_a_tile_that_is_larger_than_its_slot_is_refused(pack):
    b = pack.IRBuilder(rt.IRFunction("main"))
    with pytest.raises(rt.CompileError, match=r"int8\[2, 3\] does not fit in the slots 'rows'"):
        targets.Slots(b, "rows", "int8", 5, "sram", 2).take([2, 3])
    with pytest.raises(rt.CompileError, match="a count of 1 or more"):
        targets.Slots(b, "rows", "int8", 5, "sram", 0)


@pytest.fixture(scope="module")
def two_segments(pack):
    g = new_builder(pack.GraphBuilder)
    g.save("y", g.neg(g.tanh(g.neg(g.placeholder("x", *VECTOR)))))
    return targets.assemble(rt.compile(g.function, "small", optimize=False))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_layout_has_the_checksums_of_the_saved_files(binary, tmp_path):
    binary.save(tmp_path)
    layout = json.loads((tmp_path / "layout.json").read_text())
    assert layout["sha256"] == {
        name: hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
        for name in ("code.bin", "host.bin")
    }


def test_a_full_disk_leaves_the_earlier_binary(binary, two_segments, tmp_path):
    binary.save(tmp_path)
    before = contents(tmp_path)
    with files_limited_to(len(two_segments.code)), pytest.raises(OSError, match="too large"):
        two_segments.save(tmp_path)
    assert contents(tmp_path) == before


def test_an_interrupted_run_leaves_the_earlier_vectors(binary, two_segments, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    binary.run({"x": X}, vectors=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        two_segments.run({"x": X}, vectors=tmp_path, progress=interrupt)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("kept", [[], ["segment_1", "segment_1/mine.hex"]])
def test_vectors_of_a_longer_program_are_removed(binary, two_segments, tmp_path, kept):
    two_segments.run({"x": X}, vectors=tmp_path)
    assert (tmp_path / "segment_1/code.hex").exists()
    if kept:
        (tmp_path / kept[-1]).write_text("00")
    binary.run({"x": X}, vectors=tmp_path)
    names = [path.relative_to(tmp_path).as_posix() for path in contents(tmp_path)]
    assert sorted(name for name in names if not name.startswith(("segment_0", "."))) == kept
