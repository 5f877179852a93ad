"""Programs whose instructions say what they do: their classes, text, IRGen cases and binaries."""

import pickle
from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from described_devices import SPECS
from helpers import new_builder
from nodegen.cli import main
from nodegen_toolkit import targets, text

CASES = """
import nodegen_runtime as rt

def add(irgen, builder, node):
    size = node.result.nbytes
    builder.create_load(irgen.buffer(node.lhs), rows=1, run=size)
    builder.create_load(irgen.buffer(node.rhs), near=size, rows=1, run=size)
    builder.create_add(rhs=size, n=size // 4)
    builder.create_store(irgen.allocate(node.result), rows=1, run=size)
"""
X, Y = np.float32([1, -2, 3]), np.float32([0.5, 0.25, -4])


@pytest.fixture(scope="module")
def lane(make_pack):
    spec = SPECS["lane"].read_text() + "irgen: {Add: {lane: cased_lane_kernels.add}}\n"
    return import_module(make_pack("cased_lane", spec, CASES))


@pytest.fixture(scope="module")
def function(lane):
    g = new_builder(lane.GraphBuilder)
    x, y = (g.placeholder(name, "float32", [3]) for name in "xy")
    g.save("z", g.add(g.tanh(g.add(g.add(x, y, name="first"), x, name="second")), y, name="third"))
    return g.function


def test_an_irgen_case_can_emit_them(function):
    program, expected = rt.compile(function, "lane"), np.tanh(X + Y + X) + Y
    binary = targets.assemble(program)
    assert len(binary.segments) == 2 and min(binary.addresses.values()) > 0
    for runner in (program, binary, pickle.loads(pickle.dumps(program))):
        np.testing.assert_allclose(runner.run({"x": X, "y": Y})["z"], expected, rtol=1e-6)


def test_the_timeline_names_the_nodes(function):
    timeline = targets.timeline(rt.compile(function, "lane"))
    # Three transfers of 13 cycles and a sum of 5, none of which can overlap.
    assert {names: part.device_cycles for names, part in timeline.by_node().items()} == {
        ("tanh",): 0,
        **{(name,): 44 for name in ("first", "second", "third")},
    }
    # The host takes 4 cycles for each of 3 elements, and one for each 8 of its 24 bytes.
    assert (timeline.device_cycles, timeline.host_cycles, timeline.launches) == (3 * 44, 15, 2)
    assert timeline.cycles == 3 * 44 + 15 + 2 * 100


def test_a_callable_takes_the_simulators_place(lane, function):
    binary, calls = targets.assemble(rt.compile(function, "lane")), []

    def board(code, host):
        """Runs the three instructions of these programs in plain NumPy."""
        sram = np.zeros(4096, np.uint8)
        for each in import_module("cased_lane_ops.isa").ISA.decode(code):
            near, far, run, rhs = (
                each.fields.get(name, 0) for name in ("near", "far", "run", "rhs")
            )
            if each.kind == "Load":
                sram[near : near + run] = host[far : far + run]
            elif each.kind == "Store":
                host[far : far + run] = sram[near : near + run]
            else:
                sram[:12].view("f4")[:] += sram[rhs : rhs + 12].view("f4")
        calls.append(code)

    found = binary.run({"x": X, "y": Y}, device=board)["z"]
    np.testing.assert_allclose(found, np.tanh(X + Y + X) + Y, rtol=1e-6)
    assert calls == binary.segments
    with pytest.raises(rt.RunError, match="give `device` or `vectors`"):
        binary.run({"x": X, "y": Y}, device=board, vectors="bench")


def test_the_command_checks_them_against_the_interpreter(function, tmp_path, capsys):
    (tmp_path / "m.nodegen").write_text(text.dumps(function.module))
    command = ["simulate", str(tmp_path / "m.nodegen"), "--pack", "cased_lane_ops"]
    assert main([*command, "--backend", "lane"]) == 0
    assert capsys.readouterr().out.split()[-3] == "347"


def test_an_instruction_may_not_write_past_its_buffer(lane):
    b, vector = lane.IRBuilder(rt.IRFunction("main")), rt.TensorType("float32", [3])
    x, y = b.create_weight("x", vector), b.create_weight("y", vector)
    b.create_load(y, rows=1, run=12)
    b.create_store(y, rows=2, run=4, stride=64)
    b.create_load(x)
    program = rt.compile(b.ir, "lane")
    for runner in (program, targets.assemble(program)):
        with pytest.raises(rt.RunError, match=r"1 at byte 12 \(Store\): it writes outside its buf"):
            runner.run({"x": X, "y": Y})


def test_the_interpreter_keeps_its_own_add(function):
    found = rt.compile(function).run({"x": X, "y": Y})["z"]
    np.testing.assert_allclose(found, np.tanh(X + Y + X) + Y, rtol=1e-6)


def test_hand_built_ir_has_a_text_form_and_gets_its_end(make_pack):
    pack = import_module(make_pack("built_gemmini", SPECS["gemmini"].read_text() + END))
    b = pack.IRBuilder(rt.IRFunction("main"))
    x = b.create_weight("x", rt.TensorType("int32", [2, 3]))
    y = b.create_alloc_activation("levels", rt.TensorType("int8", [2, 3]))
    b.create_config_ld(stride=12, scale=1.0)
    b.create_mvin_acc(x, rows=2, cols=3)
    b.create_config_st(stride=3, scale=0.5, relu=1)
    b.create_mvout(y, rows=2, cols=3)
    b.create_copy(b.create_weight("y", y.type), y)
    b.create_dealloc_activation(y)
    written = text.dumps(b.ir)
    assert "built_gemmini_ops.Mvout(inout %levels" in written
    program = rt.compile(text.loads(written, [pack.OPSET]), "gemmini")
    binary, feeds = targets.assemble(program), {"x": np.int32([[1, 3, -8], [999, 5, 6]])}
    assert [each.kind for each in binary.isa.decode(binary.code)][-2:] == ["Mvout", "Fence"]
    for runner in (program, binary):
        assert runner.run(feeds)["y"].tolist() == [[0, 2, 0], [127, 2, 3]]


END = """\
  Fence: {format: rocc, fixed: {funct: 99}, unit: execute, cycles: 1}
launch: {ends_with: Fence}
"""
