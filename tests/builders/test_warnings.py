"""Specs that say something to no effect or cannot be used, each beside its warning."""

from pathlib import Path

import pytest

from nodegen.builders.load import load_package
from nodegen.builders.warnings import warnings_of
from nodegen.cli import main
from specs import build


def node(*keys):
    return "nodes:\n  Op:\n    base: unary\n" + "".join(f"    {key}\n" for key in keys)


DOUBTFUL = [
    (node("lower: 0"), "write `splat([*shape], 0, T)`"),
    (node("lower: input", "results: {result: 'T[len(shape) / 2]'}"), "write `//`"),
    (node("kernel: m.f", "surrogate_gradient: true"), "Op has no gradient"),
    (node("compute: input", "onnx: {op: Abs, since: 13, until: 6}"), "holds for no opset"),
    (node("compute: input", "backend: interpretor"), "did you mean 'interpreter'?"),
    ("rewrites: {R: {match: x - x, replace: 0}}", "write `splat(result.shape, 0, result.dtype)`"),
]
SOUND = [
    node("lower: 0", "results: {result: 'T[]'}"),
    node("compute: input", "backend: my_device"),
]


@pytest.mark.parametrize(("text", "expected"), DOUBTFUL)
def test_one_doubt_gives_one_warning(text, expected, tmp_path):
    ((_, message),) = warnings_of(build(tmp_path, text))
    assert expected in message


@pytest.mark.parametrize("text", SOUND)
def test_no_warning(text, tmp_path):
    assert warnings_of(build(tmp_path, text)) == []


def test_the_standard_specs_have_none():
    assert warnings_of(load_package("nodegen_ops")) == []


def test_a_warning_is_an_error_only_when_strict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("ops.yaml").write_text(node("lower: 0"))
    assert main(["generate", "ops.yaml", "--out", "doubtful_ops", "--strict"]) == 1
    assert "ops.yaml:4:12: error: a number is a tensor of rank 0" in capsys.readouterr().err
    assert not Path("doubtful_ops").exists()
    assert main(["generate", "ops.yaml", "--out", "doubtful_ops"]) == 0
    assert "ops.yaml:4:12: warning: a number is a tensor of rank 0" in capsys.readouterr().err
