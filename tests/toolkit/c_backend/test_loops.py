"""Element-wise loops of every element type, against the unoptimized interpreter."""

import numpy as np
import pytest

import nodegen_c_ops
import nodegen_runtime as rt
from c_cases import WIDTHS, Cases, in_c, in_numpy
from helpers import new_builder
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.tensor import DTYPES, is_real
from nodegen_toolkit.c_backend import CBackend, c_source

LENGTH = 75
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ODD_FLOATS = [
    0,
    -0.0,
    0.5,
    1.5,
    2.5,
    -0.5,
    254.5,
    255.5,
    1e9,
    -2e7,
    3e38,
    -3e38,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.fixture(params=WIDTHS)
def backend(request):
    return CBackend(compiler=request.param)


def test_integers_wrap_around_within_a_loop(backend):
    cases = Cases()
    g = cases.g
    for dtype in INTEGERS:
        x, y, z = (cases.input(LENGTH, dtype=dtype) for _ in range(3))
        wrapped = g.maximum(g.add(g.mul(x, y), g.abs(g.neg(z))), g.bitwise_not(y))
        shifted = g.bitwise_right_shift(g.bitwise_left_shift(x, g.bitwise_and(y, 7)), 2)
        divided = g.sub(g.div(wrapped, z), g.remainder(shifted, g.fmod(y, 5)))
        cases.save(g.where(g.lt(wrapped, shifted), divided, g.minimum(g.sign(x), wrapped)))
    assert in_c(cases.check(backend)) == ["CLoop"] * len(INTEGERS)


def test_each_op_of_a_loop_rounds_to_its_type(backend):
    cases = Cases()
    g = cases.g
    for dtype in ("float16", "bfloat16", "float64"):
        x, y, z = (cases.input(500, dtype=dtype) for _ in range(3))
        cases.save(g.div(g.add(g.mul(g.mul(x, 6e4), y), z), g.maximum(g.sqrt(x), g.floor(y))))
    assert in_c(cases.check(backend, share=0)) == ["CLoop"] * 3


def test_conversions_between_all_types(backend):
    cases = Cases()
    g, names = cases.g, list(DTYPES)
    for place, source in enumerate(names):
        # Numbers that every type has a near one for.
        value = cases.feed(np.abs(cases.numbers([LENGTH])).clip(0.1, 1.9).astype(DTYPES[source]))
        for target in [*names[place % 5 :: 5], "float32"]:
            cases.save(g.convert_to(g.convert_to(value, target), "float64"))
    assert not in_numpy(cases.check(backend, share=0))


def test_every_16_bit_float_converts_exactly(backend):
    cases = Cases()
    for dtype in ("float16", "bfloat16"):
        every = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[dtype])
        with np.errstate(all="ignore"):
            halfway = (every[1:].astype(float) / 2 + every[:-1].astype(float) / 2).astype(
                np.float32
            )
        cases.save(cases.g.convert_to(cases.feed(every), "float32"))
        cases.save(cases.g.convert_to(cases.feed(halfway), dtype))
    assert not in_numpy(cases.check(backend, share=0))


def test_functions_that_go_lane_by_lane(backend):
    cases = Cases()
    g, x = cases.g, cases.feed(np.linspace(-0.99, 0.99, LENGTH, dtype=np.float32))
    for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"):
        cases.save(getattr(g, name)(x))
    cases.save(g.pow(g.abs(x), x), g.remainder(x, 0.3), g.exp(g.convert_to(x, "float64")))
    assert not in_numpy(cases.check(backend, rtol=1e-6, share=0))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_quantizing_keeps_ties_limits_and_nan(backend, dtype):
    cases = Cases()
    g = cases.g
    numbers = cases.feed(np.float32([*ODD_FLOATS, *np.arange(-300, 300) / 2]))
    sums = cases.feed(np.int32([*cases.numbers([LENGTH], "int32"), *range(-600, 600)]))
    for zero in (g.scalar(0, dtype), g.scalar(3, dtype), cases.input(dtype=dtype)):
        levels = g.quantize(numbers, g.scalar(1, "float32"), zero)
        cases.save(
            g.dequantize(levels, g.scalar(0.3, "float32"), zero),
            g.quantize(g.neg(numbers), g.scalar(1, "float32"), zero),
        )
        cases.save(g.requantize(g.add(sums, 1), g.scalar(-0.25, "float32"), zero))
    program = cases.check(backend, share=0)
    assert "= nearest_level(" in c_source(program) and not in_numpy(program)


def test_a_reduction_sees_short_integers_as_they_would_be_stored(backend):
    cases = Cases()
    g, scale = cases.g, cases.g.scalar(0.02, "float32")
    for dtype, axis in [("int8", 0), ("uint16", 1)]:
        for reduce in (g.amax, g.amin):
            wrapped = g.convert_to(cases.input(9, LENGTH, dtype="int32"), dtype)
            levels = g.quantize(cases.input(9, LENGTH), scale, g.scalar(100, dtype))
            cases.save(reduce(wrapped, [axis]), reduce(levels, [1 - axis]))
    assert in_c(cases.check(backend)) == ["CReduce"] * 8


def test_a_small_integer_can_become_nan_in_a_type_without_zero():
    cases = Cases()
    g, x = cases.g, cases.feed(np.int8([0, 1, -2]))
    cases.save(g.isnan(g.convert_to(g.convert_to(x, "float8_e8m0fnu"), "float32")))
    program = rt.compile(g.function, "c")
    assert in_c(program) == ["CLoop"]
    assert program.run(cases.feeds)["out0"].tolist() == [True, False, True]


def test_a_constant_whose_shortest_digits_would_round_twice():
    cases = Cases()
    g, constant = cases.g, np.array(0x15AE43FD, np.uint32).view(np.float32)
    cases.save(g.maximum(g.neg(cases.feed(np.float32([1, 2]))), g.constant("c", constant)))
    assert in_c(cases.check("c", share=0)) == ["CLoop"]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integers_that_float64_cannot_hold(dtype):
    g = new_builder(nodegen_c_ops.GraphBuilder)
    x = g.placeholder("x", dtype, [3])
    halved = compute_term(lambda prims, x: prims.mul(x, 0.5), [x.dtype], {}, x.dtype)
    g.save("y", g.c_loop([x], steps=ScalarProgram.of(halved), shape=[3]))
    found = rt.compile(g.function, "c").run({"x": np.array([7, 2**54 + 2, 2**62 + 6], dtype)})
    assert found["y"].tolist() == [3, 2**53 + 1, 2**61 + 3]


def test_constants_of_every_type():
    cases = Cases()
    g, truths = cases.g, cases.feed(np.arange(LENGTH) % 2 == 0)
    for name in ("float16", "bfloat16", "float64", *INTEGERS):
        ends = (
            cases.numbers([4], name)
            if is_real(DTYPES[name])
            else [np.iinfo(name).min, np.iinfo(name).max]
        )
        low, high = (g.constant("end", np.array(end, DTYPES[name])) for end in ends[:2])
        cases.save(g.where(g.logical_not(truths), low, high))
    assert not in_numpy(cases.check("c", share=0))


def test_quantizing_by_a_reciprocal_keeps_the_level_of_each_float_near_a_tie(backend):
    cases = Cases()
    g, steps = cases.g, np.arange(-300, 300) + 0.5
    scales = np.float32([*np.exp(cases.random.uniform(-12, 3, 8)), 0.25, 3, 1e-30])
    for scale, zero in zip(scales, cases.random.integers(256, size=11), strict=True):
        ties = (steps * scale).astype(np.float32).view(np.int32)
        near = (ties[:, None] + np.arange(-8, 9, dtype=np.int32)).view(np.float32)
        x = cases.feed(np.append(near, np.float32(ODD_FLOATS)))
        cases.save(g.quantize(g.neg(x), g.scalar(scale, "float32"), g.scalar(zero, "uint8")))
    assert c_source(cases.check(backend, share=0)).count("(rough_quotient(t") >= 8
