"""`nodegen opt`, and the text form in the other commands. tests/passes/cases has more."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nodegen.cli import main
from onnx_text import write

TWO = """\
%x = placeholder : float32[2]
function first {
  %y = Mul(%x, 1)
  Save(%y, %x)
}
function second {
  %y = Add(%x, 0)
  Save(%y, %x)
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("two.nodegen").write_text(TWO)
    Path("wide.nodegen").write_text(TWO, encoding="utf-16")
    Path("bad.nodegen").write_text(TWO.replace("Mul", "Mull"))


def test_every_function_gets_the_passes(capsys):
    assert main(["opt", "two.nodegen", "--passes", "simplify", "--statistics"]) == 0
    out, err = capsys.readouterr()
    assert out.count("Save(%x, %x)") == 2
    assert "1  MulOne" in err and "1  AddZero" in err


def test_it_reads_its_own_output_from_a_pipe():
    def opt(given, *options):
        command = [sys.executable, "-m", "nodegen", "opt", "-", *options]
        return subprocess.check_output(command, input=given, text=True)

    ir = opt(TWO, "--function", "second", "--passes", "lower, irgen")
    assert "Add(out %y, %x, %literal_1)" in ir
    assert "Add(out %x, %x, %literal_1)" in opt(ir, "--passes", "write-through")


@pytest.mark.parametrize("backend", ["interpreter", "c"])
@pytest.mark.parametrize("stage", ["input", "graph", "ir"])
def test_a_full_dump_can_be_run(tmp_path, capsys, stage, backend):
    weights = ", ".join(map(str, range(100)))
    body = "{ s = Add(x, w) y = Neg(s) }"
    model = f"g (float[100] x) => (float[] y) <float[100] w = {{{weights}}}> {body}"
    write(tmp_path, model, "m.onnx")
    np.save("x.npy", np.ones(100, "f"))
    for flags, status in (([], 1), (["--full"], 0)):
        assert main(["dump", "m.onnx", "--stage", stage, "--backend", backend, *flags]) == 0
        Path("m.nodegen").write_text(capsys.readouterr().out)
        run = ["run", "m.nodegen", "--backend", backend, "--input", "x.npy", "--out", "o.npz"]
        assert main(run) == status
        assert ("were left out" in capsys.readouterr().err) == bool(status)
    assert np.load("o.npz")["y"].tolist() == [-1 - i for i in range(100)]


def test_skip_and_statistics_on_a_model(capsys):
    options = ["--function", "first", "--skip", "MulOne", "--statistics"]
    assert main(["dump", "two.nodegen", *options]) == 0
    out, err = capsys.readouterr()
    assert "Mul(" in out and "write-through" in err


@pytest.mark.parametrize(
    "command, message",
    [
        ("opt bad.nodegen", "bad.nodegen:3:8: error: no op is named 'Mull'; did you mean 'Mul'?"),
        ("opt wide.nodegen", "wide.nodegen: error: this is not UTF-8"),
        ("opt gone.nodegen", "gone.nodegen: error: No such file"),
        ("opt two.nodegen --passes simplfy", "did you mean 'simplify'?"),
        ("opt two.nodegen --passes in-place", "works on the IR, so it must follow 'irgen'"),
        ("opt two.nodegen --passes irgen", "use --function"),
        ("opt two.nodegen --backend gpu", "no backend is named 'gpu'"),
        ("opt two.nodegen --pack json", "expects a generated package"),
        ("run two.nodegen --function first --skip layuot", "did you mean 'layout'?"),
        ("dump two.nodegen --function first --skip fuse --stage fuse", "does not run with --skip"),
    ],
)
def test_errors(capsys, command, message):
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert message in err and not out


def test_view_draws_a_text_of_ir(capsys):
    assert main(["opt", "two.nodegen", "--function", "first", "--passes", "irgen"]) == 0
    Path("low.nodegen").write_text(capsys.readouterr().out)
    assert main(["view", "low.nodegen"]) == 0
    assert "After the stage ir<" in Path("low.html").read_text()
