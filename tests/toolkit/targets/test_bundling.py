"""Bundles for a device: they run on the C model or on a driver, wherever the memory lies."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
import small_device
from built_bundles import Built, make
from compiled_layers import attached, constant, graph, numbers
from described_devices import SPECS
from helpers import new_builder
from nodegen.cli import main
from nodegen_toolkit import targets, text
from nodegen_toolkit.c_backend import bundle

QUICK = {"plain": True, "flags": "-O0"}
LANE = SPECS["lane"].read_text()
# One register serves as the address on the host and as an addend, and its field is in pieces.
POINTER = """
device: pointer
memories:
  sram: {bytes: 1024, alignment: 4}
registers: {value: uint32}
units: {only: Does it all.}
formats:
  setting: {bits: 32, fields: {opcode: 0..2, number: [20..31, 3..14]}}
  work: {bits: 32, pack: {opcode: 3, near: 10, n: 8}}
instr_bases:
  each: {format: work, unit: only, for: {i: n}, cycles: 1, let: {own: "sram(int32, near)"}}
instrs:
  Set: {format: setting, fixed: {opcode: 1}, unit: only, cycles: 1, sets: {value: number}}
  Load: {base: each, fixed: {opcode: 2}, does: "own[i] = host(int32, value)[i]"}
  Store: {base: each, fixed: {opcode: 3}, does: "host(int32, value)[i] = own[i]"}
  Add: {base: each, fixed: {opcode: 4}, does: "own[i] += value"}
host: {step_cycles: 1000}
"""
BY_HAND = """
def copy_through(irgen, builder, node):
    builder.create_load(irgen.buffer(node.input), rows=1, run=node.input.nbytes)
    builder.create_store(irgen.allocate(node.result), rows=1, run=node.input.nbytes)
"""
DRIVER = """
#include <stdio.h>
#include "net.h"

int net_run_segment(struct net_device *device, const struct net_segment *segment) {
  const unsigned char *code = (unsigned char *)device->memory + segment->offset;
  int at = sprintf(device->fault, "%zu instructions ", segment->instructions);
  for (size_t i = 0; i < segment->bytes; i++) at += sprintf(device->fault + at, "%02x", code[i]);
  return 1;
}
"""


@pytest.fixture(scope="module")
def lane(make_pack):
    spec = (
        f"{LANE}host: {{step_cycles: 1000}}\nirgen: {{Neg: {{lane: share_kernels.copy_through}}}}"
    )
    return make_pack("share", spec, BY_HAND)


def floats(*shape):
    return numbers(*shape, dtype="float32")


def at_address(built, address):
    (built.folder / "net_sample.o").unlink()
    make(built.folder, flags=f"-O0 -DDEVICE_ADDRESS={address}")
    return built


def two_layers():
    def build(g, x):
        hidden = g.relu(g.matmul(x, g.constant("first", floats(24, 32))))
        return g.matmul(hidden, g.constant("second", floats(32, 8)))

    return graph(build, floats(20, 24))


def test_a_model_runs_at_any_address_that_is_aligned_and_fits(lane, tmp_path):
    function, feeds = two_layers()
    built = Built(function, tmp_path, "-O0", backend=attached(function, lane), threads=1)
    expected = np.maximum(feeds["x0"] @ floats(24, 32), 0) @ floats(32, 8)
    assert np.array_equal(built.run(feeds)["y"], expected)
    for address in ("0x80000040", "NET_DEVICE_LAST_ADDRESS"):
        assert np.array_equal(at_address(built, address).run(feeds)["y"], expected)
    for address in ("0x80000004", "0x100000000"):
        with pytest.raises(rt.RunError, match=r"address is not a multiple of 64 up to 4294\d{6}"):
            at_address(built, address).run(feeds)

    layout = json.loads((tmp_path / "layout.json").read_text())
    assert layout["device_bytes"] == built.written.device_bytes
    shapes = [
        [[each["shape"] for each in segment[key]] for key in ("inputs", "outputs")]
        for segment in layout["segments"]
    ]
    assert shapes == [[[[20, 24]], [[20, 32]]], [[[20, 32]], [[20, 8]]]]


def test_a_saved_binary_runs_from_its_layout_alone(lane, tmp_path):
    function, feeds = graph(lambda g, x: g.add(g.add(x, x), x), floats(9))
    binary = targets.assemble(rt.compile(function, attached(function, lane)))
    binary.save(tmp_path)
    (segment,) = json.loads((tmp_path / "layout.json").read_text())["segments"]
    simulator = targets.Simulator(binary.isa, {"host": (tmp_path / "host.bin").read_bytes()})
    (given,), (taken,) = segment["inputs"], segment["outputs"]
    x, y = (
        np.ndarray(each["shape"], each["dtype"], simulator.memories["host"], each["address"])
        for each in (given, taken)
    )
    x[...] = feeds["x0"]
    simulator.run((tmp_path / "code.bin").read_bytes())
    assert (given["name"], taken["name"]) == ("x0", "y") and np.array_equal(y, 3 * feeds["x0"])


def test_a_register_moves_only_where_it_holds_an_address(make_pack, tmp_path):
    package = make_pack("pointer", POINTER)
    x = numbers(5, dtype="int16").astype("int32")

    def adding(addend):
        return graph(lambda g, x: g.add(x, constant(g, addend, "int32")), x)[0]

    # The addend is the very address that the register holds just before.
    probe = adding(1)
    addend = targets.assemble(rt.compile(probe, attached(probe, package))).addresses["x0"]
    function = adding(addend)
    built = Built(function, tmp_path, backend=attached(function, package), **QUICK)
    assert np.array_equal(at_address(built, 0x7FFFC0).run({"x0": x})["y"], x + addend)


def test_loops_sizes_and_cases_by_hand(lane, tmp_path):
    body = new_builder()
    step = body.placeholder("step", "int64", ())
    state = body.placeholder("state", "float32", (6,))
    body.save("goes_on", body.lt(step, body.scalar(99, "int64")))
    body.save("next", body.neg(body.relu(body.add(state, state))))
    g = new_builder()
    x, count = g.placeholder("x", "float32", (6,)), g.placeholder("count", "int64", ())
    rows = g.placeholder("rows", "float32", (rt.Dim("n", 3, min=2), 6))
    g.save("looped", g.loop(count, constant(g, True, "bool"), [x], [], body=body.function)[0])
    g.save("product", g.matmul(rows, g.constant("w", floats(6, 5))))
    built = Built(g.function, tmp_path, backend=attached(g.function, lane), **QUICK)
    at_address(built, 4096)
    for n in (2, 3):
        feeds = {"x": floats(6), "count": np.array(n), "rows": floats(n, 6)}
        found = built.run(feeds)
        # The case for Neg only copies, which shows that the device has run it.
        assert np.array_equal(found["looped"], np.where(floats(6) > 0, floats(6) * 2**n, 0))
        assert np.array_equal(found["product"], floats(n, 6) @ floats(6, 5))


def test_instructions_with_kernels_take_a_driver(make_pack, tmp_path):
    package = small_device.generate(make_pack, "driven")
    function, feeds = graph(lambda g, x: g.neg(x), small_device.X)
    function.attach(package.OPSET)
    built = Built(function, tmp_path, backend="small", **QUICK)
    assert "Load, Negate, Store will need a driver" in built.written.refusals[0]
    with pytest.raises(
        rt.RunError, match=r"device failed: instruction 0 \(Load\): it has a kernel"
    ):
        built.run(feeds)

    (tmp_path / "board.c").write_text(DRIVER)
    (tmp_path / "net_sample.o").unlink()
    make(tmp_path, "DRIVER=board.c", flags="-O0 -DDEVICE_ADDRESS=6400")
    with pytest.raises(rt.RunError, match="the device failed: 3 instructions") as caught:
        built.run(feeds)
    code = bytes.fromhex(str(caught.value).split()[-1])
    load, _, store = import_module(f"{package.__name__}.isa").ISA.decode(code)
    (segment,) = json.loads((tmp_path / "layout.json").read_text())["segments"]
    addresses = [6400 + segment[key][0]["address"] for key in ("inputs", "outputs")]
    assert [load.fields["far"], store.fields["far"]] == addresses
    assert b"needs Python" not in (tmp_path / "net").read_bytes()


def test_what_cannot_be_bundled_is_refused_and_leaves_nothing(lane, tmp_path):
    g = new_builder()
    x = g.placeholder("x", "float32", (rt.Dim("rows", 17, min=1), 6))
    g.save("y", g.add(x, x))
    idle, _ = graph(lambda g, x: g.exp(x), floats(4))
    for function, backend, message in [
        (g.function, "lane", "each choice of rows, and a bundle holds at most 16"),
        (idle, "lane", "gives its device nothing to do"),
        (idle, "interpreter", "or an accelerator, found 'interpreter'"),
    ]:
        attached(function, lane)
        with pytest.raises(rt.CompileError, match=message):
            bundle(function, tmp_path / "out", backend=backend)
    assert not (tmp_path / "out").exists()


def test_the_command_keeps_a_file_of_the_users(lane, capsys):
    Path("model.nodegen").write_text(text.dumps(two_layers()[0].module))
    command = ["bundle", "model.nodegen", "--pack", lane, "--backend", "lane", "--out"]
    assert main([*command, "first"]) == 0 and "for the device" in capsys.readouterr().out
    Path("second").mkdir()
    Path("second/net_driver.c").write_text("mine")
    assert main([*command, "second"]) == 1 and "net_driver.c" in capsys.readouterr().err
    assert [each.read_text() for each in Path("second").iterdir()] == ["mine"]
