"""`element` formulas on both backends, against plain loops and finite differences."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen.testing import check
from nodegen_toolkit.c_backend import CBackend
from op_checks import check_gradients, normal


def by_rows(function, array):
    return np.apply_along_axis(lambda row: np.array(function(list(row))), -1, array)


def moving_max(input, width):
    return by_rows(lambda x: [max(x[i : i + width]) for i in range(len(x) - width + 1)], input)


def correlate(input, weights):
    return by_rows(lambda x: np.correlate(np.float64(x), weights), input)


def distances(left, right):
    return [[math.dist(a, b) for b in right.tolist()] for a in left.tolist()]


def bilinear(input, height, width):
    for axis, size in ((-1, width), (-2, height)):
        old = input.shape[axis]
        places = (np.arange(size) + 0.5) * old / size - 0.5
        input = np.apply_along_axis(
            lambda x, at: np.interp(at, range(len(x)), x), axis, input, places
        )
    return input


def lookup(table, indices):
    return [[table[index] for index in row] for row in indices]


def bags(table, indices, offsets):
    return [table[indices[offsets[b] : offsets[b + 1]]].sum(0) for b in range(len(offsets) - 1)]


def shifted(input, by):
    return by_rows(lambda x: [x[-1]] * by + x[:-by], input)


def running_product(input):
    return by_rows(lambda x: [math.prod(x[: i + 1]) for i in range(len(x))], input)


def shares(input):
    return by_rows(lambda x: np.exp(x) / sum(np.exp(x)), input)


def taps(input, offsets, factors):
    pairs = zip(offsets, factors, strict=True)
    return sum(factor * np.roll(input, -offset, -1) for offset, factor in pairs if offset != 2)


def framed(input, margin):
    return np.pad(input, margin)


def pool_mean(input):
    boxes = (
        np.s_[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2] for i, j in np.ndindex(input.shape)
    )
    return np.reshape([input[box].mean() for box in boxes], input.shape)


def window_max(input, window):
    return sliding_window_view(input, window).max(tuple(range(input.ndim, 2 * input.ndim)))


def slide(input, weights):
    return np.tensordot(sliding_window_view(input, weights.shape), weights, weights.ndim)


def dots(left, right):
    return (left * right).sum(-1)


def rank(input):
    return [sorted(input).index(x) for x in input]


def stairs(input, edges, heights):
    return [[heights[int(sum(edge <= x for edge in edges))] for x in row] for row in input]


def integers(high, *shape):
    return np.random.default_rng(shape).integers(0, high, shape)


SMALL = [
    (moving_max, [normal(2, 7)], {"width": 3}),
    (correlate, [normal(2, 9), normal(3)], {}),
    (distances, [normal(3, 4), normal(5, 4)], {}),
    (bilinear, [normal(2, 3, 4)], {"height": 7, "width": 3}),
    (lookup, [normal(4, 3), integers(4, 2, 5)], {}),
    (bags, [normal(4, 3), integers(4, 7), np.int64([0, 3, 3, 7])], {}),
    (shifted, [normal(2, 5)], {"by": 2}),
    (running_product, [normal(2, 5) * [1, 1, 0, 1, 1]], {}),
    (shares, [normal(3, 4)], {}),
    (taps, [normal(2, 6)], {"offsets": [-7, 2, 1], "factors": [0.5, 9, -2]}),
    (framed, [normal(2, 3)], {"margin": 2}),
    (pool_mean, [normal(3, 4)], {}),
    (window_max, [normal(3, 4, 3)], {"window": [2, 3, 1]}),
    (slide, [normal(4, 5), normal(2, 3)], {}),
    (dots, [normal(2, 1, 3), normal(4, 3)], {}),
]
# Several blocks and threads, with sizes that fill no whole vector, block or tile of rows.
LARGE = [
    (moving_max, [normal(3, 9001)], {"width": 20}),
    (correlate, [normal(1, 70_001), normal(9)], {}),
    (correlate, [normal(5, 3001), normal(1100)], {}),
    (distances, [normal(132, 37), normal(211, 37)], {}),
    (distances, [normal(131, 3), normal(203, 3)], {}),
    (bilinear, [normal(3, 57, 61)], {"height": 130, "width": 101}),
    (bilinear, [normal(2, 301, 203)], {"height": 45, "width": 67}),
    (lookup, [normal(50, 131), integers(50, 30, 41)], {}),
    (bags, [normal(50, 67), integers(50, 3000), np.sort(integers(3000, 200))], {}),
    (shares, [normal(301, 203)], {}),
    (pool_mean, [normal(101, 131)], {}),
    (rank, [np.float64(integers(90, 301))], {}),
    # GCC 12 reads at -1 where an index is a comparison, unless that is hidden from it.
    (stairs, [normal(2, 1), np.float64([0]), np.float64([3, 4])], {}),
    (stairs, [normal(67, 1), np.float64([0]), np.float64([3, 4])], {}),
]


def first_result(g, reference, inputs, members):
    built = getattr(g, reference.__name__)(*inputs, **members)
    return built if isinstance(built, rt.Value) else built[0]


def as_float32(array):
    return np.float32(array) if array.dtype.kind == "f" else array


@pytest.mark.parametrize("backend", ["interpreter", CBackend(threads=3)], ids=["numpy", "c"])
def test_values(pack, backend):
    g, feeds, cases = new_builder(pack.GraphBuilder), {}, SMALL + LARGE
    for number, (reference, arrays, members) in enumerate(cases):
        own = {f"in{number}.{place}": as_float32(array) for place, array in enumerate(arrays)}
        inputs = [g.placeholder(name, array.dtype, array.shape) for name, array in own.items()]
        g.save(f"out{number}", first_result(g, reference, inputs, members))
        feeds |= own
    program = rt.compile(g.function, backend)
    outputs = program.run(feeds)
    for number, (reference, arrays, members) in enumerate(cases):
        expected = reference(*arrays, **members)
        np.testing.assert_allclose(outputs[f"out{number}"], expected, 1e-5, 3e-5, err_msg=number)
    assert (" numpy " in program.profile(feeds).table()) == (backend == "interpreter")


@pytest.mark.parametrize(("reference", "arrays", "members"), SMALL)
def test_gradients_match_finite_differences(pack, reference, arrays, members):
    def build(g, *inputs):
        return first_result(g, reference, inputs, members)

    check_gradients(build, *arrays, builder=pack.GraphBuilder)


def test_gradients_are_the_same_in_c(pack):
    cases = SMALL + LARGE[1:-3:2]

    def build(g, *inputs):
        pending, found = list(inputs), []
        for reference, arrays, members in cases:
            own = [pending.pop(0) for _ in arrays]
            result = first_result(g, reference, own, members)
            loss = g.sum(
                g.mul(result, g.constant("weights", normal(*result.shape))), range(result.ndim)
            )
            found += g.gradients(loss, [value for value in own if value.dtype.kind == "f"])
        return found

    arrays = [array for _, each, _ in cases for array in each]
    in_c = run(build, *arrays, builder=pack.GraphBuilder, backend=CBackend(threads=3))
    for found, expected in zip(in_c, run(build, *arrays, builder=pack.GraphBuilder), strict=True):
        np.testing.assert_allclose(found, expected, 1e-9, 1e-9)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_an_inout_operand_is_read_before_it_is_written(pack, backend):
    start, lhs, rhs = normal(3, 37), normal(3, 5), normal(5, 37)

    def build(g, start, lhs, rhs):
        return [g.add_product(start, lhs, rhs), g.add_mirror(start), g.joined([lhs, start, lhs])]

    found = run(build, start, lhs, rhs, builder=pack.GraphBuilder, backend=backend)
    np.testing.assert_allclose(found[0], start + lhs @ rhs)
    np.testing.assert_allclose(found[1], start + start[:, ::-1])
    np.testing.assert_array_equal(found[2], np.hstack([lhs, start, lhs]))


def test_an_export_has_what_was_added_to_an_inout_operand(pack, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    g, x = new_builder(pack.GraphBuilder), np.float32(normal(2, 5))
    g.save("y", g.add_mirror(g.placeholder("x", x.dtype, x.shape)))
    pack.onnx.export(g.function, tmp_path / "model.onnx")
    (found,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(found, x + x[:, ::-1])


def test_equal_elements_share_the_gradient_of_a_maximum(pack):
    def build(g, x):
        return g.gradients(g.sum(g.moving_max(x, 3), [0]), [x])[0]

    assert run(build, [5.0, 1, 5, 0], builder=pack.GraphBuilder).tolist() == [0.5, 0, 1.5, 0]


@pytest.mark.parametrize("backend", ["interpreter", "c"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_least_of_some_sums_equals_one_of_them(pack, backend, dtype):
    """The place and the gradient both rest on that, however each loop is cut up."""
    points, centers = normal(37, 203).astype(dtype), normal(71, 203).astype(dtype) + 1

    def build(g, points, centers):
        least, place = g.nearest(points, centers)
        return [place, *g.gradients(g.sum(least, [0]), [points, centers])]

    found = run(build, points, centers, builder=pack.GraphBuilder, backend=backend)
    places = np.argmin(distances(points, centers), 1)
    gaps = 2 * (points - centers[places])
    assert found[0].tolist() == places.tolist()
    np.testing.assert_allclose(found[1], gaps, atol=1e-5)
    np.testing.assert_allclose(found[2], -np.eye(71)[places].T @ gaps, atol=1e-4)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_a_long_sum_does_not_drift(pack, backend):
    ones, tenths = np.ones(1_000_000, np.float32), np.full(1_000_000, 0.1, np.float32)
    options = {"builder": pack.GraphBuilder, "backend": backend}
    found = run(lambda g, x, w: g.correlate(x, w), ones, tenths, **options)
    np.testing.assert_allclose(found, [100_000], 1e-6)


@pytest.mark.parametrize("name", ["MovingMax", "Correlate", "Bags", "Framed", "Rank"])
def test_nodegen_test_needs_only_the_entry(pack, name):
    assert check("element_ops", name, draws=2, strict=True) == []
