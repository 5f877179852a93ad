"""The Glow pack against independent references. `make test-glow` runs `nodegen test` on it."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_ops
import nodegen_runtime as rt
from examples.glow import references
from examples.glow.cases import CASES
from helpers import new_builder
from nodegen.cli import main

ROOT = Path(__file__).parents[2]
HELPERS = {"iota", "segment_ids", "float_of_bits", "scramble", "fused_rows"}


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glow") / "glow"
    shutil.copytree(ROOT / "examples/glow", folder, ignore=shutil.ignore_patterns("glow_ops"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["generate", "--strict"]) == 0
        patch.syspath_prepend(folder)
        yield import_module("glow_ops")


@pytest.fixture(scope="module", params=["interpreter", "c"])
def outputs(request, pack):
    """All cases are one function, which the C compiler then builds at once."""
    g, feeds = new_builder(pack.GraphBuilder), {}
    for method, cases in CASES.items():
        for number, given in enumerate(cases):
            arguments = dict(given)
            for name, array in given.items():
                if isinstance(array, np.ndarray):
                    feeds[key := f"in{len(feeds)}"] = array
                    arguments[name] = g.placeholder(key, array.dtype, array.shape)
            built = getattr(g, method)(**arguments)
            for place, value in enumerate([built] if isinstance(built, rt.Value) else built):
                g.save(f"{method}.{number}.{place}", value)
    return rt.compile(g.function, request.param).run(feeds)


@pytest.mark.parametrize("method", CASES)
def test_an_op_gives_what_its_reference_does(outputs, method):
    for number, given in enumerate(CASES[method]):
        expected = getattr(references, method)(**given)
        for place, wanted in enumerate(expected if isinstance(expected, tuple) else [expected]):
            found = outputs[f"{method}.{number}.{place}"]
            assert found.shape == np.shape(wanted)
            scale = np.abs(np.nan_to_num(np.float64(wanted), neginf=0)).max()
            np.testing.assert_allclose(found, np.float64(wanted), 1e-5, 1e-6 * scale)


def own_ops(pack):
    kinds = [cls for cls in pack.OPSET.nodes.values() if cls.opset is pack.OPSET]
    gradients = {cls.gradient_node for cls in kinds}
    return [cls for cls in kinds if cls not in gradients]


def test_each_op_has_a_reference(pack):
    assert {cls.default_name for cls in own_ops(pack)} == CASES.keys() | HELPERS


def test_the_manual_places_each_of_glows_nodes_once(pack):
    page = (ROOT / "docs/guides/glow.md").read_text("utf-8").partition("## Glow's ops")[2]
    sections = [
        re.findall(r"`([A-Z]\w*)`", "".join(re.findall(r"(?m)^\|.*?\|", section)))
        for section in page.split("###")[1:]
    ]
    same, renamed, in_pack, hooks = sections[:4]
    assert len({*same, *renamed, *in_pack, *hooks}) == sum(map(len, sections[:4])) == 167
    assert set(same) <= nodegen_ops.OPSET.nodes.keys()
    assert set(in_pack) == {cls.kind for cls in own_ops(pack) if cls.default_name not in HELPERS}


def test_the_output_passes_ruff(pack):
    command = ["ruff", "check", "--no-respect-gitignore", "--config", str(ROOT / "pyproject.toml")]
    done = subprocess.run([sys.executable, "-m", *command, "glow_ops"], capture_output=True)
    assert done.returncode == 0, done.stdout
