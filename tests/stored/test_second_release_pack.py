"""The specs of a pack for the second release still work, and so do its pickles."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import nodegen_runtime as rt
from nodegen.testing import check
from nodegen_toolkit import targets

FROZEN = Path(__file__).parents[1] / "fixtures" / "release_2" / "frozen" / "pack"
WEIGHTS = dict(np.load(FROZEN / "weights.npz"))
SOURCES = pytest.mark.parametrize("source", ["module", "interpreter_program", "c_program"])


@pytest.fixture(scope="module", autouse=True)
def memento_ops(generated):
    return generated(FROZEN / "specs", "memento_ops")


@pytest.fixture
def stored(unpickled):
    return lambda name: unpickled(FROZEN / f"{name}.pickle")


def program_of(stored, name, source):
    found = stored(f"{name}_{source}")
    if source == "module":
        return rt.compile(found.functions["main"], optimize=False)
    engines = {found.executor.engine(inst) for inst in found.ir.body}
    assert ("c" in engines) == (source == "c_program")
    return found


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check_outputs(found, expected):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert found[name].shape == np.shape(wanted), name
        np.testing.assert_allclose(found[name], wanted, rtol=1e-4, atol=1e-4, err_msg=name)


def plain_fixed(x, image):
    triples = sliding_window_view(x, 3, axis=2)
    patches = sliding_window_view(image, (2, 2), axis=(2, 3))
    features = np.einsum("nchwij,ocij->nohw", patches, WEIGHTS["filter"])
    scores = np.exp(np.tanh(x @ WEIGHTS["dense"]) @ x.transpose(0, 2, 1) / 4)
    sums = np.rint(x * 8).astype(np.int64) @ WEIGHTS["bytes"]
    return {
        "correlated": triples @ WEIGHTS["taps"],
        "taps_grad": triples.sum((0, 1, 2)),
        "root_grad": x / np.sqrt(x * x + 2),
        "squared_grad": 2 * x,
        "shifted": np.maximum(x[..., ::-1] + 0.5, 0),
        "bounded": np.clip(x * 120, -128, 127),
        "float8": (x * 2).astype(ml_dtypes.float8_e4m3fn).astype(np.float32).flat[[63, 0, 5]],
        "int4": x @ (WEIGHTS["nibbles"] / 4),
        "int8": np.clip(np.rint(sums / 128), -128, 127),
        "attended": scores / scores.sum(2, keepdims=True) @ x,
        "total": np.exp(x / 2).sum(2),
        "features": features,
        "filter_grad": np.einsum("nchwij,nohw->ocij", patches, 2 * features),
    }


def plain_varying(rows, flag):
    n, column = len(rows), rows.sum(1)
    return {
        "product": rows @ WEIGHTS["dense"],
        "pairs": rows.reshape(-1, 2),
        "middle": rows[min(n // 2, 3) : max(n - 1, min(n, 3))],
        "trimmed": column[2:],
        "negative": column[column < 0],
        "large": column[column > 1],
        "chosen": 2 * column if flag else -column,
        "powers": [1] + [2**k for k in range(1, 7) if 2**k < n],
        "running": column.cumsum(),
    }


@SOURCES
def test_the_packs_ops_and_the_narrow_types(stored, source):
    feeds = {"x": normal(2, 4, 8), "image": normal(1, 3, 4, 4)}
    check_outputs(program_of(stored, "fixed", source).run(feeds), plain_fixed(**feeds))


@SOURCES
def test_sizes_that_vary_and_functions_as_members(stored, source):
    program = program_of(stored, "varying", source)
    # With one row the computed size is 0, which no polynomial gives. It takes another variant.
    for n, flag in [(6, True), (11, False), *([(1, True)] if source != "c_program" else [])]:
        feeds = {"rows": normal(n, 8), "flag": np.array(flag)}
        check_outputs(program.run(feeds), plain_varying(**feeds))
    for n, refusal in [(0, "built for sizes with n >= 1"), (65, "past its `max` of 64")]:
        with pytest.raises(rt.SizeError, match=refusal):
            program.run({"rows": normal(n, 8), "flag": np.array(True)})


def test_a_program_for_the_device_is_encoded_and_simulated(stored):
    program, x = stored("device_program"), normal(4)
    binary = targets.assemble(program)
    expected = {"y": np.sin(-3 * (x / 2 - 2))}
    check_outputs(program.run({"x": x}), expected)
    check_outputs(binary.run({"x": x}), expected)
    # After the load comes `x * 0.5 - 2` on four elements.
    head, size, _, shift, factor = struct.unpack_from("<HHHbxf", binary.code, 12)
    assert (head & 15, size + 1, shift, factor) == (2, 4, -2, 0.5)
    # Each instruction waits for the one before it: a load, four that scale, and a store.
    assert targets.timeline(program).cycles == 4 + 4 * (2 + 4) + 4


def test_adam_goes_on_from_its_pickled_state(stored):
    step, bindings = stored("training")
    rt.compile(step).run({}, bindings)
    weight, mean, variance = WEIGHTS["taps"].astype(np.float64), 0, 0
    for count in (1, 2):
        mean = 0.9 * mean + 0.1 * 2 * weight
        variance = 0.999 * variance + 0.001 * (2 * weight) ** 2
        change = mean / (1 - 0.9**count) / (np.sqrt(variance / (1 - 0.999**count)) + 1e-8)
        weight = weight - 0.125 * change
    np.testing.assert_allclose(bindings["weight"], weight, rtol=1e-4)


def test_a_pickled_program_opens_in_a_process_that_has_imported_nothing(
    stored, folder, monkeypatch
):
    stored("device_program")
    monkeypatch.setenv("PYTHONPATH", str(FROZEN), prepend=os.pathsep)
    code = "import pickle; print(*pickle.load(open('device_program.pickle', 'rb')).outputs)"
    assert subprocess.check_output([sys.executable, "-B", "-c", code], cwd=folder) == b"y\n"


def test_every_node_class_that_a_pickle_names_is_found(stored):
    assert all(issubclass(cls, rt.Node) for cls in stored("node_classes"))


@pytest.mark.parametrize("name", ["KeepIf", "SquareOfSum", "NegAsScale", "Scale"])
def test_the_pack_passes_its_own_checks(name):
    check("memento_ops", name, draws=2, strict=True)
