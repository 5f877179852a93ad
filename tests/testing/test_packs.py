"""Packs beside and on top of each other."""

import runpy
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import kinds, new_builder, run
from nodegen.cli import main
from nodegen.emit.render import INTERFACE_VERSION
from nodegen.testing import check
from type_checks import strict_mypy

ROOT = Path(__file__).parents[2]
X = np.array([-2, 3], np.float32)


@pytest.fixture(scope="module")
def lower(make_pack):
    spec = """\
    nodes:
      Triple: {base: unary, compute: 3 * input, gradient: {input: 3 * grad}}
      Relu: {base: unary, compute: "maximum(input, 1)"}
      TripleRelu: {base: unary, lower: triple(relu(input))}
      Halves:
        base: unary
        results: {rest: "T[*shape]"}
        lower: {result: input / 2, rest: input / 2}
    """
    return import_module(make_pack("lower", spec))


@pytest.fixture(scope="module")
def upper(make_pack, lower):
    spec = """\
    extends: [lower_ops]
    nodes:
      Ninefold: {base: unary, lower: triple(triple(input))}
    rewrites:
      FuseTriples: {match: triple(triple(x)), replace: x * 9}
    """
    return import_module(make_pack("upper", spec))


def test_a_pack_extends_another(upper):
    def build(g, x):
        y = g.ninefold(g.abs(x))
        return [y, *g.gradients(g.sum(y, [0]), [x])]

    y, dx = run(build, X, builder=upper.GraphBuilder)
    assert (y.tolist(), dx.tolist()) == ([18, 27], [-9, 9])
    assert check("upper_ops", "FuseTriples", draws=3) == []


def test_two_packs_share_one_function(make_pack, lower):
    other = import_module(make_pack("other", "nodes: {Triple: {base: unary, compute: input + 3}}"))
    g = new_builder(lower.GraphBuilder)
    h = other.GraphBuilder(g.function)
    g.save("y", g.triple(h.triple(g.triple(h.placeholder("x", "float32", (2,))))))
    assert rt.compile(g.function).run({"x": X})["y"].tolist() == [-9, 36]


def test_a_reused_name_wins_in_its_own_pack_alone(lower):
    def build(g, x):
        standard = nodegen_ops.GraphBuilder(g.function)
        twice = standard.relu(g.relu(x))
        return [g.relu(x), g.triple_relu(x), standard.relu(x), g.relu(standard.relu(x)), twice]

    found = run(build, X, builder=lower.GraphBuilder)
    assert [y.tolist() for y in found] == [[1, 3], [3, 9], [0, 3], [1, 3], [1, 3]]
    assert check("lower_ops", "Relu", draws=2)[-1] == "its values: it has no example"


@pytest.fixture(scope="module")
def careless(make_pack):
    spec = """\
    nodes:
      AbsDiff: {base: binary, compute: abs(lhs - rhs)}
      Rooted: {base: unary, members: {k: float}, compute: input * k ** 0.5}
      Logged: {base: unary, members: {k: float}, lower: input * log(k)}
      Step: {base: unary, lower: "cast(input > 0, T)"}
    rewrites:
      FuseAbsDiff: {match: abs(a - b), replace: "abs_diff(a, b)"}
      SplitBias: {match: "fully_connected(x, w, b)", replace: "b - matmul(x, -w)"}
      SlopeToLog: {match: "leaky_relu(x, k)", replace: x * log(k)}
    """
    return import_module(make_pack("careless", spec)).GraphBuilder


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float32", ["AbsDiff"]), ("int32", ["Sub", "Abs"])]
)
def test_a_rule_is_passed_over_where_its_op_refuses_the_types(careless, dtype, expected):
    g = new_builder(careless)
    g.save("y", g.abs(g.sub(*(g.placeholder(name, dtype, (2,)) for name in "ab"))))
    assert kinds(rt.compile(g.function)) == expected


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_rule_is_passed_over_where_it_needs_an_absent_input(careless, has_bias):
    g = new_builder(careless)
    x = g.placeholder("x", "float32", (2, 2))
    g.save("y", g.fully_connected(x, x, g.placeholder("b", "float32", (2,)) if has_bias else None))
    stages = {}
    rt.compile(g.function, observer=lambda stage, subject: stages.update({stage: str(subject)}))
    assert ("MatMul" in stages["simplify"]) == has_bias


def test_cast_converts_in_a_lowering_too(careless):
    assert run(lambda g, x: g.step(x), X, builder=careless).tolist() == [0, 1]


@pytest.mark.parametrize("backend", ["interpreter", "c"])
@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("rooted", "Rooted: .*no fractional power"),
        ("logged", "the lowering of %logged"),
        ("leaky_relu", "rule SlopeToLog failed"),
    ],
)
def test_arithmetic_that_fails_on_a_member_names_its_place(careless, backend, method, message):
    with pytest.raises(rt.NodegenError, match=message):
        run(lambda g, x: getattr(g, method)(x, -1.0), X, builder=careless, backend=backend)


def test_code_for_another_runtime_says_to_regenerate(make_pack, capsys):
    pack = make_pack("future", "nodes: {Same: {base: unary, compute: input + 0}}")
    path = Path(pack, "_interface.py")
    path.write_text(path.read_text().replace(f", {INTERFACE_VERSION})", ", 99)"))
    with pytest.raises(rt.NodegenError, match=r"interface 99.*regenerate it"):
        import_module(pack)
    assert main(["test", pack]) == 1
    assert "regenerate it" in capsys.readouterr().err


def test_strict_mypy_rejects_a_wrong_argument_and_a_misspelt_result(lower):
    Path("user.py").write_text(
        "import nodegen_runtime as rt\n"
        "from lower_ops import GraphBuilder\n"
        "def build(g: GraphBuilder, x: rt.Value) -> None:\n"
        "    g.save('y', g.softmax(g.halves(g.triple(x)).rest, axis=0))\n"
        "    g.softmax(x, axis='last')\n"
        "    g.triple('x')\n"
        "    g.halves(x).rset\n"
    )
    done = strict_mypy("user.py")
    errors = [line for line in done.stdout.splitlines() if ": error: " in line]
    found = [(line.split(":")[1], line.split()[-1]) for line in errors]
    assert found == [("5", "[arg-type]"), ("6", "[arg-type]"), ("7", "[attr-defined]")], done


def test_the_toy_accelerator(tmp_path, monkeypatch, capsys):
    ignored = shutil.ignore_patterns("toy_ops", "__pycache__")
    shutil.copytree(ROOT / "examples/toy_accelerator", tmp_path / "toy", ignore=ignored)
    monkeypatch.chdir(tmp_path / "toy")
    monkeypatch.syspath_prepend(tmp_path / "toy")
    assert main(["generate"]) == 0
    assert main(["test", "toy_ops", "--draws", "4"]) == 0
    assert "fired on no" not in capsys.readouterr().out

    runpy.run_path("run.py", run_name="__main__")
    out = capsys.readouterr().out
    assert out.count("= toy_ops.Multiply(") == 2 and "relu=true" in out and "= Transpose" not in out
    assert float(out.split()[-1]) < 1e-4

    g = new_builder(import_module("toy_ops").GraphBuilder)
    weights = g.constant("w", np.ones((200, 200), np.float32))
    g.save("y", g.matmul(g.placeholder("x", "float32", (1, 200)), weights))
    assert [inst.kind for inst in rt.compile(g.function).ir.body] == ["MatMul"]
    with pytest.raises(rt.CompileError, match="the device holds 65536 bytes"):
        rt.compile(g.function, "toy")
