"""Convolution, the pools and local response normalization, against plain loops."""

import math

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from op_checks import check, check_gradients, normal

LAYOUTS = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


def laid_out(array, layout):
    return np.moveaxis(array, 1, -1).copy() if layout == "NHWC" else array


def windows(sizes, kernels, strides=None, pads=None, dilations=None, ceil_mode=False):
    """The output's spatial shape, and for each position the taps that lie on the input or pads."""
    rank = len(sizes)
    strides, dilations = np.array(strides or [1] * rank), np.array(dilations or [1] * rank)
    before, after = np.split(np.array(pads or [0] * 2 * rank), 2)
    room = (sizes + before + after - (np.array(kernels) - 1) * dilations - 1) / strides
    counts = (np.ceil(room) if ceil_mode else np.floor(room)).astype(int) + 1
    counts -= ceil_mode & ((counts - 1) * strides >= sizes + before)
    found = {}
    for position in np.ndindex(*counts):
        places = {t: position * strides - before + t * dilations for t in np.ndindex(*kernels)}
        inside = {t: tuple(at) for t, at in places.items() if all((at >= 0) & (at < sizes))}
        found[position] = inside, sum(all(at < sizes + after) for at in places.values())
    return tuple(counts), found


def convolve(x, w, bias, group=1, **members):
    counts, found = windows(x.shape[2:], w.shape[2:], **members)
    y = np.zeros((len(x), len(w), *counts))
    for n, m in np.ndindex(y.shape[:2]):
        first = m // (len(w) // group) * w.shape[1]
        for position, (taps, _) in found.items():
            terms = (
                x[n, first + c][at] * w[m, c][tap]
                for tap, at in taps.items()
                for c in range(w.shape[1])
            )
            y[n, m][position] = bias[m] + sum(terms)
    return y


CONVOLUTIONS = {
    "1d": ((2, 3, 7), (4, 3, 2), {"strides": [2], "pads": [1, 2]}),
    "2d": ((2, 3, 5, 6), (7, 3, 1, 4), {"strides": [2, 1], "pads": [1, 0, 0, 2]}),
    "3d": ((1, 2, 3, 4, 5), (3, 2, 2, 1, 3), {"strides": [1, 2, 1], "pads": [0, 1, 1, 1, 0, 0]}),
    "dilated": ((1, 2, 6, 5), (3, 2, 2, 3), {"dilations": [3, 2], "pads": [0, 1, 1, 1]}),
    "grouped": ((2, 4, 3, 5), (6, 2, 2, 3), {"group": 2, "pads": [1, 1, 0, 0]}),
    "depthwise": ((2, 3, 4, 5), (6, 1, 3, 2), {"group": 3, "strides": [1, 2]}),
    "pointwise": ((2, 4, 3, 2), (6, 2, 1, 1), {"group": 2}),
    "strided pointwise": ((1, 2, 3, 4), (3, 2, 1, 1), {"strides": [2, 2]}),
    "pads past the kernel": ((1, 1, 2), (2, 1, 2), {"pads": [3, 3], "strides": [3]}),
}


@LAYOUTS
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(case, layout):
    shape, filters, members = CONVOLUTIONS[case]
    x, w, bias = normal(*shape), normal(*filters, seed=1), normal(filters[0])
    arrays = laid_out(x, layout), laid_out(w, layout), bias

    def build(g, *inputs):
        return g.convolution(*inputs, layout=layout, **members)

    check(build, arrays, laid_out(convolve(x, w, bias, **members), layout))
    check_gradients(build, *arrays)


@LAYOUTS
@pytest.mark.parametrize(
    ("name", "args", "function"),
    [
        ("relu", [], lambda y: np.maximum(y, 0)),
        ("clip", [-0.5, 1], lambda y: np.clip(y, -0.5, 1)),
        ("tanh", [], np.tanh),
        ("sigmoid", [], lambda y: 1 / (1 + np.exp(-y))),
        ("leaky_relu", [0.1], lambda y: np.where(y < 0, 0.1 * y, y)),
    ],
)
def test_fused_activation(name, args, function, layout):
    x, w = normal(1, 2, 4, 3), normal(3, 2, 2, 2)
    arrays = laid_out(x, layout), laid_out(w, layout)

    def build(g, x, w):
        return g.convolution(x, w, layout=layout, fused_activation=name, fused_activation_args=args)

    check(build, arrays, laid_out(function(convolve(x, w, [0] * 3)), layout))
    check_gradients(build, *arrays)


POOLS = {
    "1d": ((2, 3, 7), {"kernels": [3], "strides": [2], "pads": [1, 2]}),
    "overlapping": ((2, 3, 4, 5), {"kernels": [2, 3], "pads": [1, 0, 0, 2]}),
    "ceil": ((1, 2, 5, 6), {"kernels": [2, 3], "strides": [2, 2], "ceil_mode": True}),
    "ceil into pads": (
        (1, 1, 4),
        {"kernels": [3], "strides": [2], "pads": [1, 1], "ceil_mode": True},
    ),
    "dilated 3d": ((1, 2, 3, 4, 5), {"kernels": [2, 2, 2], "dilations": [1, 2, 3]}),
}


@LAYOUTS
@pytest.mark.parametrize("case", POOLS)
def test_max_pool(case, layout):
    shape, members = POOLS[case]
    x = normal(*shape)
    counts, found = windows(shape[2:], **members)
    y = np.zeros(shape[:2] + counts)
    for n, c, *position in np.ndindex(y.shape):
        y[n, c, *position] = max(x[n, c][at] for at in found[tuple(position)][0].values())
    x, y = laid_out(x, layout), laid_out(y, layout)
    argmax = np.reshape([x.ravel().tolist().index(best) for best in y.flat], y.shape)
    check(lambda g, x: g.max_pool(x, layout=layout, **members), [x], [y, argmax])
    check_gradients(lambda g, x: g.max_pool(x, layout=layout, **members).result, x)


def test_max_pool_takes_the_first_of_equals_and_keeps_nan():
    x = np.array([[[3, 3, 1, np.nan, -np.inf, -np.inf]]])
    check(lambda g, x: g.max_pool(x, [2], [2]), [x], [[[[3, np.nan, -np.inf]]], [[[0, 3, 4]]]])


@LAYOUTS
@pytest.mark.parametrize("count_pads", [False, True])
@pytest.mark.parametrize("case", POOLS)
def test_avg_pool(case, count_pads, layout):
    shape, members = POOLS[case]
    x = normal(*shape)
    counts, found = windows(shape[2:], **members)
    y = np.zeros(shape[:2] + counts)
    for n, c, *position in np.ndindex(y.shape):
        taps, padded = found[tuple(position)]
        total = sum(x[n, c][at] for at in taps.values())
        y[n, c, *position] = total / (padded if count_pads else len(taps))

    def build(g, x):
        return g.avg_pool(x, layout=layout, count_include_pads=count_pads, **members)

    check(build, [laid_out(x, layout)], laid_out(y, layout))
    check_gradients(build, laid_out(x, layout))


@LAYOUTS
@pytest.mark.parametrize("sizes", [(1, 1), (3, 2), (7, 4)])
def test_adaptive_avg_pool(sizes, layout):
    x, y = normal(2, 3, 5, 4), np.zeros((2, 3, *sizes))
    for n, c, i, j in np.ndindex(y.shape):
        rows = slice(math.floor(i * 5 / sizes[0]), math.ceil((i + 1) * 5 / sizes[0]))
        columns = slice(math.floor(j * 4 / sizes[1]), math.ceil((j + 1) * 4 / sizes[1]))
        y[n, c, i, j] = x[n, c, rows, columns].mean()

    def build(g, x):
        return g.adaptive_avg_pool(x, sizes, layout)

    check(build, [laid_out(x, layout)], laid_out(y, layout))
    check_gradients(build, laid_out(x, layout))


@pytest.mark.parametrize(("half", "axis"), [(0, 1), (1, 1), (2, -1), (9, 0)])
def test_local_response_norm(half, axis):
    x, y = normal(2, 5, 4), np.zeros((2, 5, 4))
    for index in np.ndindex(x.shape):
        line = list(index)
        line[axis] = slice(max(index[axis] - half, 0), index[axis] + half + 1)
        y[index] = x[index] * (2 + 0.7 / (2 * half + 1) * sum(x[tuple(line)] ** 2)) ** -0.6

    def build(g, x):
        return g.local_response_norm(x, half, 0.7, 0.6, 2, axis)

    check(build, [x], y)
    check_gradients(build, x)


def test_local_response_norm_of_float16_does_not_overflow():
    x = np.float16([[300, 400]])
    check(lambda g, x: g.local_response_norm(x, 1, 3, 0.5, 0), [x], [[0.6, 0.8]], 1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.max_pool(x, [5, 5]), "MaxPool.*fits the padded input"),
        (lambda g, x: g.avg_pool(x, [2]), "AvgPool.*2 spatial axes"),
        (lambda g, x: g.avg_pool(x, [2, 2], [0, 1]), "AvgPool.*at least 1"),
        (lambda g, x: g.convolution(x, x, group=2), "Convolution.*group"),
        (lambda g, x: g.local_response_norm(x, axis=4), "LocalResponseNormalization.*axis"),
    ],
)
def test_bad_windows(build, message):
    with pytest.raises(rt.GraphError, match=f"(?s){message}"):
        run(build, normal(1, 2, 3, 4))
