"""An imported op on 16-bit floats rounds once, and no formula cancels needlessly."""

import ml_dtypes
import numpy as np
import pytest

from nodegen_ops.onnx import backend, load
from onnx_text import parse, write
from single_op import floats, ours

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def assert_rounded_once(found, exact, dtype):
    assert found.dtype == dtype
    limits = ml_dtypes.finfo(dtype)
    relative, least = 0.51 * float(limits.eps) + 1e-6, float(limits.smallest_subnormal)
    np.testing.assert_allclose(found.astype(float), exact, relative, least)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_of_70000_float16_zeros(opset):
    (found,) = ours("Softmax", [np.zeros((1, 70_000), f16)], opset)
    assert_rounded_once(found, 1 / 70_000, f16)


@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize("dtype", [f16, bf16, f32, np.float64])
def test_mean_variance_normalization_does_not_cancel_in_any_type(dtype, opset):
    step = max(0.1, 1000 * float(ml_dtypes.finfo(dtype).eps))
    x = np.array([1000 - step, 1000 + step] * 2).astype(dtype)
    (found,) = ours("MeanVarianceNormalization", [x], opset, axes=[0])
    assert_rounded_once(found, [-1, 1, -1, 1], dtype)


@pytest.mark.parametrize("dtype", [f32, np.float64])
def test_mean_variance_normalization_of_a_constant_is_zero(dtype):
    (found,) = ours("MeanVarianceNormalization", [np.full(768, 1234.567, dtype)], 13, axes=[0])
    assert not found.any()


def test_batch_normalization_in_training_does_not_cancel():
    x, one, zero = f32([[99999.9], [100000.1]]), f32([1]), f32([0])
    inputs = [x, one, zero, zero, one]
    found, _, _ = ours("BatchNormalization", inputs, 15, 3, training_mode=1, epsilon=0.0)
    assert_rounded_once(found, [[-1], [1]], f32)


def normalized(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


WIDE, LONG = f16([[300, -300, 1]]), np.ones((1, 70_000), f16)
ROWS = np.full((1, 1, 2, 64), 200, f16)


@pytest.mark.parametrize(
    ("op", "opset", "inputs", "how", "exact"),
    [
        ("Mean", 13, [f16([60000])] * 3, {}, 60000),
        ("Sum", 13, [f16([60000]), f16([60000]), f16([-60000])], {}, 60000),
        ("Sum", 13, [f16([2048]), f16([1]), f16([1])], {}, 2050),
        ("Gemm", 13, [f16([[300]]), f16([[300]])], {"alpha": 0.125}, 11250),
        ("Gemm", 13, [f16([[300]]), f16([[300]]), f16([-60000])], {}, 30000),
        ("ReduceL2", 13, [f16([300, 400])], {}, 500),
        ("ReduceL2", 13, [np.array([3 * 2.0**100, 4 * 2.0**100], bf16)], {}, 5 * 2.0**100),
        ("ReduceSumSquare", 13, [np.full(4096, 2.0**-13, f16)], {}, 2.0**-14),
        ("ReduceLogSumExp", 13, [LONG], {}, 1 + np.log(70_000)),
        ("LpPool", 18, [f16([[[60000, 0]]])], {"kernel_shape": [2], "p": 12}, 60000),
        ("LayerNormalization", 17, [WIDE, LONG[:, :3]], {}, normalized(WIDE.astype(float))),
        ("RMSNormalization", 23, [f16([300, -300]), f16([3, 3])], {}, [3, -3]),
        ("Softsign", 22, [f16([2048])], {}, 2048 / 2049),
        ("Celu", 12, [f16([-1e-4])], {"alpha": 1e4}, float(f16(-1e-4))),
        ("SwiGLU", 28, [f16([-20]), f16([60000])], {}, -20 / (1 + np.exp(20)) * 60000),
        ("Attention", 23, [ROWS, ROWS, ROWS], {}, 200),
        ("NegativeLogLikelihoodLoss", 13, [-LONG.T, np.zeros(70_000, int)], {}, 1),
        ("SoftmaxCrossEntropyLoss", 13, [LONG.T[:, [0, 0]], np.zeros(70_000, int)], {}, np.log(2)),
        ("LogCumSumExp", 29, [np.zeros(20_000, f32)], {}, np.log(np.arange(1, 20_001))),
        ("RMSNormalization", 23, [np.float64([1e100]), np.float64([1])], {}, 1),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_no_step_overflows_or_rounds(op, opset, inputs, how, exact):
    assert_rounded_once(ours(op, inputs, opset, **how)[0], exact, inputs[0].dtype)


def test_each_output_has_its_own_type():
    x, scale = floats(2, 4).astype(f16), np.ones(4, f16)
    results = ours("LayerNormalization", [x, scale], 17, 3)
    assert [each.dtype for each in results] == [f16, f32, f32]
    inputs = [x, scale, scale, np.ones(4, f32), np.ones(4, f32)]
    results = ours("BatchNormalization", inputs, 15, 3, training_mode=1)
    assert [each.dtype for each in results] == [f16, f32, f32]


def test_a_models_own_function_rounds_after_each_op():
    text = """g (float16[1] x, float16[1] z) => (float16[] y) { y = local.Sum(x, z) }
    <domain: "local", opset_import: ["": 21]> Sum (x, z) => (y) { a = Add(x, z) y = Add(a, z) }"""
    assert backend.run_model(parse(text, local=1), [f16([2048]), f16([1])])[0] == 2048


def test_quantize_linear_divides_in_the_type_of_its_scale():
    x, scale = f16([1500]), f16(0.3)
    assert ours("QuantizeLinear", [x, scale, np.int16(0)], 21)[0] == x / scale != 1500 / f32(scale)


def test_ops_that_move_data_are_not_widened(tmp_path):
    text = """g (float16[4,4] x) => (float16[] y) <int64[2] s = {2, 6}> {
        a = CenterCropPad(x, s) b = Transpose(a) y = Concat<axis=0>(b, b)
    }"""
    nodes = load(write(tmp_path, text)).functions["main"].nodes
    assert "ConvertTo" not in {node.kind for node in nodes}
