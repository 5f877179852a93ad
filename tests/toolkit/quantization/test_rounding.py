"""The rounding of one matrix, against least squares in a plain loop."""

import numpy as np
import pytest

from nodegen_toolkit.quantization import rounding
from nodegen_toolkit.quantization.rounding import Matrices, rounded
from single_op import floats

INT8 = np.dtype(np.int8)


def related_rows(count, depth, seed=0):
    """Inputs that mostly follow a few common causes."""
    causes = floats(count, 6, seed=seed) @ floats(6, depth, seed=9)
    return (causes + floats(count, depth, seed=seed + 1) * np.float32(0.3))[None]


def levels_of(weights, rows, misses=None, in_pairs=False):
    matrices = Matrices(weights, np.ones_like(weights), np.zeros_like(weights))
    return rounded(matrices, INT8, in_pairs, rows, misses)


def test_it_is_what_solving_again_after_each_row_gives(monkeypatch):
    monkeypatch.setattr(rounding, "_BLOCK", 5)
    monkeypatch.setattr(rounding, "_LEAST_DAMPING", 0)
    monkeypatch.setattr(rounding, "_DAMPING", 0)
    rows, weights, misses = related_rows(200, 12), floats(1, 12, 7) * 9, floats(1, 200, 7, seed=3)
    x, expected = rows[0].astype(float), np.zeros((12, 7))
    left, wanted = list(np.argsort((x**2).sum(0))), x @ weights[0] + misses[0]
    while left:
        best = np.linalg.lstsq(x[:, left], wanted)[0][-1]
        row = left.pop()
        expected[row] = np.rint(best)
        wanted -= np.outer(x[:, row], expected[row])
    np.testing.assert_array_equal(levels_of(weights, rows, misses)[0], expected)


@pytest.mark.parametrize("most_depth", [1000, 64])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_products_with_other_rows_keep_far_closer_than_by_nearest(monkeypatch, most_depth, size):
    monkeypatch.setattr(rounding, "_MOST_DEPTH", most_depth)
    weights, others = floats(1, 150, 20) * 9, related_rows(100, 150, seed=5)
    levels = levels_of(weights, related_rows(1000, 150) * np.float32(size))
    ours, nearest = (
        np.linalg.norm(others @ (each - weights)) for each in (levels, weights.round())
    )
    assert ours < 0.5 * nearest


def test_levels_and_pairs_stay_in_range_whatever_is_asked():
    weights, rows = np.full((2, 9, 3), 63.7, np.float32), np.tile(related_rows(50, 9), (2, 1, 1))
    for in_pairs in (False, True):
        levels = levels_of(weights, rows, rows @ weights * 3, in_pairs)
        assert levels.max() == 127 and levels.min() >= -128
        assert (np.abs(levels[:, :-1:2] + levels[:, 1::2]).max() <= 128) == in_pairs


def test_inputs_of_zeros_leave_the_nearest_levels():
    weights = floats(1, 8, 4) * 9
    np.testing.assert_array_equal(levels_of(weights, np.zeros((1, 5, 8), "f")), weights.round())
