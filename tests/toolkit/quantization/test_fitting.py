"""Weights that are rounded for the samples, judged on other inputs."""

import tracemalloc

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit.quantization import calibrate, fitting, quantize
from single_op import floats
from toolkit.quantization.networks import error, weights


def smooth(count, *shape, seed=0):
    """Samples whose elements all follow a few causes, as the pixels of a picture do."""
    size = int(np.prod(shape))
    ramps = np.cos(np.outer(range(3), np.linspace(0, 1.5, size)))
    causes = floats(count, 3, seed=seed) @ ramps + floats(count, size, seed=seed + 1) * 0.05
    return np.float32(causes).reshape(count, *shape)


def gain(function, shape, count=40, **options):
    """The error with the default rounding, over that with the nearest levels."""
    samples, others = {"x": smooth(count, *shape)}, smooth(8, *shape, seed=7)
    both = (quantize(function, samples, rounding=each, **options) for each in ("output", "nearest"))
    ours, nearest = (sum(error(function, each, {"x": x}) for x in others) for each in both)
    return ours / nearest


@pytest.mark.parametrize(
    ("shape", "filter", "how"),
    [
        ((2, 6, 9, 9), (8, 6, 3, 3), {"strides": [2, 1], "pads": [1, 0, 0, 1]}),
        ((1, 9, 9, 12), (8, 3, 2, 6), {"layout": "NHWC", "group": 2, "dilations": [2, 1]}),
        ((1, 4, 40), (4, 1, 15), {"group": 4}),
        ((1, 3, 5, 5, 5), (4, 3, 2, 3, 2), {}),
        ((2, 5, 48), (48, 8), None),
        ((48,), (48, 8), None),
    ],
    ids=str,
)
def test_each_kind_of_layer_gains(shape, filter, how):
    g = new_builder()
    x, w = g.placeholder("x", "float32", shape), weights(g, "w", *filter)
    g.save("y", g.fully_connected(x, w) if how is None else g.convolution(x, w, **how))
    assert gain(g.function, shape, 200, weights_only=4, block_size=16) < 0.7


def test_weights_that_several_layers_read_suit_them_all_and_stay_one():
    g = new_builder()
    x, w = g.placeholder("x", "float32", (8, 48)), weights(g, "w", 48, 48)
    g.save("y", g.matmul(g.tanh(g.matmul(x, w)), w))
    assert gain(g.function, (8, 48), weights_only=4) < 0.7
    quantized = quantize(g.function, {"x": smooth(9, 8, 48)}, weights_only=4)
    assert [each.result.size for each in quantized.storage()].count(48 * 48) == 1


def test_a_bias_makes_up_for_the_rounding_of_a_constant_channel_before_it():
    g, x = new_builder(), np.abs(floats(400, 64, 2))
    # The step is 1, and the second channel lies between two levels.
    x[..., 0], x[..., 1] = np.rint(x[..., 0] * 50).clip(0, 255), 0.45
    x[0, 0, 0] = 255
    matrix, bias = g.constant("w", np.float32([[0], [1]])), g.constant("b", np.float32([1]))
    g.save("y", g.fully_connected(g.placeholder("x", "float32", (64, 2)), matrix, bias))
    for rounding, expected in (("nearest", 1), ("output", 1.45)):
        options = {"rounding": rounding, "method": "range", "equalize": False}
        found = rt.compile(quantize(g.function, {"x": x}, **options)).run({"x": x[1]})["y"]
        np.testing.assert_allclose(found, expected, atol=0.05)


def test_sizes_that_vary_or_depend_on_the_data():
    g, n = new_builder(), rt.Dim("n")
    x = g.placeholder("x", "float32", (n, 48))
    hidden = g.matmul(x, weights(g, "first", 48, 48))
    places = g.nonzero(g.gt(g.sum(x, [1]), 0), rt.Dim("count"))
    picked = g.gather(hidden, g.reshape(places, [-1]))
    ramp = g.convert_to(g.reshape(g.arange(picked.shape[0]), [-1, 1]), "float32")
    second = g.matmul(picked, weights(g, "second", 48, 48))
    g.save("y", g.matmul(g.add(second, g.div(ramp, n)), weights(g, "the third", 48, 4)))
    rows = smooth(320, 48).reshape(40, 8, 48)
    both = (
        quantize(g.function, {"x": rows}, weights_only=4, rounding=e) for e in ("output", "nearest")
    )
    ours, nearest = (error(g.function, each, {"x": smooth(30, 48, seed=7)}) for each in both)
    assert ours < 0.7 * nearest


def test_what_is_held_between_layers_is_bounded(monkeypatch):
    g, samples = new_builder(), {"x": floats(64, 1, 1, 32, 32)}
    x = g.placeholder("x", "float32", (1, 1, 32, 32))
    wide = g.relu(g.convolution(x, weights(g, "first", 128, 1, 1, 1)))
    inner = g.convolution(wide, weights(g, "second", 128, 128, 1, 1))
    g.save("y", g.convolution(g.add(wide, inner), weights(g, "the third", 1, 128, 1, 1)))
    profile, peaks = calibrate(g.function, samples), []
    for limit in (fitting.MOST_HELD_BYTES, 4 << 20):
        monkeypatch.setattr(fitting, "MOST_HELD_BYTES", limit)
        tracemalloc.start()
        quantized = quantize(g.function, samples, profile=profile)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert error(g.function, quantized, {"x": samples["x"][5]}) < 0.1
    # All the runs of one wide tensor take 32 MiB, and both streams hold it.
    assert peaks[1] < peaks[0] - (32 << 20)


def test_pads_that_depend_on_a_size():
    g, n = new_builder(), rt.Dim("n")
    x = g.placeholder("x", "float32", (1, 6, n))
    g.save("y", g.convolution(x, weights(g, "w", 8, 6, 5), strides=[2], pads=[2, 1 + n % 2]))
    assert gain(g.function, (1, 6, 31), weights_only=4) < 0.7
