"""The `[tool.nodegen]` table."""

from pathlib import Path

import pytest

from nodegen.config import Config, read_config
from nodegen.diagnostics import CommandError


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        Path("pyproject.toml").write_text(text, encoding="utf-8")
        return read_config()

    return read


def test_one_folder_of_specs_needs_no_list(read):
    found = read('[tool.nodegen]\nspecs = "specs"\nout = "my_ops"')
    assert found == Config((Path("specs"),), Path("my_ops"))


@pytest.mark.parametrize(
    "text",
    [
        'tool = "nodegen"',
        '[tool]\nnodegen = "specs"',
        '[[tool.nodegen]]\nspecs = "specs"',
        "[tool.nodegen]\nout = 1",
        '[tool.nodegen]\nspec = "specs"',
    ],
)
def test_a_table_of_another_form_is_refused(read, text):
    with pytest.raises(CommandError, match=r"pyproject.toml: error: \[tool.nodegen\] "):
        read(text)
