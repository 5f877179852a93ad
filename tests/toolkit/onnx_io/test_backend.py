"""The Backend API."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from onnx import helper

import nodegen_runtime as rt
from nodegen_ops.onnx import backend
from onnx_text import parse, write

api = import_module("nodegen_toolkit.onnx.backend")
NEG = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")


@pytest.fixture
def compiles(monkeypatch):
    """The options of each compilation."""
    calls = []

    def compile(function, **options):
        calls.append(options)
        return rt.compile(function, **options)

    monkeypatch.setattr(api, "compile", compile)
    return calls


def test_it_compiles_once_for_each_shape_and_forgets_the_least_recent(compiles):
    prepared = backend.prepare(NEG, optimize=False)
    assert not compiles
    for size in [*range(api.CACHE_SIZE), 0, api.CACHE_SIZE, 0]:
        assert prepared.run([np.ones(size, "f")])["y"].tolist() == [-1] * size
    assert compiles == [{"backend": "interpreter", "optimize": False, "skip": ()}] * (
        api.CACHE_SIZE + 1
    )
    prepared.run([np.ones(1, "f")])
    assert len(compiles) == api.CACHE_SIZE + 2


def test_it_specialises_only_on_values_that_decide_a_shape(compiles):
    text = """g (float[6] x, int64[2] shape, float top) => (float[] y) {
        a = Clip(x, , top) s = Abs(shape) y = Reshape(a, s)
    }"""
    prepared, shape = backend.prepare(parse(text)), np.int64([0, 0])
    for top, dims in enumerate([(2, 3), (2, 3), (3, 2), (2, 3)]):
        x, shape[:] = np.arange(6, dtype="f") - top, dims
        (y,) = prepared.run({"x": x, "shape": shape, "top": np.float32(top)})
        np.testing.assert_array_equal(y, np.minimum(x, top).reshape(dims), strict=True)
    assert len(compiles) == 2


def test_an_initializer_that_is_an_input_too_may_be_fed():
    model = parse("g (float x, float k) => (float y) <float k = {2.0}> { y = Mul(x, k) }")
    prepared, x = backend.prepare(model), np.float32(3)
    assert [prepared.run([x])[0], prepared.run({"x": x, "k": x})[0]] == [6, 9]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "expected the inputs"),
        ({}, "missing a feed for 'x'"),
        ({"x": np.ones(1, "f"), "z": 1}, "no input is named 'z'"),
        ([np.ones(1)], "expected float32, found float64"),
        ([np.ones((1, 1), "f")], r"expects shape \[n\], found \[1, 1\]"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(rt.NodegenError, match=message):
        backend.prepare(NEG).run(inputs)


def test_prepare_refuses_what_no_input_could_help():
    model = parse("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }")
    with pytest.raises(rt.ModelError, match="RandomNormalLike"):
        backend.prepare(model)
    assert backend.is_compatible(NEG) and not backend.is_compatible(model)
    assert not backend.is_compatible(NEG, "CUDA")


def test_a_path_and_threads(tmp_path):
    prepared = backend.prepare(write(tmp_path, NEG))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda i: prepared.run(np.full(i % 3 + 1, i, "f"))[0][0], range(60))
    assert list(found) == [-i for i in range(60)]


def test_run_node():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), "f")
    assert backend.run_node(node, [x])[0].max() == 0.5
    assert backend.run_node(node, [x], opset_version=11)[0].max() == 0.25
