"""What `simulate`, `compare` and `test` check of a device, and what its code must hold."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen.cli import main
from nodegen.testing import CheckError, check
from nodegen_toolkit import targets, text
from nodegen_toolkit.debugging import compare

SPEC = """
backends: {mirror: mirror_kernels.Mirror}
memories:
  sram: {bytes: 65536}
units: {alu: Computes.}
formats:
  word:
    bits: 96
    fields: {opcode: 0..7, dest: 8..27, src: 28..47, n: 48..67, rows: 68..87}
nodes:
  Reverse: {base: unary, require: [input.ndim > 0]}
  ReverseRows: {base: unary, require: [input.ndim > 0]}
  Halt: {side_effects: true}
  Noted: {base: unary}
x-operands:
  near: &near {dest: {kind: out, memory: sram}, src: {kind: in, memory: sram}}
  bytes: &bytes {dest: "bytes[n]", src: "bytes[n]"}
  flat: &flat {dest: "float32[n]", src: "float32[n]"}
instr_bases:
  move: {backend: mirror, transfer: true, kernel: mirror_kernels.copy}
  reverse:
    operands: *near
    element: dest[*i, j] = src[*i, src.shape[-1] - 1 - j]
instrs:
  Load:
    base: move
    operands: {dest: {kind: out, memory: sram}, src: in}
    encoding: {format: word, opcode: 1, operands: *bytes}
  Store:
    base: move
    operands: {dest: out, src: {kind: in, memory: sram}}
    encoding: {format: word, opcode: 2, operands: *bytes}
  Flat:
    base: reverse
    auto_irgen: Reverse
    encoding: {format: word, opcode: 3, operands: *flat}
  ByRows:
    base: reverse
    auto_irgen: ReverseRows
    encoding:
      {format: word, opcode: 4, operands: {dest: "float32[rows, n]", src: "float32[rows, n]"}}
  Negate:
    backend: mirror
    auto_irgen: Neg
    operands: *near
    element: dest[*i] = -src[*i]
    unit: alu
    cycles: 4
    encoding: {format: word, opcode: 5, operands: *flat}
  Halt:
    auto_irgen: Halt
    side_effects: true
    no_op: true
    unit: alu
    cycles: 7
    encoding: {format: word, opcode: 6}
  Noted:
    auto_irgen: Noted
    side_effects: true
    operands: {dest: out, src: in}
    kernel: mirror_kernels.noted
    copies: mirror_kernels.whole
supports:
  Neg: {mirror: [input.dtype == float32, input.size <= 1000]}
"""
KERNELS = """
from nodegen_toolkit.targets import Accelerator

NOTES = []

class Mirror(Accelerator):
    name = "mirror"

def copy(dest, src):
    dest[...] = src

def noted(dest, src):
    NOTES.append(src.tolist())
    dest[...] = src

def whole(inst):
    return 0, 0, inst.src.nbytes
"""
X = np.float32([[1, 2, 3], [4, 5, 6]])
DEVICE = ["--pack", "mirror_ops", "--backend", "mirror"]


@pytest.fixture(scope="module")
def pack(make_pack):
    return import_module(make_pack("mirror", SPEC, KERNELS))


@pytest.fixture
def mirror(pack):
    return import_module("mirror_kernels").Mirror


def model(pack, build, shape=X.shape):
    """The function `y = build(g, x)`, which is also written to m.nodegen."""
    g = new_builder(pack.GraphBuilder)
    g.save("y", build(g, g.placeholder("x", "float32", shape)))
    Path("m.nodegen").write_text(text.dumps(g.function))
    return g.function


def scanning(pack, method):
    def build(g, x):
        body = new_builder(pack.GraphBuilder)
        body.save("y", getattr(body, method)(body.placeholder("item", x.dtype, x.shape[1:])))
        return g.scan([x], body=body.function, name="steps")[0]

    return build


@pytest.mark.parametrize("command", ["simulate", "compare"])
def test_an_encoding_that_loses_a_shape_fails(pack, capsys, command):
    model(pack, lambda g, x: g.tanh(g.reverse(g.neg(x), name="turned")))
    assert main([command, "m.nodegen", *DEVICE]) == 1
    printed = "".join(capsys.readouterr())
    assert "first difference: turned (Reverse)" in printed and "from the encoded bytes" in printed
    model(pack, lambda g, x: g.tanh(g.reverse_rows(g.neg(x))))
    assert main([command, "m.nodegen", *DEVICE]) == 0


def test_wrong_bytes_are_found_in_a_loop_and_reduced(pack):
    found = compare(model(pack, scanning(pack, "reverse"), (1, 2, 3)), "mirror", {"x": X[None]})
    assert found.difference.node.name == "steps"
    assert found.tensors()["steps"][0].tolist() == [[[6, 5, 4], [3, 2, 1]]]
    function = model(pack, lambda g, x: g.tanh(g.reverse(g.neg(x))))
    small, _ = compare(function, "mirror", {"x": X}).reduce()
    assert [node.kind for node in small.nodes] == ["Reverse", "Save"]


@pytest.mark.parametrize(("method", "status"), [("reverse", 1), ("reverse_rows", 0)])
def test_the_bytes_of_ir_are_checked_before_anything_is_written(pack, method, status):
    function = model(pack, lambda g, x: getattr(g, method)(x))
    Path("m.nodegen").write_text(text.dumps(rt.compile(function, "mirror").ir))
    assert main(["simulate", "m.nodegen", *DEVICE, "--binary", method]) == status
    assert Path(method).exists() == (not status)


def test_simulate_fails_on_a_wrong_kernel_unless_it_is_within_the_tolerance(pack, monkeypatch):
    def rough(dest, src):
        dest[...] = src * 1.001

    monkeypatch.setattr(pack.StoreInst, "numpy_kernel", staticmethod(rough))
    model(pack, lambda g, x: g.neg(x))
    assert main(["simulate", "m.nodegen", *DEVICE]) == 1
    assert main(["simulate", "m.nodegen", *DEVICE, "--tolerance", "0.01"]) == 0


def test_the_tester_finds_an_encoding_that_loses_a_shape(pack):
    with pytest.raises(CheckError, match=r"Flat: result\[.*\] is .* from the bytes"):
        check("mirror_ops", "Flat")
    assert [check("mirror_ops", name, draws=4) for name in ("ByRows", "Negate", "Load")] == [[]] * 3


def test_an_op_that_stays_on_the_host_does_not_test_the_device(pack, capsys):
    command = ["test", "mirror_ops", "--backend", "mirror", "--draws", "1", "--op"]
    assert main([*command, "Abs"]) == 1
    assert "Abs: backend 'mirror': it refused every case" in capsys.readouterr().out
    assert main([*command, "Neg"]) == 0


def test_work_in_a_loop_counts_as_if_it_were_unrolled(pack, mirror):
    class Unrolling(mirror):
        def should_lower(self, node, has_case):
            return node.kind == "Scan" or super().should_lower(node, has_case)

    function = model(pack, lambda g, x: g.reverse_rows(scanning(pack, "neg")(g, x)), (50, 2))
    program, feeds = rt.compile(function, "mirror"), {
        "x": np.float32(np.arange(100).reshape(50, 2))
    }
    binary = targets.assemble(program)
    assert len(binary.segments) == 2 and targets.timeline(program).busy("alu") == 50 * 4
    np.testing.assert_array_equal(binary.run(feeds)["y"], rt.compile(function).run(feeds)["y"])
    assert main(["simulate", "m.nodegen", *DEVICE]) == 0
    assert targets.timeline(rt.compile(function, Unrolling())).busy("alu") == 50 * 4
    model(pack, lambda g, x: g.neg(scanning(pack, "tanh")(g, x)))
    assert main(["simulate", "m.nodegen", *DEVICE]) == 0


def test_a_device_is_idle_if_its_branch_is_not_taken(pack):
    g, branches = new_builder(pack.GraphBuilder), {}
    for name, method in [("then_branch", "neg"), ("else_branch", "tanh")]:
        branches[name] = model(pack, lambda g, x, method=method: getattr(g, method)(x))
    x, condition = g.placeholder("x", "float32", X.shape), g.placeholder("c", "bool", ())
    g.save("y", *g.branch(condition, [x], **branches))
    assert compare(g.function, "mirror", {"x": X, "c": np.True_}).difference is None
    with pytest.raises(rt.RunError, match="nothing was checked: every node ran on the host"):
        compare(g.function, "mirror", {"x": X, "c": np.False_})


@pytest.mark.parametrize("optimize", [True, False])
def test_a_halt_stays_in_the_code(pack, optimize):
    g = new_builder(pack.GraphBuilder)
    g.halt()
    g.save("y", g.tanh(g.neg(g.placeholder("x", "float32", X.shape))))
    g.halt()
    program = rt.compile(g.function, "mirror", optimize)
    binary, lengths = targets.assemble(program), []
    code = [[each.kind for each in binary.isa.decode(segment)] for segment in binary.segments]
    assert code == [["Halt", "Load", "Negate", "Store"], ["Halt"]]
    np.testing.assert_allclose(binary.run({"x": X}, progress=lengths.append)["y"], np.tanh(-X))
    assert lengths == [48, 12]
    assert targets.timeline(program).cycles == 7 + 4 + 7
    assert compare(g.function, "mirror", {"x": X}, optimize=optimize).difference is None


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_no_pass_drops_a_side_effect(pack, backend):
    class Noting(rt.Hook):
        def after(self, inst, memory):
            ran.append(inst.kind)

    g, ran, notes = new_builder(pack.GraphBuilder), [], import_module("mirror_kernels").NOTES
    g.save("y", g.noted(g.placeholder("x", "float32", X.shape)))
    g.halt()
    notes.clear()
    program = rt.compile(g.function, backend)
    assert program.run({"x": X}, hook=Noting(), debug=True)["y"].tolist() == X.tolist()
    assert kinds(program) == ran == ["Noted", "Halt"] and notes == [X.tolist()]


def test_simulate_makes_up_no_input_that_could_pass_for_a_real_one(pack, capsys):
    model(pack, lambda g, x: g.neg(g.mul(x, g.placeholder("mask", x.dtype, x.shape))))
    np.save("x.npy", X)
    for options in (["--input", "x.npy"], ["--out", "y.npz"]):
        assert main(["simulate", "m.nodegen", *DEVICE, *options]) == 1
        assert "'mask' (float32[2, 3]); for random values, add --seed" in capsys.readouterr().err
    for command, *options in (["simulate", "--seed=0"], ["compare"]):
        assert main([command, "m.nodegen", *DEVICE, "--input", "x.npy", *options]) == 0
        assert capsys.readouterr().err == "note: random values for 'mask', from --seed 0\n"


@pytest.mark.parametrize("change", [("ops.yaml", SPEC + "# more\n"), ("more.yaml", "nodes: {}")])
def test_a_package_that_is_older_than_its_specs_is_not_checked(pack, capsys, change):
    model(pack, lambda g, x: g.neg(x))
    Path("mirror", change[0]).write_text(change[1])
    try:
        for command in (["test", "mirror_ops"], ["compare"], ["simulate"]):
            assert main(command if command[1:] else [*command, "m.nodegen", *DEVICE]) == 1
            assert "mirror_ops is older than its specs" in capsys.readouterr().err
        with pytest.raises(CheckError, match="run `nodegen generate`"):
            check("mirror_ops", "Halt")
    finally:
        Path("mirror/more.yaml").unlink(missing_ok=True)
        Path("mirror/ops.yaml").write_text(SPEC)
