"""A rule declines where what it works out would leave the range of its type."""

from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run


def scaled_convolution(weight, scale, bias=None):
    def build(g, x, *fed):
        w = g.constant("w", np.array(weight, x.dtype).reshape(-1, 1, 1))
        b = fed[0] if fed else bias and g.constant("b", np.array([bias], x.dtype))
        return g.mul(g.convolution(g.reshape(x, [1, 1, -1]), w, b), scale)

    return build


@pytest.mark.parametrize(
    ("x", "weight", "scale", "bias"),
    [
        (np.float16([0, 0.01]), [300], 300, None),
        (np.float16([-300]), [1], 300, 300),
        (np.float16([60000]), [1e-4], 1e-4, None),
        (np.float16([60000]), [1e-4, 1], 1e-4, None),
        (np.float32([0, 1e-30]), [1e30], 1e30, None),
        (np.float32([1e30]), [1e-30], 1e-30, None),
    ],
)
def test_a_scale_stays_out_of_weights_that_could_not_hold_it(x, weight, scale, bias):
    expected = (np.outer(weight, x.astype(float)) + (bias or 0)) * scale
    found = run(scaled_convolution(weight, scale, bias), x)
    np.testing.assert_allclose(found[0], expected, rtol=2e-3)


def test_a_float16_bias_that_varies_is_not_scaled():
    assert run(scaled_convolution([1], 300), np.float16([-300]), np.float16([300])).item() == 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_within_range_the_scale_is_folded(dtype):
    statistics = rt.Statistics()
    run(scaled_convolution([3, 0], 5), np.ones(2, dtype), statistics=statistics)
    assert statistics.rules["FoldScaleIntoConvolution"] == 1


@pytest.mark.parametrize(("factor", "x", "fires"), [(300, 0.01, 0), (1e-4, 6e4, 0), (3, 1, 1)])
def test_a_packs_rule_declines_too(merging, factor, x, fires):
    statistics = rt.Statistics()

    def build(g, x):
        return g.mul(g.mul(x, factor), factor)

    found = run(build, np.float16([x]), builder=merging, statistics=statistics)
    assert found.item() == pytest.approx(x * factor * factor, rel=3e-3)
    assert statistics.rules["MergeFactors"] == fires


@pytest.fixture(scope="module")
def merging(make_pack):
    spec = "rewrites: {MergeFactors: {match: x * number(a) * number(b), replace: x * (a * b)}}"
    return import_module(make_pack("merging", spec)).GraphBuilder


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.pad(x, [0, 2**40 - 2], "reflect"),
        lambda g, x: g.interpolate(x, [2**40]),
        lambda g, x: g.flip(g.broadcast(g.slice(x, [0], [1]), [2**40]), [0]),
    ],
)
def test_a_result_past_all_memory_is_our_own_error(build, dtype):
    g = new_builder()
    g.save("y", build(g, g.placeholder("x", dtype, (2,))))
    with pytest.raises(rt.CompileError, match=r"too little memory|cannot allocate|past its limit"):
        rt.compile(g.function)
