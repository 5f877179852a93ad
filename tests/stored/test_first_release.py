"""What the first release wrote still works: specs, a saved module and pickles."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen.cli import main

FROZEN = Path(__file__).parents[1] / "fixtures" / "release_1" / "frozen"
FEEDS, OUTPUTS, STEPPED = (
    dict(np.load(FROZEN / f"{name}.npz")) for name in ("feeds", "outputs", "stepped")
)


@pytest.fixture(scope="module", autouse=True)
def relic_ops(generated):
    return generated(FROZEN / "specs", "relic_ops")


@pytest.fixture
def stored(unpickled):
    return lambda name: unpickled(FROZEN / f"{name}.pickle")


def check_outputs(program):
    found = program.run(FEEDS)
    assert found.keys() == OUTPUTS.keys()
    for name, expected in OUTPUTS.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("backend", ["interpreter", "c", "relic"])
@pytest.mark.parametrize("source", ["pickle", "onnx"])
def test_a_stored_module_runs(relic_ops, stored, source, backend):
    is_pickle = source == "pickle"
    module = stored("module") if is_pickle else relic_ops.onnx.load(FROZEN / "module.onnx")
    assert list(module.functions) == ["main", "loss", "step"]
    check_outputs(rt.compile(module.functions["main"], backend))


@pytest.mark.parametrize(
    "name, engines",
    [
        ("interpreter_program", {"numpy"}),
        ("unoptimized_program", {"numpy"}),
        ("c_program", {"c", "numpy"}),
        ("relic_program", {"numpy", "relic"}),
    ],
)
def test_a_pickled_program_runs_and_pickles_again(stored, name, engines):
    program = stored(name)
    check_outputs(program)
    check_outputs(pickle.loads(pickle.dumps(program)))
    found = {program.executor.engine(inst) for inst in program.ir.body}
    assert found == engines


def test_a_pickled_c_program_opens_in_a_process_that_has_imported_nothing(
    stored, folder, monkeypatch
):
    stored("c_program")
    monkeypatch.setenv("PYTHONPATH", str(FROZEN), prepend=os.pathsep)
    code = "import pickle; print(*pickle.load(open('c_program.pickle', 'rb')).outputs)"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=folder, text=True)
    assert printed.split() == list(OUTPUTS)


def test_a_pickled_step_trains_pickled_bindings(stored):
    bindings = stored("bindings")
    rt.compile(stored("function")).run({"image": FEEDS["image"]}, bindings)
    assert bindings.keys() == STEPPED.keys()
    for name, expected in STEPPED.items():
        np.testing.assert_allclose(bindings[name], expected, rtol=1e-5, atol=1e-7)


def test_every_node_class_that_a_pickle_names_is_found(stored):
    classes = stored("node_classes")
    assert len(set(classes)) == 214 and all(issubclass(cls, rt.Node) for cls in classes)


def test_the_pack_of_its_specs_passes_its_own_checks():
    assert main(["test", "relic_ops", "--draws", "3"]) == 0
