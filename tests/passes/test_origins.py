"""Every node and instruction knows which of the user's nodes it came from."""

import json
import pickle

import numpy as np
import pytest

import nodegen_ops.onnx
import nodegen_runtime as rt
from helpers import new_builder
from onnx_text import needs_pinned_onnx, write
from random_graphs import random_graph


def block():
    g = new_builder()
    x = g.placeholder("x", "float32", (1, 2, 5, 5))
    w, ones = g.constant("w", np.ones((2, 2, 2, 2), "f")), g.constant("ones", np.ones(2, "f"))
    y = g.batch_normalization(g.convolution(x, w, name="conv"), *[ones] * 4, name="norm")
    g.save("y", g.convolution(g.relu(y, name="act"), w, name="last"))
    return g.function


def convolutions(program):
    return [set(rt.origins(inst)) for inst in program.ir.body if "Convolution" in inst.kind]


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_through_lowering_rules_and_fusion(backend):
    program = rt.compile(block(), backend)
    assert convolutions(program) == [{"conv", "norm", "act"}, {"last"}]
    assert convolutions(pickle.loads(pickle.dumps(program))) == convolutions(program)


@pytest.mark.parametrize("backend, count", [("interpreter", 60), ("c", 3)])
def test_each_origin_after_each_pass_is_a_node_of_the_users(backend, count):
    for seed in range(count):
        function, _ = random_graph(seed)
        names = {node.name for node in function.nodes}

        def check(stage, subject, names=names):
            for each in subject.nodes if isinstance(subject, rt.Function) else subject:
                assert rt.origins(each) and set(rt.origins(each)) <= names, (stage, each)

        rt.compile(function, backend, observer=check)
        assert all(rt.origins(node) == (node.name,) for node in function.nodes)


def test_a_transform_that_knows_nothing_of_origins_passes_them_on():
    class Rewiring(rt.Backend):
        def transform(self, function):
            g, node = function.builder("nodegen_ops"), function.nodes[0]
            node.result.replace_all_uses_with(g.exp(g.log(node.input)))
            function.erase(node)

    g = new_builder()
    g.save("y", g.abs(g.placeholder("x", "float32", (2,)), name="size"))
    body = rt.compile(g.function, Rewiring()).ir.body
    assert [(inst.kind, rt.origins(inst)) for inst in body] == [
        ("Log", ("size",)),
        ("Exp", ("size",)),
    ]


def test_errors_dumps_and_profiles_show_them(tmp_path):
    g = new_builder()
    data = g.placeholder("data", "float32", (2, 2))
    indices = g.placeholder("indices", "int64", (1, 2))
    picked = g.gather_nd(data, indices)
    rt.set_origins(picked.node, ["lookup"])
    g.save("y", picked)
    program, feeds = rt.compile(g.function), {"data": np.ones((2, 2), "f")}
    with pytest.raises(rt.RunError, match=r"index 9 is out of range.*\n.* from lookup$"):
        program.run({**feeds, "indices": np.int64([[9, 0]])})
    profile = program.profile({**feeds, "indices": np.int64([[1, 0]])})
    assert " from lookup\n" in str(program.ir) and " from lookup\n" in profile.table()
    profile.write_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {tuple(event["args"]["origins"]) for event in events} == {("lookup",)}


def test_many_merged_nodes_are_all_kept_and_few_are_shown():
    g = new_builder()
    x = g.placeholder("x", "float32", (1,))
    g.save("y", g.concat([g.exp(x) for _ in range(5000)]))
    (inst,) = (inst for inst in rt.compile(g.function).ir.body if inst.kind == "Exp")
    assert len(rt.origins(inst)) == 5000
    assert str(inst).endswith(" from exp, exp_1, exp_2, exp_3 and 4996 more")


@needs_pinned_onnx
def test_an_imported_node_comes_from_the_models_also_once_saved(tmp_path):
    model = "g (float[2,2] a) => (float[2,2] y) { [dense] y = Gemm<alpha = 2.0>(a, a, a) }"
    module = nodegen_ops.onnx.load(write(tmp_path, model))
    nodegen_ops.onnx.save(module, tmp_path / "saved.onnx")
    for each in (module, nodegen_ops.onnx.load(tmp_path / "saved.onnx")):
        found = [(node.kind, *rt.origins(node)) for node in each.functions["main"].nodes[:-1]]
        assert found == [("MatMul", "dense"), ("Mul", "dense"), ("Add", "dense")]


def test_nodes_of_one_name_both_keep_it():
    g = new_builder()
    g.save("y", g.exp(g.neg(g.placeholder("x", "float32", (1,)))))
    for node in g.function.nodes:
        node.name = "twin"
    assert [rt.origins(inst) for inst in rt.compile(g.function).ir.body] == [("twin",)] * 2
