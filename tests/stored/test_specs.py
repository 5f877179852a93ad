"""Specs that were written for earlier releases still generate, and mean the same."""

import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen.builders.names import reference
from nodegen.cli import main
from nodegen.spec.tree import Text
from specs import standard

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_a_spec_that_names_nodegens_python_by_its_old_paths(generated, capsys, backend):
    pack = generated(FIXTURES / "release_2/frozen/paths/ops.yaml", "paths_ops")
    assert "warning" not in capsys.readouterr().err
    g = new_builder(pack.GraphBuilder)
    g.save("volume", g.volume(g.turned(g.placeholder("x", "float32", (2, 2)))))
    g.save("scrambled", g.scramble(g.placeholder("bytes", "uint8", (3,))))
    program = rt.compile(g.function, backend)
    assert kinds(program) == ["Volume", "Lookup"]
    found = program.run({"x": np.float32([[1, 2], [3, 4]]), "bytes": np.uint8([0, 8, 255])})
    assert found["volume"] == pytest.approx(-2)
    assert found["scrambled"].tolist() == [0, 8 ^ 1, 255 ^ 31]


def test_each_inherited_function_is_found_by_its_name_and_by_its_old_path():
    for path in (FIXTURES / "release_2/frozen/pack/spec_functions.txt").read_text("utf-8").split():
        inherited = standard().functions[path.rpartition(".")[2]]
        by_path = reference(Text(value=path, at=inherited.at))
        assert pkgutil.resolve_name(by_path.path) is pkgutil.resolve_name(inherited.path)


def test_the_first_specs_that_used_every_key(generated, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES / "sink")
    pack = generated(FIXTURES / "sink/frozen/specs", "first_sink_ops")
    g = new_builder(pack.GraphBuilder)
    a, b = (g.placeholder(name, "float32", (1,)) for name in "ab")
    g.save("length", g.sqrt(g.add(g.mul(a, a), g.mul(b, b))))
    statistics = rt.Statistics()
    program = rt.compile(g.function, statistics=statistics)
    assert statistics.rules["LengthOfSquares"] == 1
    assert program.run({"a": np.float32([3]), "b": np.float32([4])})["length"].tolist() == [5]


@pytest.mark.parametrize(
    ("release", "name", "specs"),
    [("release_1", "relic_ops", "specs"), ("release_2", "memento_ops", "pack/specs")],
)
def test_an_old_package_says_to_generate_it_again(tmp_path, monkeypatch, release, name, specs):
    """Only the two files of the package that run before it fails are kept."""
    frozen = FIXTURES / release / "frozen"
    shutil.copytree(frozen / "generated" / name, tmp_path / name)
    for path in (frozen / specs).parent.glob("*_kernels.py"):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    importing = [sys.executable, "-B", "-c", f"import {name}"]
    message = subprocess.run(importing, capture_output=True, text=True).stderr.splitlines()[-1]
    assert f"NodegenError: {name} was generated for" in message and "`nodegen generate`" in message
    assert main(["generate", str(frozen / specs), "--out", name]) == 0
    subprocess.run(importing, check=True)
