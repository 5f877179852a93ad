"""The VTA and Gemmini examples: their known words, and their programs."""

import re
import runpy
import shutil
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import yaml

from described_devices import ROOT, SPECS
from helpers import new_builder
from nodegen.diagnostics import CommandError
from nodegen_ops.onnx import export
from single_op import floats
from specs import build

EXAMPLES = ["vta", "gemmini"]
ABOUT_BITS = ("base", "format", "fixed", "examples")


def bits_alone(name):
    """An example's spec without what its instructions do, which is quick to build."""
    spec = yaml.safe_load(SPECS[name].read_text())
    kept = {key: spec[key] for key in ("device", "params", "formats")}
    for section in ("instr_bases", "instrs"):
        kept[section] = {
            title: {key: value for key, value in entry.items() if key in ABOUT_BITS}
            for title, entry in spec[section].items()
        }
    return kept


def swaps(format):
    """Each two fields that are neighbours or equally wide, with the format that swaps them."""
    fields = list(format.fields.values())
    for (i, low), (j, high) in combinations(enumerate(fields), 2):
        if j == i + 1 or low.width == high.width:
            starts = {low: high.high + 1 - low.width, high: low.low}
            layout = {}
            for each in fields:
                start = starts.get(each, each.low)
                bits = f"{start}..{start + each.width - 1}"
                layout[each.name] = {"bits": bits, "type": each.type}
            yield {low.name, high.name}, {"bits": format.bits, "fields": layout}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_known_words_refuse_any_two_fields_that_are_swapped(name, tmp_path):
    spec = bits_alone(name)
    space = build(tmp_path, yaml.safe_dump(spec, sort_keys=False)).namespace
    assert all(space.instrs[kind].encoding.examples for kind in spec["instrs"])
    accepted, count = [], 0
    for title, entry in spec["formats"].items():
        inherited = space.formats[entry["base"]].fields.keys() if "base" in entry else set()
        for pair, swapped in swaps(space.formats[title]):
            if pair <= inherited:
                continue
            formats = spec["formats"] | {title: swapped | {"examples": entry.get("examples", [])}}
            count += 1
            try:
                build(tmp_path, yaml.safe_dump(spec | {"formats": formats}, sort_keys=False))
                accepted.append(pair)
            except CommandError as error:
                assert re.search("and not as this known word|overlap at bit", str(error))
    # No instruction reads these two of Gemmini's, so their places make no difference.
    assert accepted == ([{"d_cols", "d_rows"}] if name == "gemmini" else [])
    assert count > 40


@pytest.mark.parametrize("name", [*EXAMPLES, "npu"])
def test_the_only_python_is_a_script_that_uses_public_names(name):
    folder = ROOT / "examples" / name
    assert [path.name for path in folder.glob("*.py")] == ["run.py"]
    source = (folder / "run.py").read_text() + (folder.parent / "on_device.py").read_text()
    imported = set(re.findall(r"^(?:from|import) (nodegen\S*)", source, re.MULTILINE))
    toolkit = {"nodegen_toolkit", "nodegen_toolkit.quantization"}
    assert imported <= {"nodegen_ops.onnx", "nodegen_runtime", *toolkit}


def output_of(name, folder, *arguments):
    """What `run.py` prints with these arguments, in a copy of the examples with its pack."""
    ignored = shutil.ignore_patterns("*_ops", "build")
    shutil.copytree(ROOT / "examples", folder, ignore=ignored, dirs_exist_ok=True)
    for command in (["-m", "nodegen", "generate", "--strict"], ["run.py", *arguments]):
        done = subprocess.run(
            [sys.executable, *command], cwd=folder / name, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert "is bit for bit" in done.stdout and (folder / name / "build/code.bin").stat().st_size
    return done.stdout


def figure(pattern, out):
    return float(re.search(pattern, out)[1].replace(",", ""))


def test_a_file_is_quantized_and_simulated(tmp_path):
    g = new_builder()
    x = g.placeholder("x", "float32", (1, 16, 4, 4))
    for seed in range(2):
        x = g.relu(g.convolution(x, g.constant("w", floats(16, 16, 1, 1) + seed)))
    g.save("y", x)
    export(g.function, tmp_path / "small.onnx")
    np.savez(tmp_path / "samples.npz", x=floats(4, 16, 4, 4))
    out = output_of("vta", tmp_path, "../small.onnx", "--samples", "../samples.npz")
    assert "Multiply-adds: 8,192, of which the device has 100%" in out and "for 1 launch" in out


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "model", "launches"),
    [
        *[("vta", model, 1) for model in ("resnet18", "resnet50")],
        *[(name, model, 2) for name in ("gemmini", "npu") for model in ("resnet18", "resnet50")],
        ("npu", "minilm", 24),
    ],
)
def test_a_real_model_is_exact_and_takes_the_cycles_of_the_readme(name, model, launches, tmp_path):
    out = output_of(name, tmp_path, model)
    assert figure(r"the device has ([\d.]+)%", out) >= 99
    assert figure(r"for (\d+) launch", out) <= launches
    readme = (ROOT / "examples" / name / "README.md").read_text()
    for pattern in (
        r"([\d,]+) +on the device\n",
        r"([\d,]+) +on the host\n",
        r"moves ([\d,]+) bytes of a",
    ):
        assert re.search(pattern, out)[1] in readme


@pytest.mark.models
def test_a_language_model_generates_on_the_npu(tmp_path):
    assert figure(r"the device has ([\d.]+)%", output_of("npu", tmp_path, "smollm2")) >= 99


@pytest.mark.models
def test_single_layers_do_as_well_as_with_the_makers_own_tilings(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    measured = runpy.run_path(str(ROOT / "benchmarks/device_layers.py"))["measured"]
    _, cycles, nbytes = sum(np.array([1, *e]) * count for _, count, *e in measured("vta", tmp_path))
    assert cycles <= 7_600_000 and nbytes <= 14_500_000
    cycles, nbytes = np.array([each[2:] for each in measured("gemmini", tmp_path)]).T
    assert (cycles <= [672_253, 1_014_467, 954_520, 1_017_306, 1_017_306, 1_017_539]).all()
    assert nbytes.sum() <= 24_752_128 / 2
