"""Dead code, CSE, folding, the standard rules, and the order of side effects."""

import pickle
import sys

import numpy as np
import pytest

import nodegen_ops as ops
import nodegen_runtime as rt
from helpers import kinds, new_builder, run
from nodegen_runtime.opsets.opset import Rule


def graph_kinds(build, *shapes):
    g = new_builder()
    built = build(g, *(g.placeholder(f"in{i}", "float32", s) for i, s in enumerate(shapes)))
    for index, value in enumerate(built if isinstance(built, list) else [built]):
        g.save(f"out{index}", value)
    before = str(g.function)
    graph = rt.compile(g.function, observer=lambda stage, subject: subject.verify()).ir.graph
    assert str(g.function) == before
    return sorted(node.kind for node in graph.nodes if node.kind != "Save")


def test_dead_code_goes_and_equal_nodes_merge():
    def build(g, x):
        g.log(x)
        return g.sub(g.exp(g.add(x, 2)), g.exp(g.add(x, 2)))

    assert graph_kinds(build, [3]) == ["Add", "Exp", "Sub"]


def test_only_vectors_are_folded_into_larger_constants():
    assert graph_kinds(lambda g: [g.splat([1, 65536], 0)]) == []
    assert graph_kinds(lambda g: [g.splat([65537], 0), g.splat([2, 513], 0)]) == ["Splat"] * 2


def test_nodes_that_differ_in_type_or_predicate_stay_apart():
    assert graph_kinds(lambda g: [g.splat([2, 999], 0), g.splat([3, 999], 0)]) == ["Splat"] * 2
    assert [a.shape for a in run(lambda g: [g.splat([2], 0), g.splat([3], 0)])] == [(2,), (3,)]

    def build(g, x):
        values = [g.exp(x), g.exp(x)]
        values[0].node.set_predicate(g.lt(x, 0))
        values[1].node.set_predicate(g.gt(x, 0))
        return values

    assert graph_kinds(build, [1]) == ["CmpLT", "Exp", "Exp", "Greater"]


def test_touches_and_side_effects_are_never_merged():
    assert graph_kinds(lambda g: [g.touch([2]), g.touch([2])]) == ["Touch", "Touch"]
    g = new_builder()
    trace = g.placeholder("trace", "int64", [1])
    g.trace_event(trace, 0)
    g.trace_event(trace, 0)
    assert kinds(rt.compile(g.function)) == ["TraceEvent"] * 2


def test_folding_does_not_blow_up_a_splat():
    def build(g, x):
        return g.mul(x, g.exp(g.add(g.splat([1000, 1000], 1), 2)))

    g = new_builder()
    g.save("y", build(g, g.placeholder("x", "float32", [1000, 1000])))
    program = rt.compile(g.function)
    assert kinds(program) == ["Mul"]
    assert [weight.payload for weight in program.ir.constants] == [pytest.approx(np.exp(3))]


def test_folding_a_reshape_shares_the_constants_memory():
    g = new_builder()
    weight = g.constant("w", np.ones((100, 1, 3)))
    (found,) = rt.evaluate([g.reshape(g.transpose(weight, [0, 2, 1]), [300])])
    assert found.shape == (300,) and np.shares_memory(found, weight.node.payload)
    with pytest.raises(rt.CompileError, match="depends on the placeholder 'x'"):
        rt.evaluate([g.add(weight, g.placeholder("x", "float64", []))])


def test_a_fold_that_fails_is_left_to_fail_when_it_runs():
    with pytest.raises(rt.RunError, match="Gather: index 5 is out of range"):
        run(lambda g: g.gather(g.constant("data", [1.0]), g.constant("at", [5])))


def test_identities_keep_nan_and_infinity():
    x = np.array([np.nan, np.inf, 2], np.float32)
    found = run(lambda g, x: [g.mul(x, 0), g.sub(x, x), g.div(x, x), g.mul(1, g.add(0, x))], x)
    np.testing.assert_equal(found, [[np.nan, np.nan, 0]] * 2 + [[np.nan, np.nan, 1], x])
    assert graph_kinds(lambda g, x: g.mul(1, g.add(0, g.neg(g.neg(x)))), [3]) == []


def test_an_identity_that_also_broadcasts_keeps_its_shape():
    assert run(
        lambda g, x: g.mul(x, g.constant("ones", np.ones((2, 3)))), np.arange(3.0)
    ).shape == (2, 3)


def test_reshapes_and_transposes_cancel_across_element_wise_ops():
    def build(g, x):
        y = g.transpose(g.relu(g.transpose(x, [1, 2, 0])), [2, 0, 1])
        return g.reshape(g.tanh(g.reshape(y, [-1])), x.shape)

    assert graph_kinds(build, [2, 3, 4]) == ["Relu", "Tanh"]


def test_an_inner_value_with_another_user_is_not_fused():
    def build(g, x):
        gate = g.sigmoid(x)
        return [g.mul(gate, x), gate]

    assert graph_kinds(build, [3]) == ["Mul", "Sigmoid"]
    assert graph_kinds(lambda g, x: build(g, x)[0], [3]) == ["Swish"]


def test_a_residual_network_runs_channels_last_with_everything_folded():
    def build(g, x):
        random = np.random.default_rng(0)

        def block(y):
            filter, *statistics = (
                g.constant("w", random.uniform(0.1, 1, shape).astype(np.float32))
                for shape in [(4, 4, 3, 3), 4, 4, 4, 4]
            )
            return g.batch_normalization(g.convolution(y, filter, pads=[1] * 4), *statistics)

        first = g.max_pool(g.relu(block(x)), [2, 2]).result
        joined = g.concat([g.add(block(first), first), g.avg_pool(first, [1, 1])], 1)
        return g.mean(joined, [2, 3])

    expected = "Add AvgPool BatchedReduceMean Concat MaxPool PackedConvolution PackedConvolution"
    assert graph_kinds(build, [2, 4, 5, 6]) == [*expected.split(), "Reshape", "Transpose"]
    x = np.random.default_rng(1).normal(size=(2, 4, 5, 6)).astype(np.float32)
    np.testing.assert_allclose(run(build, x), run(build, x, optimize=False), rtol=1e-5)


def test_a_loop_of_rules_is_an_error_that_names_them(monkeypatch):
    there = Rule("SinToCos", (ops.SinNode,), lambda g, node: g.cos(node.input))
    back = Rule("CosToSin", (ops.CosNode,), lambda g, node: g.sin(node.input))
    monkeypatch.setattr(ops.OPSET, "rules", [there, back])
    with pytest.raises(rt.CompileError, match="these rules loop: CosToSin, SinToCos"):
        graph_kinds(lambda g, x: g.sin(x), [1])


def test_priority_decides_between_rules(monkeypatch):
    low = Rule("Low", (ops.SinNode,), lambda g, node: g.cos(node.input))
    high = Rule("High", (ops.SinNode,), lambda g, node: g.tan(node.input), priority=1)
    monkeypatch.setattr(ops.OPSET, "rules", [low, high])
    assert graph_kinds(lambda g, x: g.sin(x), [1]) == ["Tan"]


@pytest.mark.parametrize("optimize", [False, True])
def test_every_read_sees_the_value_from_before_the_run(optimize):
    g = new_builder()
    a, b, c = (g.placeholder(name, "float64", []) for name in "abc")
    g.save(a, g.scalar(0, "float64"))
    g.save("out", g.add(a, b))
    g.save(b, c)
    g.save(c, b)
    g.save("last", a)
    g.save("last", b)
    feeds = {"a": np.array(1.0), "b": np.array(2.0), "c": np.array(4.0)}
    found = rt.compile(g.function, optimize=optimize).run(feeds)
    assert found == {"a": 0, "out": 3, "b": 4, "c": 2, "last": 2}
    assert feeds == {"a": 1, "b": 2, "c": 4}


def test_the_schedule_finishes_one_branch_before_it_starts_the_next():
    g = new_builder()
    x = g.placeholder("x", "float32", [10_000])
    wide = [g.mul(x, index + 2) for index in range(20)]
    g.save("y", g.concat([g.sum(each, [0], True) for each in wide]))
    assert rt.compile(g.function).activation_bytes < 1.1 * x.nbytes


def test_a_long_chain_never_recurses():
    length = 5 * sys.getrecursionlimit()
    g = new_builder()
    x = y = g.placeholder("x", "float64", [])
    for _ in range(length):
        y = g.sin(y)
    g.save("y", y)
    assert str(g.function).count(" = ") == g.function.to_dot().count(" [label=") + 1 == length + 3
    y.node.visit(rt.Walker())
    copy = pickle.loads(pickle.dumps(g.function)).clone("copy")
    g.gradients(y, [x])
    assert len(g.function.nodes) > 2 * length
    expected = 1.0
    for _ in range(length):
        expected = np.sin(expected)
    assert rt.compile(copy).run({"x": np.array(1.0)})["y"] == pytest.approx(expected)
