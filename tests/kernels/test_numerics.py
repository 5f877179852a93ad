"""Reductions, products, norms and element-wise kernels, and the corners of the type system."""

import math

import ml_dtypes
import numpy as np
import pytest

from helpers import run
from op_checks import check, check_gradients, normal

HALVES = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
REDUCTIONS = {
    "sum": sum,
    "mean": lambda items: sum(items) / len(items),
    "prod": math.prod,
    "amax": max,
    "amin": min,
}


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize(
    ("axes", "keepdims"), [([1], False), ([-1, 0], True), ([], False), ([0, 1, 2], False)]
)
def test_reductions(op, axes, keepdims):
    x, groups = normal(2, 3, 4), {}
    kept = [i for i in range(3) if i not in axes and i - 3 not in axes]
    for index in np.ndindex(x.shape):
        groups.setdefault(tuple(index[i] for i in kept), []).append(x[index])
    shape = [x.shape[i] if i in kept else 1 for i in range(3) if keepdims or i in kept]

    def build(g, x):
        return getattr(g, op)(x, axes, keepdims)

    check(build, [x], np.reshape([*map(REDUCTIONS[op], groups.values())], shape))
    check_gradients(build, x)


def test_the_gradient_of_a_product_with_zeros():
    check_gradients(lambda g, x: g.prod(x, [1]), [[2.0, 0, 3], [0, 0, 5]])


@pytest.mark.parametrize(
    ("op", "identity"),
    [("sum", 0), ("prod", 1), ("amax", -np.inf), ("amin", np.inf), ("mean", np.nan)],
)
def test_reductions_of_nothing(op, identity):
    check(lambda g, x: getattr(g, op)(x, [1]), [np.zeros((2, 0))], [identity] * 2)


def test_argmax_and_argmin_on_ties():
    def build(g, x):
        return [f(x, 1, False, last) for f in (g.argmax, g.argmin) for last in (False, True)]

    check(build, [[[5, 1, 5, 1, 3]]], [[0], [2], [1], [3]])


@pytest.mark.parametrize("flip_lhs", [False, True])
@pytest.mark.parametrize("flip_rhs", [False, True])
def test_matmul_broadcasts_its_batch(flip_lhs, flip_rhs):
    a, b, expected = normal(2, 1, 3, 4), normal(2, 4, 5), np.zeros((2, 2, 3, 5))
    for m, n, i, j, k in np.ndindex(2, 2, 3, 5, 4):
        expected[m, n, i, j] += a[m, 0, i, k] * b[n, k, j]
    arrays = a.mT if flip_lhs else a, b.mT if flip_rhs else b
    check(lambda g, a, b: g.matmul(a, b, flip_lhs, flip_rhs), arrays, expected)
    check_gradients(lambda g, a, b: g.matmul(a, b, flip_lhs, flip_rhs), *arrays)


@pytest.mark.parametrize("shape", [(3,), (2, 4, 3), (0, 3), (2, 0)])
def test_fully_connected(shape):
    x, w, b = normal(*shape), normal(shape[-1], 5), normal(5)
    check(lambda g, *x: g.fully_connected(*x), [x, w, b], (x[..., None] * w).sum(-2) + b)
    check_gradients(lambda g, *x: g.fully_connected(*x), x, w, b)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_of_large_logits(axis):
    x = normal(2, 3, 4)
    expected = np.apply_along_axis(lambda row: [1 / sum(np.exp(row - e)) for e in row], axis, x)
    check(
        lambda g, x: [g.softmax(x, axis), g.log_softmax(x, axis)],
        [x + 1000],
        [expected, np.log(expected)],
    )
    check_gradients(lambda g, x: g.softmax(x, axis), x)
    check_gradients(lambda g, x: g.log_softmax(x, axis), x)


@pytest.mark.parametrize("axis", [1, -1])
def test_layer_normalization(axis):
    x = normal(2, 3, 4)
    scale, bias = normal(*x.shape[axis:]), normal(*x.shape[axis:], seed=1)
    parts = x.reshape(-1, *scale.shape)
    rows = [(part - part.mean()) / math.sqrt(part.var() + 0.1) * scale + bias for part in parts]

    def build(g, *inputs):
        return g.layer_normalization(*inputs, axis, 0.1)

    check(build, [x, scale, bias], np.reshape(rows, x.shape))
    check_gradients(build, x, scale, bias)


@pytest.mark.parametrize("axis", [1, -1])
def test_batch_normalization(axis):
    x, expected = normal(2, 3, 4), np.zeros((2, 3, 4))
    scale, bias, mean, variance = stats = abs(normal(4, x.shape[axis]))
    for index in np.ndindex(x.shape):
        c = index[axis]
        expected[index] = (x[index] - mean[c]) / math.sqrt(variance[c] + 0.1) * scale[c] + bias[c]
    check(lambda g, *x: g.batch_normalization(*x, axis, 0.1), [x, *stats], expected)
    check_gradients(lambda g, *x: g.batch_normalization(*x, axis, 0.1), x, *stats)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_division_truncates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    lhs, rhs = dtype([7, -7, 7, -7, 5, low, high]), dtype([2, 2, -2, -2, 0, 2, 1])
    assert run(lambda g, a, b: g.div(a, b), lhs, rhs).tolist() == [3, -3, -3, 3, 0, low // 2, high]


def test_integer_powers():
    found = run(lambda g, a, b: g.pow(a, b), [3, -2, 0, 2, 1, -1, -1], [39, 3, 0, -1, -5, -3, -2])
    assert found.tolist() == [3**39, -8, 1, 0, 1, -1, 1]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 1e-14)])
def test_erf(dtype, tolerance):
    x = dtype([*np.linspace(-7, 7, 1001), np.inf, -np.inf, np.nan])
    check(lambda g, x: g.erf(x), [x], [math.erf(each) for each in x], tolerance)


def with_gradient(g, result, x):
    return [result, *g.gradients(g.sum(g.mul(result, result), range(result.ndim)), [x])]


def indices(g, values):
    return g.constant("indices", np.int64(values))


# Each takes a tensor of [n, 3, 4].
OPS = {
    "convolution": lambda g, x: g.convolution(x, g.splat([2, 3, 2], 0.5, x.dtype), pads=[1, 0]),
    "fused": lambda g, x: g.convolution(
        x, g.splat([4, 2, 1], 0.5, x.dtype), group=4, layout="NHWC", fused_activation="sigmoid"
    ),
    "max_pool": lambda g, x: g.max_pool(x, [2]).result,
    "avg_pool": lambda g, x: g.avg_pool(x, [2], pads=[1, 0]),
    "adaptive": lambda g, x: g.adaptive_avg_pool(x, [3]),
    "response": lambda g, x: g.local_response_norm(x, 1, 0.5),
    "softmax": lambda g, x: g.add(g.softmax(x), g.log_softmax(x)),
    "layer_norm": lambda g, x: g.layer_normalization(x, g.splat([4], 0.5, x.dtype)),
    "matmul": lambda g, x: g.matmul(x, x, True),
    "gelu": lambda g, x: g.gelu(x),
    "reductions": lambda g, x: g.add(g.amax(x, [1]), g.mean(x, [1])),
    "gather": lambda g, x: g.gather(x, indices(g, [2, 2, 0]), 1),
    "pad": lambda g, x: g.pad(x, [0, 1, 0, 0, 0, 2], "reflect"),
    "topk": lambda g, x: g.topk(x, 2).values,
    "scatter": lambda g, x: g.scatter_data(x, indices(g, []), x, cumulative=True),
    "pairwise": lambda g, x: g.batched_pairwise_dot_product([g.sum(x, [1]), g.amin(x, [1])]),
    "lengths": lambda g, x: g.sparse_lengths_weighted_sum(
        g.transpose(x, [1, 0, 2]), g.splat([2], 0.5, x.dtype), indices(g, [1, 1]), indices(g, [2])
    ),
    "loss": lambda g, x: g.cross_entropy_loss(
        g.sigmoid(g.mean(x, [1])), indices(g, [1] * x.shape[0])
    ),
}


@HALVES
@pytest.mark.parametrize("op", OPS)
def test_16_bit_floats_follow_float64(op, dtype):
    x = normal(2, 3, 4).astype(dtype)
    narrow, wide = (
        run(lambda g, x: with_gradient(g, OPS[op](g, x), x), a) for a in (x, x.astype(float))
    )
    for found, expected in zip(narrow, wide, strict=True):
        assert found.dtype == dtype
        tolerance = 8 * float(ml_dtypes.finfo(dtype).eps) * max(abs(expected).max(), 1)
        np.testing.assert_allclose(found.astype(float), expected, atol=tolerance)


@HALVES
def test_16_bit_floats_add_up_in_float32(dtype):
    def build(g, x, zeros):
        table = g.slice(x, [0, 0], [1, 2])
        total = g.sum(g.gather(table, zeros), [0, 1])
        bag = g.sparse_lengths_sum(x, zeros, indices(g, [4096]))
        return [g.sum(x, [0], True), bag, *g.gradients(total, [table])]

    check(build, [np.ones((4096, 2), dtype), np.zeros(4096, int)], [[[4096, 4096]]] * 3)


@pytest.mark.parametrize("op", OPS)
def test_an_empty_batch(op):
    def build(g, x):
        return with_gradient(g, OPS[op](g, x), x)

    result, grad = run(build, np.zeros((0, 3, 4)), optimize=False)
    assert result.size == 0 or (op == "loss" and result == 0)
    assert grad.shape == (0, 3, 4)


def test_rank_0():
    def build(g, x):
        same = g.slice(g.transpose(g.pad(g.amax(x, []), []), []), [], [])
        return g.reshape(g.reshape(g.mul(g.exp(same), g.mean(x, [])), [1, 1]), [])

    check(build, [2.0], 2 * math.exp(2))
    check_gradients(build, 2.0)
