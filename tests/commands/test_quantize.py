"""`nodegen quantize`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nodegen_runtime as rt
from nodegen.cli import main
from nodegen_ops.onnx import load
from onnx_text import parse, peer, write
from single_op import floats

MODEL = """g (float[batch, length, 2] x) => (float[batch, length, 2] y)
    <float[2, 2] w = {1, -2, 0.5, 3}> { p = MatMul(x, w) y = Softmax(p) }"""
X = floats(6, 4, 2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse(MODEL)
    model.graph.node[0].name = "dense"
    write(tmp_path, model, "m.onnx")
    np.savez("s.npz", x=X)


def quantize(*options):
    return main(["quantize", "m.onnx", "--out", "q.onnx", *options])


def op_types():
    return [node.op_type for node in onnx.load("q.onnx").graph.node]


def declared_shape():
    dims = onnx.load("q.onnx").graph.input[0].type.tensor_type.shape.dim
    return [each.dim_param or each.dim_value for each in dims]


@pytest.mark.parametrize(
    ("samples", "options", "shape"),
    [
        (X, [], ["batch", "length", 2]),
        (X.reshape(2, 3, 4, 2), [], ["batch", "length", 2]),
        (X, ["--shape", "batch=4"], [4, "length", 2]),
        (X, ["--shape", "x=4,4,2"], [4, 4, 2]),
    ],
)
def test_open_dimensions_stay_open_unless_they_are_given(capsys, samples, options, shape):
    np.savez_compressed("s.npz", x=samples)
    assert quantize("--samples", "s.npz", *options) == 0
    printed = capsys.readouterr()
    assert "dense (MatMul)" in printed.out and "output y" in printed.out and not printed.err
    assert ("the input 'x' is fixed as float32[4, 4, 2]" in printed.out) == (shape == [4, 4, 2])
    assert op_types().count("DequantizeLinear") == 2 and declared_shape() == shape
    for batch, length in [(1, 1), (4, 3), (5, 4)]:
        feeds = {"x": X[: 4 if options else batch, : 4 if shape[1] == 4 else length]}
        np.testing.assert_allclose(peer("q.onnx", feeds)["y"], peer("m.onnx", feeds)["y"], 0, 0.03)


def test_the_file_is_loaded_with_the_samples_sizes_unless_others_are_given():
    assert quantize("--samples", "s.npz") == 0
    for shapes, expected in [(None, (1, 4, 2)), ({"batch": 3, "length": 9}, (3, 9, 2))]:
        assert load("q.onnx", shapes).functions["main"].inputs["x"].shape == expected
    model = onnx.load("q.onnx")
    model.metadata_props[0].value = "[1"
    onnx.save(model, "q.onnx")
    with pytest.raises(rt.ModelError, match="is no JSON object"):
        load("q.onnx")


def test_a_model_that_cannot_vary_gets_the_samples_shape(capsys, tmp_path):
    model = """g (float[batch, length, 2] x) => (float[4, 2] y)
        <float[2, 2] w = {1, -2, 0.5, 3}, int64[1] first = {0}> {
        rows = Squeeze(x, first) y = MatMul(rows, w) }"""
    write(tmp_path, model, "m.onnx")
    assert quantize("--samples", "s.npz") == 0
    feeds = {"x": X[:1]}
    np.testing.assert_allclose(peer("q.onnx", feeds)["y"], peer("m.onnx", feeds)["y"], 0, 0.1)


@pytest.mark.parametrize(("share", "is_quantized"), [("20%", True), ("1e-5", False)])
def test_a_budget_for_the_error(capsys, share, is_quantized):
    assert quantize("--samples", "s.npz", "--max-error", share) == 0
    assert ("QuantizeLinear" in op_types()) == is_quantized
    assert ("dense stays in floats: it alone makes" in capsys.readouterr().out) != is_quantized


def test_a_profile_is_used_again():
    options = "--scheme", "power-of-two", "--rounding", "nearest"
    assert quantize("--samples", "s.npz", "--save-profile", "p.json", *options) == 0
    first = onnx.load("q.onnx").graph
    assert quantize("--profile", "p.json", "--scheme", "power_of_two") == 0
    assert onnx.load("q.onnx").graph == first


def test_weights_alone_and_ops_in_float():
    assert quantize("--weights-only", "8") == 0
    assert declared_shape() == ["batch", "length", 2]
    assert op_types() == ["DequantizeLinear", "MatMul", "Softmax"]
    assert quantize("--samples", "s.npz", "--keep-float", "dense", "--no-equalize") == 0
    assert op_types() == ["MatMul", "Softmax"]


def test_a_terminal_sees_progress(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert quantize("--samples", "s.npz") == 0
    assert "calibrating" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"y": X}, [], "no input is named 'y'"),
        ({}, [], "there are none for input 'x'"),
        ({"x": X[..., :1]}, [], "or [samples, length, 2], found [6, 4, 1]"),
        ({"x": X[0]}, [], "samples of 'x': expected the shape [samples, batch, length, 2] or"),
        ({"x": X * np.nan}, [], "sample 0 has a NaN at [0, 0]"),
        ({"x": X.astype(object)}, [], "s.npz: error: array 'x': expected an array of numbers"),
        ({"x": X}, ["--samples", "m.onnx"], "m.onnx: error: not a .npy or .npz file"),
        ({"x": X}, ["--samples", "gone.npz"], "gone.npz: error: No such file"),
        ({"x": X}, ["--profile", "m.onnx"], "m.onnx: not a profile"),
        ({"x": X}, ["--profile", "p.json", "--weights-only", "8"], "no use for a --profile"),
        ({"x": X}, ["--shape", "batch="], "'batch' expects a size"),
        ({"x": X}, ["--keep-float", "dens"], "did you mean 'dense'?"),
        ({"x": X}, ["--out", "m.onnx"], "reads or writes this file already"),
        ({"x": X}, ["--out", "gone/q.onnx"], "its folder does not exist"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_written(capsys, arrays, options, message):
    np.savez("s.npz", **arrays)
    assert quantize("--samples", "s.npz", *options) == 1
    assert message in capsys.readouterr().err
    assert sorted(each.name for each in Path().iterdir()) == ["m.onnx", "s.npz"]


def test_it_needs_something_to_go_by(capsys):
    assert quantize() == 1
    assert "give --samples, --profile or --weights-only" in capsys.readouterr().err


def test_sizes_that_depend_on_the_data(capsys, tmp_path):
    model = """g (float[4, 2] x) => (float[n, 2] y)
        <float[2, 2] w = {1, -2, 0.5, 3}, int64 first = {0}, float zero = {0}> {
        p = MatMul(x, w) is_positive = Greater(p, zero) places = NonZero(is_positive)
        rows = Gather(places, first) picked = Gather(p, rows) y = MatMul(picked, w) }"""
    write(tmp_path, model, "m.onnx")
    assert quantize("--samples", "s.npz") == 0
    assert capsys.readouterr().out.count("(MatMul)") == 2
    feeds = {"x": X[0]}
    np.testing.assert_allclose(peer("q.onnx", feeds)["y"], peer("m.onnx", feeds)["y"], 0, 0.3)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("options", [[], ["--report", "0"]])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "MatMul(x, w)",
            "y stays in floats: no sample was seen to run the else_branch of this If",
        ),
        ("Relu(x)", "main stays in floats: it has no convolution or matrix product"),
    ],
)
def test_it_says_what_stays_in_floats_and_why(capsys, tmp_path, options, body, message):
    model = f"""g (float[4, 2] x) => (float[4, 2] y) <float[2, 2] w = {{1, -2, 0.5, 3}}> {{
        total = ReduceSum<keepdims = 0>(x) is_set = Cast<to = 9>(total)
        y = If(is_set) <else_branch = a () => (float[4, 2] p) {{ p = {body} }},
                        then_branch = b () => (float[4, 2] q) {{ q = Neg(x) }}> }}"""
    write(tmp_path, model, "m.onnx")
    assert quantize("--samples", "s.npz", *options) == 0
    assert message in "".join(capsys.readouterr())
