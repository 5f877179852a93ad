import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from nodegen.cli import main


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_new_project_works_at_once(tmp_path, monkeypatch):
    project = tmp_path / "deep" / "My Fine-ops"
    assert main(["init", str(project)]) == 0
    monkeypatch.chdir(project)
    assert main(["generate", "--check"]) == 0
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout

    settings = tomllib.loads(Path("pyproject.toml").read_text())
    assert settings["project"]["name"] == "my-fine-ops"
    assert not any("nodegen" in each for each in settings["project"]["dependencies"])
    schema = re.search(r"\$schema=(.*)", Path("specs/ops.yaml").read_text())[1]
    assert "nodes" in json.loads(Path("specs", schema).read_text())["properties"]


def test_it_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/pyproject.toml").write_text("mine")
    before = files_in(tmp_path)
    assert main(["init", str(tmp_path / "acme")]) == 1
    assert "pyproject.toml: error: this exists" in capsys.readouterr().err
    assert files_in(tmp_path) == before


def test_a_failure_leaves_nothing_behind(tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/tests").write_text("a file where a folder must go")
    before = files_in(tmp_path)
    assert main(["init", str(tmp_path / "acme")]) == 1
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["3d", "nodegen", "___"])
def test_a_name_that_makes_no_package(tmp_path, name, capsys):
    assert main(["init", str(tmp_path / name)]) == 1
    assert "names the project" in capsys.readouterr().err
    assert not files_in(tmp_path)
