"""Gradients through Quantize and Dequantize, against the estimator written out by hand."""

import ml_dtypes
import numpy as np
import pytest

from helpers import run

X = np.float32([[-9, -0.4, 0.3], [1.2, 2.9, 3.4]])
WEIGHTS = np.float32([[1, 2, 3], [4, 5, 6]])
INSIDE = np.float32([[0, 1, 1], [1, 1, 0]])
"""With a scale of 0.5 and a zero point of 1, int4 reaches from -4.5 to 3."""


def plain(g, x, scale, zero):
    return g.dequantize(g.quantize(x, scale, zero), scale, zero)


def fake(g, x, scale, zero):
    return g.fake_quantize(x, scale, zero)


def moved(g, x, scale, zero):
    levels = g.transpose(g.reshape(g.quantize(x, scale, zero), [1, 2, 3]), [2, 1, 0])
    parts = g.concat([g.slice(levels, [0, 0, 0], [1, 2, 1]), g.slice(levels, [1, 0, 0], [3, 2, 1])])
    return g.transpose(g.dequantize(g.reshape(parts, [3, 2]), scale, zero), [1, 0])


def inserted(g, x, scale, zero):
    rows = [g.quantize(g.slice(x, [row, 0], [row + 1, 3]), scale, zero) for row in (0, 1)]
    levels = g.insert_tensor(g.broadcast(rows[0], [2, 3]), rows[1], [1, 0])
    return g.dequantize(levels, scale, zero)


def in_blocks(g, x, scale, zero):
    parameters = g.broadcast(scale, [2, 2]), g.broadcast(zero, [2, 2]), 2
    return g.dequantize_blocks(g.quantize_blocks(x, *parameters), *parameters)


def by_hand(g, x, scale, zero):
    return g.mul(g.sub(g.convert_to(g.quantize(x, scale, zero), x.dtype), 1), scale)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("rounded", [plain, fake, moved, inserted, in_blocks, by_hand])
def test_the_gradient_is_that_of_no_rounding_within_the_range(rounded, dtype):
    def build(g, x, scale, zero):
        weighted = g.mul(rounded(g, x, scale, zero), g.constant("weights", WEIGHTS.astype(dtype)))
        return g.gradients(g.sum(weighted, [0, 1]), [x, scale])

    x = X.astype(dtype)
    of_x, of_scale = run(build, x, dtype(0.5), np.array(1, ml_dtypes.int4))
    steps = np.clip(np.rint(x / 0.5), -9, 6)
    np.testing.assert_array_equal(of_x, (WEIGHTS * INSIDE).astype(dtype), strict=True)
    expected = (WEIGHTS * (steps - INSIDE * x / 0.5)).sum()
    np.testing.assert_allclose(of_scale, expected, 1e-5 if dtype is np.float32 else 1e-2)


def test_a_pool_of_levels_passes_it_to_the_largest():
    def build(g, x):
        levels = g.max_pool(g.quantize(x, 0.5, 0), [2], [2]).result
        return g.gradients(g.sum(g.dequantize(levels, 0.5, 0), [0, 1, 2]), [x])[0]

    assert run(build, np.float32([[[1, 3, 2, -1]]])).tolist() == [[[0, 1, 1, 0]]]


def test_other_integers_pass_none():
    def build(g, x):
        whole = g.convert_to(g.add(g.quantize(x, 0.5, 0), 1), "float32")
        return g.gradients(g.sum(g.mul(whole, x), [0]), [x])[0]

    assert run(build, np.float32([1, 2])).tolist() == [3, 5]
