"""Models that do not suit the sizes or signs that an import would guess, against onnxruntime."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load, save
from onnx_text import parse, peer, write

BOTH = pytest.mark.parametrize("engine", ["interpreter", "c"])


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="f").reshape(shape)


def check(folder, text, inputs, shapes=None, engine="interpreter"):
    """A loaded model, once it is saved and read again, and the Backend API."""
    model = parse(text)
    save(load(write(folder, model), shapes), folder / "saved.onnx")
    program = rt.compile(load(folder / "saved.onnx").functions["main"], engine)
    runners = [program, backend.prepare(model, backend=engine)]
    for feeds in inputs:
        for name, expected in peer(model, feeds).items():
            for runner in runners:
                np.testing.assert_array_equal(runner.run(feeds)[name], expected, strict=True)
    return program


@pytest.mark.parametrize(("engine", "step"), [("interpreter", 1), ("interpreter", -2), ("c", 1)])
def test_a_slice_whose_ends_are_fed(tmp_path, engine, step):
    text = f"""g (float[5] x, int64[1] start, int64[1] end) => (float[] y)
    <int64[1] axes = {{0}}, int64[1] steps = {{{step}}}> {{
        y = Slice(x, start, end, axes, steps)
    }}"""
    places = [-(1 << 62), -6, -2, 0, 1, 4, 1 << 62]
    ends = [(np.int64([start]), np.int64([end])) for start in places for end in places]
    check(tmp_path, text, [{"x": ramp(5), "start": a, "end": b} for a, b in ends], None, engine)


def test_a_slice_from_a_size_of_either_sign(tmp_path):
    text = """g (float[n] x) => (float[] y, float[] half) <int64[1] k = {8}, int64[1] two = {2}> {
        end = Shape(x) start = Sub(end, k) y = Slice(x, start, end)
        middle = Div(start, two) half = Slice(x, middle, end)
    }"""
    check(tmp_path, text, [{"x": ramp(n)} for n in (20, 5, 8, 3)], {"n": rt.Dim("n")})


@BOTH
def test_a_slice_from_before_a_loops_counter(tmp_path, engine):
    text = """g (float[6] x) => (float[] sums, float[] heads)
    <int64 five = {5}, bool yes = {1}, int64[1] two = {2}, int64[1] far = {9}, int64[1] zero = {0},
     int64[5] ends = {4, 1, 0, 6, 2}> {
        sums, heads = Loop(five, yes) <
            body = step (int64[1] i, bool go) => (bool on, float sum, float head) {
                on = Identity(go) start = Sub(i, two) tail = Slice(x, start, far)
                sum = ReduceSum<keepdims=0>(tail)
                end = Gather(ends, i) part = Slice(x, zero, end) head = ReduceSum<keepdims=0>(part)
            }
        >
    }"""
    check(tmp_path, text, [{"x": ramp(6)}], None, engine)


def test_pads_and_shapes_that_are_fed_in_part(tmp_path):
    text = """g (float[6] x, int64[1] k, int64[1] rows) => (float[] y, float[] z)
    <int64[1] one = {1}, int64[1] two = {2}> {
        pads = Concat<axis=0>(k, one) y = Pad(x, pads)
        shape = Concat<axis=0>(rows, two) z = Reshape(x, shape)
    }"""
    cases = [(2, 3), (-2, -1), (0, 3)]
    inputs = [{"x": ramp(6), "k": np.int64([k]), "rows": np.int64([rows])} for k, rows in cases]
    check(tmp_path, text, inputs)


@pytest.mark.parametrize(
    ("nodes", "counts", "engine"),
    [
        ("y = Reshape(kept, fives)", [5, 10, 0], "interpreter"),
        ("y = Reshape(kept, fives)", [5, 10], "c"),
        ("a = Reshape(kept, fives) b = Reshape(a, sevens) y = Neg(b)", [35], "interpreter"),
        ("y = Mul(kept, three)", [3, 1], "interpreter"),
        ("y = Squeeze(kept, zero)", [1], "interpreter"),
        ("y, at = TopK(kept, thirty)", [30, 33], "interpreter"),
        (
            """both = Concat<axis=0>(kept, kept) n = Shape(kept)
            shape = Concat<axis=0>(n, two) y = Reshape(both, shape)""",
            [3, 0],
            "interpreter",
        ),
    ],
)
def test_a_found_size_that_the_usual_guess_does_not_suit(tmp_path, nodes, counts, engine):
    text = f"""g (float[40] x, bool[40] mask) => (float[] y)
    <int64[2] fives = {{-1, 5}}, int64[2] sevens = {{7, -1}}, float[3] three = {{1, 2, 3}},
     int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[1] thirty = {{30}}> {{
        kept = Compress(x, mask) {nodes}
    }}"""
    inputs = [{"x": ramp(40), "mask": np.arange(40) < count} for count in counts]
    check(tmp_path, text, inputs, None, engine)


def test_an_example_that_the_user_chose_stays_and_the_error_is_about_it(tmp_path):
    path = write(tmp_path, "g (float[n] x) => (float[] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    with pytest.raises(rt.ModelError, match="with the examples n = 7"):
        load(path, {"n": rt.Dim("n", example=7)})


@BOTH
@pytest.mark.parametrize("node", ["y = Add(x, z)", "shape = Shape(z) y = Expand(x, shape)"])
def test_broadcasting_works_both_ways(tmp_path, node, engine):
    text = f"""g (float[n,3] x, float[m,3] z) => (float[] flat) {{
        {node} again = Mul(y, z) flat = Flatten<axis=0>(again)
    }}"""
    sizes = [(1, 4), (4, 1), (3, 3), (1, 0)] if engine == "interpreter" else [(1, 4)]
    inputs = [{"x": ramp(n, 3), "z": ramp(m, 3)} for n, m in sizes]
    program = check(tmp_path, text, inputs, {"n": rt.Dim("n"), "m": rt.Dim("m")}, engine)
    with pytest.raises(rt.SizeError):
        program.run({"x": ramp(2, 3), "z": ramp(3, 3)})


def test_a_bias_may_have_one_row_or_all(tmp_path):
    text = "g (float[n,2] x, float[2,2] w, float[m,2] b) => (float[] y) { y = Gemm(x, w, b) }"
    inputs = [{"x": ramp(3, 2), "w": ramp(2, 2), "b": ramp(m, 2)} for m in (3, 1)]
    program = check(tmp_path, text, inputs, {"n": rt.Dim("n", 8), "m": rt.Dim("m", 8)})
    with pytest.raises(rt.SizeError):
        program.run({"x": ramp(1, 2), "w": ramp(2, 2), "b": ramp(3, 2)})


@pytest.mark.parametrize(
    ("node", "engine"),
    [("Compress(x, mask)", "interpreter"), ("Identity(kept)", "interpreter"), ("Neg(kept)", "c")],
)
def test_a_branch_that_finds_as_many_elements_as_the_other_has(tmp_path, node, engine):
    text = """g (float[3] x, bool flag) => (float[] y) <float zero = {0}, float[1] none = {0}> {
        mask = Greater(x, zero) kept = Compress(x, mask)
        y = If(flag) <
            then_branch = first () => (float[] a) { a = NODE },
            else_branch = second () => (float[] b) { b = Identity(none) }
        >
    }""".replace("NODE", node)
    cases = [([-1, 5, -1], True), ([1, 2, 3], True), ([-1, 5, -1], False)]
    inputs = [{"x": np.float32(x), "flag": np.array(flag)} for x, flag in cases]
    check(tmp_path, text, inputs, None, engine)


@pytest.mark.parametrize("count", ["ten", "fed"])
def test_a_loop_whose_counter_and_condition_have_an_axis(tmp_path, count):
    text = f"""g (int64 fed) => (float[] steps, bool[] flags)
    <int64 ten = {{10}}, bool[1] yes = {{1}}> {{
        steps, flags = Loop({count}, yes) <
            body = step (int64[1] i, bool[1] go) => (bool[1] on, float[1] seen, bool[1] flag) {{
                on = Identity(go) seen = Cast<to=1>(i) flag = Identity(go)
            }}
        >
    }}"""
    program = check(tmp_path, text, [{"fed": np.array(10)}])
    assert program.run({"fed": np.array(10)})["steps"].shape == (10, 1)


def test_a_loop_whose_body_does_not_suit_fails_only_if_it_takes_a_step(tmp_path):
    text = """g (float[n] x, int64 count) => (float[] y) <bool yes = {1}, float[2] w = {1, 2}> {
        y = Loop(count, yes, x) <
            body = step (int64 i, bool go, float[k] state) => (bool on, float[] next) {
                on = Identity(go) next = Add(state, w)
            }
        >
    }"""
    program = check(tmp_path, text, [{"x": ramp(3), "count": np.array(0)}], {"n": 3})
    with pytest.raises(rt.SizeError, match=r"body does not suit these shapes: Add in Loop node"):
        program.run({"x": ramp(3), "count": np.array(1)})


@pytest.mark.parametrize(
    ("to", "factor", "sizes"), [(1, 1_000_003, [3, 17, 99]), (6, 1 << 30, [1, 2, 5])]
)
def test_arithmetic_on_sizes_rounds_and_wraps_as_its_type_does(tmp_path, to, factor, sizes):
    text = f"""g (float[n] x) => (int64[1] y, float[] tail)
    <int64[1] k = {{{factor}}}, int64[1] seven = {{7}}, int64[1] far = {{99}}> {{
        n = Shape(x) short = Cast<to={to}>(n) factor = Cast<to={to}>(k)
        product = Mul(short, factor) y = Cast<to=7>(product)
        start = Mod(y, seven) tail = Slice(x, start, far)
    }}"""
    check(tmp_path, text, [{"x": ramp(n)} for n in sizes], {"n": rt.Dim("n")})


def test_a_fed_size_wraps_when_it_is_made_shorter(tmp_path):
    text = """g (int64[1] n) => (float[] y) {
        short = Cast<to=6>(n) shape = Cast<to=7>(short) y = ConstantOfShape(shape)
    }"""
    check(tmp_path, text, [{"n": np.int64([(1 << 32) + 3])}])


def test_a_window_that_slides_many_times(tmp_path):
    steps = [
        f"j{i} = Concat<axis=0>(x{i}, new) x{i + 1} = Slice(j{i}, back, far)" for i in range(16)
    ]
    text = f"""g (float[n] x0, float[k] new) => (float[] x16)
    <int64[1] back = {{-64}}, int64[1] far = {{9223372036854775807}}> {{ {" ".join(steps)} }}"""
    inputs = [{"x0": ramp(n), "new": -ramp(k)} for n, k in [(3, 2), (100, 5)]]
    assert check(tmp_path, text, inputs, {"n": rt.Dim("n"), "k": rt.Dim("k")}).compilations == 1
