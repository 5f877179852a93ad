"""A fixture that generates packs from frozen specs."""

import importlib

import pytest

from nodegen.cli import main


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Generates and imports a package, with the Python beside its specs on the path."""
    folder = tmp_path_factory.mktemp("stored")

    def generate(specs, name):
        patch.syspath_prepend(specs.parent)
        assert main(["generate", str(specs), "--out", str(folder / name)]) == 0
        importlib.invalidate_caches()
        return importlib.import_module(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield generate
