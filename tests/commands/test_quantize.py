"""`nodegen quantize`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from nodegen.cli import main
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


@pytest.mark.parametrize(
    ("samples", "options", "batch"),
    [(X, [], 1), (X.reshape(2, 3, 4, 2), [], 3), (X, ["--shape", "batch=4"], 4)],
)
def test_it_writes_a_model_for_the_samples_shape_and_reports(capsys, samples, options, batch):
    np.savez_compressed("s.npz", x=samples)
    assert quantize("--samples", "s.npz", *options) == 0
    printed = capsys.readouterr()
    assert "dense (MatMul)" in printed.out and "output y" in printed.out and not printed.err
    assert f"the input 'x' is fixed as float32[{batch}, 4, 2]" in printed.out
    assert op_types().count("DequantizeLinear") == 2
    feeds = {"x": X[:batch]}
    np.testing.assert_allclose(peer("q.onnx", feeds)["y"], peer("m.onnx", feeds)["y"], 0, 0.03)


def test_a_profile_is_used_again():
    assert (
        quantize("--samples", "s.npz", "--save-profile", "p.json", "--scheme", "power-of-two") == 0
    )
    first = Path("q.onnx").read_bytes()
    assert quantize("--profile", "p.json", "--shape", "x=1,4,2", "--scheme", "power_of_two") == 0
    assert Path("q.onnx").read_bytes() == first


def test_weights_alone_and_ops_in_float():
    assert quantize("--weights-only", "8", "--shape", "x=1,4,2") == 0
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
        ({"x": X[..., :1]}, [], "input 'x' expects shape [batch, length, 2], found [1, 4, 1]"),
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
@pytest.mark.parametrize("options", [["--samples", "s.npz"], ["--weights-only", "8"]])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "MatMul(x, w)",
            "y stays in floats: this If holds a product, and bodies are not quantized",
        ),
        ("Relu(x)", "main stays in floats: it has no convolution or matrix product"),
    ],
)
def test_it_says_what_stays_in_floats_and_why(capsys, tmp_path, options, body, message):
    model = f"""g (float[4, 2] x) => (float[4, 2] y) <float[2, 2] w = {{1, -2, 0.5, 3}}> {{
        total = ReduceSum<keepdims = 0>(x) is_set = Cast<to = 9>(total)
        y = If(is_set) <then_branch = a () => (float[4, 2] p) {{ p = {body} }},
                        else_branch = b () => (float[4, 2] q) {{ q = Neg(x) }}> }}"""
    write(tmp_path, model, "m.onnx")
    assert quantize(*options) == 0
    assert message in "".join(capsys.readouterr())
