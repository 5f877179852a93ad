"""`exp2`, `log2` and `logb` are exact where they promise to be, wherever they run."""

import math
from functools import partial

import numpy as np
import onnxruntime
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder


@pytest.fixture
def results(tmp_path):
    return partial(run_op, tmp_path / "model.onnx")


def run_op(path, engine, method, x):
    g = new_builder()
    g.save("y", getattr(g, method)(g.placeholder("x", x.dtype, x.shape)))
    if engine != "onnxruntime":
        return rt.compile(g.function, engine).run({"x": x})["y"]
    nodegen_ops.onnx.export(g.function, path)
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


@pytest.mark.parametrize("engine", ["interpreter", "c", "onnxruntime"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_power_of_two_and_its_neighbours(results, engine, dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.array([math.ldexp(1, each) for each in exponents.tolist()], dtype)
    np.testing.assert_array_equal(results(engine, "exp2", exponents.astype(dtype)), powers)
    np.testing.assert_array_equal(results(engine, "log2", powers), exponents)
    near = [-powers, np.nextafter(powers[1:], 0), np.nextafter(powers, np.inf), [info.max]]
    near = np.concatenate(near, dtype=dtype)
    x = np.concatenate([near, [0, -np.inf, np.nan]], dtype=dtype)
    expected = [*(math.frexp(each)[1] - 1 for each in near.tolist()), -np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(results(engine, "logb", x), expected)


@pytest.mark.parametrize("engine", ["interpreter", "c"])
def test_other_numbers_are_within_a_few_roundings(results, engine):
    x = np.float32([*np.linspace(-126, 127.9, 999), 128, 500, -500, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        powers, logarithms = (each(x.astype(float)).astype("f") for each in (np.exp2, np.log2))
    np.testing.assert_allclose(results(engine, "exp2", x), powers, rtol=3e-7)
    np.testing.assert_allclose(results(engine, "log2", x), logarithms, rtol=4e-7)
