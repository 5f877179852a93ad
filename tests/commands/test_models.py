"""`nodegen run`, `dump` and `view`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nodegen_runtime as rt
from full_disk import files_limited_to
from nodegen.cli import main
from onnx_text import parse, write

SAVED = str(Path(__file__).parents[1] / "toolkit" / "onnx_io" / "format_1.onnx")
MODEL = "g (float[n,2] x, float[2] b) => (float[] file) { s = Add(x, b) file = Relu(s) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write(tmp_path, MODEL, "m.onnx")
    np.save("x.npy", np.float32([[1, -5]]))
    np.savez("rest.npz", b=np.float32([1, 2]))


@pytest.mark.parametrize("option", ["x.npy", "x=x.npy"])
def test_run_with_inputs_from_files(capsys, option):
    assert main(["run", "m.onnx", "--input", option, "--input", "rest.npz", "--out", "o.npz"]) == 0
    assert capsys.readouterr() == ("file: float32[1, 2] [2.0, 0.0]\n", "")
    assert np.load("o.npz")["file"].tolist() == [[2, 0]]


def test_random_inputs_follow_the_seed(capsys):
    for options in (["--shape", "n=9"], ["--shape", "x=9,2"], ["--shape", "n=9", "--seed", "1"]):
        assert main(["run", "m.onnx", "--seed", "0", *options]) == 0
    first, again, other = capsys.readouterr().out.splitlines()
    assert first.startswith("file: float32[9, 2] min ") and first == again != other


@pytest.mark.parametrize("command", ["run --seed=0", "dump", "view"])
def test_a_note_names_the_inputs_that_are_random(capsys, command):
    assert main([*command.split(), "m.onnx", "--input", "x.npy", "--profile"]) == 0
    assert capsys.readouterr().err.count("note: random values for 'b', from --seed 0\n") == 1


def test_a_given_input_may_decide_a_shape(tmp_path, capsys):
    write(tmp_path, "g (float[12] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }", "r.onnx")
    np.save("s.npy", np.int64([4, 3]))
    assert main(["run", "r.onnx", "--input", "s.npy", "--seed", "0"]) == 0
    assert "y: float32[4, 3]" in capsys.readouterr().out


def test_profile_and_trace(capsys):
    options = ["--profile", "--runs", "3", "--trace", "t.json", "--no-optimize", "--seed", "0"]
    assert main(["run", "m.onnx", "--shape", "n=1", *options]) == 0
    assert "Relu x 1" in capsys.readouterr().out
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("Relu") == 3


def test_a_function_of_a_saved_module(capsys):
    assert main(["run", SAVED, "--function", "step", "--seed", "0"]) == 0
    assert capsys.readouterr().out.startswith("x: float32[2, 2]")


def test_a_pack_from_the_current_folder(tmp_path, capsys):
    Path("ops.yaml").write_text(
        "nodes:\n  Cube: {base: unary, compute: input ** 3, onnx: {op: Cube, domain: acme}}\n"
    )
    assert main(["generate", "ops.yaml", "--out", "cube_ops"]) == 0
    write(tmp_path, parse("g (float[1,2] x) => (float[] y) { y = acme.Cube(x) }", acme=1), "c.onnx")
    assert main(["run", "c.onnx", "--input", "x.npy", "--pack", "cube_ops/"]) == 0
    assert "[1.0, -125.0]" in capsys.readouterr().out


@pytest.mark.parametrize("stage", rt.STAGES)
def test_dump_each_stage(capsys, stage):
    assert main(["dump", "m.onnx", "--shape", "n=3", "--stage", stage]) == 0
    is_graph = rt.STAGES.index(stage) <= rt.STAGES.index("graph")
    assert capsys.readouterr().out.count("\nfunction main" if is_graph else "\nir main") == 1


@pytest.mark.parametrize(("format", "start"), [("dot", "digraph"), ("svg", "<svg")])
def test_dump_a_picture(capsys, format, start):
    assert main(["dump", "m.onnx", "--shape", "n=3", "--format", format]) == 0
    assert capsys.readouterr().out.startswith(start)


def test_view_keeps_names_as_text(tmp_path):
    model = parse(MODEL)
    model.graph.input[1].name = model.graph.node[0].input[1] = "<script>"
    write(tmp_path, model, "<b>.onnx")
    assert main(["view", "<b>.onnx", "--shape", "n=3", "--profile"]) == 0
    page = Path("<b>.html").read_text()
    assert page.count("<svg") == 2 and "Profile" in page
    assert "<script>" not in page and "<b>" not in page


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run none.onnx", "none.onnx: No such file"),
        ("run x.npy", "x.npy: not an ONNX model"),
        ("run m.onnx", "input 'x' is [n, 2]"),
        ("run m.onnx", "with `--shape NAME=SIZES`"),
        ("opt m.onnx --backend none", "A pack's backend needs `--pack PACKAGE` too"),
        ("run m.onnx --input none.npy", "none.npy: error: No such file"),
        ("run m.onnx --input m.onnx", "m.onnx: error: not a .npy or .npz file"),
        ("run m.onnx --input x.npy", "no --input gives 'b' (float32[2]); for random values, add"),
        ("run m.onnx --shape n=1 --profile", "no --input gives 'x' (float32[1, 2]), 'b'"),
        ("run m.onnx --input z=x.npy", "no input is named 'z'"),
        ("run m.onnx --input b=rest.npz", "names its arrays itself"),
        ("run m.onnx --shape n=1 --backend none", "no backend is named 'none'"),
        ("run m.onnx --shape n=1 --function f", "no function is named 'f'"),
        ("run m.onnx --shape n=1 --out none/o.npz", "none/o.npz: error: its folder does not"),
        ("run m.onnx --shape n=1 --out .", ".: error: this is a folder"),
        ("run m.onnx --shape n=1 --out ./m.onnx", "reads or writes this file already"),
        ("view m.onnx --shape n=1 --trace m.html", "reads or writes this file already"),
        ("dump m.onnx --input x=x.npy --trace x.npy", "reads or writes this file already"),
        ("run m.onnx --pack no_such_ops", "cannot import the pack 'no_such_ops'"),
        ("run m.onnx --pack json", "generated package"),
        ("dump m.onnx --shape n=1 --stage late", "the stages are input, "),
        ("dump m.onnx --shape n=1 --stage fuse --no-optimize", "does not run"),
    ],
)
def test_errors(capsys, command, message):
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("code", "message"),
    [("x = (", "was never closed (faulty.py, line 1)"), ("\n1 / 0", "faulty.py, line 2)")],
)
def test_a_pack_that_fails_as_it_is_imported(capsys, code, message):
    Path("faulty.py").write_text(code)
    assert main(["run", "m.onnx", "--pack", "faulty"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("always")
def test_a_warning_is_shown_once_and_without_its_source(capsys):
    Path("noisy.py").write_text(
        "import warnings\nfrom nodegen_ops import OPSET\n" + "warnings.warn('take care')\n" * 2
    )
    Path("t.nodegen").write_text("%x = placeholder : bool[]")
    assert main(["opt", "t.nodegen", "--pack", "noisy"]) == 0
    assert capsys.readouterr().err == "warning: take care\n"


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx --input x.npy --input rest.npz --out rest.npz",
        "run m.onnx --input x.npy --input rest.npz --out linked.npz",
        "run apart.onnx --seed 0 --out apart.data",
        "dump apart.onnx --trace apart.data",
        "view apart.onnx --out apart.data",
        "compare apart.onnx --backend c --tensors apart.data",
        "quantize apart.onnx --weights-only 8 --out apart.data",
    ],
)
def test_a_command_replaces_no_file_that_it_reads(capsys, command):
    os.link("rest.npz", "linked.npz")
    model = onnx.load("m.onnx")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(9, np.float32), "far"))
    onnx.save(
        model, "apart.onnx", save_as_external_data=True, location="apart.data", size_threshold=0
    )
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    assert main(command.split()) == 1
    assert "error: the command reads or writes this file already" in capsys.readouterr().err
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_a_page_that_the_user_did_not_name_replaces_only_an_unedited_one(capsys):
    page, view = Path("m.html"), ["view", "m.onnx", "--shape", "n=1"]
    assert main(view) == main(view) == 0
    for content in (page.read_text().replace("<h1>", "<h1>Notes on "), "mine"):
        page.write_text(content)
        assert main(view) == 1
        assert "m.html: error: nodegen did not write this" in capsys.readouterr().err
        assert page.read_text() == content
    assert main([*view, "--out", "m.html"]) == 0


@pytest.mark.parametrize(
    "command",
    ["run --seed=0 --out", "view --out", "dump --trace", "quantize --weights-only=8 --out"],
)
def test_a_full_disk_leaves_the_earlier_file(capsys, command):
    Path("result").write_text("earlier")
    before = sorted(os.listdir())
    with files_limited_to(40):
        assert main([*command.split(), "result", "m.onnx", "--shape", "n=3"]) == 1
    error = capsys.readouterr().err
    assert "result: " in error and "File too large" in error
    assert Path("result").read_text() == "earlier" and sorted(os.listdir()) == before


def test_standard_output_is_utf8_and_a_failure_to_write_it_is_reported():
    Path("t.nodegen").write_text('%"é" = placeholder : bool[]', "utf-8")
    command = [sys.executable, "-m", "nodegen", "opt", "t.nodegen"]
    options = {"env": os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}}
    assert '%"é"'.encode() in subprocess.check_output(command, **options)
    with open("t.nodegen") as unwritable:
        done = subprocess.run(command, stdout=unwritable, stderr=subprocess.PIPE, **options)
    assert (done.returncode, done.stderr) == (1, b"nodegen: error: Bad file descriptor\n")
