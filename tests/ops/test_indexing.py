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


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [[[0, 1, 0], [-1, 1, 1]], 1, []])
def test_gather(indices, axis):
    x, indices = normal(2, 3, 4), np.int32(indices)
    check(
        lambda g, x, i: g.gather(x, i, axis),
        [x, indices],
        x[(slice(None),) * (axis % 3) + (indices,)],
    )
    check_gradients(lambda g, x, i: g.gather(x, i, axis), x, indices)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    x = normal(3, 4)
    check(lambda g, x: g.pad(x, [1, 0, 2, 5], mode), [x], np.pad(x, [(1, 2), (0, 5)], mode))
    check_gradients(lambda g, x: g.pad(x, [1, 0, 2, 5], mode), x)


@pytest.mark.parametrize("cumulative", [False, True])
@pytest.mark.parametrize(
    "indices",
    [
        [[2], [0], [-1]],
        [[[0, 3], [1, 1]], [[0, -1], [2, 0]]],
        [2, 3, 1],
        np.zeros((0, 2)),
        np.zeros((2, 0)),
    ],
)
def test_scatter_data(indices, cumulative):
    data, indices = normal(3, 4, 2), np.int32(indices)
    *picks, k = indices.shape
    slices, expected = normal(*picks, *data.shape[k:], seed=1), data.copy()
    for pick in np.ndindex(*picks):
        at = tuple(indices[pick])
        expected[at] = slices[pick] + (expected[at] if cumulative else 0)

    def build(g, *inputs):
        return g.scatter_data(*inputs, cumulative)

    check(lambda g, x, *rest: [build(g, x, *rest), x], [data, indices, slices], [expected, data])
    check_gradients(build, data, indices, slices)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("k", "axis"), [(0, 1), (1, 0), (3, 1), (4, -1)])
@pytest.mark.parametrize(
    "x",
    [
        normal(2, 7, 4),
        (abs(normal(2, 7, 4)) * 2).astype(np.uint8),
        np.where(normal(2, 7, 4) > 0, np.iinfo(np.int64).min, 5),
        np.where(normal(2, 7, 4) > 0.7, np.nan, normal(2, 7, 4, seed=1)).astype(np.float16),
    ],
    ids=["distinct", "ties", "extreme", "nan"],
)
def test_topk(x, k, axis, largest):
    def best(line):
        keys = [np.inf if each != each else each for each in line.tolist()]
        return np.int64(sorted(range(len(keys)), key=keys.__getitem__, reverse=largest))

    indices = np.apply_along_axis(best, axis, x).take(range(k), axis)
    expected = [np.take_along_axis(x, indices, axis), indices]
    check(lambda g, x: g.topk(x, k, axis, largest), [x], expected, 0)


def test_topk_gradient():
    check_gradients(lambda g, x: g.topk(x, 2, 1).values, normal(2, 5, 3))


@pytest.mark.parametrize("count", [0, 3, 8])
def test_collect_rpn_proposals(count):
    boxes = [normal(size, 5) for size in (2, 0, 4)]
    scores = [np.array(each) for each in ([0.5, 0.1], [], [0.2, 0.9, 0.5, 0.0])]
    pairs = [pair for level in zip(scores, boxes, strict=True) for pair in zip(*level, strict=True)]
    rows = [box for _, box in sorted(pairs, key=lambda pair: -pair[0])] + [np.zeros(5)] * 2

    def build(g, *inputs):
        return g.collect_rpn_proposals(inputs[:3], inputs[3:], 2, 4, count)

    check(build, boxes + scores, np.array(rows)[:count])
    untied = [each + 0.01 * level for level, each in enumerate(scores)]
    check_gradients(build, *boxes, *untied)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_names_the_op(index):
    with pytest.raises(rt.RunError, match=f"Gather: index {index} is out of range"):
        run(lambda g, x, i: g.gather(x, i), normal(3), [0, index])
    with pytest.raises(rt.RunError, match=f"ScatterData: index {index} is out of range"):
        run(lambda g, x, i: g.scatter_data(x, i, 1.0), normal(2, 3), [0, index])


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
