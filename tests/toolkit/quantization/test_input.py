"""Samples, options and profiles, right and wrong."""

import json

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit.quantization import Profile, QuantizationError, Report, calibrate, quantize
from nodegen_toolkit.quantization import profile as profile_module
from single_op import floats
from toolkit.quantization.networks import dense_layer, residual_network

X, IDS = floats(5, 3), np.arange(5)


@pytest.fixture(scope="module")
def function():
    g = new_builder()
    x, ids = g.placeholder("x", "float32", (2, 3)), g.placeholder("ids", "int32", [2])
    g.save("y", g.matmul(g.log(g.abs(x)), g.constant("w", floats(3, 2))))
    g.save("z", ids)
    g.placeholder("ignored", "float32", [1])
    return g.function


def test_rows_whole_inputs_lists_and_wider_types_give_the_same_ranges(function):
    whole = {"x": X[[0, 1, 2, 3, 4, 0]].reshape(3, 2, 3), "ids": np.zeros((3, 2), np.uint8)}
    lists = {"x": X.astype(float).tolist(), "ids": IDS.tolist(), "ignored": [0]}
    for samples in ({"x": X, "ids": IDS}, whole, lists, {"x": X.astype(">f4"), "ids": IDS}):
        ranges = calibrate(function, samples, equalize=False).ranges
        assert ranges["log"] == pytest.approx(np.percentile(np.log(abs(X)), [0, 100]))


def test_an_empty_cache_is_a_row_of_a_batch_too():
    g = new_builder()
    x, past = (g.placeholder(name, "float32", (1, n, 3)) for name, n in (("x", 1), ("past", 0)))
    g.save("y", g.matmul(g.concat([past, x], 1), g.constant("w", floats(3, 2)), name="dense"))
    g.save("old", past)
    samples = {"x": X[:, None], "past": np.zeros((5, 0, 3), np.float32)}
    assert (X.min(), X.max()) in calibrate(g.function, samples, equalize=False).ranges.values()


def spoilt(number):
    x = X.astype(float)
    x[3, 1] = number
    return x


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([X], "expected a mapping of names to arrays, found list"),
        ({"X": X, "ids": IDS}, "no input is named 'X'; known: 'x', 'ids'"),
        ({"x": X}, "there are none for input 'ids' (int32[2])"),
        (
            {"x": X.T, "ids": IDS},
            "'x': expected the shape [samples, 2, 3] or [samples, 3], found [3, 5]",
        ),
        ({"x": X[0, 0], "ids": IDS}, "found []"),
        ({"x": [[1.0], [1.0, 2.0]], "ids": IDS}, "'x': they differ in shape"),
        ({"x": X[:0], "ids": IDS}, "'x': the array is empty"),
        ({"x": X[:4], "ids": IDS}, "different numbers of them, {'x': 4, 'ids': 5}"),
        ({"x": X, "ids": np.zeros((5, 2), int)}, "different numbers of them in one run"),
        ({"x": X.astype(np.uint8), "ids": IDS}, "'x': expected float32, found uint8"),
        ({"x": X, "ids": IDS.astype(str)}, "'ids': expected int32, found str"),
        ({"x": X, "ids": np.zeros(5, "V4")}, "'ids': expected int32, found void32"),
        ({"x": spoilt(np.nan), "ids": IDS}, "'x': sample 3 has a NaN at [1]"),
        ({"x": spoilt(np.inf), "ids": IDS}, "sample 3 has inf, which is no finite float32, at [1]"),
        ({"x": spoilt(1e60), "ids": IDS}, "sample 3 has 1e+60"),
        ({"x": X, "ids": IDS << 31}, "'ids': sample 1 has 2147483648"),
        (
            {"x": spoilt(0), "ids": IDS},
            "on these samples, the function makes 'log' NaN or infinite",
        ),
    ],
)
def test_wrong_samples(function, samples, message):
    with pytest.raises(QuantizationError) as caught:
        quantize(function, samples)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "entropy"}, "method: expected 'headroom' or 'range' or 'percentile' or"),
        ({"rounding": "up"}, "rounding: expected 'output' or 'nearest'"),
        ({"max_error": 2}, "max_error: expected a number between 0 and 1"),
        ({"weights_only": 8, "max_error": 0.1}, "`max_error` needs samples"),
        ({"weights_only": 8, "backend": "cc"}, "backend: no backend is named 'cc'"),
        ({"scheme": None}, "scheme: expected"),
        ({"percentile": 0.999}, "percentile: expected a number above 50"),
        ({"percentile": np.nan}, "percentile: expected"),
        ({"weights_only": True}, "weights_only: expected None, 8 or 4, found True"),
        ({"weights_only": 4, "block_size": 0}, "block_size: expected"),
        ({"weights_only": 8, "keep_float": ["Matmul"]}, "did you mean 'matmul'?"),
        ({"weights_only": 8, "report": Report()}, "a report needs samples"),
        ({"weights_only": 8, "bindings": {"x": X}}, "binding 'x': expected float32[2, 3]"),
        ({"profile": "p.json"}, "profile: expected a Profile"),
        ({}, "give samples or a profile"),
    ],
)
def test_wrong_options(function, options, message):
    with pytest.raises(QuantizationError) as caught:
        quantize(function, **options)
    assert message in str(caught.value)


def test_weights_that_are_not_finite():
    with pytest.raises(QuantizationError, match="the weights 'w' have a NaN"):
        quantize(dense_layer([[1, np.nan]]), {"x": np.float32([[1]])})


def test_a_profile_of_another_function():
    profile = calibrate(dense_layer([[1], [2]], [0]), {"x": floats(3, 2)})
    with pytest.raises(QuantizationError, match="the profile has no tensor 'image'"):
        quantize(residual_network(), profile=profile)
    with pytest.raises(QuantizationError, match="the profile has 2 channels for %x"):
        quantize(dense_layer([[1], [2], [3]], [0]), profile=profile)


def test_a_profile_whose_means_lie_far_outside_its_ranges():
    function = dense_layer([[1], [0.3]], [0])
    profile = calibrate(function, {"x": floats(3, 2)})
    profile.means = {name: means + 1e20 for name, means in profile.means.items()}
    with pytest.raises(QuantizationError, match="the profile's means would move the bias"):
        quantize(function, profile=profile)


def test_a_range_whose_scale_the_type_cannot_hold():
    g = new_builder()
    x = g.placeholder("x", "float16", (1, 2))
    g.save("y", g.matmul(x, g.constant("w", np.ones((2, 1), np.float16))))
    profile = calibrate(dense_layer([[1], [1]]), {"x": np.float32([[1e9, 1e9]])})
    with pytest.raises(QuantizationError, match="is too large for float16"):
        quantize(g.function, profile=profile)


def test_samples_without_elements_are_refused_at_once():
    g = new_builder()
    g.save("y", g.relu(g.placeholder("x", "float32", (rt.Dim("n"), 2))))
    with pytest.raises(QuantizationError, match="samples: none of them has any element"):
        calibrate(g.function, {"x": np.zeros((10**15, 0, 2), np.float32)})


@pytest.fixture
def saved(tmp_path):
    calibrate(dense_layer([[1], [2]]), {"x": floats(3, 2)}).save(tmp_path / "p.json")
    return tmp_path / "p.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_as_an_editor_saves_it(saved, encoding):
    ranges, text = Profile.load(saved).ranges, json.dumps(json.loads(saved.read_text()), indent=1)
    saved.write_text(text, encoding, newline="\r\n")
    assert Profile.load(saved).ranges == ranges


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"nodegen profile"', '"other"', "its `format` is not"),
        ('"version":2', '"version":3', "it has version 3"),
        ('"bodies":{}', '"bodies":[]', "its `bodies` must map names to mappings"),
        ('"attenuations":{}', '"attenuations":{"x":[0]}', "the attenuations of 'x' are no list"),
        ('"means"', '"mean"', "no mapping `means`"),
        ('"low"', '"lo"', "tensor 'x' needs the numbers"),
        ('"low":', '"low":NaN,"_":', "tensor 'x' needs a finite float32 range"),
        ('"low":', '"low":-1e300,"_":', "tensor 'x' needs a finite float32 range"),
        ('"factors":{}', '"factors":{"x":[1,1e-300]}', "numbers from 2.3e-10 to 4.3e+09"),
        ('"counts":[', '"counts":[-1,', "none negative"),
        ('"factors":{}', '"factors":{"x":[1,0]}', "the factors of 'x' are no list of numbers"),
        ("}}", "", "Expecting"),
        ("{", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_profile(saved, old, new, message):
    saved.write_text(saved.read_text().replace(old, new, 1))
    with pytest.raises(rt.ModelError) as caught:
        Profile.load(saved)
    assert str(caught.value).startswith(f"{saved}: not a profile") and message in str(caught.value)


def test_a_profile_that_is_too_large_missing_or_cannot_be_written(saved, monkeypatch):
    with pytest.raises(rt.ModelError, match="No such file"):
        Profile.load(saved.with_name("other.json"))
    with pytest.raises(rt.ModelError, match="Is a directory"):
        Profile.load(saved).save(saved.parent)
    profile = Profile.load(saved)
    monkeypatch.setattr(profile_module, "MAX_FILE_BYTES", 100)
    with pytest.raises(rt.ModelError, match="would be past the limit"):
        profile.save(saved)
    with pytest.raises(rt.ModelError, match="past the limit"):
        Profile.load(saved)
    assert list(saved.parent.parent.glob("*.tmp")) == []
