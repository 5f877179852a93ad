"""What an export makes of infinities, NaN, empty tensors and the ends of a type, in onnxruntime."""

import math

import numpy as np
import onnxruntime
import pytest

import nodegen_runtime as rt
from exported_graphs import exported, opened
from helpers import new_builder
from nodegen_ops.onnx import load
from onnx_text import write

INF, NAN = math.inf, math.nan


def function_of(build, array, shape=None):
    g = new_builder()
    g.save("y", build(g, g.placeholder("x", array.dtype, shape or array.shape)))
    return g.function


def in_onnxruntime(build, array, shape=None):
    return opened(exported(function_of(build, array, shape)))({"x": array})["y"]


def overhanging(g, x):
    return g.max_pool(x, [2], [2], ceil_mode=True)


@pytest.mark.parametrize(
    "build, given, expected",
    [
        (lambda g, x: g.adaptive_avg_pool(x, [2]), [-INF, 1, 2, 4], [-INF, 3]),
        (lambda g, x: g.adaptive_avg_pool(x, [2]), [-INF, 2, 4], [-INF, 3]),
        (lambda g, x: g.avg_pool(x, [2], [2], ceil_mode=True), [1, 3, INF], [2, INF]),
        (
            lambda g, x: g.local_response_norm(x, 1, 3, 1, 2, axis=2),
            [1, 2, 0, INF],
            [1 / 7, 2 / 7, 0, NAN],
        ),
        (lambda g, x: overhanging(g, x).result, [1, NAN, NAN, 1, -INF], [NAN, NAN, -INF]),
        (lambda g, x: overhanging(g, x).argmax, [1, NAN, NAN, 1, -INF], [1, 2, 4]),
        (lambda g, x: g.amax(x, [2], True), [1, NAN, 2], [NAN]),
        (lambda g, x: g.amin(x, [2], True), [1, INF, -INF], [-INF]),
        (lambda g, x: g.argmin(x, 2, True), [1, NAN, -INF, NAN], [1]),
        (lambda g, x: g.argmax(x, 2, True), [1, INF, -INF], [1]),
        (lambda g, x: g.cumprod(x, 2), [0, 1e30, 1e30, 1e30], [0, 0, 0, 0]),
    ],
)
def test_infinities_and_nan_stay_where_they_belong(build, given, expected):
    np.testing.assert_allclose(in_onnxruntime(build, np.float32([[given]])), [[expected]], 1e-6)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("scale", [1, -1])
def test_an_inverted_box_has_no_samples(mode, scale):
    def build(g, boxes):
        image, indices = g.splat([1, 1, 4, 4], 2), g.splat([4], 0, "int64")
        return g.roi_align(image, boxes, indices, 1, 1, mode, spatial_scale=scale)

    boxes = scale * np.float32([[0, 0, 4, 4], [3, 0, 0, 4], [0, 3, 4, 0], [4, 4, 0, 0]])
    assert in_onnxruntime(build, boxes).ravel().tolist() == [2, 0, 0, 0]


def test_a_nan_among_the_updates_of_a_row_wins():
    def build(g, x):
        return g.index_reduce(g.splat([2], 0), g.constant("rows", np.int64([0, 0, 1])), x, "amax")

    np.testing.assert_equal(in_onnxruntime(build, np.float32([NAN, 1, 2])), [NAN, 2])


@pytest.mark.parametrize("shape", [(0,), (rt.Dim("n"),)], ids=["fixed", "varying"])
def test_reductions_of_nothing(shape):
    def build(g, x):
        return g.concat([each(x, [0], True) for each in (g.sum, g.mean, g.prod, g.amax, g.amin)])

    np.testing.assert_equal(in_onnxruntime(build, np.float32([]), shape), [0, NAN, 1, -INF, INF])


def test_slices_without_elements_are_all_equal():
    found = in_onnxruntime(lambda g, x: g.unique(x, "count").counts, np.zeros((3, 0), "f"))
    assert found.tolist() == [3]


def test_sums_and_products_of_integers_are_exact():
    x = np.int64([2**30 + 1, 2**30 + 3])
    assert in_onnxruntime(lambda g, x: g.prod(x, [0]), x) == (2**30 + 1) * (2**30 + 3)
    assert in_onnxruntime(lambda g, x: g.sum(x, [0]), np.int64([2**60, 1])) == 2**60 + 1
    assert in_onnxruntime(lambda g, x: g.einsum([x], "i->"), np.int32([2**30] * 2)) == -(2**31)


def test_a_negative_length_is_an_error():
    def build(g, x):
        return g.sparse_lengths_sum(g.splat([3], 1), g.constant("rows", np.int64([0, 1])), x)

    assert in_onnxruntime(build, np.int64([2, 0])).tolist() == [2, 0]
    with pytest.raises(Exception, match="an index is out of range"):
        in_onnxruntime(build, np.int64([2, -1]))


@pytest.mark.parametrize("cumulative, expected", [(True, 20_000 * 20_001 / 2), (False, 20_000)])
def test_threads_lose_no_update_of_a_row(cumulative, expected):
    def build(g, x):
        rows = g.splat([len(updates), 1], 0, "int64")
        return g.scatter_data(g.splat([1, 16], 0, "float64"), rows, x, cumulative)

    updates = np.arange(1.0, 20_001)[:, None].repeat(16, 1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(
        exported(function_of(build, updates)).SerializeToString(), options
    )
    assert all((session.run(None, {"x": updates})[0] == expected).all() for _ in range(5))


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
def test_a_float_saturates_when_it_becomes_an_integer(source):
    powers = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    with np.errstate(over="ignore"):
        x = np.array([NAN, INF, -INF, -0.9, 2.7, -2.7, *powers], source)
    x = np.concatenate([x, np.nextafter(x, x.dtype.type(0))])
    g, dtypes = new_builder(), [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
    given = g.placeholder("x", source, x.shape)
    for dtype in dtypes:
        g.save(dtype, g.convert_to(given, dtype))
    for dtype, found in opened(exported(g.function))({"x": x}).items():
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        expected = [
            0 if math.isnan(each) else int(min(max(each, low), high)) for each in x.tolist()
        ]
        assert (found.dtype, found.tolist()) == (dtype, expected)


def test_a_model_stops_growing_when_it_is_imported_and_exported_in_turn(tmp_path):
    g, n = new_builder(), rt.Dim("n", 64, min=1)
    for dtype in ("float16", "float32", "float64"):
        x = g.placeholder(dtype, dtype, (n,))
        for to in ("int4", "uint8", "int32", "uint64"):
            g.save(f"{dtype} {to}", g.convert_to(x, to))
        g.save(f"{dtype} largest", g.amax(x, [0]))
        g.save(f"{dtype} place", g.argmin(x, 0))
    model, counts = exported(g.function), []
    for _ in range(3):
        model = exported(load(write(tmp_path, model), {"n": n}).functions["main"])
        counts.append(len(model.graph.node))
    assert counts == counts[:1] * 3
