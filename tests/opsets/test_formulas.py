"""The types in a pack's formulas, and its fused activations, on both backends."""

import math
from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run

SPEC = """\
bases:
  to_float:
    types: {T: any}
    inputs: {t: "T[*shape]"}
    results: {result: "float32[*shape]"}
nodes:
  Minutes: {base: to_float, members: {origin: float}, compute: (t - origin) / 60}
  ErrorFunction: {base: to_float, compute: erf(t)}
  Growth: {base: to_float, compute: exp(t)}
  Levels: {base: to_float, compute: "where(t > 0, 0.5, 1.5)"}
  Votes: {base: to_float, compute: (t > 0) + (t > 1) - (t < 0)}
  Mask: {base: to_float, compute: "where(t, 2, 300)"}
  Dequantize: {base: to_float, members: {zero: float, scale: float}, compute: (t - zero) * scale}
  AtLeast:
    base: unary
    types: {T: int}
    members: {least: float}
    compute: maximum(input, least)
  Exceeds:
    base: unary
    types: {T: int}
    results: {result: "bool[*shape]"}
    compute: input > 300
  Shift: {base: unary, types: {T: int}, members: {by: int}, compute: input + by}
  Mean: {base: binary, compute: sqrt(lhs * rhs)}
  LoweredMean: {base: binary, lower: sqrt(lhs * rhs)}
  HalfOnly: {base: binary, types: {T: [float16]}, lower: "reshape(sqrt(lhs * rhs), shape)"}
  Stepwise: {base: binary, compute: "cast(lhs * rhs, float16) / rhs"}
  LoweredStepwise:
    base: binary
    types: {T: [float16]}
    lower: cast(lhs * rhs, float16) / rhs
  Doubled:
    base: unary
    fused_activation: true
    compute: input * 2
    gradient: {input: grad * 2}
  LoweredDoubled: {base: unary, fused_activation: true, lower: input * 2}
  KernelDoubled: {base: unary, fused_activation: true, gradient: instr}
  Caller: {base: unary, compute: 'doubled(input, "relu") + 1'}
instrs:
  KernelDoubled:
    operands: {dest: out, src: in}
    auto_irgen: KernelDoubled
    kernel: typed_kernels.double
    gradient: {grads: [dest, src], kernel: typed_kernels.double_grad}
"""
KERNELS = """\
def double(dest, src):
    dest[...] = 2 * src

def double_grad(dest_grad, src_grad):
    src_grad[...] = 2 * dest_grad
"""


@pytest.fixture(scope="module", params=["interpreter", "c"])
def call(request, builder):
    def call(method, *arrays, **members):
        def build(g, *inputs):
            return getattr(g, method)(*inputs, **members)

        return run(build, *arrays, builder=builder, backend=request.param).tolist()

    return call


@pytest.fixture(scope="module")
def builder(make_pack):
    return import_module(make_pack("typed", SPEC, KERNELS)).GraphBuilder


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_integer_meets_a_float_that_holds_it(call, dtype):
    assert call("minutes", dtype([1700000030]), origin=1.7e9) == [0.5]


def test_64_bit_integers_past_float64s_reach_stay_exact(call):
    numbers = [2**53 + 1, -(2**62) - 1, 3, 2**63 - 1]
    assert call("at_least", np.int64(numbers), least=0) == [max(n, 0) for n in numbers]
    assert call("minutes", np.uint64([2**63 + 30]), origin=2.0**63) == [0.5]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int32, np.uint64])
def test_a_function_of_an_integer_is_a_float(call, dtype):
    assert call("error_function", np.array([1], dtype)) == pytest.approx([math.erf(1)], 1e-6)
    assert call("growth", np.array([1], dtype)) == pytest.approx([math.e], 1e-6)
    assert call("levels", np.array([1, 0], dtype)) == [0.5, 1.5]


def test_bools_count_and_choose_among_any_numbers(call):
    assert call("votes", np.float32([2, 1, 0, -1])) == [2, 1, 0, -1]
    assert call("mask", np.array([True, False])) == [2, 300]


def test_narrow_integers(call):
    assert call("dequantize", np.int8([127, -128]), zero=-128, scale=0.5) == [127.5, 0]
    assert call("exceeds", np.int8([127])) == [False]
    assert call("shift", np.int8([127]), by=1) == [-128]


def test_an_integer_member_may_be_past_the_type_since_only_the_result_wraps(call):
    assert call("shift", np.int8([1]), by=300) == [301 - 256]


@pytest.mark.parametrize("method", ["mean", "lowered_mean", "half_only"])
def test_16_bit_formulas_work_in_float32(call, method):
    x = np.float16([1000, 1e-4])
    assert call(method, x, x) == x.tolist()


@pytest.mark.parametrize("method", ["stepwise", "lowered_stepwise"])
def test_a_cast_to_a_named_type_still_rounds(call, method):
    assert call(method, np.float16([1000]), np.float16([1000])) == [math.inf]


@pytest.mark.parametrize("method", ["doubled", "lowered_doubled", "kernel_doubled"])
def test_a_fused_activation_follows_what_leaves_it_out(call, builder, method):
    x = np.float32([-1, 1, 4])
    assert call(method, x) == [-2, 2, 8]
    assert call(method, x, fused_activation="relu") == [0, 2, 8]
    assert call(method, x, fused_activation="clip", fused_activation_args=[-1, 6]) == [-1, 2, 6]

    def gradient(g, x):
        return g.gradients(g.sum(getattr(g, method)(x, "clip", [-1, 6]), [0]), [x])[0]

    assert run(gradient, x, builder=builder).tolist() == [0, 2, 0]
    with pytest.raises(rt.GraphError, match="requires 2 fused_activation_args for clip"):
        call(method, x, fused_activation="clip")


def test_a_formula_that_calls_an_op_gets_its_activation(call):
    assert call("caller", np.float32([-1, 1])) == [1, 3]
