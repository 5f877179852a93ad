"""Weights, curves, masks and samples that a plain recipe would get wrong."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_ops.onnx import export, load
from nodegen_toolkit.quantization import Report, quantize
from onnx_text import peer
from random_networks import FLOAT_PRODUCTS, saturating_kernels
from single_op import floats

X = floats(64, 16)
FIRST, SECOND, LAST = (floats(16, 16, seed=seed) / np.float32(4) for seed in (1, 2, 3))


class Cases:
    """Many small networks side by side in one function, each with its own input and output."""

    def __init__(self):
        self.g, self.feeds, self.expected = new_builder(), {}, {}

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return self.g.placeholder(name, array.dtype, array.shape)

    def times(self, x, weights):
        return self.g.matmul(x, self.g.constant("w", weights))

    def expect(self, name, value, exact, limit, axes=None):
        """The error over `axes`, or over all, stays below `limit` times the size of `exact`."""
        self.g.save(name, value)
        self.expected[name] = exact, limit, axes

    def quantized(self, **options):
        samples = {name: array[None] for name, array in self.feeds.items()}
        self.report = Report()
        return quantize(self.g.function, samples, report=self.report, **options)


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def dead_channels(c):
    g, pixels = c.g, np.linspace(0, 255, 48, dtype=np.float32).reshape(1, 3, 4, 4)
    filter = g.constant("w", np.float32([[1, 0, 0], [0, 0, 0]]).reshape(2, 3, 1, 1))
    y = g.convolution(c.feed(pixels), filter, g.constant("b", np.float32([0, 0.4])))
    exact = np.stack([pixels[:, 0], np.full((1, 4, 4), 0.4)], 1)
    c.expect("dead filter", y, exact, np.array([0.01, 1e-4]), (0, 2, 3))
    y = g.add(c.times(c.feed(X * 0), FIRST * 1000), g.constant("b", np.full(16, 0.01, np.float32)))
    c.expect("input of zeros", y, np.full(X.shape, 0.01), 1e-4)


def batched_weights(c):
    g, sizes = c.g, np.geomspace(0.01, 1, 4, dtype=np.float32)[:, None, None]
    x, weights = floats(4, 4, 36), floats(4, 4, 2, seed=1) * sizes
    filter = g.constant("w", weights.reshape(16, 2, 1, 1))
    y = g.conv_transpose(c.feed(x.reshape(1, 16, 6, 6)), filter, group=4)
    exact = np.einsum("gcp,gcm->gmp", x, weights).reshape(1, 8, 6, 6)
    c.expect("groups", y, exact, 0.02, (0, 2, 3))
    x, weights = floats(4, 6, 8), floats(4, 8, 4, seed=1) * sizes
    c.expect("batches", c.times(c.feed(x), weights), x @ weights, 0.02, (1, 2))
    y = g.einsum([c.feed(x), g.constant("w", weights[0])], "bik,kj->bij")
    c.expect("einsum", y, x @ weights[0], 0.02)


def steep_curves(c):
    g = c.g
    for name in ("steep", "steep and shared"):
        x = c.feed(X)
        h, j = c.times(x, FIRST), c.times(x, SECOND)
        power, exact = g.add(g.mul(h, h), g.mul(j, j)), (X @ FIRST) ** 2 + (X @ SECOND) ** 2
        y = c.times(g.log(g.add(power, 1e-6)), LAST)
        c.expect(name, y, np.log(exact + 1e-6) @ LAST, 0.07)
    c.expect("its other reader", c.times(power, LAST), exact @ LAST, 0.03)
    h = c.times(c.feed(X), FIRST)
    square, exact = g.mul(h, h), (X @ FIRST) ** 2
    c.expect(
        "divisor", g.div(h, g.sqrt(g.add(square, 1e-2))), X @ FIRST / np.sqrt(exact + 1e-2), 0.03
    )
    c.expect("its reader", c.times(square, LAST), exact @ LAST, 0.03)
    weights = FIRST * np.float32([1] * 8 + [1000] * 8)
    y = c.times(g.slice(c.times(c.feed(X), weights), [0, 0], [64, 8]), LAST[:8])
    c.expect("quiet slice", y, X @ FIRST[:, :8] @ LAST[:8], 0.03)


def masks(c):
    g, positions = c.g, np.arange(64)
    for mask in (-100, -1e4, -math.inf):
        table = np.where(positions[:, None] % 16 < np.arange(16), mask, X[::-1]).astype("f")
        rows = g.gather(g.constant("table", table), c.feed(positions), name=f"rows{-mask:.0f}")
        y = g.softmax(g.add(c.times(c.feed(X), FIRST), rows))
        c.expect(f"table with {mask}", y, softmax(X @ FIRST + table), 0.015)
        scores = g.add(c.times(c.feed(X), FIRST), g.constant("b", table[7]))
        exact = 1 / (1 + np.exp(np.minimum(-(X @ FIRST + table[7]), 80))) @ LAST
        c.expect(f"bias with {mask}", c.times(g.sigmoid(scores), LAST), exact, 0.015)
    bias = np.float32([0.3, -math.inf] * 8)
    y = c.times(g.relu(g.add(c.times(c.feed(X), FIRST), g.constant("b", bias))), LAST)
    c.expect("infinite bias", y, np.maximum(X @ FIRST + bias, 0) @ LAST, 0.015)


def extreme_numbers(c):
    x, weights = X.astype(np.float16), (FIRST * 4e-4).astype(np.float16)
    c.expect("float16", c.times(c.feed(x), weights), x.astype(float) @ weights, 0.012)
    x, weights = x / 1000, np.clip(FIRST * 2e5, -65504, 65504).astype(np.float16)
    y = c.g.matmul(c.feed(x), c.g.constant("huge", weights))
    c.expect("huge float16", y, x.astype(float) @ weights, 0.002)
    tiny = c.g.constant("tiny", FIRST * 1e-25)
    c.expect("tiny", c.g.matmul(c.feed(X * 1e25), tiny), X @ FIRST, 1e-5)


def even_signs(c):
    g, x = c.g, np.ones((16, 16), np.float32)
    c.expect("ones", c.times(c.times(c.feed(x), x), np.eye(16, dtype="f")), x * 16, 0.01)
    c.expect("splat", g.matmul(c.feed(x), g.splat([16, 16], 1, "float32")), x * 16, 0.01)
    keys = c.feed(x)
    c.expect("shared keys", g.mul(*(g.matmul(c.feed(x), keys) for _ in "ab")), x * 256, 0.01)
    filter = g.constant("w", np.ones((4, 4, 2, 2), np.float32))
    y = g.convolution(g.convolution(c.feed(x.reshape(1, 4, 8, 8)), filter), filter)
    c.expect("filters", y, np.full((1, 4, 6, 6), 256), 0.01)
    pooled = g.avg_pool(g.convolution(c.feed(x.reshape(1, 4, 8, 8)), filter), [2, 2])
    c.expect("pool", g.convolution(pooled, filter), np.full((1, 4, 5, 5), 256), 0.01)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    c = Cases()
    for add in (dead_channels, batched_weights, steep_curves, masks, extreme_numbers, even_signs):
        add(c)
    c.function, c.path = c.quantized(), tmp_path_factory.mktemp("hard") / "quantized.onnx"
    export(c.function, c.path)
    return c


def in_onnxruntime(path, feeds):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def check(c, found):
    for name, (exact, limit, axes) in c.expected.items():
        error, size = (
            np.sqrt(np.square(a, dtype=float).sum(axes)) for a in (found[name] - exact, exact)
        )
        assert (error < limit * size).all(), f"{name}: {error / size}"


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_each_is_close(cases, backend):
    check(cases, rt.compile(cases.function, backend).run(cases.feeds))


def test_each_is_close_in_onnxruntime_with_its_defaults(cases):
    check(cases, in_onnxruntime(cases.path, cases.feeds))


def test_no_kernel_of_onnxruntime_can_saturate_without_vnni(cases):
    assert saturating_kernels(cases.path) == []


def test_weights_that_fill_their_levels_could_saturate(tmp_path):
    g = new_builder()
    x = g.fake_quantize(g.placeholder("x", "float32", (1, 2)), 1, g.scalar(0, "int8"))
    weights = g.dequantize(g.constant("w", np.int8([[65], [64]])), g.scalar(1, "float32"), 0)
    g.save("y", g.matmul(x, weights))
    export(g.function, tmp_path / "m.onnx")
    assert saturating_kernels(tmp_path / "m.onnx") == ["MatMulIntegerToFloat"]


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_integer_products_export_with_bytes_of_one_type(tmp_path, left, right):
    c, a, b = Cases(), np.full((4, 16), np.iinfo(left).max), np.full((16, 2), np.iinfo(right).max)
    g, lhs, rhs = c.g, c.feed(a.astype(left)), c.feed(b.astype(right))
    image, filter = g.reshape(lhs, [4, 16, 1]), g.reshape(rhs, [2, 16, 1])
    for zeros in ([2, 2], [2, 3]):
        exact, own = (a - 1) @ (b - zeros), g.constant("zeros", right(zeros))
        y = g.matmul_integer(lhs, rhs, g.splat([4], 1, left), own)
        c.expect(f"product {zeros}", y, exact, 1e-9)
        y = g.convolution_integer(image, filter, g.scalar(1, left), own)
        c.expect(f"convolution {zeros}", y, exact[..., None], 1e-9)
    export(g.function, tmp_path / "m.onnx")
    check(c, in_onnxruntime(tmp_path / "m.onnx", c.feeds))
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "m.onnx")).graph
    types = {
        each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info)
    }
    products = [node.input[:2] for node in graph.node if node.op_type.endswith("Integer")]
    assert len(products) == 5 and all(types[first] == types[second] for first, second in products)


def test_the_report_says_what_stays_in_floats(cases):
    assert sorted(cases.report.floats.values()) == [
        "'tiny' is too small for a scale",
        *["its bias is not finite"] * 2,
        *["its table has masks"] * 3,
        "on the samples its input is all zeros, and its bias is too small for its weights",
        "rounding 'huge' could overflow float16",
    ]
    assert "rows100 stays in floats: its table has masks" in str(cases.report)


def test_batched_weights_come_back_from_a_file_as_integer_products(tmp_path):
    batched_weights(c := Cases())
    export(c.quantized(), tmp_path / "m.onnx")
    program = rt.compile(load(tmp_path / "m.onnx").functions["main"])
    assert kinds(program).count("MatMulInteger") == 3 and FLOAT_PRODUCTS.isdisjoint(kinds(program))
    check(c, program.run(c.feeds))


def test_scales_along_any_axis_of_a_product_export(tmp_path):
    c, levels = Cases(), np.int8(floats(4, 4) * 15)
    g, zero, x = c.g, c.g.scalar(0, "int8"), X[:4, :4].round()
    for shape in ((4,), (4, 1)):
        scale = np.float32([1, 2, 3, 4]).reshape(shape)
        for flips in (False, True):
            for side in (1, -1):
                real = g.dequantize(g.constant("w", levels), g.constant("s", scale), zero)
                other = g.fake_quantize(c.feed(x), 1, g.scalar(128, "uint8"))
                y = g.matmul(*[other, real][::side], *[False, flips][::side])
                exact = np.matmul(*[x, (levels * scale).T if flips else levels * scale][::side])
                c.expect(f"{shape} {flips} {side}", y, exact, 0.01)
    export(g.function, tmp_path / "m.onnx")
    check(c, in_onnxruntime(tmp_path / "m.onnx", c.feeds))


def test_a_gentle_curve_is_a_table_and_a_steep_one_is_not():
    for curve, count in (("tanh", 1), ("log", 0)):
        c = Cases()
        h = c.g.abs(c.times(c.feed(X), FIRST))
        c.g.save("y", c.times(getattr(c.g, curve)(h), LAST))
        found = kinds(rt.compile(c.quantized()))
        assert (found.count("Lookup"), found.count("MatMulInteger")) == (count, 2)


def test_a_large_bias_does_not_take_the_levels_of_weights_with_one_scale():
    c, bias = Cases(), np.float32([0, -1e9] * 8)
    y = c.g.softmax(c.g.add(c.times(c.feed(X), FIRST), c.g.constant("b", bias)))
    c.expect("y", y, softmax(X @ FIRST + bias), 0.015)
    check(c, rt.compile(c.quantized(per_channel=False)).run(c.feeds))


def test_a_product_that_is_kept_in_floats_stays_so_in_onnxruntime(tmp_path):
    c, filters = Cases(), [each.reshape(16, 16, 1) for each in (FIRST, SECOND, LAST, FIRST.T)]
    g, first, second, last, other = c.g, *(c.g.constant("w", each) for each in filters)
    h = g.convolution(c.feed(X.reshape(4, 16, 16)), first)
    g.save("y", g.convolution(g.convolution(h, second, name="kept"), last))
    g.save("z", g.convolution(h, other))
    export(quantized := c.quantized(keep_float="kept"), tmp_path / "m.onnx")
    found, ours = in_onnxruntime(tmp_path / "m.onnx", c.feeds), rt.compile(quantized).run(c.feeds)
    assert np.linalg.norm(found["y"] - ours["y"]) < 1e-3 * np.linalg.norm(ours["y"])


def test_a_state_that_is_zero_on_the_samples_still_counts():
    c = Cases()
    c.g.save("y", c.times(c.feed(X * 0), FIRST))
    found = rt.compile(c.quantized()).run({"x0": np.tanh(X)})["y"]
    np.testing.assert_allclose(found, np.tanh(X) @ FIRST, atol=0.03)


def stored_bytes(path):
    return sum(len(each.raw_data) for each in onnx.load(path).graph.initializer)


@pytest.mark.parametrize("options", [{}, {"weights_only": 4}], ids=str)
def test_an_lstm_stores_its_weights_once(tmp_path, options):
    weights = [floats(1, 512, 128, seed=seed) / np.float32(16) for seed in (1, 2)]
    x = floats(32, 1, 128)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=128)],
        "lstm",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (32, 1, 1, 128))],
        list(map(onnx.numpy_helper.from_array, weights, "wr")),
    )
    source, target = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    opsets = [onnx.helper.make_opsetid("", 20)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), source)
    export(quantize(load(source).functions["main"], {"x": x[None]}, **options), target)
    assert stored_bytes(target) < 0.27 * stored_bytes(source)
    program = rt.compile(load(target).functions["main"])
    assert sum(each.nbytes for each in program.ir.constants) < 0.5 * stored_bytes(source)
    exact, found = (in_onnxruntime(path, {"x": x})["y"] for path in (source, target))
    assert np.linalg.norm(found - exact) < (0.15 if options else 0.03) * np.linalg.norm(exact)


@pytest.mark.parametrize("options", [{}, {"weights_only": 8}, {"weights_only": 4}], ids=str)
def test_equalized_and_tied_weights_are_stored_once(tmp_path, options):
    c, sizes = Cases(), np.float32([100] + [1] * 127)
    g, table, ids = c.g, floats(256, 128, seed=1), np.arange(8)
    limit = 0.15 if options.get("weights_only") == 4 else 0.02
    shared = g.constant("shared", table if options else table / sizes)
    for seed in range(2):
        x = floats(8, 128, seed=seed) * (1 if options else sizes)
        y = g.matmul(c.feed(x), shared, transpose_rhs=True)
        c.expect(f"equalized {seed}", y, x @ shared.node.payload.T, limit)
    tied = g.constant("tied", table[::-1])
    y = g.matmul(g.gather(tied, c.feed(ids)), tied, transpose_rhs=True)
    c.expect("tied", y, table[::-1][ids] @ table[::-1].T, limit)
    export(c.quantized(**options), tmp_path / "m.onnx")
    # A block of 32 weights of 4 bits has a scale of 32 bits.
    bits = 5 if options.get("weights_only") == 4 else 8
    assert stored_bytes(tmp_path / "m.onnx") < 2.4 * table.size * bits / 8
    for run in (in_onnxruntime, peer):
        check(c, run(tmp_path / "m.onnx", c.feeds))


@pytest.mark.parametrize("padding", ["made", math.nan, -math.inf])
def test_padded_rows_may_hold_anything_that_is_dropped(padding):
    c, is_live = Cases(), np.arange(64)[:, None] < 40
    if padding == "made":
        x = c.g.div(c.feed(X * is_live), c.feed(is_live.astype("f")))
    else:
        x = c.feed(np.where(is_live, X, padding).astype("f"))
    y = c.g.where(c.feed(is_live), c.times(c.g.relu(c.times(x, FIRST)), LAST), 0)
    c.expect("y", y, np.maximum(X @ FIRST, 0) @ LAST * is_live, 0.02)
    program = rt.compile(c.quantized())
    assert kinds(program).count("MatMulInteger") == 2 and 0 < c.report.outputs["y"] < 0.02
    check(c, program.run(c.feeds))


def test_a_nan_that_is_looked_for_is_not_rounded_away():
    c, is_live = Cases(), np.arange(64)[:, None] < 40
    h = c.times(c.feed(np.where(is_live, X, math.nan).astype("f")), FIRST)
    c.expect("y", c.g.where(c.g.isnan(h), 5, h), np.where(is_live, X @ FIRST, 5), 0.01)
    check(c, rt.compile(c.quantized()).run(c.feeds))
    assert "NaNs or infinities that matter" in c.report.floats["matmul"]


@pytest.mark.parametrize("counts", [(0, 64), (64, 0), (0, 0)])
def test_samples_in_which_nothing_is_kept(counts):
    g = new_builder()
    x, keep = g.placeholder("x", "float32", X.shape), g.placeholder("keep", "bool", [64])
    kept = g.compress(x, keep, rt.Dim("kept"))
    g.save("y", g.fully_connected(kept, g.constant("w", FIRST), g.constant("b", X[0])))
    samples = {"x": np.stack([X, X]), "keep": np.arange(64) < np.array(counts)[:, None]}
    program = rt.compile(quantize(g.function, samples, report=(report := Report())))
    assert kinds(program).count("MatMulInteger") == any(counts) != bool(report.floats)
    found = program.run({"x": X, "keep": np.arange(64) < 9})["y"]
    np.testing.assert_allclose(found, X[:9] @ FIRST + X[0], atol=0.05)


def test_the_report_of_an_output_whose_size_is_found_counts_the_errors_before_that():
    c = Cases()
    c.g.save("y", c.g.compress(c.times(c.feed(X), FIRST), c.feed(X[:, 0] > 0), rt.Dim("kept")))
    found, exact = rt.compile(c.quantized()).run(c.feeds)["y"], X[X[:, 0] > 0] @ FIRST
    error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
    assert c.report.outputs["y"] == pytest.approx(error, 1e-3) and error > 0.001
