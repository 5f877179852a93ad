"""Derived code among the rest of the toolkit: packs, pins, hosts, texts and commands."""

import os
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_device_ops
import nodegen_runtime as rt
from compiled_layers import attached, compiled, decoded, graph, host_work, numbers, routines
from described_devices import SPECS
from helpers import kinds, new_builder
from nodegen.cli import main
from nodegen_toolkit import targets, text
from nodegen_toolkit.targets.compiler import compiling

OWN_OPS = """
extends: [base_lane_ops]
nodes:
  Filter:
    inputs: {signal: "float32[n, c]", taps: "float32[t, c, m]"}
    results: {result: "float32[n, m]"}
    element: >-
      result[i, j] =
      sum(signal[i - k, p] * taps[k, p, j] for k in range(t) if i >= k for p in range(c))
  Pairs:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n // 2]"}
    element: result[i] = input[2 * i] + input[2 * i + 1]
  Spread:
    inputs: {input: "float32[n, m]"}
    results: {result: "float32[n]"}
    element: result[i] = sum(input[i, j] + sum(input[i, k] for k in range(m)) for j in range(m))
"""
BY_HAND = """
extends: [base_lane_ops]
irgen: {Neg: {lane: by_hand_kernels.copy_through}}
"""
COPY_THROUGH = """
def copy_through(irgen, builder, node):
    builder.create_load(irgen.buffer(node.input), rows=1, run=node.input.nbytes)
    builder.create_store(irgen.allocate(node.result), rows=1, run=node.input.nbytes)
"""


@pytest.fixture(scope="module")
def lane(make_pack):
    return make_pack("base_lane", SPECS["lane"].read_text())


def floats(*shape):
    return numbers(*shape, dtype="float32")


def two_layers():
    def build(g, x):
        hidden = g.relu(g.matmul(x, g.constant("first", floats(24, 32)), name="hidden"))
        return g.matmul(hidden, g.constant("second", floats(32, 8)), name="head")

    return graph(build, floats(20, 24))


def test_a_packs_own_ops_reach_the_device(lane, make_pack):
    package = make_pack("own_programs", OWN_OPS)
    builder = import_module(package).GraphBuilder
    signal, taps = floats(9, 3), floats(4, 3, 5)
    case = graph(lambda g, x: g.filter(x, g.constant("taps", taps)), signal, builder=builder)
    program = compiled(package, *case)
    expected = [sum(signal[i - k] @ taps[k] for k in range(min(i + 1, 4))) for i in range(9)]
    assert host_work(program) == [] and (program.run(case[1])["y"] == expected).all()
    case = graph(lambda g, x: g.pairs(x), floats(12), builder=builder)
    assert host_work(compiled(package, *case)) == []
    case = graph(lambda g, x: g.spread(x), floats(3, 4), builder=builder)
    assert host_work(compiled(package, *case)) == ["Spread"]


def test_a_routine_shares_no_segment_with_a_case_that_is_written_by_hand(lane, make_pack):
    package = make_pack("by_hand", BY_HAND, COPY_THROUGH)
    function, feeds = graph(lambda g, x: g.add(g.neg(g.add(x, x)), x), floats(8))
    binary = targets.assemble(rt.compile(function, attached(function, package), optimize=False))
    assert len(binary.segments) == 3 and (binary.run(feeds)["y"] == 3 * feeds["x0"]).all()


def pinned(make_pack, name, pins):
    return compiled(make_pack(name, f"extends: [base_lane_ops]\npins: {pins}"), *two_layers())


def test_pins_choose_tiles_slots_and_sides(lane, make_pack):
    pins = '{"*": {slots: 1}, hid*: {tile: {i0: 5, k0: SRAM // 512}}, head: {host: true}}'
    program = pinned(make_pack, "pinned", pins)
    products = [each.fields for each in decoded(program) if each.kind == "Multiply"]
    assert {(5 in (each["m"], each["n"]), each["k"]) for each in products} == {(True, 8)}
    assert "MatMul" in kinds(program) and " 2x" not in routines(program)[0].summary


def test_a_pin_can_rule_out_an_instruction(lane, make_pack):
    assert not routines(pinned(make_pack, "without", "{MatMul: {without: [Multiply]}}"))


def test_the_report_names_an_idle_pin_and_an_instruction_that_is_of_no_use(lane, make_pack):
    spec = """
        extends: [base_lane_ops]
        pins: {heed: {slots: 1}}
        instrs:
          Count: {base: arithmetic, fixed: {opcode: 5}, for: {i: n}, does: "dest[i] = i", cycles: 1}
    """
    function, _ = two_layers()
    assert targets.partition(function, attached(function, make_pack("noted", spec))).notes == [
        "Count is never selected, since its result depends on a counter.",
        "The pin 'heed' matches no node.",
    ]


def test_a_pin_for_an_axis_that_the_layer_lacks_is_an_error(lane, make_pack):
    with pytest.raises(rt.CompileError, match=r"the pin 'head' gives a tile for 'i7'.*i0"):
        pinned(make_pack, "no_axis", "{head: {tile: {i7: 4}}}")


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ("{a: {slots: 0}}", "2:19: error: expected 1 or more, found 0"),
        ("{a: {without: [Multiple]}}", "2:22: error: unknown instruction 'Multiple'"),
        ("{a: {tiles: {}}}", "did you mean 'tile'"),
    ],
)
def test_a_bad_pin_is_refused(lane, capsys, pins, message):
    Path("bad.yaml").write_text(f"extends: [base_lane_ops]\npins: {pins}\n")
    assert main(["generate", "bad.yaml", "--out", "bad_ops"]) == 1
    assert message in capsys.readouterr().err


def test_why_not_keeps_a_node_from_the_derived_compiler_too(lane):
    class Choosy(import_module(f"{lane}.isa").Backend):
        def why_not(self, node):
            return (
                "it is the head"
                if node.name == "head" and node.kind == "MatMul"
                else super().why_not(node)
            )

    function, _ = two_layers()
    attached(function, lane)
    shares = targets.partition(function, Choosy())
    assert len(shares.device) == 1 and "it is the head" in shares.host.values()


@pytest.mark.parametrize("host", ["interpreter", "c"])
@pytest.mark.parametrize("optimize", [False, True])
def test_any_host_runs_the_rest(lane, host, optimize):
    function, feeds = two_layers()
    attached(function, lane)
    program = rt.compile(function, import_module(f"{lane}.isa").Backend(host), optimize)
    expected = np.maximum(feeds["x0"] @ floats(24, 32), 0) @ floats(32, 8)
    assert len(routines(program)) == 2 and (program.run(feeds)["y"] == expected).all()


def test_each_size_gets_its_own_code(lane):
    g = new_builder()
    x = g.placeholder("x", "float32", (rt.Dim("rows"), 6))
    g.save("y", g.matmul(x, g.constant("w", floats(6, 5))))
    program = rt.compile(g.function, attached(g.function, lane))
    for rows in (3, 40, 0):
        assert np.array_equal(
            program.run({"x": floats(rows, 6)})["y"], floats(rows, 6) @ floats(6, 5)
        )


def test_a_program_survives_its_text_and_its_pickle(lane):
    function, feeds = two_layers()
    program = compiled(lane, function, feeds)
    read = text.loads(text.dumps(program.ir), [import_module(lane), nodegen_device_ops])
    read.attach(import_module(lane).OPSET)
    for other in (rt.compile(read, "lane"), pickle.loads(pickle.dumps(program))):
        assert np.array_equal(other.run(feeds)["y"], program.run(feeds)["y"])
        assert targets.assemble(other).code == targets.assemble(program).code


def test_a_damaged_routine_is_refused(lane):
    ir = compiled(lane, *two_layers()).ir
    commands, _ = (each for each in ir.constants if each.name.startswith("commands"))
    commands.payload = np.frombuffer(commands.payload.tobytes().replace(b"Load", b"Lead"), "u1")
    with pytest.raises(rt.CompileError, match="not commands for the device lane: KeyError"):
        rt.compile(ir, "lane")


def test_the_commands_take_a_model(lane, capsys):
    Path("model.nodegen").write_text(text.dumps(two_layers()[0].module))
    target = ["--pack", lane, "--backend", "lane"]
    assert main(["simulate", "model.nodegen", *target, "--trace", "trace.json"]) == 0
    assert (
        "2 MatMul (hidden" in capsys.readouterr().out
        and "Multiply" in Path("trace.json").read_text()
    )
    assert main(["dump", "model.nodegen", *target, "--stage", "transfers", "--full"]) == 0
    Path("final.nodegen").write_text(capsys.readouterr().out)
    assert main(["simulate", "final.nodegen", *target]) == 0


def test_equal_layers_are_searched_once_and_progress_is_told(lane, monkeypatch):
    def build(g, x):
        for seed in range(3):
            x = g.relu(g.matmul(x, g.constant("w", numbers(13, 13, dtype="float32", seed=seed))))
        return x

    searches, steps, search = [], [], compiling.searched
    monkeypatch.setattr(compiling, "searched", lambda *e: searches.append(e) or search(*e))
    function, _ = graph(build, floats(11, 13))
    attached(function, lane)
    backend = import_module(f"{lane}.isa").Backend()
    backend.progress = lambda *step: steps.append(step)
    assert len(routines(rt.compile(function, backend))) == 3 and len(searches) <= 2
    assert steps[:7] == [("compiling", done, 6) for done in range(7)]
    assert steps[-1] == ("keeping tensors on the device", 0, 0)


def test_the_code_is_the_same_in_another_process(lane):
    function, feeds = two_layers()
    Path("same.nodegen").write_text(text.dumps(function.module))
    command = ["simulate", "same.nodegen", "--pack", lane, "--backend", "lane", "--binary", "same"]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-m", "nodegen", *command], env=environment, check=True)
    assert (
        Path("same/code.bin").read_bytes() == targets.assemble(compiled(lane, function, feeds)).code
    )
