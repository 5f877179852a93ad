"""C at the ends of float32's range, where it must give what the interpreter does."""

import math

import ml_dtypes
import numpy as np
import pytest

import nodegen_runtime as rt
from c_cases import NARROW, Cases, in_c
from helpers import kinds, new_builder, run
from nodegen_toolkit.c_backend import CBackend, c_source


def both(build, *arrays):
    found, expected = run(build, *arrays, backend="c"), run(build, *arrays, optimize=False)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    return found


@pytest.mark.parametrize("op", ["gelu", "erf", "tanh", "sigmoid", "silu", "softplus", "hardswish"])
def test_functions_saturate_exactly(op):
    x = np.float32([-3e38, -1e9, -1e4, 1e4, 1e9, 3e38])
    found = both(lambda g, x: getattr(g, op)(x), x)
    assert found[1] == {"erf": -1, "tanh": -1}.get(op, 0)


def test_expm1_keeps_the_sign_of_a_zero():
    found = run(lambda g, x: g.expm1(x), np.float32([0, -0.0]), backend="c")
    assert np.signbit(found).tolist() == [False, True]


def attention(g, query, key, value):
    return g.matmul(g.softmax(g.matmul(query, key)), value)


@pytest.mark.parametrize(
    ("scores", "values", "expected"),
    [
        ([0] * 8, [1e38] * 8, 1e38),
        ([0, -85], [1, math.inf], math.inf),
        ([0, -85], [0, 1e38], math.exp(-85) * 1e38),
        ([0, -85], [0, 1e19], math.exp(-85) * 1e19),
        ([0, -110], [0, 1e19], 0),
        ([0, 1] * 50_000, [0.1] * 100_000, 0.1),
    ],
)
def test_attention(scores, values, expected):
    arrays = np.ones((1, 1), np.float32), np.float32([scores]), np.float32([values]).T
    g = new_builder()
    g.save(
        "y", attention(g, *(g.placeholder(f"x{i}", a.dtype, a.shape) for i, a in enumerate(arrays)))
    )
    assert kinds(rt.compile(g.function, "c")) == ["CAttention"]
    assert run(attention, *arrays, backend="c").item() == pytest.approx(expected, 2e-5, 0)


def test_attention_keeps_the_range_of_its_steps():
    cases = Cases()
    g = cases.g

    def attend(query, query_scale, key, key_scale):
        query, key = (cases.feed(np.full((2, 2), each, np.float32)) for each in (query, key))
        values = cases.feed(np.float32([[0.5], [1.5]]))
        return attention(g, g.mul(query, query_scale), g.mul(key, key_scale), values)

    cases.save(attend(1e19, 1e-3, 2e19, 1e-3), attend(1e36, 2, 1e-36, 1e3))
    one, scores = cases.feed(np.float32([[1]])), cases.feed(np.float32([[0, -85]]))
    logarithms = g.neg(g.log(g.softmax(g.matmul(one, scores))))
    cases.save(g.matmul(logarithms, cases.feed(np.float32([[0], [1 / 85]]))))
    program = rt.compile(g.function, "c")
    assert in_c(program).count("CAttention") == 3
    for found in program.run(cases.feeds).values():
        np.testing.assert_allclose(found, 1, 1e-5)


def convolved(image, filter):
    """In float64, with a pad on each side."""
    padded, (_, height, width, _) = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]), image.shape
    taps = [(y, x, filter[:, y, x].T.astype(float)) for y, x in np.ndindex(3, 3)]
    return sum(padded[:, y : y + height, x : x + width] @ weights for y, x, weights in taps)


@pytest.mark.parametrize("compiler", [None, *NARROW])
@pytest.mark.parametrize(("side", "patch"), [(30, 4), (10, 2)])
def test_winograd_keeps_a_large_term_to_the_sums_that_have_it(compiler, side, patch):
    cases, channels = Cases(), 64
    g, image = cases.g, cases.numbers((1, side, side, channels))
    dense, opposed, scaled, one_tap = (cases.numbers((channels, 3, 3, channels)) for _ in range(4))
    opposed[..., 1::2] = -opposed[..., ::2]
    scaled[..., 0] *= 1e-9
    one_tap[:, 0, 0] *= 1e9
    pruned, identity = dense * (cases.random.random(dense.shape) < 0.3), np.zeros_like(dense)
    identity[:, 1, 1] = np.eye(channels)
    filters = [dense, opposed, scaled, one_tap, pruned, identity]
    x = cases.feed(image)
    for filter in filters:
        cases.save(g.convolution(x, g.constant("w", filter), pads=[1] * 4, layout="NHWC"))
    program = rt.compile(g.function, CBackend(compiler=compiler))
    assert f".size = {patch}" in c_source(program)

    every = slice(None)
    for changes in [
        [((0, 5, 6), -1e9)],
        [((0, 3, 4), 3e3), ((0, 8, 0), 1e25)],
        [((0, 7, 7, 3), 1e6), ((0, 2, 1, 9), -1e9)],
        [((0, every, every, 0), 1e9), ((0, 4, 5, 1), 1e7)],
        [((0, slice(5)), 0)],
    ]:
        changed = image.copy()
        for place, value in changes:
            changed[place] = value
        for found, filter in zip(program.run({"in0": changed}).values(), filters, strict=True):
            allowed = 5e-4 * convolved(np.abs(changed), np.abs(filter))
            # A sum of one term has no others to hide the rounding of its neighbours.
            allowed += 1e-4 * (filter is identity) * (allowed > 0)
            assert (np.abs(found - convolved(changed, filter)) <= allowed).all(), changes


def test_subnormal_factors_of_bfloat16_count():
    cases = Cases()
    g, small = cases.g, np.zeros((7, 40), ml_dtypes.bfloat16)
    small[6, 39], large = 2.0**-130, np.full((40, 7), 2.0**120, small.dtype)
    for left, right in [(small, large), (large.T.copy(), small.T.copy())]:
        cases.save(g.matmul(cases.feed(left), cases.feed(right)))
        cases.save(g.matmul(cases.feed(left), g.constant("right", right)))
    filter = g.constant("filter", large.T.reshape(7, 1, 40))
    cases.save(g.convolution(cases.feed(small[None]), filter, layout="NHWC"))
    for found in rt.compile(g.function, "c").run(cases.feeds).values():
        assert found.astype(float).sum() == 7 * 2.0**-10


@pytest.mark.parametrize("group", [1, 2])
def test_an_infinite_weight_over_a_pad(group):
    weights = np.ones((2, 2 // group, 3), np.float32)
    weights[0, 0, 0] = math.inf

    def build(g, x):
        return g.convolution(x, g.constant("w", weights), pads=[1, 1], group=group)

    found = both(build, np.ones((1, 2, 4), np.float32))
    assert np.isnan(found[0, 0, 0]) and found[0, 0, 1] == math.inf


def test_a_bound_bool_that_its_owner_fills_with_other_bytes():
    g = new_builder()
    g.save("y", g.convert_to(g.placeholder("mask", "bool", (40,)), "float32"))
    bindings = rt.Bindings({"mask": np.zeros(40, bool)})
    bindings["mask"].view(np.uint8)[1::2] = 255
    assert rt.compile(g.function, "c").run({}, bindings)["y"].tolist() == [0, 1] * 20
