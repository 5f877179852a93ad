"""Specs that are valid but unlikely to be meant, each beside its warning."""

from pathlib import Path

import pytest

from nodegen.builders.load import load_package
from nodegen.builders.warnings import warnings_of
from nodegen.cli import main
from specs import build

DEQUANTIZE = """\
nodes:
  Op:
    inputs: {input: "int8[*shape]"}
    members: {offset: int, scale: float, mode: {type: enum, cases: [nearest, linear]}}
    results: {result: "float32[*shape]"}
    compute: %s
"""
GELU_ON_CHIP = """\
backends: {chip: chip.Chip}
instrs:
  Curve: {backend: chip, auto_irgen: Gelu, operands: {dest: out, src: in}, kernel: chip.curve}
"""


def node(*keys):
    return "nodes:\n  Op:\n    base: unary\n" + "".join(f"    {key}\n" for key in keys)


DOUBTFUL = [
    (node("types: {T: int}", "compute: input & 3"), "write `bitwise_and`"),
    (node("types: {T: int}", "compute: (input + 1) | 3"), "write `bitwise_or`"),
    (node("types: {T: int}", "compute: right_shift(input, 1) ^ 3"), "write `bitwise_xor`"),
    (node("types: {T: int}", "element: result[*i] = ~input[*i]"), "write `bitwise_not`"),
    (GELU_ON_CHIP, "Curve ignores the member 'approximate' of Gelu"),
    (DEQUANTIZE % "(input - offset) * scale", "cast first, as in `cast(input, int32)`"),
    (DEQUANTIZE % "input * input", "in int8, and may wrap"),
    (DEQUANTIZE % "cast(input - offset, int32) * scale", "may wrap"),
    (DEQUANTIZE % "sqrt(abs(input + 1))", "may wrap"),
    (DEQUANTIZE % "input if mode == 'neerest' else 0", "'neerest'; did you mean 'nearest'?"),
    (DEQUANTIZE % "input if mode in ['linear', 'cubic'] else 0", "one of: nearest, linear"),
    (node("compute: input", "require: [T != 'flaot16']"), "did you mean 'float16'?"),
    (node("lower: 0"), "write `splat([*shape], 0, T)`"),
    (node("lower: input", "results: {result: 'T[len(shape) / 2]'}"), "write `//`"),
    (node("kernel: m.f", "surrogate_gradient: true"), "Op has no gradient"),
    (node("compute: input", "onnx: {op: Abs, since: 13, until: 6}"), "holds for no opset"),
    (node("compute: input", "backend: interpretor"), "did you mean 'interpreter'?"),
    (
        node(
            "fused_activation: true",
            "results: {b: 'T[*shape]'}",
            "lower: {result: input, b: input}",
        ),
        "does not apply its `fused_activation`",
    ),
    (
        node("side_effects: true")
        + "instrs: {Op: {operands: {dest: out, src: in}, kernel: a.b, auto_irgen: Op}}",
        "Op lacks `side_effects`",
    ),
    ("rewrites: {R: {match: x - x, replace: 0}}", "write `splat(result.shape, 0, result.dtype)`"),
    (
        "rewrites: {R: {match: 'gelu(x, how)', when: how == 'tahn', replace: x}}",
        "did you mean 'tanh'?",
    ),
]
SOUND = [
    node("types: {T: int}", "compute: (input > 1) | (input < -3)"),
    node("types: {T: bool}", "compute: ~input"),
    GELU_ON_CHIP + "supports: {Gelu: {chip: approximate == 'tanh'}}",
    GELU_ON_CHIP.replace("Gelu", "Relu"),
    DEQUANTIZE % "(cast(input, int32) - offset) * scale",
    DEQUANTIZE % "(input * scale - offset) * 2",
    DEQUANTIZE % "maximum(input, 0) * scale",
    DEQUANTIZE % "input if mode == 'nearest' else 0",
    node("types: {T: number}", "compute: input * input + 1"),
    node("types: {T: number}", "compute: input * 0.5"),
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
    Path("ops.yaml").write_text(DEQUANTIZE % "(input - offset) * scale")
    assert main(["generate", "ops.yaml", "--out", "doubtful_ops", "--strict"]) == 1
    assert "ops.yaml:6:14: error: this is worked out in int8" in capsys.readouterr().err
    assert not Path("doubtful_ops").exists()
    assert main(["generate", "ops.yaml", "--out", "doubtful_ops"]) == 0
    assert "ops.yaml:6:14: warning: this is worked out in int8" in capsys.readouterr().err
