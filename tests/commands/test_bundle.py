"""`nodegen bundle`."""

import subprocess

import numpy as np
import onnx
import pytest

from built_bundles import make
from nodegen.cli import main
from onnx_text import peer, write
from single_op import floats

MODEL = """g (float[batch,3] x, int64[2] unread, float[?] y) => (float[] second, float[] first) {
    first = Relu(x) second = Neg(y)
}"""


def test_the_sample_program_takes_files_in_the_models_order(tmp_path, capsys):
    path, out = write(tmp_path, MODEL), tmp_path / "deep" / "out"
    sizes = ["--bound", "batch=1..8", "--bound", "y_0=5"]
    assert main(["bundle", str(path), "--name", "model", "--out", str(out), *sizes]) == 0
    assert "64 bytes of weights" in capsys.readouterr().out
    make(out)
    feeds = {"x": floats(4, 3), "unread": np.arange(2), "y": floats(5)}
    for name, array in feeds.items():
        array.tofile(out / name)
    subprocess.run(["./model", *feeds, "second", "first"], cwd=out, check=True)
    for name, expected in peer(path, feeds).items():
        assert (out / name).read_bytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "input 'x' has the open dimension 'batch', so give either `--bound batch=MAX` or"),
        (["--bound", "batch=2", "--shape", "batch=2"], "so give either"),
        (["--shape", "batch=2", "--shape", "y=2", "--bound", "z=3"], "'z'; all of the function's"),
        (["--bound", "bacth=2"], "`--bound bacth` names no dimension of an input"),
        (["--shape", "y=2", "--bound", "bacth=2"], "`--bound bacth` names no dimension"),
        (["--shape", "bacth=2"], "no input or dimension is named 'bacth'; did you mean 'batch'?"),
    ],
)
def test_sizes_that_are_missing_or_too_many(tmp_path, capsys, words, message):
    path = write(tmp_path, MODEL)
    assert main(["bundle", str(path), "--out", str(tmp_path / "out"), *words]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("bound", ["8", "n=", "n=3..2", "n=-1", "n=1...4"])
def test_a_malformed_bound(capsys, bound):
    with pytest.raises(SystemExit):
        main(["bundle", "model.onnx", "--out", "out", "--bound", bound])
    assert "expected NAME=MAX or NAME=MIN..MAX" in capsys.readouterr().err


def test_a_bound_past_the_limit(capsys):
    with pytest.raises(SystemExit):
        main(["bundle", "model.onnx", "--out", "out", "--bound", f"n={2**31}"])
    assert "expected a bound below 2^31" in capsys.readouterr().err


def test_a_nameless_dimension_can_be_fixed(tmp_path):
    path, sizes = write(tmp_path, MODEL), ["--shape", "batch=2", "--shape", "y_0=5"]
    assert main(["bundle", str(path), "--out", str(tmp_path / "out"), "--plain", *sizes]) == 0
    assert "float32[5]" in (tmp_path / "out/net.h").read_text()


def test_dimensions_whose_names_are_alike_in_c_stay_apart(tmp_path):
    text = "g (float[p] a, float[q] b) => (float[?] y) { y = Concat<axis=0>(a, b) }"
    path, out = write(tmp_path, text), tmp_path / "out"
    model = onnx.load(path)
    for input, name in zip(model.graph.input, ["n.1", "n_1"], strict=True):
        input.type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, path)
    sizes = ["--bound", "n.1=4", "--bound", "n_1=4"]
    assert main(["bundle", str(path), "--out", str(out), "--plain", *sizes]) == 0
    make(out)
    np.float32([1, 2]).tofile(out / "a")
    np.float32([3, 4, 5]).tofile(out / "b")
    subprocess.run(["./net", "a", "b", "y"], cwd=out, check=True)
    assert np.fromfile(out / "y", np.float32).tolist() == [1, 2, 3, 4, 5]


def test_the_shape_of_one_input_tells_a_dimension_of_another(tmp_path):
    path = write(tmp_path, "g (float[n] a, float[n, m] b) => (float[] y) { y = MatMul(a, b) }")
    sizes = ["--shape", "a=3", "--bound", "m=4"]
    assert main(["bundle", str(path), "--out", str(tmp_path / "out"), "--plain", *sizes]) == 0
    assert "float32[3, m]" in (tmp_path / "out/net.h").read_text()


def test_an_output_that_is_listed_twice_takes_two_files(tmp_path):
    text = "g (float[2] x) => (float[2] a, float[2] a, float[2] a_1) { a = Neg(x) a_1 = Relu(x) }"
    path, out = write(tmp_path, text), tmp_path / "out"
    assert main(["bundle", str(path), "--out", str(out), "--plain"]) == 0
    make(out)
    np.float32([1, -2]).tofile(out / "x")
    subprocess.run(["./net", "x", "0", "1", "2"], cwd=out, check=True)
    found = [np.fromfile(out / name, np.float32).tolist() for name in "012"]
    assert found == [[-1, 2], [-1, 2], [1, 0]]
