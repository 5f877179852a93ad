"""Where ONNX broadcasts one way only, an operand cannot enlarge the result."""

import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import floats, ours

ONE, LARGE, SCALE, ZERO = floats(1, 1), floats(3, 3), np.float32(1), np.uint8(0)
BYTE, HEAD = np.ones((1, 1), np.uint8), floats(1, 1, 3, 3)
PIXEL = [BYTE[None], SCALE, ZERO]


@pytest.mark.parametrize(
    ("op", "opset", "inputs"),
    [
        ("Gemm", 13, [ONE, ONE, LARGE]),
        ("Gemm", 13, [ONE, ONE, ONE[None]]),
        ("PRelu", 16, [ONE, LARGE]),
        ("LayerNormalization", 17, [ONE, LARGE]),
        ("LayerNormalization", 17, [ONE, ONE[0], LARGE]),
        ("RMSNormalization", 23, [ONE, LARGE]),
        ("Attention", 23, [HEAD, HEAD, HEAD, floats(2, 1, 3, 3)]),
        ("SwiGLU", 28, [ONE, LARGE]),
        ("ConvInteger", 10, [BYTE[None], BYTE[None], ZERO, np.uint8([1, 2])]),
        ("QLinearConv", 10, [*PIXEL, *PIXEL, SCALE, ZERO, np.int32([1, 2])]),
        ("com.microsoft.QGemm", 17, [BYTE, SCALE, ZERO, BYTE, SCALE, ZERO, np.int32([1, 2])]),
        ("com.microsoft.MatMulIntegerToFloat", 17, [BYTE, BYTE, LARGE[0], SCALE]),
        ("com.microsoft.DynamicQuantizeMatMul", 17, [ONE, BYTE, SCALE, None, LARGE[0]]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_operand_larger_than_the_result_is_an_error(op, opset, inputs):
    with pytest.raises(rt.ModelError, match=r"that broadcasts to|of one shape"):
        ours(op, inputs, opset)
