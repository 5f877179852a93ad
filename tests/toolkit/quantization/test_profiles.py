"""A profile serves the model that it was measured on, and no other."""

import json

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit import text
from nodegen_toolkit.quantization import Profile, QuantizationError, calibrate, quantize
from single_op import floats

X, EYE = np.abs(floats(8, 4)), np.eye(4, dtype=np.float32)


def network(gain=1, factor=2, slope=0.1, axis=0, curve="tanh", batch=1):
    g = new_builder()
    x = g.mul(g.placeholder("x", "float32", (batch, 4)), factor, name="scaled")
    x = g.cumsum(g.leaky_relu(getattr(g, curve)(x, name="curve"), slope), axis, name="sums")
    hidden = g.relu(g.matmul(x, g.constant("first", EYE * gain)))
    g.save("y", g.matmul(hidden, g.constant("second", EYE)))
    return g.function


@pytest.fixture
def path(tmp_path):
    calibrate(network(), {"x": X}).save(tmp_path / "p.json")
    return tmp_path / "p.json"


def assert_right(quantized, batch=1):
    found = rt.compile(quantized).run({"x": X[:batch]})["y"]
    np.testing.assert_allclose(found[0], np.tanh(2 * X[0]), atol=0.01)


def test_it_serves_a_copy_and_other_sizes(path):
    copy = text.loads(text.dumps(network())).functions["main"]
    assert_right(quantize(copy, profile=Profile.load(path)))
    for batch in (3, rt.Dim("n")):
        assert_right(quantize(network(batch=batch), profile=Profile.load(path)), 3)


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"gain": 10}, "a constant of float32[4, 4]"),
        ({"gain": 10, "batch": 3}, "a constant of float32[4, 4]"),
        ({"factor": 3, "batch": 3}, "a constant of float32[]"),
        ({"slope": 0.2, "batch": 3}, "an element-wise op"),
        ({"curve": "exp"}, "an element-wise op"),
        ({"axis": 1}, "their ops"),
    ],
    ids=str,
)
def test_another_model_refuses_it(path, change, place):
    with pytest.raises(QuantizationError) as caught:
        quantize(network(**change), profile=Profile.load(path))
    assert f"the profile is of another function: they differ in {place};" in str(caught.value)


def test_other_bindings_make_another_model():
    g = new_builder()
    x, weights = g.placeholder("x", "float32", (1, 4)), g.placeholder("w", "float32", (4, 4))
    g.save("y", g.matmul(x, weights))
    profile = calibrate(g.function, {"x": X}, bindings={"w": EYE})
    quantize(g.function, profile=profile, bindings={"w": EYE.copy()})
    with pytest.raises(QuantizationError, match="of another function"):
        quantize(g.function, profile=profile, bindings={"w": EYE * 2})


def test_one_without_a_fingerprint_is_judged_by_its_means(path):
    data = json.loads(path.read_text())
    del data["fingerprint"], data["floats"]
    path.write_text(json.dumps(data))
    assert_right(quantize(network(), profile=Profile.load(path)))
    with pytest.raises(QuantizationError, match="these weights do not give its means of 'relu'"):
        quantize(network(gain=10), profile=Profile.load(path))


def test_means_along_another_axis_are_not_held_against_one_without_a_fingerprint():
    g = new_builder()
    hidden = g.matmul(g.placeholder("x", "float32", (1, 4, 4)), g.constant("first", EYE))
    g.save("y", g.convolution(hidden, g.constant("second", EYE[:, :, None])))
    profile = calibrate(g.function, {"x": X.reshape(2, 4, 4)})
    profile.fingerprint = None
    found = rt.compile(quantize(g.function, profile=profile)).run({"x": X[None, :4]})["y"]
    np.testing.assert_allclose(found[0], X[:4], atol=0.02)


@pytest.mark.parametrize(
    ("key", "entry", "message"),
    [
        ("floats", [1], "`floats` must be a list of strings"),
        ("fingerprint", {"graph": ""}, "needs the keys inputs, graph, numbers"),
        ("fingerprint", {"inputs": "", "graph": "", "numbers": 3}, "must be a list of strings"),
    ],
)
def test_a_damaged_entry(path, key, entry, message):
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: entry}))
    with pytest.raises(rt.ModelError, match=message):
        Profile.load(path)
