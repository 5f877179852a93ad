"""Settings for the test processes and for those that they start, and a fixture for packs."""

import gc
import importlib
import os
import textwrap

import pytest

from nodegen.cli import main
from nodegen_runtime.sizes.guards import current_recording

# The tests run on all cores, where BLAS's spinning threads would only slow each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start Python, which should not have to compile the checkout each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_configure():
    """Young garbage is cheapest to collect while it is in the processor's cache."""
    gc.set_threshold(3_000, 100)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """A long test that started late would leave the other workers idle at the end."""
    items.sort(key=lambda item: item.get_closest_marker("first") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """What outlives a test mostly stays, so the collector need not go through it again."""
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="module")
def make_pack(tmp_path_factory):
    """Generates `<name>_ops` from spec text, with `<name>_kernels`, in the current folder."""
    folder = tmp_path_factory.mktemp("packs")

    def make(name, spec, kernels=""):
        (folder / name).mkdir()
        (folder / name / "ops.yaml").write_text(textwrap.dedent(spec))
        (folder / f"{name}_kernels.py").write_text(textwrap.dedent(kernels))
        importlib.invalidate_caches()
        assert main(["generate", name, "--out", f"{name}_ops"]) == 0
        importlib.invalidate_caches()
        return f"{name}_ops"

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        yield make


@pytest.fixture(autouse=True)
def _no_recording_stays_open():
    """One that did would collect the guards of every later compilation in its thread."""
    yield
    assert current_recording() is None
