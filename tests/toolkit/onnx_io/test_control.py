"""If, Loop, Scan and long recurrences, against onnxruntime."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_ops.onnx import backend, load
from onnx_text import check_on_each_input, parse, peer, run_main, write
from single_op import model_of

RANDOM = np.random.default_rng(0)
BOTH = pytest.mark.parametrize("engine", ["interpreter", "c"])


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@BOTH
def test_branches_that_read_outer_values_and_differ_in_size(tmp_path, engine):
    text = """g (float[n] x, bool flag) => (float[] y) {
        bent = Tanh(x)
        z = If(flag) <
            then_branch = first () => (float[] a) { a = Concat<axis=0>(x, bent) },
            else_branch = second () => (float[] b) <float k = {3}> { b = Mul(bent, k) }
        >
        y = Neg(z)
    }"""
    inputs = [{"x": floats(n), "flag": np.array(n % 2 == 0)} for n in (2, 3, 8, 5)]
    check_on_each_input(tmp_path, parse(text), inputs, {"n": rt.Dim("n")}, engine)


@BOTH
def test_a_loop_with_a_condition_a_growing_state_and_a_branch_inside(tmp_path, engine):
    text = """g (float[n,2] x, int64 count, float limit) => (float[] grown, float[] sums)
    <bool yes = {1}, int64[1] zero = {0}, int64[1] one = {1}, float nothing = {0}> {
        first = Slice(x, zero, one)
        grown, sums = Loop(count, yes, first) <
            body = step (int64 i, bool go, float[k,2] rows) => (bool on, float[] more, float sum) {
                start = Unsqueeze(i, zero) end = Add(start, one) row = Slice(x, start, end)
                total = ReduceSum<keepdims=0>(row) is_positive = Greater(total, nothing)
                added = If(is_positive) <
                    then_branch = first () => (float[] a) { a = Identity(row) },
                    else_branch = second () => (float[] b) { b = Neg(row) }
                >
                more = Concat<axis=0>(rows, added)
                sum = ReduceSum<keepdims=0>(more) on = Less(sum, limit)
            }
        >
    }"""
    cases = [(5, 5, 99), (9, 9, 3), (4, 1, 99), (30, 25, 99)]
    inputs = [
        {"x": floats(n, 2), "count": np.array(count), "limit": np.array(limit, "f")}
        for n, count, limit in cases
    ]
    check_on_each_input(tmp_path, parse(text), inputs, {"n": rt.Dim("n")}, engine)


def test_a_scan_of_any_length(tmp_path):
    text = """g (float[2] start, float[2,n] x) => (float[] last, float[] all) {
        last, all = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_output_directions = [1],
            body = step (float[2] sum, float[2] item) => (float[2] next, float[2] seen) {
                next = Add(sum, item) seen = Mul(next, start)
            }
        >
    }"""
    inputs = [{"start": floats(2), "x": floats(2, n)} for n in (3, 100, 2)]
    check_on_each_input(tmp_path, parse(text), inputs, {"n": rt.Dim("n")})


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_long_recurrence_is_a_loop_that_has_a_gradient(tmp_path, op, gates):
    x, lengths = floats(40, 2, 3), np.int32([40, 17])
    weights = [floats(2, 2 * gates, 3), floats(2, 2 * gates, 2), floats(2, 4 * gates)]
    model = model_of(op, [x, *weights, lengths], 14, hidden_size=2, direction="bidirectional")
    module = load(write(tmp_path, model))
    g = GraphBuilder(module.functions["main"])
    assert [node.kind for node in g.function.nodes].count("Scan") == 2
    (save,) = g.function.effects
    loss = g.sum(save.input, range(save.input.ndim))
    g.save("gradient", g.gradients(loss, [module.placeholders["in0"].result])[0])
    found, gradient = run_main(module, {"in0": x}).values()

    def expected(x):
        (y,) = peer(model, {"in0": x}).values()
        return y

    np.testing.assert_allclose(found, expected(x), atol=1e-5)
    direction = floats(*x.shape)
    slope = (expected(x + 1e-3 * direction) - expected(x - 1e-3 * direction)).sum() / 2e-3
    assert (gradient * direction).sum() == pytest.approx(slope, rel=0.01, abs=0.01)


def check_both_ways(folder, text, inputs):
    """Unlike `check_on_each_input`, this allows more than one compilation."""
    model = parse(text)
    program = rt.compile(load(write(folder, model), {"n": rt.Dim("n")}).functions["main"])
    prepared = backend.prepare(model)
    for feeds in inputs:
        for name, expected in peer(model, feeds).items():
            for found in (program.run(feeds), prepared.run(feeds)):
                np.testing.assert_allclose(found[name], expected, 1e-5, strict=True)


@pytest.mark.parametrize("taken", ["Identity(one)", "Gather(kept, best)"])
@pytest.mark.parametrize("signs", [(1, -1, 1), (-1, 1, -1)])
def test_a_branch_on_whether_anything_was_found(tmp_path, taken, signs):
    text = f"""g (float[n] x) => (float y) <float zero = {{0}}, float one = {{1}}> {{
        is_kept = Greater(x, zero) kept = Compress(x, is_kept)
        count = Size(kept) any = Cast<to=9>(count)
        y = If(any) <
            then_branch = first () => (float a) {{ best = ArgMax<keepdims=0>(kept) a = {taken} }},
            else_branch = second () => (float b) {{ b = Identity(zero) }}
        >
    }}"""
    check_both_ways(tmp_path, text, [{"x": np.float32([1, 3, 2]) * sign} for sign in signs])


def test_a_branch_that_is_not_taken_need_not_suit_the_first_run(tmp_path):
    text = """g (float[n] x, bool flag) => (float[] y)
    <int64[2] two = {2, -1}, int64[2] three = {3, -1}> {
        y = If(flag) <
            then_branch = first () => (float[] a) { a = Reshape(x, two) },
            else_branch = second () => (float[] b) { b = Reshape(x, three) }
        >
    }"""
    cases = [(4, True), (9, False), (6, True)]
    check_both_ways(tmp_path, text, [{"x": floats(n), "flag": np.array(f)} for n, f in cases])


def test_a_value_that_one_branch_fixes_still_varies_outside_it(tmp_path):
    text = """g (float[n] x, bool flag) => (float[] y) <float[1] eight = {8}> {
        shape = Shape(x) size = Cast<to=1>(shape) scale = Div(eight, size)
        y = If(flag) <
            then_branch = first () => (float[] a) { a = Resize(x, , scale) },
            else_branch = second () => (float[] b) { b = Mul(x, scale) }
        >
    }"""
    check_both_ways(tmp_path, text, [{"x": floats(n), "flag": np.array(False)} for n in (4, 2, 8)])


@pytest.mark.parametrize(
    "nodes",
    [
        "next = Add(state, x)",
        """size = Size(state) is_long = Greater(size, two)
        next = If(is_long) <
            then_branch = first () => (float[] a) { a = ReduceSum(state) },
            else_branch = second () => (float[] b) { b = Concat<axis=0>(state, x) }
        >""",
    ],
    ids=["broadcast", "branch on its size"],
)
def test_a_state_whose_size_changes(tmp_path, nodes):
    text = f"""g (float[n] x) => (float[] y)
    <float[1] start = {{1}}, int64 two = {{2}}, int64 five = {{5}}, bool yes = {{1}}> {{
        y = Loop(five, yes, start) <
            body = step (int64 i, bool go, float[k] state) => (bool on, float[] next) {{
                on = Identity(go) {nodes}
            }}
        >
    }}"""
    check_both_ways(tmp_path, text, [{"x": floats(n)} for n in (3, 1, 5)])


def test_a_long_scan_that_slices_by_its_state_still_has_a_gradient(tmp_path):
    text = """g (float[33] x) => (float y)
    <float start = {0}, int64[1] zero = {0}, int64[1] one = {1}> {
        y, last = Scan(start, zero, x) <
            num_scan_inputs = 1,
            body = step (float sum, int64[1] i, float item) => (float next, int64[1] end) {
                end = Add(i, one) head = Slice(x, zero, end)
                total = ReduceSum<keepdims=0>(head) next = Add(sum, total)
            }
        >
    }"""
    module = load(write(tmp_path, text))
    g = GraphBuilder(module.functions["main"])
    (save,) = g.function.effects
    g.save("gradient", g.gradients(save.input, [module.placeholders["x"].result])[0])
    assert run_main(module, {"x": floats(33)})["gradient"].tolist() == list(range(33, 0, -1))
