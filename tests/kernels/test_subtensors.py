"""The ops that move elements, against plain loops."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from op_checks import check, check_gradients, normal


def test_reshape_transpose_and_broadcast():
    x = normal(2, 3, 4)

    def build(g, x):
        return g.broadcast(g.reshape(g.transpose(x, [2, 0, 1]), [4, 1, -1]), [4, 2, 6])

    rows = [[x[i, j, k] for i in range(2) for j in range(3)] for k in range(4)]
    check(build, [x], [[row, row] for row in rows])
    check_gradients(build, x)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_with_repeated_and_empty_inputs(axis):
    arrays = [np.moveaxis(normal(size, 2, 3), 0, axis) for size in (2, 0, 1)]

    def build(g, a, empty, b):
        return g.concat([a, a, empty, b, a], axis)

    check(build, arrays, np.concatenate([arrays[i] for i in (0, 0, 1, 2, 0)], axis))
    check_gradients(build, *arrays)


@pytest.mark.parametrize(
    "box", [([1, 0], [3, 5], [1, 1]), ([0, 1], [4, 5], [3, 2]), ([2, 5], [3, 5], [1, 2])]
)
def test_slice(box):
    x = normal(4, 5)
    rows, columns = map(range, *box)
    check(lambda g, x: g.slice(x, *box), [x], [[x[i, j] for j in columns] for i in rows])
    check_gradients(lambda g, x: g.slice(x, *box), x)


@pytest.mark.parametrize(
    ("starts", "count", "axis", "steps"),
    [([1, 2], 1, 0, [1, 1]), ([0, 1], 2, 0, [1, 2]), ([1, 0], 2, 1, [2, 1])],
)
def test_insert_tensor(starts, count, axis, steps):
    big, small = normal(4, 6), normal(2, 3)
    expected = big.copy()
    for copy, i, j in np.ndindex(count, 2, 3):
        at = [i, j]
        at[axis] += copy * small.shape[axis]
        expected[starts[0] + at[0] * steps[0], starts[1] + at[1] * steps[1]] = small[i, j]

    def build(g, big, small):
        return g.insert_tensor(big, small, starts, count, axis, steps)

    check(lambda g, big, small: [build(g, big, small), big], [big, small], [expected, big])
    check_gradients(build, big, small)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    x = normal(3, 4)
    check(lambda g, x: g.pad(x, [1, 0, 2, 5], mode), [x], np.pad(x, [(1, 2), (0, 5)], mode))
    check_gradients(lambda g, x: g.pad(x, [1, 0, 2, 5], mode), x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x, i: g.topk(x, 4), "TopK.*k <="),
        (lambda g, x, i: g.scatter_data(x, i, x), "ScatterData.*given"),
        (lambda g, x, i: g.slice(x, [0, 0], [3, 3]), "Slice.*ends <= shape"),
        (lambda g, x, i: g.insert_tensor(x, x, [0, 1]), "InsertTensor"),
        (lambda g, x, i: g.concat([x, g.reshape(x, [3, 2])]), r"Concat.*tensors\[1\]"),
        (
            lambda g, x, i: g.collect_rpn_proposals([x], [g.sum(x, [0])], 0, 0, 1),
            "a score for each",
        ),
        (lambda g, x, i: g.collect_rpn_proposals([x], [g.sum(x, [1])], 0, 1, 1), "max_level"),
    ],
)
def test_bad_shapes(build, message):
    with pytest.raises(rt.GraphError, match=f"(?s){message}"):
        run(build, normal(2, 3), [[0]])


def test_flip():
    data = normal(2, 3, 4)
    check(lambda g, x: g.flip(x, [0, -1]), [data], data[::-1, :, ::-1])
    with pytest.raises(rt.GraphError, match="at most once"):
        run(lambda g, x: g.flip(x, [2, -1]), data)
