"""The Backend API."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from onnx import helper

import nodegen_runtime as rt
from nodegen_ops.onnx import backend
from onnx_text import parse, write

api = import_module("nodegen_toolkit.onnx.prepared")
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


def test_it_compiles_once_for_all_sizes(compiles):
    prepared = backend.prepare(NEG, optimize=False)
    assert not compiles
    for size in [5, 0, 1, 900, 2]:
        assert prepared.run([np.ones(size, "f")])["y"].tolist() == [-1] * size
    assert compiles == [{"backend": "interpreter", "optimize": False, "skip": ()}]


def test_it_specialises_only_on_values_that_decide_an_axis(compiles):
    text = """g (float[2,3] x, int64[1] axes, float top) => (float[] y) {
        a = Clip(x, , top) s = Abs(axes) y = ReduceSum<keepdims=0>(a, s)
    }"""
    prepared, axes = backend.prepare(parse(text)), np.int64([0])
    for top, axis in enumerate([0, 0, 1, 0]):
        x, axes[:] = np.arange(6, dtype="f").reshape(2, 3) - top, axis
        (y,) = prepared.run({"x": x, "axes": axes, "top": np.float32(top)})
        np.testing.assert_array_equal(y, np.minimum(x, top).sum(axis), strict=True)
    assert len(compiles) == 2


def test_it_forgets_the_least_recent_program(compiles):
    text = "g (float[1,1,1,1,1,1,1,1] x, int64[1] axes) => (float[] y) { y = Unsqueeze(x, axes) }"
    prepared, x = backend.prepare(parse(text)), np.ones((1,) * 8, "f")
    for axis in [*range(api.CACHE_SIZE), 0, api.CACHE_SIZE, 0]:
        prepared.run([x, np.int64([axis])])
    assert len(compiles) == api.CACHE_SIZE + 1
    prepared.run([x, np.int64([1])])
    assert len(compiles) == api.CACHE_SIZE + 2


def test_it_imports_again_when_a_size_changes_the_graph(compiles):
    text = """g (float[n] x) => (float[] y) <int64[1] zero = {0}, int64[1] four = {4}> {
        y = Slice(x, zero, four)
    }"""
    prepared = backend.prepare(parse(text))
    assert [len(prepared.run(np.ones(n, "f"))[0]) for n in (9, 3, 7, 2)] == [4, 3, 4, 2]
    assert len(compiles) == 2


def test_dimensions_of_one_name_may_differ():
    model = parse("g (float[n] a, float[n] b) => (float[] y) { y = Concat<axis=0>(a, b) }")
    prepared = backend.prepare(model)
    for sizes in [(3, 3), (2, 5), (4, 4)]:
        assert len(prepared.run([np.ones(size, "f") for size in sizes])[0]) == sum(sizes)


def test_feeds_that_disagree():
    prepared = backend.prepare(parse("g (float[n] a, float[n] b) => (float[] y) { y = Add(a, b) }"))
    prepared.run([np.ones(2, "f"), np.ones(2, "f")])
    with pytest.raises(rt.ModelError, match=r"Add.*found float32\[3\].*broadcast with \[2\]"):
        prepared.run([np.ones(2, "f"), np.ones(3, "f")])


def test_compiling_does_not_hold_up_a_run_that_has_its_program(monkeypatch):
    prepared = backend.prepare(NEG)
    prepared.run(np.ones(1, "f"))
    is_compiling, may_go_on = threading.Event(), threading.Event()

    def compile(function, **options):
        is_compiling.set()
        assert may_go_on.wait(60)
        return rt.compile(function, **options)

    monkeypatch.setattr(api, "compile", compile)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(prepared.run, np.ones(2, "f"))
        assert is_compiling.wait(60)
        assert prepared.run(np.ones(1, "f"))[0] == -1
        may_go_on.set()
        assert slow.result()[0].tolist() == [-1, -1]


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
    model = parse("g (float[n] x) => (float[n] y) { y = StringNormalizer(x) }")
    with pytest.raises(rt.ModelError, match="StringNormalizer"):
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
