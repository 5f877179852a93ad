"""What the first release wrote still works: a pack, a saved module and pickles."""

import importlib
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen.cli import main

FROZEN = Path(__file__).parent / "fixtures" / "release_1" / "frozen"
FEEDS, OUTPUTS, STEPPED = (
    dict(np.load(FROZEN / f"{name}.npz")) for name in ("feeds", "outputs", "stepped")
)


@pytest.fixture(autouse=True)
def relic_ops(monkeypatch):
    monkeypatch.syspath_prepend(FROZEN)
    return importlib.import_module("relic_ops")


def unpickled(name):
    return pickle.loads((FROZEN / f"{name}.pickle").read_bytes())


def check_outputs(program):
    found = program.run(FEEDS)
    assert found.keys() == OUTPUTS.keys()
    for name, expected in OUTPUTS.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-5, strict=True)


def test_the_stored_outputs_are_what_a_plain_calculation_gives():
    tokens = FEEDS["tokens"]
    blend = np.where(tokens > 0, np.vectorize(math.erf)(tokens), 9 / 4)
    chain = np.tanh(np.minimum(tokens + 1, 2)) + 2 * tokens
    np.testing.assert_allclose(OUTPUTS["blend"], blend, atol=1e-6)
    np.testing.assert_allclose(OUTPUTS["chain"], chain, atol=1e-6)
    assert OUTPUTS["measures"].tolist() == [6, 108, 12, 3, 3, 5, 18]


def test_the_pack_uses_each_name_that_a_spec_could_reach():
    code = "".join(path.read_text("utf-8") for path in FROZEN.glob("relic_ops/**/*.py"))
    used = set(re.findall(r"\b(?:rt\.|opdef import )(\w+)", code))
    # The release's `opdef` had 66 names, of which no template printed BOOL or Step.
    assert len(used) == 64
    assert used <= set(importlib.import_module("nodegen_runtime.opdef").__all__)


@pytest.mark.parametrize("backend", ["interpreter", "c", "relic"])
@pytest.mark.parametrize("source", ["pickle", "onnx"])
def test_a_stored_module_runs(relic_ops, source, backend):
    is_pickle = source == "pickle"
    module = unpickled("module") if is_pickle else relic_ops.onnx.load(FROZEN / "module.onnx")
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
def test_a_pickled_program_runs_and_pickles_again(name, engines):
    program = unpickled(name)
    check_outputs(program)
    check_outputs(pickle.loads(pickle.dumps(program)))
    found = {program.executor.engine(inst) for inst in program.ir.body}
    assert found == engines


def test_a_pickled_c_program_opens_in_a_process_that_has_imported_nothing():
    code = "import pickle; print(*pickle.load(open('c_program.pickle', 'rb')).outputs)"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=FROZEN, text=True)
    assert printed.split() == list(OUTPUTS)


def test_a_pickled_step_trains_pickled_bindings():
    bindings = unpickled("bindings")
    rt.compile(unpickled("function")).run({"image": FEEDS["image"]}, bindings)
    assert bindings.keys() == STEPPED.keys()
    for name, expected in STEPPED.items():
        np.testing.assert_allclose(bindings[name], expected, rtol=1e-5, atol=1e-7)


def test_every_node_class_is_still_found_where_pickles_look():
    assert len(unpickled("node_classes")) == 214


def test_the_pack_still_passes_its_own_checks_and_its_specs_still_generate(tmp_path, monkeypatch):
    monkeypatch.chdir(FROZEN)
    assert main(["test", "relic_ops", "--draws", "3"]) == 0
    assert main(["generate", "specs", "--out", str(tmp_path / "relic_again_ops")]) == 0


def test_each_function_that_the_standard_specs_named_is_still_found():
    for path in (FROZEN / "spec_functions.txt").read_text("utf-8").split():
        module, _, name = path.rpartition(".")
        assert callable(getattr(importlib.import_module(module), name)), path


def test_the_convolution_kernel_still_applies_its_activation():
    kernels = importlib.import_module("nodegen_runtime.ops.convolution")
    source, filter = np.float32([[[1, 3, 2]]]), np.float32([[[1, -1]]])
    members = {"strides": (), "pads": (), "dilations": (), "group": 1, "layout": "NCHW"}
    members |= {"fused_activation": "relu", "fused_activation_args": ()}
    types = [rt.TensorType("float32", each.shape) for each in (source, filter)]
    result = np.empty(kernels.result_type(*types, None, **members).shape, np.float32)
    kernels.convolution(result, source, filter, None, np.empty(64, np.uint8), **members)
    assert result.tolist() == [[[0, 1]]]
