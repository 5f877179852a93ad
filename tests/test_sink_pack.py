"""The fixture pack, which uses every spec key."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder, run
from nodegen.builders.members import MEMBER_TYPES
from nodegen.cli import main
from nodegen.diagnostics import Report
from nodegen.spec import forms, schema
from nodegen.spec.files import find_specs, read_specs
from nodegen.testing import check
from nodegen_runtime.ir.function import IRFunction
from text_checks import check_round_trips, reloaded
from type_checks import strict_mypy

FIXTURE = Path(__file__).parent / "fixtures" / "sink"
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sink")
    with pytest.MonkeyPatch.context() as patch:
        for path in (FIXTURE, folder):
            patch.syspath_prepend(path)
        assert main(["generate", str(FIXTURE / "specs"), "--out", str(folder / "sink_ops")]) == 0
        importlib.invalidate_caches()
        yield folder


@pytest.fixture
def pack(folder):
    return importlib.import_module("sink_ops")


def keys_of(form, data, used, known):
    """Collect the (record, key) pairs that a form has, and those that the data uses."""
    if isinstance(form, forms.Record):
        for key, (inner, _) in form.keys.items():
            known.add((tuple(form.keys), key))
            given = [each[key] for each in data if isinstance(each, dict) and key in each]
            used.update([(tuple(form.keys), key)] if given else [])
            keys_of(inner, given, used, known)
    elif isinstance(form, forms.MapOf):
        keys_of(
            form.value,
            [v for each in data if isinstance(each, dict) for v in each.values()],
            used,
            known,
        )
    elif isinstance(form, forms.ListOf):
        keys_of(form.item, [item for each in data for item in each], used, known)
    elif isinstance(form, forms.Hinted):
        keys_of(form.form, data, used, known)
    elif isinstance(form, forms.Either):
        keys_of(form.other, data, used, known)


def test_the_fixtures_use_every_key():
    devices = [ROOT / "tests/fixtures/devices/oddity.yaml", ROOT / "examples/vta/specs"]
    files = read_specs(find_specs([FIXTURE / "specs", *devices]), Report())
    used, known = set(), set()
    keys_of(schema.FILE, [document for file in files for document in file.documents], used, known)
    assert sorted(key for _, key in known - used) == []


def test_the_output_passes_strict_mypy(folder):
    done = strict_mypy("sink_ops", FIXTURE, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "command",
    [
        ["ruff", "check", "--config", str(ROOT / "pyproject.toml")],
        ["black", "--check", "--line-length", "100"],
    ],
    ids=lambda command: command[0],
)
def test_the_output_passes(folder, command):
    done = subprocess.run(
        [sys.executable, "-m", *command, "sink_ops"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_member_defaults_and_text_arrive_intact(pack):
    kernels = importlib.import_module("sink_kernels")
    g = new_builder(pack.GraphBuilder)
    node = g.everything(g.placeholder("x", "float32", [2])).node
    assert node.members == {
        "flag": True,
        "offset": -16,
        "count": 1000,
        "scale": 1e-5,
        "label": 'a """ \\ {{ x }}\n',
        "dtype": np.float16,
        "like": rt.TensorType("int8", [2, 3]),
        "mode": "no",
        "shifts": (-1, 2),
        "sizes": (),
        "weights": (0.5, np.inf),
        "grid": (4,),
        "span": kernels.Span(1, 2.5),
        "colour": kernels.Colour.RED,
        "fused_activation": "none",
        "fused_activation_args": (),
    }
    assert pack.EverythingNode.mode.type.cases == ("on", "off", "no", "null")
    assert [line.strip() for line in pack.EverythingNode.__doc__.strip().splitlines()] == [
        'Quotes """ and \\n and {{ x }} and {% if %} stay text, café.',
        'So does a last quote"',
    ]
    assert (node.width(), node.has_fused_activation) == (1.5, False)
    node.set_count(3)
    assert node.count == 3
    copy = pickle.loads(pickle.dumps(g.function)).nodes[0]
    assert copy.members == node.members


@pytest.mark.parametrize(
    "member, wrong",
    [
        ("flag", 1),
        ("offset", 1.5),
        ("count", -1),
        ("scale", "1"),
        ("label", 3),
        ("dtype", "complex64"),
        ("like", (2, 3)),
        ("mode", "maybe"),
        ("shifts", 1),
        ("weights", [None]),
        ("grid", [-1]),
        ("span", (1, 2)),
    ],
)
def test_a_wrong_member_is_named(pack, member, wrong):
    g = new_builder(pack.GraphBuilder)
    with pytest.raises(rt.GraphError, match=f"Everything: member '{member}'"):
        g.everything(g.placeholder("x", "float32", [2]), **{member: wrong})


X = np.array([[3.0, -1, 2], [0.5, 4, -2]])
CASES = {
    "kernel": (lambda g, x: g.everything(x, scale=2), X * 2 + 1.5),
    "compute": (lambda g, x: g.length(x, 2), np.hypot(X, 2)),
    "nested compute": (lambda g, x: g.ramp(x, 1, 3), np.clip(abs(X), 1, 3)),
    "lower": (lambda g, x: g.halves(x).right, X[:, 1:]),
    "lower function": (lambda g, x: g.unstack(x)[1], X[1]),
    "dimension formula": (lambda g, x: g.pairs(g.unstack(x)[0], g.flatten(x)), [5, 1.5, 4]),
    "caller's type": (
        lambda g, x: g.bitcast(x, rt.TensorType("int64", [6])),
        X.view(np.int64).ravel(),
    ),
    "scratch": (lambda g, x: g.sorted(x).result, np.sort(X)),
    "optional result": (lambda g, x: g.sorted(x).index, np.argsort(X)),
    "inout": (lambda g, x: g.sub(g.bump(g.bump(x), x), x), X + 1),
    "builder method": (lambda g, x: g.twice(x), 2 * X),
    "temporary": (lambda g, x: g.gradients(g.sum(g.squash(x), [0, 1]), [x])[0], np.cosh(X) ** -2),
    "gradient function": (
        lambda g, x: g.gradients(g.sum(g.unstack(x)[1], [0]), [x])[0],
        [[0] * 3, [1] * 3],
    ),
    "rule on results": (lambda g, x: g.halves(g.neg(x)).left, -X[:, :1]),
    "rule on a list": (lambda g, x: g.abs(g.halves(g.concat([x, g.exp(x)], 1)).left), abs(X)),
    "rule on a constant": (lambda g, x: g.length(g.neg(x), -2), np.hypot(X, 2)),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_op_runs(pack, name, optimize):
    build, expected = CASES[name]
    np.testing.assert_allclose(
        run(build, X, builder=pack.GraphBuilder, optimize=optimize), expected
    )


def test_variadic_groups_and_their_gradients(pack):
    def build(g, weight, a, b, c):
        sums = g.interleave(weight, [a, b], [c, a])
        loss = g.sum(g.add(sums[0], g.mul(sums[1], 3)), [0])
        assert sums[0].node.input_names == [
            "weight",
            "firsts[0]",
            "firsts[1]",
            "seconds[0]",
            "seconds[1]",
        ]
        return [*sums, g.interleave(weight, [c])[0], *g.gradients(loss, [weight, a, b, c])]

    found = run(build, 2.0, [1.0], [10.0], [100.0], builder=pack.GraphBuilder)
    assert [each.item() for each in found] == [203, 212, 100, 404, 9, 3, 8]


def test_conditions_name_themselves(pack):
    g = new_builder(pack.GraphBuilder)
    x = g.placeholder("x", "float32", [3])
    with pytest.raises(rt.GraphError, match=r"Pairs: requires doubled to be T\[2 \* n\]"):
        g.pairs(x, x)
    with pytest.raises(rt.GraphError, match="Unstack: one to nine rows"):
        g.unstack(g.placeholder("tall", "float32", [10, 1]))
    with pytest.raises(rt.GraphError, match="'firsts' needs at least one"):
        g.interleave(1.0, [])
    with pytest.raises(rt.GraphError, match="can only overwrite a placeholder"):
        g.tally(g.sum(x, [0]), x)


def test_overwritten_inputs_accumulate_and_reads_see_the_old_value(pack):
    g = new_builder(pack.GraphBuilder)
    total, x = g.placeholder("total", "float64", []), g.placeholder("x", "float64", [2])
    g.tally(total, x)
    g.tally(total, total)
    g.save("before", total)
    program, state = rt.compile(g.function), rt.Bindings({"total": 1.0})
    assert program.run({"x": np.array([2.0, 3])}, state) == {"before": 1}
    assert state["total"] == 7


def test_unique_nodes_are_not_merged_or_folded(pack):
    g = new_builder(pack.GraphBuilder)
    g.save("y", g.sub(g.noise([4]), g.noise([4])))
    assert kinds(rt.compile(g.function)) == ["Noise", "Noise", "Sub"]


def test_a_rule_fuses_standard_ops_and_a_backend_has_its_own(pack):
    g = new_builder(pack.GraphBuilder)
    a, b = (g.placeholder(name, "float32", [2]) for name in "ab")
    g.save("y", g.relu(g.sqrt(g.add(g.mul(b, b), g.pow(a, 2)))))
    assert kinds(rt.compile(g.function)) == ["Hypot", "Relu"]
    assert kinds(rt.compile(g.function, "sink")) == ["Hypot", "FastRelu"]
    g.save("z", g.fast_relu(g.placeholder("large", "float32", [101])))
    with pytest.raises(rt.CompileError, match=r"FastRelu: requires src\.size <= 100"):
        rt.compile(g.function, "sink")
    with pytest.raises(rt.CompileError, match="no IRGen case for %fast_relu"):
        rt.compile(g.function)


def test_a_packs_rule_sees_the_graph_before_the_standard_rules_change_it(pack):
    g = new_builder(pack.GraphBuilder)
    x = g.placeholder("x", "float32", [2])
    g.save("y", g.tanh(g.mul(x, g.sigmoid(x))))
    assert kinds(rt.compile(g.function)) == ["Swish", "Squash"]


def test_a_gradient_recomputes_a_forward_buffer_that_folding_removed(pack):
    def build(g, scale):
        x = g.constant("x", X)
        return g.gradients(g.sum(g.mul(g.squash(x), scale), [0, 1]), [x])[0]

    np.testing.assert_allclose(run(build, 2.0, builder=pack.GraphBuilder), 2 * np.cosh(X) ** -2)


def test_instruction_features(pack):
    builder = pack.IRBuilder(IRFunction("main"))
    a, b, c = (builder.create_weight(name, rt.TensorType("float32", [2, 3])) for name in "abc")
    squash = builder.create_squash(a, b, c)
    assert (squash.type, squash.width()) == (a.type, 3)
    increment = builder.create_add_one(a, fused_activation="relu")
    increment.set_fused(True)
    assert increment.fused and increment.has_fused_activation and increment.extra is None
    builder.create_fence(a)
    assert [inst.kind for inst in builder.ir][1:4] == [
        "AllocActivation",
        "Increment",
        "DeallocActivation",
    ]
    builder.ir.verify()
    squash.set_operand(2, builder.create_weight("d", rt.TensorType("float32", [6])))
    with pytest.raises(rt.GraphError, match="Squash: dest, slope must have one shape"):
        builder.ir.verify()


def test_handwritten_kinds_are_in_the_tables(pack):
    kernels = importlib.import_module("sink_kernels")
    assert pack.OPSET.nodes["Marker"] is kernels.MarkerNode
    assert pack.OPSET.instructions["Marker"] is kernels.MarkerInst
    assert pack.OPSET.values == {"Pinned": kernels.Pinned}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_op_goes_to_text_and_back(pack, name):
    build, expected = CASES[name]
    g = new_builder(pack.GraphBuilder)
    g.save("y", build(g, g.placeholder("x", X.dtype, X.shape)))
    np.testing.assert_allclose(check_round_trips(g.function, {"x": X}, [pack])["y"], expected)


def test_every_member_type_groups_and_effects_go_to_text_and_back(pack):
    kernels = importlib.import_module("sink_kernels")
    g = new_builder(pack.GraphBuilder)
    x, total = g.placeholder("x", "float64", [2]), g.placeholder("total", "float64", [])
    members = {
        "flag": False,
        "offset": -(2**63),
        "count": 0,
        "scale": 0.1,
        "label": 'é "\\\n',
        "dtype": np.dtype("uint8"),
        "like": rt.TensorType("bfloat16", []),
        "mode": "null",
        "shifts": (),
        "sizes": (1,),
        "weights": (-np.inf,),
        "grid": (0, 2),
        "span": kernels.Span(0.25, 3),
        "colour": list(kernels.Colour)[-1],
        "fused_activation": "clip",
        "fused_activation_args": (0, 1),
    }
    g.tally(total, g.fast_relu(g.interleave(total, [g.everything(x, **members), x])[1]))
    assert reloaded(g.function, [pack]).functions["main"].nodes[0].members == members
    check_round_trips(g.function, {"x": X[0, :2], "total": np.array(1.0)}, [pack], "sink")


def test_the_fixture_uses_every_member_type(pack):
    used = {f.type.name for cls in pack.OPSET.nodes.values() for f in cls.member_fields}
    assert used == {*MEMBER_TYPES, "custom"}


def test_a_packs_ops_call_functions_and_find_sizes(pack, tmp_path):
    inner = new_builder(pack.GraphBuilder)
    inner.save("y", inner.length(inner.placeholder("x", "float64", [rt.Dim("n")]), 4))
    g = new_builder(pack.GraphBuilder)
    x = g.placeholder("x", "float64", [2, 3])
    g.save("longer", g.iterate(g.positives(g.reshape(x, [6])), inner.function, 3))
    g.save("trimmed", g.trim(x, ["rows", rt.Dim("columns", 3)]))
    pack.onnx.save(g.function.module, tmp_path / "m.onnx")
    saved = rt.compile(pack.onnx.load(tmp_path / "m.onnx").functions["main"])
    for array, longer, trimmed in [
        ([[1, -5, 0], [4, 0, 0]], [7, 8], [[1, -5], [4, 0]]),
        ([[0, 0, -1], [0, 0, 0]], [], [[0, 0, -1]]),
    ]:
        feeds = {"x": np.float64(array)}
        for outputs in (check_round_trips(g.function, feeds, [pack]), saved.run(feeds)):
            np.testing.assert_allclose(outputs["longer"], longer)
            assert outputs["trimmed"].tolist() == trimmed


def test_a_function_that_does_not_fit_is_refused(pack):
    inner = new_builder()
    inner.save("y", inner.sum(inner.placeholder("x", "float32", [2]), [0]))
    g = new_builder(pack.GraphBuilder)
    with pytest.raises(rt.GraphError, match=r"Iterate: a step that gives float32\[2\] again"):
        g.iterate(g.placeholder("x", "float32", [2]), inner.function)


@pytest.mark.parametrize("name", ["Iterate", "Positives", "Trim"])
def test_the_spec_tester_runs_such_ops(pack, name):
    unchecked = check("sink_ops", name, draws=2, strict=True)
    assert [gap for gap in unchecked if not gap.startswith(("export", "the gradient"))] == []
