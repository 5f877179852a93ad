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


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_program_is_exact_and_takes_the_cycles_of_the_readme(name, tmp_path, monkeypatch):
    folder = tmp_path / name
    shutil.copytree(ROOT / "examples" / name, folder, ignore=shutil.ignore_patterns("*_ops"))
    monkeypatch.chdir(folder)
    assert main(["generate", "--strict"]) == 0
    done = subprocess.run([sys.executable, "run.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = re.search(r"```text\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert done.stdout == shown[1]
