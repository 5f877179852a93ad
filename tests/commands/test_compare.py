"""`nodegen compare`, on a pack whose backend has faults."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen.cli import main
from nodegen_ops import GraphBuilder
from nodegen_toolkit import text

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
