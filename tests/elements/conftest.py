from importlib import import_module
from pathlib import Path

import pytest

from nodegen.cli import main

SPECS = Path(__file__).parents[1] / "fixtures" / "elements"


@pytest.fixture(scope="package")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elements")
    assert main(["generate", str(SPECS), "--out", str(folder / "element_ops"), "--strict"]) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield import_module("element_ops")
