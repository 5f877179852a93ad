import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from op_checks import check, check_gradients, normal

INDICES = np.int64([3, 0, 3, 3, 1, 2])


@pytest.mark.parametrize("row", [(), (3,), (2, 3)])
@pytest.mark.parametrize("lengths", [[0, 3, 0, 1, 2, 0], [1, 3], [0, 0], []])
def test_sparse_lengths(lengths, row):
    data, weights, lengths = normal(4, *row), normal(6), np.int32(lengths)
    plain, weighted = np.zeros((2, len(lengths), *row))
    at = 0
    for segment, length in enumerate(lengths):
        for _ in range(length):
            plain[segment] += data[INDICES[at]]
            weighted[segment] += data[INDICES[at]] * weights[at]
            at += 1
    for build, arrays, expected in [
        (lambda g, *x: g.sparse_lengths_sum(*x), [data], plain),
        (lambda g, *x: g.sparse_lengths_weighted_sum(*x), [data, weights], weighted),
    ]:
        check(build, [*arrays, INDICES, lengths], expected)
        check_gradients(build, *arrays, INDICES, lengths)


@pytest.mark.parametrize(
    ("indices", "lengths", "message"),
    [
        ([0, 4], [2], "index 4 is out of range"),
        ([0, -1], [2], "index -1 is out of range"),
        ([0, 1], [3, -1], "expected lengths that are not negative"),
        ([0, 1], [1, 2], "the lengths add up to 3, but there are 2"),
        ([0, 1], [2**62] * 4, "the lengths add up to"),
    ],
)
def test_bad_indices_and_lengths(indices, lengths, message):
    with pytest.raises(rt.RunError, match=f"SparseLengthsSum: {message}"):
        run(lambda g, *x: g.sparse_lengths_sum(*x), normal(4, 2), indices, lengths)


def test_padding_is_not_read():
    arrays = [[1.0, 2.0], [3.0, np.nan], [1, -7], [1]]
    check(lambda g, *x: g.sparse_lengths_weighted_sum(*x), arrays, [6])


@pytest.mark.parametrize("picks", [[0], [0, 1], [0, 1, 2, 0]])
def test_pairwise_dot_product(picks):
    arrays = [normal(2, 5, seed=seed) for seed in range(3)]
    pairs = [(picks[i], picks[j]) for i in range(len(picks)) for j in range(i)]
    expected = [[sum(arrays[i][n] * arrays[j][n]) for i, j in pairs] for n in range(2)]

    def build(g, *inputs):
        return g.batched_pairwise_dot_product([inputs[pick] for pick in picks])

    check(build, arrays, expected)
    check_gradients(build, *arrays)
