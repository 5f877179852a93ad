"""Which types products work in, and what stays narrow."""

import pickle

import numpy as np
import pytest

import nodegen_runtime as rt
from c_cases import WIDTHS, WITHOUT_MATRIX_UNIT, Cases, in_c
from nodegen_toolkit.c_backend import CBackend
from nodegen_toolkit.c_backend.toolchain import Toolchain


def factors(program):
    products = [inst for inst in program.ir.body if inst.kind in ("CMatMul", "CConvolution")]
    return [tuple(buffer.dtype.name for buffer in inst.operands[1:3]) for inst in products]


@pytest.fixture
def has_bfloat16(monkeypatch):
    """The tiles of bfloat16 work on any processor, as a pickled program needs them to."""
    monkeypatch.setattr(Toolchain, "has_bfloat16", True)


@pytest.mark.parametrize("compiler", WIDTHS)
def test_the_largest_bytes_saturate_nothing(compiler):
    cases, terms = Cases(), 33_000
    g = cases.g
    weights = g.constant("w", np.tile(np.int8([-128, 127]), (terms, 9)))
    lhs, zeros = cases.feed(np.full((7, terms), 255, np.uint8)), g.splat([18], 0, "int8")
    cases.save(g.matmul_integer(lhs, weights, g.splat([7], 0, "uint8"), zeros))
    (found,) = rt.compile(g.function, CBackend(compiler=compiler)).run(cases.feeds).values()
    assert found.tolist() == [[255 * -128 * terms, 255 * 127 * terms] * 9] * 7


def test_a_quantized_residual_block_is_three_products():
    cases = Cases()
    g = cases.g

    def through_levels(value):
        scale, zero = g.scalar(0.125, "float32"), g.scalar(7, "uint8")
        return g.dequantize(g.quantize(value, scale, zero), scale, zero)

    def layer(value, side):
        weights = g.dequantize(
            cases.weights(8, side, side, 8, dtype="int8"), g.scalar(2**-9, "float32"), 0
        )
        return through_levels(g.convolution(value, weights, pads=[side // 2] * 4, layout="NHWC"))

    x = through_levels(cases.input(1, 6, 5, 8))
    cases.save(through_levels(g.add(layer(layer(x, 3), 1), layer(x, 1))))
    program = cases.check("c", share=0)
    assert in_c(program) == ["Quantize", *["CConvolution"] * 3]
    assert "int32" not in {inst.operands[0].dtype.name for inst in program.ir.body}


def test_narrow_weights_reach_the_product_as_they_are():
    cases = Cases()
    g, x = cases.g, cases.input(3, 64)
    blocks = (
        cases.weights(20, 64, dtype="uint4"),
        cases.weights(20, 2),
        cases.weights(20, 2, dtype="uint4"),
    )
    cases.save(g.matmul(x, g.transpose(g.dequantize_blocks(*blocks, 32), [1, 0])))
    cases.save(g.matmul(x, g.dequantize(cases.weights(64, 20, dtype="int8"), cases.weights(20), 0)))
    halves = g.matmul(cases.input(3, 64, dtype="float16"), cases.weights(64, 20, dtype="float16"))
    cases.save(halves, share=2e-3)
    found = factors(cases.check("c"))
    assert sorted(found) == [("float32", "float16"), ("float32", "int8"), ("float32", "uint4")]


def test_attention_of_float16_is_one_kernel():
    cases = Cases()
    g = cases.g
    query, key, value = (cases.input(2, 9, 16, dtype="float16") for _ in range(3))
    cases.save(g.matmul(g.softmax(g.div(g.matmul(query, key, False, True), 4)), value))
    assert in_c(cases.check("c", share=2e-3)) == [*["ConvertTo"] * 3, "CAttention"]


@pytest.mark.parametrize("compiler", WIDTHS)
def test_products_round_their_inputs_to_bfloat16_and_nothing_else(has_bfloat16, compiler):
    cases = Cases()
    g, x, w = cases.g, cases.input, cases.weights
    cases.save(g.fully_connected(x(50, 900), w(900, 70), w(70)), g.matmul(x(5, 8), x(8, 3)))
    cases.save(g.convolution(x(2, 3, 9, 9), w(20, 3, 5, 5), strides=[2, 2], pads=[2] * 4))
    program = pickle.loads(
        pickle.dumps(rt.compile(g.function, CBackend(compiler=compiler, precision="bfloat16")))
    )
    assert {left for left, _ in factors(program)} == {"bfloat16"}
    found = program.run(cases.feeds)

    def rounded(array):
        return array.astype(rt.opdef.as_dtype("bfloat16")).astype(np.float32)

    for constant in list(g.function.module.constants.values()):
        if constant.result.ndim > 1:
            constant.result.replace_all_uses_with(g.constant("r", rounded(constant.payload)))
    feeds = {name: rounded(array) for name, array in cases.feeds.items()}
    for name, expected in rt.compile(g.function).run(feeds).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("compiler", [WITHOUT_MATRIX_UNIT, *WIDTHS[1:]])
def test_winograd_rounds_only_where_products_may(has_bfloat16, compiler):
    for dtype, precision, may_round in [
        ("float32", "bfloat16", True),
        ("bfloat16", "float32", False),
    ]:
        cases = Cases()
        image, filter = cases.input(1, 13, 14, 128, dtype=dtype), cases.weights(
            150, 3, 3, 128, dtype=dtype
        )
        cases.save(cases.g.convolution(image, filter, pads=[1] * 4, layout="NHWC"))
        program = cases.check(CBackend(compiler=compiler, precision=precision), share=1e-2)
        assert any(inst.members.get("may_round") for inst in program.ir.body) == may_round


def test_without_the_instructions_nothing_is_rounded(monkeypatch):
    monkeypatch.setattr(Toolchain, "has_bfloat16", False)
    cases = Cases()
    cases.save(cases.g.matmul(cases.input(5, 8), cases.weights(8, 3)))
    assert factors(cases.check(CBackend(precision="bfloat16"))) == [("float32", "float32")]


def test_a_very_long_product_does_not_drift():
    cases, terms = Cases(), 3 << 20
    ones = cases.feed(np.ones((terms, 1), np.float32))
    cases.save(cases.g.matmul(cases.feed(np.full((2, terms), 0.1, np.float32)), ones))
    program = rt.compile(cases.g.function, "c")
    assert in_c(program) == ["CMatMul"]
    np.testing.assert_allclose(program.run(cases.feeds)["out0"], 0.1 * terms, rtol=2e-5)


def test_an_infinity_stays_in_its_row_and_column_of_a_rounded_product(has_bfloat16):
    """The matrix unit reads whole blocks, and neither side here is made of whole blocks."""
    cases = Cases()
    left, right = (cases.numbers(shape).astype("bfloat16") for shape in ([37, 70], [70, 150]))
    left[5, 0] = right[0, 70] = np.inf
    cases.save(cases.g.matmul(cases.feed(left), cases.g.constant("weights", right)))
    assert factors(cases.check(CBackend(), share=1e-2)) == [("bfloat16", "bfloat16")]
