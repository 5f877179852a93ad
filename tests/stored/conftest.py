"""Fixtures that generate packs from frozen specs, and open frozen pickles."""

import importlib
import pickle
import shutil

import pytest

from nodegen.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder on the path, for generated packages and upgraded files."""
    folder = tmp_path_factory.mktemp("stored")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def generated(folder):
    """Generates and imports a package, with the Python beside its specs on the path."""

    def generate(specs, name):
        patch.syspath_prepend(specs.parent)
        assert main(["generate", str(specs), "--out", str(folder / name)]) == 0
        importlib.invalidate_caches()
        return importlib.import_module(name)

    with pytest.MonkeyPatch.context() as patch:
        yield generate


@pytest.fixture(scope="module")
def unpickled(folder):
    """Upgrades a copy of a pickle, in `folder`, and loads it."""

    def load(path):
        copy = shutil.copyfile(path, folder / path.name)
        assert main(["upgrade", str(copy)]) == 0
        return pickle.loads(copy.read_bytes())

    return load
