"""Back ends that are written by hand, as the tutorials of release 0.1.0 taught them.

Lane has `transfer`, `auto_irgen`, `supports`, and an IRGen case that tiles with the helpers. Tern
has three memories, and a rule that gives products to an op of its own.
"""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main
from nodegen_toolkit import targets, text
from nodegen_toolkit.quantization import quantize
from single_op import floats

FIXTURES = Path(__file__).parents[2] / "fixtures/hand_written"


@pytest.fixture(scope="module", autouse=True)
def _packs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hand_written")
    shutil.copytree(FIXTURES, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("lane", "tern"):
            patch.syspath_prepend(folder / name)
            assert main(["generate", f"{name}/specs", "--out", f"{name}/by_hand_{name}"]) == 0
        patch.syspath_prepend(folder)
        yield


def lane_function(name):
    function = text.loads(Path(f"lane/{name}.nodegen").read_text()).functions["main"]
    function.attach(import_module("by_hand_lane").OPSET)
    return function


@pytest.mark.parametrize("pack", ["by_hand_lane", "by_hand_tern"])
def test_a_pack_passes_its_own_checks(pack):
    assert main(["test", pack, "--draws", "2"]) == 0


def test_results_stay_on_the_device_between_the_nodes_that_it_supports():
    program, x = rt.compile(lane_function("sums"), "lane"), floats(4, 8)
    binary = targets.assemble(program)
    listed = [each.kind for each in import_module("by_hand_lane.isa").ISA.decode(binary.code)]
    assert listed == ["Load", "VectorAdd", "VectorAdd", "Store"]
    np.testing.assert_allclose(binary.run({"x": x})["y"], np.tanh(3 * x + 0.5), atol=1e-6)


def test_a_second_slot_hides_the_loads_of_a_tiled_product(monkeypatch):
    function, x, w = lane_function("product"), floats(100, 16), floats(16, 16)
    cycles = {}
    for slots in (1, 2):
        monkeypatch.setattr(import_module("lane_product"), "BUFFERS", slots)
        program = rt.compile(function, "lane")
        found = targets.assemble(program).run({"x": x, "w": w})["y"]
        np.testing.assert_allclose(found, x @ w, atol=1e-4)
        cycles[slots] = targets.timeline(program).cycles
    assert cycles[2] < 0.7 * cycles[1]


def test_a_rule_gives_quantized_products_to_an_op_of_the_device():
    g, x = new_builder(), floats(4, 32)
    hidden = g.matmul(g.placeholder("x", x.dtype, x.shape), g.constant("first", floats(32, 64)))
    g.save("y", g.matmul(g.tanh(hidden), g.constant("second", floats(64, 16))))
    function = quantize(g.function, {"x": x}, scheme="symmetric")
    function.attach(import_module("by_hand_tern").OPSET)
    assert [node.kind for node in targets.partition(function, "tern").device] == ["Project"] * 2
    found = targets.assemble(rt.compile(function, "tern")).run({"x": x})["y"]
    np.testing.assert_array_equal(found, rt.compile(function).run({"x": x})["y"])
