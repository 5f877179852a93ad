"""Quantized graphs through the whole pipeline."""

import importlib
import re

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_ops.onnx import export, load
from onnx_text import peer
from single_op import floats, integers


def rounded(g, x, scale, zero=0):
    parameters = g.scalar(scale, "float32"), g.scalar(zero, "int8")
    return g.dequantize(g.quantize(x, *parameters), *parameters)


def layer(g, x, scale, shape, bias=None, **members):
    """A convolution with a scale for each channel, and a bias in steps of its sums."""
    scales = np.abs(floats(shape[0])) / 500 + np.float32(0.001)
    levels = g.constant("w", integers(np.int8, *shape))
    filter = g.dequantize(levels, g.constant("scales", scales.reshape(-1, 1, 1, 1)), 0)
    bias = g.constant(
        "b", integers(np.int16, shape[0]).astype(np.int32) // 8 if bias is None else bias
    )
    bias = g.dequantize(bias, g.constant("steps", scales * np.float32(scale)), 0)
    return g.convolution(x, filter, bias, **members)


def network(g):
    x = rounded(g, g.placeholder("x", "float32", (1, 3, 8, 8)), 0.03, 5)
    stem = rounded(g, g.relu(layer(g, x, 0.03, (4, 3, 3, 3), pads=[1] * 4)), 0.02, -128)
    pooled = rounded(g, g.max_pool(stem, [2, 2], [2, 2]).result, 0.02, -128)
    branch = rounded(g, layer(g, pooled, 0.02, (4, 1, 3, 3), pads=[1] * 4, group=4), 0.04, 3)
    joined = rounded(g, g.clip(g.add(pooled, branch), 0, 4), 0.025, -100)
    smooth = rounded(g, g.avg_pool(joined, [3, 3], pads=[1] * 4, count_include_pads=False), 0.02)
    gated = rounded(g, g.mul(smooth, rounded(g, g.sigmoid(branch), 1 / 256, -128)), 0.02)
    both = rounded(g, g.concat([gated, joined], 1), 0.025, -100)
    means = rounded(g, g.reshape(rounded(g, g.mean(both, [2, 3], True), 0.02), [1, 8]), 0.02)
    weights = g.dequantize(g.constant("dense", integers(np.int8, 5, 8)), 0.01, 0)
    g.save("y", g.quantize(g.matmul(means, weights, transpose_rhs=True), 0.05, 0))


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_an_imported_qdq_network_runs_on_integers_alone(tmp_path, backend):
    network(g := new_builder())
    export(g.function, tmp_path / "qdq.onnx")
    program = rt.compile(load(tmp_path / "qdq.onnx").functions["main"], backend)
    first, *others = [kind for kind in kinds(program) if kind not in ("Transpose", "Copy")]
    assert first == "Quantize" and {"Quantize", "Dequantize"}.isdisjoint(others)
    pattern = re.compile("Convolution|ConvInteger|MatMul")
    products = [inst for inst in program.ir.body if pattern.search(inst.kind)]
    assert len(products) >= 3 and all(inst.operands[2].dtype.kind in "iu" for inst in products)
    assert all(inst.members.get("layout", "NHWC") == "NHWC" for inst in products)
    if backend == "interpreter":
        assert {"QuantizedAdd", "QuantizedMul", "Lookup", "MaxPool", "MatMulInteger"} <= {*others}
    assert kinds(program).count("Transpose") == 1
    for seed in range(4):
        feeds = {"x": floats(1, 3, 8, 8, seed=seed)}
        expected = peer(tmp_path / "qdq.onnx", feeds)["y"]
        assert np.ptp(expected.astype(int)) > 20
        np.testing.assert_allclose(program.run(feeds)["y"].astype(int), expected, 0, 1)


def test_without_the_stage_layout_still_moves_through_and_weights_stay_narrow():
    network(g := new_builder())
    program = rt.compile(g.function, skip=["integer"])
    assert [inst.layout for inst in program.ir.body if inst.kind == "Convolution"] == ["NHWC"] * 2
    assert kinds(program).count("Transpose") == 1
    assert max(each.size for each in program.ir.constants if each.dtype == np.float32) == 4


def test_rules_end_without_folding_too():
    network(g := new_builder())
    feeds = {"x": floats(1, 3, 8, 8)}
    found = rt.compile(g.function, skip=["FoldConstants"]).run(feeds)["y"].astype(int)
    np.testing.assert_allclose(found, rt.compile(g.function, optimize=False).run(feeds)["y"], 0, 1)


@pytest.mark.parametrize(("bias", "is_integer"), [(2**31 - 40_000, True), (2**31 - 1, False)])
def test_a_bias_joins_the_sums_only_if_they_cannot_overflow(bias, is_integer):
    g = new_builder()
    x = g.dequantize(g.placeholder("x", "int8", (1, 1, 1, 2)), 1, 0)
    g.save("y", layer(g, x, 1, (1, 1, 1, 1), np.int32([bias])))
    program, feeds = rt.compile(g.function), {"x": np.int8([[[[-128, 127]]]])}
    assert [inst.operands[0].dtype.kind for inst in program.ir.body if inst.kind == "Add"] == [
        "i" if is_integer else "f"
    ]
    expected = rt.compile(g.function, optimize=False).run(feeds)["y"]
    np.testing.assert_allclose(program.run(feeds)["y"], expected, 1e-6)


SPEC = """
    nodes:
      Bump:
        base: unary
        members: {width: {type: float, default: 2}}
        compute: exp(-input * input / width)
      Scramble:
        base: unary
        types: {T: [uint8]}
        compute: bitwise_xor(input * 7, right_shift(input, 3))
    rewrites:
      ScrambleAsTable:
        stage: integer
        roots: scramble
        replace: nodegen_standard.functions.tabulate
      InFixedPoint:
        stage: integer
        match: requantize(sums, constant(scale), zero)
        let: {parts: fixed_point(scale)}
        replace: requantize_fixed(sums, parts.multiplier, parts.shift, zero)
"""


@pytest.fixture(scope="module")
def builder(make_pack):
    return importlib.import_module(make_pack("integer", SPEC)).GraphBuilder


def test_a_packs_ops_become_tables(builder):
    g, every = new_builder(builder), np.arange(256, dtype=np.uint8)
    x = g.placeholder("x", "uint8", [256])
    real = g.dequantize(x, 1 / 32, 128)
    g.save("curve", g.quantize(g.mul(g.bump(real, 3), real), 1 / 128, 0))
    g.save("bytes", g.scramble(x))
    program = rt.compile(g.function)
    found, numbers = program.run({"x": every}), (np.arange(256) - 128) / 32
    assert kinds(program) == ["Lookup", "Lookup"]
    assert found["curve"].tolist() == np.rint(np.exp(-(numbers**2) / 3) * numbers * 128).tolist()
    assert found["bytes"].tolist() == [(7 * n & 255) ^ (n >> 3) for n in range(256)]


def test_what_reads_two_tensors_or_a_row_of_constants_is_no_table():
    g = new_builder()
    a, b = (g.dequantize(g.placeholder(name, "int8", [2]), 0.5, 0) for name in "ab")
    g.save("two", g.quantize(g.maximum(a, b), 0.5, 0))
    g.save("row", g.quantize(g.pow(a, g.constant("powers", np.float32([2, 4]))), 0.5, 0))
    assert "Lookup" not in kinds(rt.compile(g.function))


def test_a_pack_can_ask_for_fixed_point(builder):
    network(g := new_builder(builder))
    program, feeds = rt.compile(g.function), {"x": floats(1, 3, 8, 8)}
    assert "Requantize" not in kinds(program) and "RequantizeFixed" in kinds(program)
    expected = rt.compile(g.function, optimize=False).run(feeds)["y"]
    np.testing.assert_allclose(program.run(feeds)["y"].astype(int), expected, 0, 1)
