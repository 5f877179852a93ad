"""Headroom, the ends that are cut off, and channels that are turned down."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_ops.onnx import export
from nodegen_toolkit.quantization import Profile, calibrate, quantize
from onnx_text import peer
from single_op import floats
from toolkit.quantization.networks import dense_layer, error, parameters, weights


def covered(quantized):
    """The range of each activation's levels."""
    return [(-int(z) * float(s), (255 - int(z)) * float(s)) for s, z in parameters(quantized)]


def test_few_samples_with_a_long_tail_get_headroom_and_many_or_bounded_ones_little():
    layer, random = dense_layer(np.ones((500, 1))), np.random.default_rng(0)

    def headroom(x):
        g = new_builder()
        g.save(
            "y", g.matmul(g.placeholder("x", "float32", x.shape), weights(g, "w", x.shape[1], 1))
        )
        ((_, high),) = covered(quantize(g.function, {"x": np.float32([x])}, equalize=False))
        return high / x.max()

    few = random.exponential(size=(20, 500))
    assert headroom(few) > 1.2
    assert 0.7 < headroom(random.exponential(size=(500_000, 2))) < 1
    assert 0.99 < headroom(random.uniform(size=(20, 500))) < 1.01
    feeds = {"x": np.float32([np.eye(500)[0] * few.max() * 1.2])}
    both = (quantize(layer, {"x": few}, method=e, equalize=False) for e in ("headroom", "range"))
    roomy, tight = (error(layer, each, feeds) for each in both)
    assert roomy < 0.02 and tight > 0.15


def between_products(make):
    g = new_builder()
    x, eye = g.placeholder("x", "float32", (1, 16)), np.eye(16, dtype="f")
    between = make(g, lambda gain: g.matmul(x, g.constant("w", eye * np.float32(gain))))
    g.save("y", g.matmul(between, g.constant("last", eye)))
    return g.function


def test_headroom_ends_where_a_curve_does():
    function = between_products(lambda g, scaled: g.clip(scaled(1.5), 0, 6))
    assert covered(quantize(function, {"x": floats(200, 16)}))[-1][1] <= 6.0001


@pytest.mark.parametrize(
    ("make", "least"),
    [
        (lambda g, scaled: g.sigmoid(scaled(20)), -8),
        (lambda g, scaled: g.relu(g.add(scaled(30), scaled(-0.1))), -4),
    ],
    ids=["a flat curve", "a sum before a ReLU"],
)
def test_ends_that_make_no_difference_get_no_levels(make, least):
    x = floats(200, 16)
    function = between_products(make)
    quantized = quantize(function, {"x": x}, equalize=False)
    assert all(low > least for low, _ in covered(quantized)[2:]) and covered(quantized)[1][0] > -8
    assert error(function, quantized, {"x": x[:1]}) < 0.1


def test_a_silu_runs_as_integer_kernels_elsewhere_and_as_one_table_here(tmp_path):
    function, x = between_products(lambda g, scaled: g.silu(scaled(2))), floats(200, 16)
    export(quantized := quantize(function, {"x": x}, equalize=False), tmp_path / "m.onnx")
    assert {"Sigmoid", "Mul"} <= {node.kind for node in quantized.nodes}
    found = kinds(program := rt.compile(quantized))
    assert found.count("Lookup") == 1 and "QuantizedMul" not in found
    for y in (program.run({"x": x[:1]})["y"], peer(tmp_path / "m.onnx", {"x": x[:1]})["y"]):
        np.testing.assert_allclose(y, 2 * x[:1] / (1 + np.exp(-2 * x[:1])), atol=0.1)


@pytest.mark.parametrize("group", [1, 2])
def test_a_loud_channel_is_turned_down_in_the_weights_around_it(group, tmp_path):
    g, images = new_builder(), {"x": floats(16, 1, 2, 64, 64)}
    gains = np.float32([1, 1, 1, 30] + [1] * 12)
    first = g.constant("first", floats(16, 2 // group, 1, 1) * gains[:, None, None, None])
    bias = g.constant("bias", np.abs(floats(16, seed=1)) * gains)
    hidden = g.relu(
        g.convolution(g.placeholder("x", "float32", (1, 2, 64, 64)), first, bias, group=group)
    )
    second = floats(group, 2, 16 // group, 2, 2, seed=2) / gains.reshape(group, 1, -1, 1, 1)
    filter = g.constant("second", second.reshape(2 * group, -1, 2, 2))
    g.save("y", g.convolution(g.max_pool(hidden, [2, 2]).result, filter, group=group))
    calibrate(g.function, images).save(tmp_path / "p.json")
    even = quantize(g.function, profile=Profile.load(tmp_path / "p.json"))
    plain, feeds = quantize(g.function, images, equalize=False), {"x": floats(1, 2, 64, 64, seed=5)}
    assert error(g.function, even, feeds) < 0.4 * error(g.function, plain, feeds)
    assert [node.kind for node in even.ordered()] == [node.kind for node in plain.ordered()]


def test_the_pieces_of_a_concatenation_are_rounded_once_and_need_no_table():
    def joined(g, product):
        inner = g.concat([g.relu(product(1)), product(0.5)], 0)
        return g.concat([inner, g.relu(product(3))], 0)

    function, x = between_products(joined), floats(64, 16)
    quantized = quantize(function, {"x": x}, equalize=False)
    assert len(set(covered(quantized))) == 2
    assert "Lookup" not in {each.kind for each in rt.compile(quantized).ir.body}
    assert error(function, quantized, {"x": x[:1]}) < 0.05
