"""The arithmetic is read from a device's instructions, and a file keeps it."""

from functools import cache
from importlib import import_module

import numpy as np
import onnxruntime
import pytest

import nodegen_runtime as rt
from described_devices import ROOT
from helpers import new_builder
from nodegen.cli import main
from nodegen_ops.onnx import export, load
from nodegen_toolkit import targets
from nodegen_toolkit.quantization import QuantizationError, quantize
from single_op import floats
from toolkit.quantization.networks import error, parameters, weights

SAMPLES, HELD_OUT = {"x": floats(40, 16, 32)}, {"x": floats(16, 32, seed=1)}
LAYOUT = {"Pad", "Transpose", "Slice", "Gather", "Quantize", "Dequantize"}
SMALL = """\
device: NAME
memories:
  inputs: {entry: "LEVEL[8]", depth: 256}
  weights: {entry: "WEIGHT[8, 8]", depth: 256}
  sums: {entry: "int32[8]", depth: 256}
formats:
  head: {bits: 136, pack: {opcode: 4, near: 8, n: 9}}
  transfer:
    base: head
    pack: {far: 32, multiplier: 31, shift: 6, scale: {width: 32, type: float}, zero: 8}
  product: {base: head, pack: {vector: 8, block: 8, add: 1}}
instr_bases:
  transfer: {format: transfer, for: {i: n}}
instrs:
  LoadInputs: {base: transfer, fixed: {opcode: 1}, does: "inputs[near + i] = host(inputs, far)[i]"}
  LoadWeights:
    {base: transfer, fixed: {opcode: 2}, does: "weights[near + i] = host(weights, far)[i]"}
  LoadSums: {base: transfer, fixed: {opcode: 3}, does: "sums[near + i] = host(sums, far)[i]"}
  Store: {base: transfer, fixed: {opcode: 5}, for: {i: n, j: 8}, let: {total: "sums[near + i][j]"},
          does: "STORE"}
  Dot:
    format: product
    fixed: {opcode: 6}
    for: {i: n}
    does: sums[near + i] = (sums[near + i] if add else 0) + weights[block] @ inputs[vector + i]
"""
STORES = {
    "float": "host(inputs, far)[i][j] = requantize(total, scale, cast(zero, LEVEL))",
    "fixed": "host(inputs, far)[i][j] = requantize_fixed(total, multiplier, shift, cast(0, LEVEL))",
    "sums": "host(sums, far)[i][j] = total",
}


@cache
def small(make_pack, store, level, weight="int8"):
    name = f"small_{store}_{level}_{weight}"
    spec = SMALL.replace("STORE", STORES[store]).replace("NAME", name)
    package = make_pack(name, spec.replace("LEVEL", level).replace("WEIGHT", weight))
    return name, import_module(package).OPSET


def network(opset, has_sum=True):
    g = new_builder()
    x = g.placeholder("x", "float32", (16, 32))
    bias = g.constant("bias", floats(32))
    hidden = g.relu(g.fully_connected(x, weights(g, "first", 32, 32), bias))
    inner = g.fully_connected(hidden, g.constant("second", floats(32, 32, seed=4) / 20), bias)
    joined = g.relu(g.add(hidden, inner)) if has_sum else inner
    g.save("y", g.fully_connected(joined, weights(g, "the last", 32, 32), bias))
    g.function.attach(opset)
    return g.function


def on_host(function, name):
    return {node.kind for node in targets.partition(function, name).host} - LAYOUT


def through_a_file(function, quantized, name, folder):
    """Check that all engines agree to the bit on what a file holds, and return that."""
    export(quantized, folder / "q.onnx")
    loaded = load(folder / "q.onnx").functions["main"]
    loaded.opsets.update(function.opsets)
    expected = rt.compile(quantized).run(HELD_OUT)["y"]
    binary = targets.assemble(rt.compile(loaded, name))
    np.testing.assert_array_equal(binary.run(HELD_OUT)["y"], expected)
    (found,) = onnxruntime.InferenceSession(folder / "q.onnx").run(None, HELD_OUT)
    np.testing.assert_allclose(found, expected, 1e-6, 1e-6)
    assert error(function, quantized, HELD_OUT) < 0.05
    return loaded


@pytest.mark.parametrize(
    ("name", "spelled"),
    [("vta", {"RightShift", "LeftShift"}), ("gemmini", {"MatMulInteger"}), ("npu", set())],
)
def test_all_of_a_residual_network_runs_on_each_example(make_pack, tmp_path, name, spelled):
    package = make_pack(
        f"quantized_{name}", (ROOT / f"examples/{name}/specs/{name}.yaml").read_text()
    )
    function = network(import_module(package).OPSET)
    quantized = quantize(function, SAMPLES, backend=name)
    found = {node.kind for node in quantized.nodes}
    assert spelled <= found and ("FullyConnected" in found) != bool(spelled)
    assert any(zero for _, zero in parameters(quantized)) == (name == "npu")
    assert not on_host(through_a_file(function, quantized, name, tmp_path), name)


@pytest.mark.parametrize(
    ("store", "level", "left"),
    [
        ("float", "uint8", set()),
        ("fixed", "int8", {"Max"}),
        ("sums", "int8", {"Requantize"}),
    ],
)
def test_other_types_and_other_ways_to_rescale(make_pack, tmp_path, store, level, left):
    name, opset = small(make_pack, store, level)
    quantized = quantize(function := network(opset, has_sum=False), SAMPLES, backend=name)
    assert {zero.dtype.name for _, zero in parameters(quantized)} == {level}
    assert on_host(through_a_file(function, quantized, name, tmp_path), name) == left


def test_the_default_levels_are_made_signed_only_for_a_device_that_needs_that(make_pack):
    for level in ("int8", "uint8"):
        name, opset = small(make_pack, "sums", level)
        quantized = quantize(network(opset), SAMPLES)
        assert {zero.dtype.name for _, zero in parameters(quantized)} == {"uint8"}
        assert "MatMulInteger" not in on_host(quantized, name)
        found = targets.assemble(rt.compile(quantized, name)).run(HELD_OUT)
        np.testing.assert_array_equal(found["y"], rt.compile(quantized).run(HELD_OUT)["y"])


def test_a_device_without_integer_products_is_refused(make_pack):
    name, opset = small(make_pack, "sums", "float32", "float32")
    with pytest.raises(QuantizationError, match="takes no product of 8-bit integers"):
        quantize(network(opset), SAMPLES, backend=name)
    with pytest.raises(QuantizationError, match="`weights_only` leaves activations in floats"):
        quantize(network(opset), backend=name, weights_only=8)


def test_the_command(make_pack, tmp_path, capsys):
    name, opset = small(make_pack, "fixed", "int8")
    export(network(opset, has_sum=False), model := tmp_path / "m.onnx")
    np.savez(samples := tmp_path / "s.npz", **SAMPLES)
    device = ["--pack", opset.name, "--backend", name]
    out = str(tmp_path / "q.onnx")
    assert main(["quantize", str(model), "--samples", str(samples), "--out", out, *device]) == 0
    assert main(["simulate", out, *device]) == 0
    assert "3 MatMulInteger" in capsys.readouterr().out.partition("On the device:")[2]
