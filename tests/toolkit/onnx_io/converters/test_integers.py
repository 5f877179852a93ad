"""No integer passes through a float that cannot hold it. Python's integers are the measure."""

import math
from fractions import Fraction

import numpy as np
import pytest

from nodegen_ops.onnx import backend
from single_op import integers, model_of, ours, with_all_inputs_fed

f16, f32, i32, i64, u64 = np.float16, np.float32, np.int32, np.int64, np.uint64
TYPES = [i32, np.uint32, i64, u64]
BIG = 2**60


@pytest.mark.parametrize(
    ("base", "exponent", "power"),
    [
        (f16([-1]), i64([2049]), -1),
        (f16([-1]), np.int16([2049]), -1),
        (f16([1]), i32([70000]), 1),
        (f32([-1]), i32([2**24 + 1]), -1),
        (f32([-2]), i64([-3]), -0.125),
        (np.float64([-1]), i64([-BIG - 1]), -1),
        (np.float64([-1]), u64([2**64 - 1]), -1),
        (f32([-2]), i64([BIG + 1]), -math.inf),
        (i64([3]), f32([39]), 3**39),
        (i64([BIG + 1]), f16([1]), BIG + 1),
        (i64([17]), f32([0.5]), 4),
        (i32([0]), i64([2**32]), 0),
        (i32([2]), i64([-(2**32)]), 0),
        (i64([-1]), u64([2**64 - 1]), -1),
        (i64([3]), u64([2**63 + 2]), pow(3, 2**63 + 2, 2**64)),
    ],
)
def test_pow_of_mixed_types(base, exponent, power):
    model = model_of("Pow", [base, exponent], 15)
    for found in (
        backend.run_model(model, [base])[0],
        backend.run_model(with_all_inputs_fed(model), [base, exponent])[0],
    ):
        assert (found.dtype, found.item()) == (base.dtype, power)


def rows_of(dtype):
    """Of each magnitude, and at the ends of the range."""
    limits = np.iinfo(dtype)
    shifts = np.arange(limits.bits, dtype=dtype).repeat(8)[:, None]
    ends = [[limits.max] * 3, [limits.min] * 3, [limits.max, 0, 0], [limits.max - 1, 1, 0]]
    squares = [[3 * side, 4 * side - less, 0] for side in (1, limits.max // 5) for less in (0, 1)]
    drawn = integers(dtype, len(shifts), 3) >> shifts
    return np.concatenate(
        [drawn, drawn * np.array([1, 0, 0], dtype), np.array(ends + squares, dtype)]
    )


@pytest.mark.parametrize("dtype", TYPES)
def test_reduce_mean(dtype):
    rows = rows_of(dtype)
    (found,) = ours("ReduceMean", [rows], 13, axes=[1], keepdims=0)
    assert found.tolist() == [int(Fraction(sum(row), 3)) for row in rows.tolist()]


@pytest.mark.parametrize("dtype", TYPES)
def test_reduce_l2(dtype):
    rows = rows_of(dtype)
    (found,) = ours("ReduceL2", [rows], 13, axes=[1], keepdims=0)
    for row, norm in zip(rows.tolist(), found.tolist(), strict=True):
        exact = math.isqrt(sum(each * each for each in row))
        assert norm == exact or exact > np.iinfo(dtype).max


def test_reduce_log_sum_exp():
    rows = i64([[BIG + 1] * 3, [-BIG - 3] * 3, [2**63 - 1, -(2**63), 0], [-2, -3, -99]])
    (found,) = ours("ReduceLogSumExp", [rows], 13, axes=[1], keepdims=0)
    assert found.tolist() == [BIG + 2, -BIG - 1, 2**63 - 1, -1]


def test_shrink_of_uint8():
    (found,) = ours("Shrink", [np.uint8([0, 1, 2, 3, 4])], 9, lambd=2.0, bias=1.0)
    assert found.tolist() == [0, 0, 0, 2, 3]


@pytest.mark.parametrize("bias", [0.0, 1.0, 0.5, 3.25])
@pytest.mark.parametrize("limit", [0.5, 3.0, 300.0, 2.0**60, -1.5])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, i64, u64])
def test_shrink(dtype, limit, bias):
    limits, step = np.iinfo(dtype), Fraction(bias)
    numbers = [limits.min, limits.max, *range(-5, 6), BIG, BIG + 1, -BIG - 1]
    numbers = [x for x in numbers if limits.min <= x <= limits.max]
    (found,) = ours("Shrink", [np.array(numbers, dtype)], 9, lambd=limit, bias=bias)
    for x, result in zip(numbers, found.tolist(), strict=True):
        exact = int(x + step if x < -limit else x - step if x > limit else 0)
        assert result == exact or not limits.min <= exact <= limits.max


@pytest.mark.parametrize(
    "bounds", [(0, 3 * BIG + 1, BIG), (BIG + 1, BIG + 4, 1), (-7 * BIG, 7 * BIG + 1, 7 * BIG)]
)
def test_range(bounds):
    assert ours("Range", list(map(np.array, bounds)), 11)[0].tolist() == list(range(*bounds))


@pytest.mark.parametrize(
    ("dtype", "start"), [(i64, BIG + 1), (i64, -(2**63)), (i64, 2**63 - 5), (u64, 2**64 - 5)]
)
def test_linear_resize(dtype, start):
    inputs = [np.array([start, start + 4], dtype), None, f32([2])]
    assert ours("Resize", inputs, 13, mode="linear")[0].tolist() == [
        start + n for n in (0, 1, 3, 4)
    ]


@pytest.mark.parametrize("dtype", [np.uint8, *TYPES])
def test_cubic_resize_saturates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    (found,) = ours("Resize", [np.array([low, high], dtype), None, f32([2])], 13, mode="cubic")
    assert found[[0, -1]].tolist() == [low, high]


def test_quantization_of_int32():
    (found,) = ours("DequantizeLinear", [i32([2**24 + 1]), f32(3)], 13)
    assert found == f32(3 * (2**24 + 1))
    assert ours("QuantizeLinear", [i32([2**24 + 1]), f32(2**25), np.int8(0)], 13)[0] == 1


def test_ops_that_pass_an_integer_on():
    big, zero = i64([BIG + 1]), i64([0])
    assert ours("Clip", [zero, big[0]], 13)[0] == big
    assert ours("Pad", [zero, i64([1, -1]), big[0]], 13)[0] == big
    assert ours("OneHot", [zero, i64(1), i64([0, BIG + 1])], 11)[0] == big
    assert ours("Gemm", [big[None], i64([[1]]), big], 13, alpha=3.0, beta=-2.0)[0] == big
