"""Sharing a graph out between a device and its host."""

import pickle
from importlib import import_module
from itertools import groupby
from random import Random

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_toolkit import targets
from single_op import floats
from small_device import VECTOR, X, generate


@pytest.fixture(scope="module")
def pack(make_pack):
    return generate(make_pack, "shared")


@pytest.fixture
def small(pack):
    return import_module("shared_kernels").Small


@pytest.fixture
def g(pack):
    return new_builder(pack.GraphBuilder)


def sides(program):
    return [engine for engine, _ in groupby(map(program.executor.engine, program.ir.body))]


def test_the_report_says_what_stayed_on_the_host_and_why(g):
    x, wide = g.placeholder("x", *VECTOR), g.placeholder("wide", "float32", [33])
    g.save("a", g.tanh(g.neg(x, name="taken"), name="curve"))
    g.save("b", g.neg(wide, name="long"))
    g.save("c", g.softplus(x, name="soft"))
    found = targets.partition(g.function, "small", optimize=False)
    assert [node.name for node in found.device] == ["taken"]
    assert {node.name: reason for node, reason in found.host.items()} == {
        "curve": "the device has no instruction for it",
        "long": "the device needs input.size <= 32",
        "soft": "the device needs input.ndim > 9",
    }
    assert str(found).splitlines()[:5] == [
        "Nodes: 1 on the device, 3 on the host. Borders: 1.",
        "On the device:",
        "     1 Neg (taken)",
        "On the host (the device has no instruction for it):",
        "     1 Tanh (curve)",
    ]


def test_the_host_calls_an_external_function(g):
    turned = g.neg(g.placeholder("x", *VECTOR))
    g.save("y", g.external_function_call([turned], result_type=VECTOR, function_name="twice"))
    program = rt.compile(g.function, "small", externals={"twice": lambda array: 2 * array})
    assert sides(program) == ["small", "numpy"]
    assert targets.assemble(program).run({"x": X})["y"].tolist() == (-2 * X).tolist()


def test_why_not_can_keep_a_node_on_the_host(g, small):
    class Choosy(small):
        def why_not(self, node):
            return "it is secret" if node.name == "secret" else super().why_not(node)

    g.save("y", g.neg(g.neg(g.placeholder("x", *VECTOR)), name="secret"))
    assert list(targets.partition(g.function, Choosy(), False).host.values()) == ["it is secret"]
    program = rt.compile(g.function, Choosy(), False)
    assert kinds(program) == ["Load", "Negate", "Store", "Neg", "Copy"]


def test_conditions_hold_for_a_plain_backend_too(g):
    class Plain(rt.Backend):
        name = "small"

    g.save("a", g.neg(g.placeholder("x", *VECTOR)))
    g.save("b", g.neg(g.placeholder("wide", "float32", [33])))
    assert kinds(rt.compile(g.function, Plain())) == ["Copy", "Negate", "Copy", "Neg"]
    with pytest.raises(rt.CompileError, match="does not extend Accelerator"):
        targets.partition(g.function, Plain())


def test_branches_share_their_borders(g):
    total = g.placeholder("start", *VECTOR)
    for index in range(4):
        curve = g.tanh(g.placeholder(f"x{index}", *VECTOR))
        total = g.add(total, g.exp(g.reshape(g.mul(curve, curve), [1, 4])))
    g.save("y", total)
    program = rt.compile(g.function, "small")
    assert sides(program) == ["numpy", "small", "numpy"]
    assert targets.partition(g.function, "small").borders == 2
    assert len(targets.assemble(program).segments) == 1


def test_an_op_with_a_devices_memory_needs_no_backend_key(g):
    g.save("y", g.halved(g.placeholder("x", *VECTOR)))
    assert [node.kind for node in targets.partition(g.function, "small").device] == ["Halved"]
    assert rt.compile(g.function, "small").run({"x": X})["y"].tolist() == (X / 2).tolist()


def test_a_predicated_node_stays_on_the_host(g):
    turned = g.neg(g.placeholder("x", *VECTOR))
    with g.predicated(g.placeholder("p", "bool", [])):
        g.save("y", g.mul(turned, turned, name="square"))
    reasons = targets.partition(g.function, "small", False).host
    assert [node.name for node, reason in reasons.items() if "predicate" in reason] == ["square"]
    program = rt.compile(g.function, "small", False)
    program.run({"x": X, "p": np.False_}, debug=True)
    assert targets.assemble(program).run({"x": X, "p": np.True_})["y"].tolist() == (X * X).tolist()


def test_a_save_that_copies_is_the_hosts_work_and_waits_for_the_device(g):
    square = g.mul(*[g.placeholder("x", *VECTOR)] * 2)
    g.save("y", square)
    g.save("z", square)
    g.save("w", g.neg(square))
    found = targets.partition(g.function, "small")
    assert ({node.kind for node in found.host}, found.borders) == ({"Save"}, 1)
    assert sides(rt.compile(g.function, "small")) == ["small", "numpy"]


def test_a_reshape_between_device_nodes_is_a_view_there(g):
    square = g.reshape(g.mul(*[g.placeholder("x", *VECTOR)] * 2), [2, 2])
    g.save("y", g.mul(square, g.placeholder("w", "float32", [2, 2])))
    program = rt.compile(g.function, "small")
    assert kinds(program) == ["Load", "Times", "Load", "Times", "Store"]
    found = targets.assemble(program).run({"x": X, "w": np.ones((2, 2), "float32")})
    assert found["y"].tolist() == [[1, 4], [9, 0.25]]


def test_the_c_host_fuses_its_own_share_and_no_more(g, small):
    x, w = floats(1, 2, 4, 4), floats(2, 2, 1, 1)
    image = g.convolution(g.placeholder("x", "float32", x.shape), g.constant("w", w))
    curve = g.tanh(g.abs(image))
    g.save("y", g.exp(g.tanh(g.mul(curve, curve))))
    program = pickle.loads(pickle.dumps(rt.compile(g.function, small("c"))))
    assert sides(program) == ["c", "small", "c"]
    assert {"Load", "Times", "Store"} <= set(kinds(program))
    assert not {"Abs", "Tanh", "Exp"} & set(kinds(program))
    expected = np.exp(np.tanh(np.tanh(np.einsum("nchw,mc->nmhw", x, w[..., 0, 0])) ** 2))
    np.testing.assert_allclose(targets.assemble(program).run({"x": x})["y"], expected, 1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_random_mixed_graphs_agree_with_numpy(g, seed):
    random, state = Random(seed), g.placeholder("state", *VECTOR)
    known = [(g.placeholder("x", *VECTOR), X), (state, X / 4), (g.constant("c", X / 3), X / 3)]
    for _ in range(12):
        (a, left), (b, right) = random.choices(known[-5:], k=2)
        built = [(g.neg(a), -left), (g.mul(a, b), left * right), (g.tanh(a), np.tanh(left))]
        square = g.reshape(g.neg(g.reshape(a, [2, 2])), [4])
        known.append(random.choice([*built, (g.sub(a, b), left - right), (square, -left)]))
    (a, left), (b, right) = random.choices(known[-4:], k=2)
    g.save(state, a)
    g.save("y", b)
    program = rt.compile(g.function, "small", optimize=bool(seed % 3))
    for runner in (program, targets.assemble(program)):
        found = runner.run({"x": X, "state": X / 4})
        np.testing.assert_allclose([found["state"], found["y"]], [left, right], 1e-5, 1e-6)
