"""C at the ends of float32's range, where it must give what the interpreter does."""

import math

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder, run


def both(build, *arrays):
    found, expected = run(build, *arrays, backend="c"), run(build, *arrays, optimize=False)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    return found


@pytest.mark.parametrize("op", ["gelu", "erf", "tanh", "sigmoid", "silu", "softplus", "hardswish"])
def test_functions_saturate_exactly(op):
    x = np.float32([-3e38, -1e9, -1e4, 1e4, 1e9, 3e38])
    found = both(lambda g, x: getattr(g, op)(x), x)
    assert found[1] == {"erf": -1, "tanh": -1}.get(op, 0)


def attention(g, query, key, value):
    return g.matmul(g.softmax(g.matmul(query, key)), value)


@pytest.mark.parametrize(
    ("scores", "values", "expected"),
    [
        ([0] * 8, [1e38] * 8, 1e38),
        ([0, -85], [1, math.inf], math.inf),
        ([0, -85], [0, 1e38], math.exp(-85) * 1e38),
        ([0, 1] * 50_000, [0.1] * 100_000, 0.1),
    ],
)
def test_attention(scores, values, expected):
    arrays = np.ones((1, 1), np.float32), np.float32([scores]), np.float32([values]).T
    g = new_builder()
    g.save(
        "y", attention(g, *(g.placeholder(f"x{i}", a.dtype, a.shape) for i, a in enumerate(arrays)))
    )
    assert kinds(rt.compile(g.function, "c")) == ["CAttention"]
    assert run(attention, *arrays, backend="c").item() == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("group", [1, 2])
def test_an_infinite_weight_over_a_pad(group):
    weights = np.ones((2, 2 // group, 3), np.float32)
    weights[0, 0, 0] = math.inf

    def build(g, x):
        return g.convolution(x, g.constant("w", weights), pads=[1, 1], group=group)

    found = both(build, np.ones((1, 2, 4), np.float32))
    assert np.isnan(found[0, 0, 0]) and found[0, 0, 1] == math.inf


def test_a_bound_bool_that_its_owner_fills_with_other_bytes():
    g = new_builder()
    g.save("y", g.convert_to(g.placeholder("mask", "bool", (40,)), "float32"))
    bindings = rt.Bindings({"mask": np.zeros(40, bool)})
    bindings["mask"].view(np.uint8)[1::2] = 255
    assert rt.compile(g.function, "c").run({}, bindings)["y"].tolist() == [0, 1] * 20
