"""The NPU example: its size, its results, and faults planted in it."""

import re
import runpy
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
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
    shutil.copy(EXAMPLES / "resnet18.py", folder.parent)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        assert main(["generate", "--strict"]) == 0
        yield import_module("npu_ops")


@pytest.fixture(scope="module")
def network(pack):
    """A quantized network of odd sizes. Only `deep` has an inner dimension over 1,400."""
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


def test_it_is_short_and_uses_public_names_alone():
    for pattern in ("specs/*.yaml", "*.py"):
        sources = "".join(path.read_text() for path in (EXAMPLES / "npu").glob(pattern))
        assert len(sources.splitlines()) < 300
    imported = set(re.findall(r"^(?:from|import) (nodegen\S*)", sources, re.MULTILINE))
    modules = {"nodegen_toolkit", "nodegen_toolkit.quantization", "nodegen_toolkit.targets"}
    assert imported == {"nodegen_runtime", *modules}


def test_it_passes_its_own_checks(pack):
    assert main(["test", "npu_ops", "--draws", "3", "--strict"]) == 0


@pytest.mark.parametrize("buffers", [1, 2])
def test_a_network_is_simulated_bit_for_bit(network, buffers):
    program = rt.compile(network, import_module("npu_backend").NPU(buffers=buffers))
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
    assert set(kinds(program)) == {"Load", "Convolve", "AddBias", "Store"}
    expected = (x.astype("int64") + 3) @ w
    np.testing.assert_array_equal(targets.assemble(program).run({"x": x})["y"], expected)


@pytest.mark.parametrize(("rows", "columns"), [(70000, 2), (2, 70000)])
def test_a_long_quantized_product_runs_on_the_device(pack, rows, columns):
    g, x = new_builder(pack.GraphBuilder), floats(rows, 3)
    g.save("y", g.matmul(g.placeholder("x", x.dtype, x.shape), g.constant("w", floats(3, columns))))
    function = quantize(g.function, {"x": x})
    function.attach(pack.OPSET)
    program = rt.compile(function, "npu")
    assert "Convolve" in kinds(program) and "MatMulInteger" not in kinds(program)
    expected = rt.compile(function).run({"x": x})["y"]
    np.testing.assert_array_equal(targets.assemble(program).run({"x": x})["y"], expected)


def pads_are_zero_levels(kernel, dest, input, filter, *, zero, **members):
    kernel(dest, input, filter, zero=0, **members)
    dest -= zero * filter.sum((1, 2, 3), "int32")


def stops_at_1400(kernel, dest, input, filter, **members):
    kernel(dest, input[..., :1400], filter[..., :1400], **members)


def swaps_scales(kernel, *operands, scales, zeros):
    kernel(*operands, scales=[scales[1], scales[0], scales[2]], zeros=zeros)


def drops_an_odd_channel(kernel, dest, sums, bias, scale, **members):
    kernel(dest, sums, bias, scale, **members)
    dest[..., len(bias) // 2 * 2 :] = 0


def subtracts_bias(kernel, dest, bias):
    kernel(dest, -bias)


@pytest.mark.parametrize(
    ("kind", "fault", "node"),
    [
        ("Convolve", pads_are_zero_levels, "stem|body"),
        ("Convolve", stops_at_1400, "deep"),
        ("AddLevels", swaps_scales, "skip"),
        ("Rescale", drops_an_odd_channel, "neck"),
        ("AddBias", subtracts_bias, "head"),
    ],
)
def test_compare_finds_a_planted_fault(pack, network, monkeypatch, capsys, kind, fault, node):
    cls = pack.OPSET.instructions[kind]
    right = cls.numpy_kernel
    wrong = staticmethod(lambda *operands, **members: fault(right, *operands, **members))
    monkeypatch.setattr(cls, "numpy_kernel", wrong)
    capsys.readouterr()
    assert main(["compare", "network.nodegen", "--pack", "npu_ops", "--backend", "npu"]) == 1
    first, *details = capsys.readouterr().out.splitlines()
    assert re.search(rf"\b({node}) \(", first)
    assert any("computed by" in line and kind in line for line in details)


def test_compare_finds_no_fault_where_there_is_none(network):
    assert main(["compare", "network.nodegen", "--pack", "npu_ops", "--backend", "npu"]) == 0


@pytest.mark.models
@pytest.mark.parametrize(("model", "products_on_host"), [("resnet18", []), ("minilm", ["12"])])
def test_a_real_model(pack, monkeypatch, capsys, model, products_on_host):
    """The 12 products that MiniLM leaves to the host are those of attention, without weights."""
    monkeypatch.setattr(sys, "argv", ["run.py", model])
    runpy.run_path(str(Path("run.py").resolve()), run_name="__main__")
    out = capsys.readouterr().out
    assert re.findall(r"(\d+) \w*(?:Conv(?!ert)|MatMul|FullyConn)\w* \(", out) == products_on_host
    assert "is bit for bit" in out and Path("build/code.bin").stat().st_size > 0
    assert int(re.search(r"saves (\d+)%", out)[1]) >= 25
