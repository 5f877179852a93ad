"""The NPU example: its results, its cycles, and faults planted in it."""

import re
import runpy
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from described_devices import word
from helpers import kinds, new_builder
from nodegen.cli import main
from nodegen_toolkit import targets, text
from nodegen_toolkit.quantization import quantize
from single_op import floats

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "npu"
    shutil.copytree(EXAMPLES / "npu", folder, ignore=shutil.ignore_patterns("npu_ops", "build"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        assert main(["generate", "--strict"]) == 0
        yield import_module("npu_ops")


@pytest.fixture(scope="module")
def network(pack):
    """A quantized network of odd sizes."""
    g, random = new_builder(), np.random.default_rng(0)

    def weights(*shape):
        return g.constant("w", random.standard_normal(shape, "float32") / max(shape) ** 0.5)

    def convolution(x, outputs, stride, name):
        filters = weights(outputs, x.shape[1], 3, 3)
        return g.convolution(x, filters, weights(outputs), [stride] * 2, [1] * 4, name=name)

    x = g.relu(convolution(g.placeholder("x", "float32", (1, 3, 61, 59)), 40, 2, "stem"))
    x = g.add(x, convolution(x, 40, 1, "body"), name="skip")
    x = g.reshape(g.relu(convolution(x, 33, 4, "neck")), [1, -1])
    x = g.relu(g.fully_connected(x, weights(x.size, 30), weights(30), name="deep"))
    g.save("y", g.fully_connected(x, weights(30, 5), weights(5), name="head"))
    function = quantize(g.function, {"x": floats(2, 3, 61, 59)})
    function.attach(pack.OPSET)
    Path("network.nodegen").write_text(text.dumps(function.module))
    return function


def test_it_passes_its_own_checks(pack):
    assert main(["test", "npu_ops", "--draws", "3", "--strict"]) == 0


def test_a_network_is_simulated_bit_for_bit(network):
    program = rt.compile(network, "npu")
    assert not {"ConvolutionInteger", "MatMulInteger", "QuantizedAdd"} & set(kinds(program))
    feeds = {"x": floats(1, 3, 61, 59)}
    expected = rt.compile(network).run(feeds)["y"]
    np.testing.assert_array_equal(targets.assemble(program).run(feeds)["y"], expected)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1100, 3, 1100), (3, 9000, 40), (70000, 1, 1)]
)
def test_products_of_every_proportion_are_exact(pack, rows, depth, columns):
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, 128, s, "int8") for s in [(rows, depth), (depth, columns)])
    g = new_builder(pack.GraphBuilder)
    zeros = g.splat([rows], -3, "int8"), g.splat([columns], 0, "int8")
    zeros = [g.constant("zero", each) for each in rt.evaluate(zeros)]
    g.save("y", g.matmul_integer(g.placeholder("x", "int8", x.shape), g.constant("w", w), *zeros))
    program = rt.compile(g.function, "npu")
    assert "Routine" in kinds(program) and "MatMulInteger" not in kinds(program)
    expected = (x.astype("int64") + 3) @ w
    np.testing.assert_array_equal(targets.assemble(program).run({"x": x})["y"], expected)


@pytest.mark.parametrize(("rows", "columns"), [(70000, 2), (2, 70000)])
def test_a_long_quantized_product_runs_on_the_device(pack, rows, columns):
    g, x = new_builder(pack.GraphBuilder), floats(rows, 3)
    g.save("y", g.matmul(g.placeholder("x", x.dtype, x.shape), g.constant("w", floats(3, columns))))
    function = quantize(g.function, {"x": x})
    function.attach(pack.OPSET)
    program = rt.compile(function, "npu")
    assert "Routine" in kinds(program) and "MatMulInteger" not in kinds(program)
    expected = rt.compile(function).run({"x": x})["y"]
    np.testing.assert_array_equal(targets.assemble(program).run({"x": x})["y"], expected)


def swaps_scales(fields):
    fields["first_scale"], fields["second_scale"] = fields["second_scale"], fields["first_scale"]


def ignores_the_zero_point(fields):
    fields["zero"] = 0


@pytest.mark.parametrize(
    ("kind", "fault", "node"),
    [("Rescale", ignores_the_zero_point, "stem"), ("AddLevels", swaps_scales, "(body|skip)")],
)
def test_compare_names_the_node_that_a_faulty_device_gets_wrong(
    network, monkeypatch, capsys, kind, fault, node
):
    """`body` and `skip` are one routine."""
    isa, run = import_module("npu_ops.isa").ISA, targets.Simulator.run_placed

    def run_wrongly(simulator, code, *others):
        words = []
        for each in isa.decode(code):
            fields = dict(each.fields)
            if each.kind == kind:
                fault(fields)
            words.append(word(isa, each.kind, **fields))
        return run(simulator, b"".join(words), *others)

    monkeypatch.setattr(targets.Simulator, "run_placed", run_wrongly)
    capsys.readouterr()
    assert main(["compare", "network.nodegen", "--pack", "npu_ops", "--backend", "npu"]) == 1
    assert re.search(rf"\b{node}\b", capsys.readouterr().out.splitlines()[0])


def test_compare_finds_no_fault_where_there_is_none(network):
    assert main(["compare", "network.nodegen", "--pack", "npu_ops", "--backend", "npu"]) == 0


@pytest.mark.models
@pytest.mark.parametrize(
    ("model", "layers", "by_hand"), [("resnet18", 21, 2_289_182), ("minilm", 36, 1_726_368)]
)
def test_the_layers_with_weights_take_no_longer_than_with_a_hand_written_back_end(
    pack, model, layers, by_hand
):
    """That back end, of release 0.1.0, left the products of attention to the host."""

    class WithoutAttention(import_module("npu_ops.isa").Backend):
        def why_not(self, node):
            if any("attention/self/MatMul" in name for name in rt.origins(node)):
                return "it is a product without weights, or requantizes one"
            return super().why_not(node)

    function = quantize(*runpy.run_path(str(EXAMPLES / "on_device.py"))["MODELS"][model]())
    function.attach(pack.OPSET)
    program = rt.compile(function, WithoutAttention())
    timeline = targets.timeline(program)
    assert len(timeline.layers) >= layers and timeline.device_cycles <= by_hand


@pytest.mark.models
def test_resnet18_keeps_a_third_of_its_activations_off_the_bus(pack):
    original, samples = runpy.run_path(str(EXAMPLES / "on_device.py"))["resnet"](18)
    original.attach(pack.OPSET)
    function = quantize(original, samples, backend="npu")
    kept, apart = (
        targets.timeline(rt.compile(function, "npu", skip=e)) for e in ([], ["residency"])
    )
    moved = [sum(layer.activation_bytes for layer in each.layers) for each in (kept, apart)]
    assert moved[0] <= 0.7 * moved[1] and f"{moved[1]:,}" in Path("README.md").read_text()
