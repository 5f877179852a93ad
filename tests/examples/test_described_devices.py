"""The VTA and Gemmini examples: their known words, and their programs."""

import re
import shutil
import subprocess
import sys
from itertools import combinations

import pytest
import yaml

from described_devices import ROOT, SPECS
from nodegen.cli import main
from nodegen.diagnostics import CommandError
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
    source = (folder / "run.py").read_text()
    imported = set(re.findall(r"^(?:from|import) (nodegen\S*)", source, re.MULTILINE))
    assert imported <= {"nodegen_runtime", "nodegen_toolkit", "nodegen_toolkit.quantization"}


def output_of(name, folder, monkeypatch, *arguments):
    """What Python prints with these arguments, in a copy of an example with its pack."""
    ignored = shutil.ignore_patterns("*_ops")
    shutil.copytree(ROOT / "examples" / name, folder, ignore=ignored, dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    assert main(["generate", "--strict"]) == 0
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "layer", "multiplications", "nbytes"),
    [
        ("vta", (6, 16, 32, 3, 1), 6 * 6 * 16 * 32 * 9, 6 * 6 * 16 + 16 * 32 * 9),
        ("gemmini", (32, 48, 64), 32 * 48 * 64, 32 * 64 + 64 * 48),
    ],
)
def test_a_small_layer_is_exact_and_loads_little_more_than_its_operands(
    name, layer, multiplications, nbytes, tmp_path, monkeypatch
):
    out = output_of(name, tmp_path, monkeypatch, "-c", f"import run; print(*run.measure{layer})")
    cycles, loaded = map(int, out.split())
    assert cycles > multiplications / 256 and nbytes <= loaded <= 2 * nbytes


def figures(name, folder, monkeypatch):
    """The cycles and the bytes in each row that `run.py` prints, which the README must show."""
    out = output_of(name, folder, monkeypatch, "run.py")
    assert out == re.search(r"```text\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    rows = [line.replace(",", "").split()[-2:] for line in out.splitlines()[1:]]
    return [(int(cycles), int(nbytes)) for cycles, nbytes in rows]


@pytest.mark.models
def test_vta_runs_the_convolutions_of_resnet18_near_its_peak(tmp_path, monkeypatch):
    cycles, nbytes = figures("vta", tmp_path, monkeypatch)[-1]
    assert cycles <= 7_600_000 and nbytes <= 14_500_000


@pytest.mark.models
def test_gemmini_takes_no_more_cycles_than_its_library_and_half_the_bytes(tmp_path, monkeypatch):
    *products, (_, nbytes) = figures("gemmini", tmp_path, monkeypatch)
    library = [672_253, 1_014_467, 954_520, 1_017_306, 1_017_306, 1_017_539]
    assert all(cycles <= most for (cycles, _), most in zip(products, library, strict=True))
    assert nbytes <= 24_752_128 / 2
