import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from op_checks import check, check_gradients, normal

DATA = normal(2, 3, 4)


def test_gather_elements_with_fewer_indices():
    picks = np.int32([[[0, -1], [2, 0], [1, 1], [0, 0]]])
    expected = np.take_along_axis(DATA[:1, :, :2], picks, 1)
    check(lambda g, x, i: g.gather_elements(x, i, -2), [DATA, picks], expected)
    check_gradients(lambda g, x, i: g.gather_elements(x, i, -2), DATA, picks)


def test_gather_nd_in_batches():
    picks = np.array([[[0], [-1]], [[1], [1]]])
    expected = np.stack([DATA[0, [0, -1]], DATA[1, [1, 1]]])
    check(lambda g, x, i: g.gather_nd(x, i, 1), [DATA, picks], expected)
    check_gradients(lambda g, x, i: g.gather_nd(x, i, 1), DATA, picks)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x, i: g.gather_nd(x, i),
        lambda g, x, i: g.gather_elements(x, g.reshape(i, [1, 1, 2]), 1),
        lambda g, x, i: g.index_reduce(x, i, x, "amax"),
    ],
)
def test_indices_are_checked_against_their_own_axis(build):
    with pytest.raises(rt.RunError, match="index 3 is out of range"):
        run(build, DATA, np.array([0, 3]))


def test_the_mean_of_integers_does_not_overflow():
    top = np.iinfo(np.int64).max
    arrays = np.array([top, -3]), np.array([0, 0, 1]), np.array([top, top - 3, 0])
    assert run(lambda g, *xs: g.index_reduce(*xs, "mean"), *arrays).tolist() == [top - 1, -2]


@pytest.mark.parametrize("reduction", ["prod", "amax", "amin", "mean"])
def test_index_reduce_gradient(reduction):
    data, updates = normal(4, 3), normal(5, 3)
    if reduction == "prod":
        data[0, 0] = updates[0, 0] = updates[1, 1] = data[1, 2] = 0
    picks = np.array([0, 0, -1, 3, 1])
    check_gradients(lambda g, *xs: g.index_reduce(*xs, reduction), data, picks, updates)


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


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_names_the_op(index):
    with pytest.raises(rt.RunError, match=f"Gather: index {index} is out of range"):
        run(lambda g, x, i: g.gather(x, i), normal(3), [0, index])
    with pytest.raises(rt.RunError, match=f"ScatterData: index {index} is out of range"):
        run(lambda g, x, i: g.scatter_data(x, i, 1.0), normal(2, 3), [0, index])


@pytest.mark.parametrize("depth", [1, 3])
def test_gather_nd_refuses_a_depth_that_changes_its_rank(depth):
    g = new_builder()
    indices = g.placeholder("i", "int64", (2, rt.Dim("k", max=3, example=2)))
    g.save("y", g.gather_nd(g.constant("data", np.zeros((3, 4, 5), np.float32)), indices))
    with pytest.raises(rt.SizeError, match=f"does not take k = {depth}: .* GatherND gives"):
        rt.compile(g.function).run({"i": np.ones((2, depth), np.int64)})
