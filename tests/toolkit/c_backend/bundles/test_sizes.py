"""Bundles whose sizes vary, and their branches and loops."""

import importlib
import itertools
import operator
from random import Random

import numpy as np
import pytest

import nodegen_runtime as rt
from built_bundles import Built
from helpers import new_builder
from nodegen_ops.onnx import load
from nodegen_runtime.sizes.guards import Recording
from nodegen_runtime.standard import larger, smaller
from nodegen_toolkit.c_backend import bundle
from nodegen_toolkit.c_backend.bundles import regions
from nodegen_toolkit.c_backend.bundles.regions import Region
from onnx_text import parse, peer, write
from single_op import floats

SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover"
# The same checks as calls, which compile in half the time.
SANITIZED += " --param=asan-instrumentation-with-call-threshold=0"


def check(folder, text, inputs, shapes, bounds=None):
    model = parse(text)
    function = load(write(folder, model), shapes).functions["main"]
    built = Built(function, folder / "net", SANITIZED, plain=True, bounds=bounds)
    for feeds in inputs:
        found = built.run(feeds)
        for name, expected in peer(model, feeds).items():
            np.testing.assert_allclose(found[name], expected, 1e-5, 1e-6, strict=True)
    return built


def test_attention_over_a_cache_that_may_be_empty(tmp_path):
    g = new_builder()
    past = g.placeholder("past", "float32", (rt.Dim("past"), 16))
    x = g.placeholder("x", "float32", (rt.Dim("tokens"), 16))
    keys = g.concat([past, g.matmul(x, g.constant("w", floats(16, 16)))], 0)
    g.save("y", g.matmul(g.softmax(g.matmul(x, keys, transpose_rhs=True)), keys))
    built = Built(g.function, tmp_path, bounds={"past": 300, "tokens": 70})
    reference = rt.compile(g.function)
    for before, count in [(0, 70), (300, 70), (5, 1), (0, 1), (3, 0)]:
        feeds = {"past": floats(before, 16), "x": floats(count, 16, seed=1) / 8}
        np.testing.assert_allclose(built.run(feeds)["y"], reference.run(feeds)["y"], 1e-4, 1e-5)
    assert built.call("in0", "in1", "y").returncode == 0
    assert "tokens: expected 0 to 70, found 71" in built.call("tokens=71", "in0", "in1", "y").stderr


def test_a_sum_of_nothing_is_zero_and_a_mean_of_nothing_is_refused(tmp_path):
    g = new_builder()
    g.save("sum", g.sum(g.exp(g.placeholder("x", "float32", (rt.Dim("n", 5), 2))), [0]))
    g.save("mean", g.mean(g.placeholder("y", "float32", (rt.Dim("m", 5),)), [0]))
    built = Built(g.function, tmp_path, plain=True)
    assert built.run({"x": floats(0, 2), "y": floats(1)})["sum"].tolist() == [0, 0]
    with pytest.raises(rt.RunError, match="does not take it"):
        built.run({"x": floats(1, 2), "y": floats(0)})


def test_an_axis_that_is_always_empty(tmp_path):
    g = new_builder()
    x = g.placeholder("x", "float32", (0, 2))
    g.save("sum", g.add(g.sum(x, [0]), 1))
    assert Built(g.function, tmp_path, plain=True).run({"x": floats(0, 2)})["sum"].tolist() == [
        1,
        1,
    ]
    g.save("mean", g.mean(x, [0], name="average"))
    with pytest.raises(rt.CompileError, match=r'"average" has the empty input float32.0, 2.'):
        bundle(g.function, tmp_path, plain=True)


def test_bounds_that_no_machine_could_hold(tmp_path):
    g = new_builder()
    g.save("y", g.neg(g.placeholder("x", "float32", [rt.Dim(name, 2**30) for name in "abc"])))
    with pytest.raises(rt.CompileError, match=r"the tensor 'x' takes .* past the limit of 1 TiB"):
        bundle(g.function, tmp_path, plain=True)


def test_each_guard_has_its_variant(tmp_path):
    g = new_builder()
    n, m = rt.Dim("n", 9, min=1, example=5), rt.Dim("m", 5, min=1, example=5)
    g.save("z", g.add(g.placeholder("x", "int64", (n,)), g.placeholder("y", "int64", (m,))))
    built = Built(g.function, tmp_path, plain=True)
    for first, second in [(4, 4), (9, 1), (1, 5), (1, 1)]:
        x, y = np.arange(first), 10 * np.arange(second) + 10
        assert built.run({"x": x, "y": y})["z"].tolist() == (x + y).tolist()
    with pytest.raises(rt.RunError, match="the function does not take it"):
        built.run({"x": np.arange(3), "y": np.arange(2)})
    assert "does not take" in built.written.refusals[0]


def test_branches_that_differ_in_size(tmp_path):
    text = """g (float[n] x, bool flag) => (float[] y) {
        bent = Tanh(x)
        z = If(flag) <
            then_branch = first () => (float[] a) { a = Concat<axis=0>(x, bent) },
            else_branch = second () => (float[] b) <float k = {3}> { b = Mul(bent, k) }
        >
        y = Neg(z)
    }"""
    inputs = [{"x": floats(n), "flag": np.array(n % 2 == 0)} for n in (0, 1, 2, 3, 8)]
    check(tmp_path, text, inputs, {"n": rt.Dim("n", 8)})


GROWING = """g (float[n,2] x, int64 count, float limit) => (float[] grown, float[] sums)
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


def test_a_loop_with_a_condition_a_growing_state_and_a_branch_inside(tmp_path):
    def feeds(n, count, limit):
        return {"x": floats(n, 2), "count": np.array(count), "limit": np.array(limit, np.float32)}

    inputs = [feeds(9, 6, 100), feeds(9, 6, 3), feeds(2, 1, 100), feeds(5, 0, 100)]
    bounds = {"steps": 8, "size": 7}
    built = check(tmp_path, GROWING, inputs, {"n": rt.Dim("n", 9, min=1)}, bounds)
    with pytest.raises(rt.RunError, match="a size is past its bounds"):
        built.run(feeds(9, 7, 100))


def test_a_scan_and_a_loop_whose_count_bounds_its_steps(tmp_path):
    text = """g (float[n,3] x, float[3] start) => (float[] last, float[] seen, float[] doubled)
    <int64 most = {5}, bool yes = {1}, float limit = {20}> {
        last, seen = Scan <
            num_scan_inputs = 1,
            body = add (float[3] a, float[3] b) => (float[3] c, float[3] d) {
                sum = Add(a, b) c = Tanh(sum) d = Neg(sum)
            }
        >(start, x)
        end, doubled = Loop(most, yes, start) <
            body = step (int64 i, bool go, float[3] v) => (bool on, float[3] next, float[3] item) {
                next = Add(v, v) item = Identity(v)
                top = ReduceMax<keepdims=0>(next) on = Less(top, limit)
            }
        >
    }"""
    inputs = [{"x": floats(n, 3), "start": np.float32([n, 0, -1]) / 2} for n in (1, 4, 12)]
    check(tmp_path, text, inputs, {"n": rt.Dim("n", 12)})


def test_a_second_attempt_starts_from_the_same_state(tmp_path):
    g = new_builder()
    count, runs = g.placeholder("count", "int64", ()), g.placeholder("runs", "int64", ())
    size = rt.Dim("size", 3, min=1, example=3)
    g.save(runs, later := g.add(runs, 1))
    g.measure(g.add(count, g.mul(later, 0)), size)
    g.save("y", g.add(g.arange(size), g.constant("tens", np.int64([10, 20, 30]))))
    built = Built(g.function, tmp_path, plain=True)
    for given, expected in [(3, [10, 21, 32]), (1, [10, 20, 30])]:
        found = built.run({"count": np.array(given), "runs": np.array(7)})
        assert found["y"].tolist() == expected and found["runs"] == 8


def test_a_bound_may_cut_an_example_that_the_ops_need(tmp_path):
    g = new_builder()
    n = rt.Dim("n", example=128)
    g.save("y", g.sum(g.reshape(g.placeholder("x", "float32", (n,)), [n // 4, 4]), [1]))
    built = Built(g.function, tmp_path, plain=True, bounds={"n": (4, 10)})
    assert built.run({"x": np.ones(8, np.float32)})["y"].tolist() == [4, 4]
    with pytest.raises(rt.RunError, match="does not take it"):
        built.run({"x": np.ones(10, np.float32)})


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({}, "the size 'n' needs a bound below 2.31; give `--bound n=MAX`"),
        ({"n": 9}, "the size '(steps|size)', which the Loop node 'grown' finds at run time, needs"),
        ({"stesp": 9}, "no size is named 'stesp'; did you mean 'steps'"),
        ({"n": (5, 2)}, "'n' expects a size below 2.31, or a least and a greatest"),
        ({"n": 2.5}, "'n' expects a size"),
    ],
)
def test_bad_bounds(tmp_path, bounds, message):
    function = load(write(tmp_path, GROWING), {"n": rt.Dim("n")}).functions["main"]
    with pytest.raises(rt.CompileError, match=message):
        bundle(function, tmp_path / "net", bounds=bounds, plain=True)
    assert not (tmp_path / "net").exists()


def test_a_variant_for_each_size_is_too_many(tmp_path):
    g = new_builder()
    x = g.placeholder("x", "float32", (1, 1, rt.Dim("n", 40, min=8)))
    g.save("y", g.interpolate(x, [1, 1, 4], "linear", antialias=True))
    with pytest.raises(rt.CompileError, match=r"more than 16 variants.*only n == 40"):
        bundle(g.function, tmp_path, plain=True)


PICKY = """
    nodes:
      Picky:
        types: {T: float}
        inputs: {input: "T[n, m]"}
        results: {result: "T[n, m]"}
        require: [n % 7 != 0 or n == 2100]
        lower: input * 2 if n == 3000 else input * 4 if n * m == 77 * 4001 else input * 3
"""


def test_variants_and_refusals_follow_from_the_guards(tmp_path, make_pack):
    g = new_builder(importlib.import_module(make_pack("picky", PICKY)).GraphBuilder)
    g.save("y", g.picky(g.placeholder("x", "float32", (rt.Dim("n", 8000), rt.Dim("m", 5000)))))
    built = Built(g.function, tmp_path, plain=True)
    for n, m, factor in [(3000, 2, 2), (2999, 1, 3), (4001, 77, 4), (2100, 3, 3), (8000, 2, 3)]:
        assert (built.run({"x": np.ones((n, m), np.float32)})["y"] == factor).all()
    with pytest.raises(rt.RunError, match="does not take it"):
        built.run({"x": floats(2107, 2)})
    (refusal,) = built.written.refusals
    assert "Picky" in refusal


@pytest.mark.parametrize("seed", range(6))
def test_regions_hold_every_size_that_guards_leave(seed):
    random = Random(seed)
    dims = {name: rt.Dim(name, random.choice([3, 9, 14])) for name in "abc"}
    a, b, c = dims.values()
    sizes = [a, b, a + c, a * b, b % 3, (a * c) // 4, a // (b + 1), larger(a, c), smaller(b, 2 * c)]
    whole, doubts = Region.of(dims), []
    with Recording() as recording:
        for _ in range(6):
            left, right = random.choice(sizes), random.choice([*sizes, 1, 5, 12])
            random.choice([operator.eq, operator.ge])(left, right)
    parts = list(whole.without(recording.guards, doubts))

    def has(part, point):
        is_in_box = all(low <= point[name] <= high for name, (low, high) in part.box.items())
        return is_in_box and all(guard.holds(point) for guard in part.guards.values())

    assert not doubts and all(has(part, part.member) for part in parts)
    for each in itertools.product(*(range(dim.max + 1) for dim in dims.values())):
        point = dict(zip(dims, each, strict=True))
        is_left = not all(guard.holds(point) for guard in recording.guards)
        assert sum(has(part, point) for part in parts) == is_left


def test_the_guards_of_nested_windows_are_decided(tmp_path):
    g = new_builder()
    b, h, w = rt.Dim("b", 64), rt.Dim("h", 4096, example=128), rt.Dim("w", 4096, example=256)
    x = g.placeholder("x", "float32", (b, h, w))
    for side in (8, 4, 2):
        windows = g.reshape(x, [b, h // side, side, w // side, side])
        x = g.reshape(g.transpose(windows, [0, 1, 3, 2, 4]), [b, h, w])
    g.save("y", x)
    refusals = bundle(g.function, tmp_path, plain=True).refusals
    assert refusals and all("does not take" in each for each in refusals)


def test_a_search_that_gives_up_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_BOXES", 0)
    g = new_builder()
    x, y = (g.placeholder(name, "float32", (rt.Dim(name, 9, example=5),)) for name in "xy")
    g.save("z", g.add(x, y))
    assert "any would be refused" in bundle(g.function, tmp_path, plain=True).refusals[-1]


def test_a_size_that_cannot_run_is_refused_alone(tmp_path):
    g = new_builder()
    x = g.placeholder("x", "float32", (rt.Dim("n", max=8), 3))
    g.save("mean", g.mean(x, [0], name="average"))
    g.save("padded", g.pad(x, [1, 0, 1, 0], "reflect"))
    built = Built(g.function, tmp_path, plain=True)
    for n in (1, 2, 8):
        x = floats(n, 3)
        found = built.run({"x": x})
        np.testing.assert_allclose(found["mean"], x.mean(0), 1e-5)
        assert np.array_equal(found["padded"], np.pad(x, [(1, 1), (0, 0)], "reflect"))
    with pytest.raises(rt.RunError, match="does not take it"):
        built.run({"x": floats(0, 3)})
    (refusal,) = built.written.refusals
    assert "n == 0" in refusal or "n = 0" in refusal


@pytest.mark.parametrize("samples", [8, rt.Dim("samples", max=8)])
def test_a_branch_that_suits_other_sizes_fails_only_when_it_is_taken(tmp_path, samples):
    def product(length, **bounds):
        g = new_builder()
        x = g.placeholder("x", "float32", (1, rt.Dim("n", example=length, **bounds)))
        g.save("y", g.matmul(x, g.constant("w", np.ones((length, 2), np.float32))))
        return g.function

    g = new_builder()
    x, flag = g.placeholder("x", "float32", (1, samples)), g.placeholder("flag", "bool", ())
    is_fine = g.placeholder("is_fine", "bool", ())
    for name, other in [("y", product(4)), ("z", product(16, min=9))]:
        (result,) = g.branch(
            flag if name == "y" else is_fine, [x], then_branch=product(8), else_branch=other
        )
        g.save(name, result)
    g.save(
        "nothing", g.assert_that(g.slice(x, [0, 0], [0, 0]), g.placeholder("go", "bool", ()), "")
    )
    built = Built(g.function, tmp_path, plain=True)
    feeds = {"x": np.ones((1, 8), np.float32)} | dict.fromkeys(["flag", "is_fine", "go"], np.True_)
    found = built.run(feeds)
    assert found["y"].tolist() == found["z"].tolist() == [[8, 8]]
    for name in ("flag", "is_fine", "go"):
        with pytest.raises(rt.RunError, match="does not take it"):
            built.run(feeds | {name: np.False_})


def test_many_refused_sizes_do_not_hide_one_that_broadcasts(tmp_path):
    g = new_builder()
    x = g.placeholder("x", "float32", (rt.Dim("a", example=4), 3))
    z = g.placeholder("z", "float32", (rt.Dim("b", example=4), 3))
    g.save("y", g.add(x, z))
    built = Built(g.function, tmp_path, bounds={"a": np.int64(64), "b": [1, 64]}, plain=True)
    feeds = {"x": floats(5, 3), "z": floats(1, 3)}
    assert np.array_equal(built.run(feeds)["y"], feeds["x"] + feeds["z"])
