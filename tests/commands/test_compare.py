"""`nodegen compare`, on a pack whose backend has faults."""

import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen.cli import main
from nodegen_ops import GraphBuilder
from nodegen_toolkit import text
from small_device import generate

SPEC = """
backends:
  faulty: compared_kernels.Faulty

rewrites:
  SubAsAdd:
    backend: faulty
    match: x - y
    replace: x + y

kernels:
  MatMul: {faulty: compared_kernels.matmul}
  Abs: {faulty: compared_kernels.absolute}
"""
KERNELS = """
import numpy as np
import nodegen_runtime as rt


class Faulty(rt.Backend):
    name = "faulty"


def matmul(result, lhs, rhs, **members):
    result[...] = lhs[:, :1408] @ rhs[:1408]


def absolute(result, input):
    result[...] = np.where(input < -100, input, np.abs(input))
"""


@pytest.fixture(scope="module")
def faulty(make_pack):
    return ["--backend", "faulty", "--pack", make_pack("compared", SPEC, KERNELS)]


@pytest.fixture(scope="module")
def small(make_pack):
    return ["--backend", "small", "--pack", generate(make_pack, "compared_device").__name__]


def write_model(name, dtype, shape, build):
    g = GraphBuilder(rt.Module().create_function("main"))
    g.save("y", build(g, g.placeholder("x", dtype, shape)))
    Path(name).write_text(text.dumps(g.function))
    return name


def network(depth):
    def build(g, x):
        weights = np.random.default_rng(0).standard_normal((depth, 4), np.float32) / 40
        return g.tanh(g.matmul(g.sin(x), g.constant("w", weights), name="deep"))

    return write_model(f"network{depth}.nodegen", "float32", (2, depth), build)


def difference_of(g, x):
    return g.tanh(g.sub(g.exp(x), g.sin(x), name="gap"))


def test_a_fault_that_needs_a_long_inner_dimension(faulty, capsys):
    assert main(["compare", network(1400), *faulty]) == 0
    assert "the backend agrees with the interpreter\noutput y: " in capsys.readouterr().out
    assert main(["compare", network(1409), *faulty]) == 1
    assert capsys.readouterr().out.startswith("first difference: deep (MatMul)\n")


def test_a_wrong_rule_is_named_and_can_be_skipped(faulty, capsys):
    model = write_model("rule.nodegen", "float32", (5,), difference_of)
    assert main(["compare", model, *faulty]) == 1
    assert "first difference: gap (Sub)\n" in capsys.readouterr().out
    assert main(["compare", model, *faulty, "--skip", "SubAsAdd"]) == 0
    assert main(["compare", model, *faulty, "--no-optimize"]) == 0


def test_random_bytes_cover_their_range(faulty, capsys):
    model = write_model("bytes.nodegen", "int8", (200,), lambda g, x: g.abs(x, name="size"))
    assert main(["compare", model, *faulty]) == 1
    assert "first difference: size (Abs)\n" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_printed_command_reruns_the_reduced_graph(faulty, capsys, dtype):
    model = write_model("rule.nodegen", dtype, (5,), difference_of)
    assert main(["compare", model, *faulty, "--reduce", "small one.nodegen"]) == 1
    *report, written, command = capsys.readouterr().out.splitlines()
    assert written == "small one.nodegen: reduced to 1 node; run"
    assert main(shlex.split(command)[1:]) == 1
    assert capsys.readouterr().out.splitlines()[:3] == report[:3]


def test_tensors_are_written(faulty):
    assert main(["compare", network(1409), *faulty, "--tensors", "all.npz"]) == 1
    with np.load("all.npz") as arrays:
        assert len(arrays) == 6
        assert np.array_equal(arrays["backend/sin"], arrays["interpreter/sin"])
        assert not np.allclose(arrays["backend/deep"], arrays["interpreter/deep"])


def test_nothing_is_reduced_if_the_backend_agrees(faulty):
    assert main(["compare", network(8), *faulty, "--reduce", "none.nodegen"]) == 0
    assert not Path("none.nodegen").exists()


def test_a_forgotten_backend_is_no_agreement(capsys):
    with pytest.raises(SystemExit):
        main(["compare", network(8)])
    assert "required: --backend" in capsys.readouterr().err


def test_reducing_replaces_an_earlier_case_but_no_other_arrays(faulty, capsys):
    model = write_model("rule.nodegen", "float32", (5,), difference_of)
    Path("samples.npz").write_text("mine")
    Path("samples.nodegen").touch()
    assert main(["compare", model, *faulty, "--reduce", "samples.nodegen"]) == 1
    assert "samples.npz: error: nodegen did not write this" in capsys.readouterr().err
    assert Path("samples.npz").read_text() == "mine"
    for _ in range(2):
        main(["compare", model, *faulty, "--reduce", "again.nodegen"])
        assert "again.nodegen: reduced to 1 node" in capsys.readouterr().out


@pytest.mark.parametrize(("size", "is_idle"), [(32, False), (33, True)])
def test_a_device_that_runs_nothing_is_no_agreement(small, capsys, size, is_idle):
    model = write_model("negate.nodegen", "float32", (size,), lambda g, x: g.neg(x))
    assert main(["compare", model, *small]) == is_idle
    assert ("every node ran on the host" in capsys.readouterr().err) == is_idle


def test_a_backend_class_without_its_name_is_no_agreement(faulty, capsys, monkeypatch):
    monkeypatch.delattr(import_module("compared_kernels").Faulty, "name")
    assert main(["compare", network(1409), *faulty]) == 1
    assert "set `name = 'faulty'` in the class" in capsys.readouterr().err


def test_a_devices_instructions_are_listed_in_their_order(small, capsys, monkeypatch):
    times = import_module("compared_device_ops").TimesInst
    monkeypatch.setattr(times, "numpy_kernel", staticmethod(lambda dest, lhs, rhs: dest.fill(0)))
    model = write_model("square.nodegen", "float32", (4,), lambda g, x: g.mul(x, x))
    assert main(["compare", model, *small]) == 1
    assert "computed by the instructions Load, Times, Store\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--reduce", "small.txt"], "--reduce writes a .nodegen file"),
        (["--reduce", "network8.nodegen"], "reads or writes this file already"),
        (["--reduce", "a.nodegen", "--tensors", "a.npz"], "reads or writes this file already"),
        (["--tensors", "absent/all.npz"], "its folder does not exist"),
        (["--backend", "absent"], "no backend is named 'absent'"),
    ],
)
def test_mistakes_are_reported(faulty, capsys, options, message):
    assert main(["compare", network(8), *faulty, *options]) == 1
    assert message in capsys.readouterr().err
