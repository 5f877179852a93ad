"""The hardware of examples/rtl does what its spec says, in as many cycles."""

import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module

import numpy as np
import pytest

from described_devices import ROOT
from nodegen.cli import main
from nodegen.testing import check_device
from nodegen_toolkit import targets

pytestmark = pytest.mark.rtl

EXAMPLE = ROOT / "examples/rtl"
FAULTS = {
    "the pads on the left are as many as on the right": (
        "LoadInputs",
        "written.middle >= left && written.middle < left + columns",
        "written.middle >= right && written.middle < right + columns",
    ),
    "the top bit of the address is not wired": (
        "LoadWeights",
        "weight_address_t'(load_near)",
        "weight_address_t'(load_near[6:0])",
    ),
    "the zero point is subtracted in eight bits": (
        "Multiply",
        "9'($signed(inputs[lane])) - 9'(zero)",
        "9'($signed(8'(inputs[lane] - zero)))",
    ),
    "the comparison has no sign": (
        "Maximum",
        "$signed(term[lane]) > $signed(sums[lane])",
        "term[lane] > sums[lane]",
    ),
    "a level of just 128 is not clipped": ("StoreLevels", "level > 127", "level > 128"),
}


def build(folder):
    nodegen = f"NODEGEN={sys.executable} -m nodegen"
    subprocess.run(["make", "-s", "-C", folder, nodegen], check=True)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A copy of the example that has been built, with Verilator's warnings as errors."""
    folder = tmp_path_factory.mktemp("example") / "rtl"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build", "wren_ops"))
    build(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        patch.syspath_prepend(folder)
        patch.setattr(tempfile, "tempdir", str(folder.parent))
        yield folder


@pytest.fixture(scope="module")
def script(example):
    return runpy.run_path(str(EXAMPLE / "run.py"))


def check_run(run):
    split = targets.partition(run.function, "wren")
    assert split.device_multiply_adds and not split.host_multiply_adds
    assert run.found.tobytes() == run.expected.tobytes() and len(np.unique(run.found)) >= 10
    assert run.modelled == pytest.approx(run.counted, rel=0.05)


def test_the_digits_network_runs_from_a_bundle(example, script, tmp_path):
    run, accuracy = script["digits"](example, tmp_path)
    check_run(run)
    assert len(run.found) == 360 and accuracy > 0.95


@pytest.mark.parametrize("name", ["perceptron", "separable", "attention"])
def test_other_networks_are_exact_and_take_the_cycles_of_the_spec(example, script, tmp_path, name):
    check_run(script["through_command"](script["NETWORKS"][name](), example, tmp_path))


def test_a_busy_memory_changes_only_the_cycles(example, script, tmp_path, monkeypatch):
    monkeypatch.setenv("WREN_BUSY", "50")
    run = script["through_command"](script["NETWORKS"]["attention"](), example, tmp_path)
    assert run.is_exact and run.counted > 1.2 * run.modelled


def test_drawn_programs_find_no_fault(example):
    assert min(check_device("wren_ops", str(example / "build/wren")).values()) >= 20


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_blamed_on_its_instruction(example, tmp_path, capsys, fault):
    culprit, right, wrong = FAULTS[fault]
    copy = shutil.copytree(example, tmp_path / "rtl")
    (path,) = (each for each in copy.glob("hardware/*.sv") if right in each.read_text())
    path.write_text(path.read_text().replace(right, wrong))
    build(copy)
    assert main(["test", "wren_ops", "--device", str(copy / "build/wren")]) == 1
    blamed = re.findall(r"wren.yaml:\d+:3: error: (\w+): the device", capsys.readouterr().err)
    assert blamed == [culprit]


@pytest.mark.parametrize(
    ("listing", "problem"),
    [
        ("LoadWeights rows=1", "an invalid instruction, or no Finish"),
        ("Finish await_next=1", "wait for tokens that never come"),
        ("LoadInputs far=64 rows=1 signal_previous=1\nFinish await_next=1", "outside the shared"),
    ],
)
def test_code_that_cannot_finish_is_an_error(example, tmp_path, listing, problem):
    (tmp_path / "code").write_bytes(import_module("wren_ops.isa").ISA.assemble(listing))
    (tmp_path / "in").write_bytes(bytes(64))
    command = [example / "build/wren", "code", "in", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and problem in done.stderr and not (tmp_path / "out").exists()
