import ml_dtypes
import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import load
from onnx_text import write
from single_op import agrees, floats, integers, model_of, ours, tensor_of

f32, u8, i8 = np.float32, np.uint8, np.int8
IMAGE = [integers(u8, 2, 4, 6, 5), f32(0.02), u8(120)]
OUTPUT = [f32(0.013), u8(100)]


def test_quantize_and_dequantize():
    x, scales = floats(3, 5) * 90, np.abs(floats(3, 3)) + 0.1
    agrees("QuantizeLinear", [x, f32(0.5)], 10)
    agrees("QuantizeLinear", [x, scales[0], i8([1, -2, 3])], 13, axis=-2)
    agrees("QuantizeLinear", [x, scales, integers(i8, 3, 3)], 21, block_size=2)
    agrees("DequantizeLinear", [integers(i8, 3, 5), scales, integers(i8, 3, 3)], 21, block_size=2)
    agrees("DequantizeLinear", [np.int32([-70000, 3]), f32(0.5)], 10)


@pytest.mark.parametrize("x", [floats(4, 5), np.abs(floats(9)), np.zeros(3, f32)])
def test_dynamic_quantize(x):
    agrees("DynamicQuantizeLinear", [x], 11, 3)


@pytest.mark.parametrize(("a", "b"), [((2, 3, 5), (5, 4)), ((3, 5), (2, 5, 4)), ((5,), (5, 4))])
def test_matmul_integer(a, b):
    agrees("MatMulInteger", [integers(u8, *a), integers(u8, *b), u8(7), u8(200)], 10)


def test_products_stay_exact_past_what_float32_holds():
    a, b = integers(u8, 3, 3001) | 129, integers(u8, 3001, 2) | 129
    rows, columns = u8([0, 1, 2]), u8([2, 0])
    expected = (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)
    assert expected.min() > 1 << 26
    np.testing.assert_array_equal(ours("MatMulInteger", [a, b, rows, columns], 10)[0], expected)
    (found,) = ours("ConvInteger", [a[..., None], b.T[..., None], None, columns], 10)
    np.testing.assert_array_equal(found[..., 0], a.astype(int) @ (b.astype(int) - columns))


def test_quantized_products():
    how = {"group": 2, "strides": [2, 1], "auto_pad": "SAME_LOWER"}
    filter, scales = integers(u8, 6, 2, 3, 2), np.abs(floats(6)) / 900
    agrees("ConvInteger", [IMAGE[0], filter, u8(9), u8(130)], 10, **how)
    bias = np.int32([1, -900, 5000, 0, 70, 8])
    agrees("QLinearConv", [*IMAGE, filter, scales, u8([128] * 6), *OUTPUT, bias], 10, **how)
    agrees("QLinearMatMul", [*IMAGE, integers(u8, 5, 6), scales, integers(u8, 6), *OUTPUT], 10)


WEIGHTS = [integers(u8, 5, 6), np.abs(floats(6)) / 900, integers(u8, 6)]
BLOCKS = [floats(2, 3, 40), integers(u8, 5, 3, 8), floats(15)]
FOUR_BITS = {"K": 40, "N": 5, "bits": 4, "block_size": 16}
MATRIX = [integers(u8, 5, 3), *IMAGE[1:]]


@pytest.mark.parametrize(
    ("op", "inputs", "how"),
    [
        ("QLinearAdd", [*IMAGE, integers(u8, 5), f32(0.01), u8(5), *OUTPUT], {}),
        ("QLinearMul", [*IMAGE, integers(u8, 5), f32(0.01), u8(77), *OUTPUT], {}),
        ("QLinearSigmoid", [*IMAGE, *OUTPUT], {}),
        ("QLinearLeakyRelu", [*IMAGE, *OUTPUT], {"alpha": 0.2}),
        ("QLinearSoftmax", [*IMAGE, f32(1 / 256), u8(0)], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", [*IMAGE, f32(1 / 256), u8(0)], {"axis": 2, "opset": 11}),
        ("QLinearGlobalAveragePool", [*IMAGE, *OUTPUT], {"channels_last": 1}),
        ("QLinearAveragePool", [*IMAGE, *OUTPUT], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearConcat", [np.array(0.03, f32), u8(9), *IMAGE, IMAGE[0], *OUTPUT], {"axis": 1}),
        ("QGemm", [*MATRIX, *WEIGHTS, np.int32([900] * 6), *OUTPUT], {"transA": 1}),
        ("QGemm", [*MATRIX, *WEIGHTS, np.int32([900] * 6)], {"transA": 1, "alpha": 0.5}),
        ("DynamicQuantizeMatMul", [floats(2, 3, 5), *WEIGHTS, floats(6)], {}),
        ("MatMulIntegerToFloat", [IMAGE[0], WEIGHTS[0], f32(2), WEIGHTS[1], u8(3), WEIGHTS[2]], {}),
        ("QuantizeLinear", [floats(3, 6), WEIGHTS[1], integers(np.int16, 6)], {"axis": -1}),
        ("DequantizeLinear", IMAGE, {}),
        ("MatMulNBits", BLOCKS, FOUR_BITS),
        ("MatMulNBits", [*BLOCKS, integers(u8, 10), None, floats(5)], FOUR_BITS),
    ],
)
def test_onnxruntimes_own_ops(op, inputs, how):
    # A quantized result that lies near a tie may round the other way.
    tolerance = 1 if op.startswith("QLinear") or len(inputs) == 9 else 1e-4
    agrees(f"com.microsoft.{op}", inputs, 17, tolerance=tolerance, **how)


@pytest.mark.parametrize("output", [[OUTPUT[0]], [None, OUTPUT[1]]])
def test_qgemm_with_half_of_its_outputs_parameters_is_refused(output):
    with pytest.raises(rt.ModelError, match="both y_scale and y_zero_point, or neither"):
        ours("com.microsoft.QGemm", [*MATRIX, *WEIGHTS, None, *output], 17, transA=1)


def test_qlinear_average_pool_counts_what_overhangs_the_pads():
    op, unit = "com.microsoft.QLinearAveragePool", [f32(1), u8(0)]
    how = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
    (found,) = ours(
        op, [np.full((1, 1, 3, 3), 100, u8), *unit, *unit], 17, count_include_pad=1, **how
    )
    assert found.ravel().tolist() == [100, 50, 50, 25]
    for count in (0, 1):
        for pads in ([0, 0, 0, 0], [1, 0, 0, 1], [1, 1, 1, 1]):
            agrees(
                op, [*IMAGE, *OUTPUT], 17, tolerance=1, count_include_pad=count, pads=pads, **how
            )


@pytest.mark.parametrize("shape", [(1,), (6,), (6, 1), (2, 4, 6, 1)])
def test_matmul_integer_to_float_with_several_a_scales(shape):
    op, bias = "com.microsoft.MatMulIntegerToFloat", floats(6)
    inputs = [IMAGE[0], WEIGHTS[0], floats(*shape), WEIGHTS[1], u8(3), WEIGHTS[2]]
    agrees(op, inputs, 17, tolerance=1e-4)
    # onnxruntime would scale the bias too.
    np.testing.assert_allclose(ours(op, [*inputs, bias], 17), ours(op, inputs, 17) + bias, 0, 1e-4)


def test_a_product_of_8_bit_floats():
    e4m3, one, zero = ml_dtypes.float8_e4m3fn, f32(1), np.zeros((), ml_dtypes.float8_e4m3fn)
    a, b = np.array([[1.5, -2]], e4m3), np.array([[4], [0.25]], e4m3)
    (found,) = ours("QLinearMatMul", [a, f32(2), zero, b, one, zero, f32(0.5), zero], 21)
    assert (found.dtype, found.tolist()) == (e4m3, [[22]])


def test_a_quotient_of_16_bit_floats_is_rounded_as_onnx_says():
    x, scale = np.float16([2049.0 * 3]), np.float16(3)
    assert float(x[0]) / 3 > 2049 and x[0] / scale == 2050
    assert ours("QuantizeLinear", [x, scale, np.int16(0)], 21)[0] == 2050


@pytest.mark.parametrize(
    ("op", "inputs", "opset", "how"),
    [
        ("DequantizeLinear", [integers(i8, 64, 40), f32(0.5)], 21, {}),
        ("DequantizeLinear", [integers(i8, 64, 40), floats(64, 3)], 21, {"block_size": 16}),
        (
            "com.microsoft.MatMulNBits",
            [floats(2, 64), integers(u8, 40, 2, 16), floats(80)],
            21,
            {"K": 64, "N": 40, "bits": 4, "block_size": 32},
        ),
        (
            "DequantizePacked",
            [integers(u8, 80 * 18)],
            29,
            {"shape": [40, 64], "format": "gguf:q4_0", "output_dtype": 1},
        ),
    ],
)
def test_quantized_weights_stay_narrow(tmp_path, op, inputs, opset, how):
    model = model_of(op, inputs, opset, **how)
    if "Dequantize" in op:
        model.graph.initializer.append(tensor_of("in0", inputs[0]))
    program = rt.compile(load(write(tmp_path, model)).functions["main"])
    assert {each.dtype.itemsize for each in program.ir.constants if each.size >= 64 * 40} == {1}
