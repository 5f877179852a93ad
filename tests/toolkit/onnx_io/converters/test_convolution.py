import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, ours


@pytest.mark.parametrize(
    "how",
    [
        {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2], "dilations": [2, 1]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER", "output_padding": [1, 0]},
        {"strides": [2, 2], "auto_pad": "VALID"},
        {"strides": [2, 2], "output_shape": [8, 9]},
        {"strides": [2, 2], "output_shape": [8, 9], "auto_pad": "SAME_UPPER"},
    ],
    ids=str,
)
def test_conv_transpose(how):
    agrees("ConvTranspose", [floats(2, 4, 4, 5), floats(4, 3, 3, 2), floats(6)], 11, group=2, **how)


def test_conv_transpose_refuses_a_negative_automatic_pad():
    with pytest.raises(rt.ModelError, match="negative pads"):
        ours(
            "ConvTranspose",
            [floats(1, 1, 2), floats(1, 1, 2)],
            11,
            strides=[4],
            auto_pad="SAME_UPPER",
        )


def test_deform_conv():
    offsets, mask = floats(2, 3 * 6 * 2, 4, 5) * 2, floats(2, 3 * 6, 4, 5)
    how = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2], "offset_group": 3}
    inputs = [floats(2, 6, 7, 6), floats(4, 3, 3, 2), offsets, floats(4), mask]
    agrees("DeformConv", inputs, 19, group=2, **how)
