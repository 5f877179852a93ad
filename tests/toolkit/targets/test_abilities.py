"""The standard rules leave a device its work, and levels get the type that it multiplies."""

import numpy as np
import pytest

import nodegen_runtime as rt
from compiled_layers import attached, compiled, constant, graph, host_work, numbers, product
from described_devices import SPECS
from helpers import kinds
from nodegen_toolkit import targets

NEGATING = """
  Negate: {base: arithmetic, fixed: {opcode: 5}, for: {i: n}, does: "dest[i] = -a[i]", cycles: n}
"""


@pytest.fixture(scope="module")
def lane(make_pack):
    return make_pack("negating_lane", SPECS["lane"].read_text() + NEGATING)


@pytest.fixture(scope="module")
def npu(make_pack):
    return make_pack("signed_npu", SPECS["npu"].read_text())


def test_a_sum_with_a_negation_does_not_become_a_difference(lane):
    case = graph(
        lambda g, x, y: g.add(x, g.neg(y)), *[numbers(5, n, dtype="float32") for n in (9, 9)]
    )
    assert kinds(rt.compile(case[0])) == ["Sub"]
    assert host_work(compiled(lane, *case)) == []


def test_a_device_for_floats_keeps_the_products_of_a_quantized_model(lane):
    def build(g, x):
        scale, zero = constant(g, 0.5, "float32"), constant(g, 1, "int8")
        sides = (g.dequantize(each, scale, zero) for each in (x, g.constant("w", numbers(30, 20))))
        return g.matmul(*sides)

    case = graph(build, numbers(10, 30))
    assert "MatMulInteger" in kinds(rt.compile(case[0]))
    assert set(host_work(compiled(lane, *case))) == {"Dequantize"}


def test_a_rule_still_applies_where_the_device_loses_nothing(lane):
    function, _ = graph(lambda g, x: g.mul(x, g.sigmoid(x)), numbers(9, dtype="float32"))
    assert [each.kind for each in targets.partition(function, attached(function, lane)).host] == [
        "Swish"
    ]


def test_unsigned_levels_become_signed_where_they_are_made(npu):
    """They pass a pool, a flip and a reshape. The weights are unsigned too."""

    def build(g, x):
        levels = g.quantize(x, constant(g, 0.1, "float32"), constant(g, 120, "uint8"))
        levels = g.reshape(g.flip(g.max_pool(levels, [2], [2]).result, [1]), [6, 20])
        return product(g, levels, g.constant("w", numbers(20, 9, dtype="uint8")), (120, 128))

    program = compiled(npu, *graph(build, numbers(1, 6, 40, dtype="float32")))
    assert host_work(program) == ["Quantize", "MaxPool", "Flip"]


def test_a_zero_point_that_is_found_at_run_time_is_taken_off_afterwards(npu):
    def build(g, x, zeros):
        return g.matmul_integer(
            x, g.constant("w", numbers(20, 9)), zeros, constant(g, [3] * 9, "int8")
        )

    program = compiled(npu, *graph(build, numbers(6, 20, dtype="uint8"), numbers(6, dtype="uint8")))
    assert "MatMulInteger" not in kinds(program) and "Routine" in kinds(program)


@pytest.mark.parametrize(("bias", "is_taken_in"), [(-(2**31) + 99, True), (2**31 - 99, False)])
def test_a_bias_that_nearly_fills_int32_is_taken_in_if_no_level_changes(bias, is_taken_in):
    """The large positive bias gives a level that depends on the sums, which could overflow."""

    def build(g, x):
        one, step = (constant(g, e, "float32") for e in (1, 2**31 / 100.5))
        weights = g.dequantize(g.constant("w", numbers(2, 3, 3)), one, constant(g, 0, "int8"))
        biases = g.dequantize(constant(g, [bias, 5], "int32"), one, constant(g, 0, "int32"))
        sums = g.convolution(g.dequantize(x, one, constant(g, 0, "int8")), weights, biases)
        return g.quantize(sums, step, constant(g, 0, "uint8"))

    function, feeds = graph(build, numbers(1, 3, 40))
    program = rt.compile(function)
    assert ("Requantize" in kinds(program)) == is_taken_in
    expected = rt.compile(function, optimize=False).run(feeds)["y"]
    np.testing.assert_allclose(program.run(feeds)["y"], expected, atol=not is_taken_in)
