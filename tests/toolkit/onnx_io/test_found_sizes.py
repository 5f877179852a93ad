"""Models whose sizes vary or depend on data, against onnxruntime."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load
from onnx_text import check_on_each_input, parse, peer, write

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def test_shape_arithmetic_stays_symbolic(tmp_path):
    text = """g (float[n,6] x) => (float[] y, int64[] steps)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1}, int64[1] far = {-999},
     int64 first = {0}, int64 two = {2}, int64[2] pads = {1, 0}> {
        shape = Shape(x) rows = Slice(shape, zero, one) twice = Add(rows, rows)
        wanted = Concat<axis=0>(twice, back) halves = Reshape(x, wanted)
        reversed = Slice(halves, back, far, zero, back) padded = Pad(reversed, pads, , zero)
        repeats = Concat<axis=0>(one, rows) y = Tile(padded, repeats)
        n = Squeeze(rows) steps = Range(first, n, two)
    }"""
    inputs = [{"x": floats(n, 6)} for n in (3, 8, 2, 5)]
    check_on_each_input(tmp_path, parse(text), inputs, {"n": rt.Dim("n", max=8)})


@pytest.mark.parametrize(
    "nodes",
    [
        "kept = Greater(x, zero) y = NonZero(kept)",
        "kept = Greater(x, zero) z = Compress(x, kept) w = Mul(z, z) y = Cast<to=7>(w)",
        "whole = Floor(x) a, b, c, d = Unique<sorted=0>(whole) y = Concat<axis=0>(b, c, d)",
        "whole = Cast<to=7>(x) a = ReduceMin<keepdims=0>(whole) y = Range(a, three, three)",
        """kept = Greater(x, zero) whole = Cast<to=7>(kept) count = ReduceSum(whole)
        more = Add(count, three) ones = ConstantOfShape<value=int64[1]{1}>(count)
        three_ones = Expand(three, three_rows) joined = Concat<axis=0>(ones, three_ones)
        y = Reshape(joined, more)""",
        """kept = Greater(x, zero) whole = Cast<to=7>(kept) k = ReduceSum(whole)
        best, y = TopK(x, k)""",
    ],
    ids=["NonZero", "Compress", "Unique", "Range", "Reshape", "TopK"],
)
def test_sizes_that_depend_on_data(tmp_path, nodes):
    constants = "float zero = {0}, int64 three = {3}, int64[1] three_rows = {3}"
    model = parse(f"g (float[n] x) => (int64[] y) <{constants}> {{ {nodes} }}")
    inputs = [{"x": floats(n) * 4} for n in (9, 30, 4, 200)]
    check_on_each_input(tmp_path, model, inputs, {"n": rt.Dim("n")})


@pytest.mark.parametrize("engine", ["interpreter", "c"])
@pytest.mark.parametrize("is_centred", [0, 1])
def test_a_detector(tmp_path, engine, is_centred):
    text = f"""g (float[1,7,h,w] image, float least) => (float[] found, int64[] classes)
    <int64[3] flat = {{1, 7, -1}}, int64[2] parts = {{4, 3}}, int64 limit = {{20}},
     float overlap = {{0.3}}, int64 one = {{1}}, int64 two = {{2}}> {{
        pooled = MaxPool<kernel_shape=[3,3], strides=[2,2]>(image) cells = Reshape(pooled, flat)
        corners, logits = Split<axis=1>(cells, parts) scores = Softmax<axis=1>(logits)
        sized = Abs(corners) boxes = Transpose<perm=[0,2,1]>(sized)
        kept = NonMaxSuppression<center_point_box={is_centred}>(
            boxes, scores, limit, overlap, least
        )
        classes = Gather<axis=1>(kept, one) picks = Gather<axis=1>(kept, two)
        found = Gather<axis=1>(boxes, picks)
    }}"""
    cases = [(20, 24, 0.4), (9, 31, 0.5), (12, 12, 2), (40, 40, 0)]
    inputs = [{"image": floats(1, 7, h, w), "least": np.array(s, "f")} for h, w, s in cases]
    shapes = {"h": rt.Dim("h"), "w": rt.Dim("w")}
    check_on_each_input(tmp_path, parse(text), inputs, shapes, engine)


@pytest.mark.parametrize(("mode", "scale"), [("nearest", 2), ("linear", 1 / 3), ("cubic", 1.5)])
def test_resizing_by_a_scale(tmp_path, mode, scale):
    text = f"""g (float[1,1,2,w] x) => (float[] y) <float[4] scales = {{1, 1, 1, {scale}}}> {{
        y = Resize<mode="{mode}">(x, , scales)
    }}"""
    inputs = [{"x": floats(1, 1, 2, w)} for w in (12, 7, 30)]
    check_on_each_input(tmp_path, parse(text), inputs, {"w": rt.Dim("w")})


def test_a_loaded_model_says_when_a_computed_size_is_negative(tmp_path):
    text = "g (int64[1] shape) => (float[] y) { y = ConstantOfShape(shape) }"
    program = rt.compile(load(write(tmp_path, text)).functions["main"])
    with pytest.raises(rt.RunError, match="a size is not negative, found -2"):
        program.run({"shape": np.array([-2])})


def test_a_loaded_model_takes_a_shape_as_an_input(tmp_path):
    model = parse("g (float[6] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")
    shapes = [(2, 3), (3, 2), (1, 6), (-1, 2), (0, -1)]
    inputs = [{"x": floats(6), "shape": np.array(shape)} for shape in shapes]
    check_on_each_input(tmp_path, model, inputs, {})


@pytest.mark.parametrize(
    ("node", "cases"),
    [
        ("Expand(x, given)", [(3, [1, 5]), (1, [4, 2])]),
        ("CenterCropPad(x, given)", [(3, [3, 1]), (3, [5, 1]), (3, [2, 1])]),
        ("Slice(x, zeros, given)", [(3, [3, -1]), (3, [3, 1])]),
    ],
)
def test_a_found_size_is_checked_even_if_no_shape_has_it(node, cases):
    signature = "(float[n,1] x, int64[2] given) => (float[] y) <int64[2] zeros = {0, 0}>"
    model = parse(f"g {signature} {{ y = {node} }}")
    prepared = backend.prepare(model)
    for n, given in cases:
        feeds = {"x": floats(n, 1), "given": np.array(given)}
        np.testing.assert_array_equal(prepared.run(feeds)[0], peer(model, feeds)["y"], strict=True)
