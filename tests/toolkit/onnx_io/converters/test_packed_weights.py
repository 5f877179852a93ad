import struct

import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, integers, ours

N_BITS = "com.microsoft.MatMulNBits"


def decoded(format, block):
    """One block, by a plain loop over GGUF's layout."""
    scale, offset = struct.unpack_from("<ee", block)
    if format.startswith("q8"):
        return [scale * step for step in struct.unpack("32b", block[-32:])]
    codes = [byte & 15 for byte in block[-16:]] + [byte >> 4 for byte in block[-16:]]
    if format.startswith("q5"):
        fifth = int.from_bytes(block[-20:-16], "little")
        codes = [code + 16 * (fifth >> i & 1) for i, code in enumerate(codes)]
    if format.endswith("1"):
        return [scale * code + offset for code in codes]
    return [scale * (code - 2 ** (int(format[1]) - 1)) for code in codes]


@pytest.mark.parametrize(
    ("format", "width"), [("q4_1", 20), ("q5_0", 22), ("q8_0", 34), ("q8_1", 36)]
)
def test_dequantize_packed(format, width):
    blocks = integers("uint8", 2, width)
    blocks[:, :4] = np.float16([[0.5, 3], [-2, 0.25]]).view(np.uint8)
    (found,) = ours(
        "DequantizePacked", [blocks.ravel()], 29, format=f"gguf:{format}", shape=[2, 32]
    )
    assert found.tolist() == [decoded(format, block.tobytes()) for block in blocks]


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_each_row_of_zero_points_starts_with_a_new_byte(bits):
    weights, zeros = integers("uint8", 5, 3, 2 * bits), integers("uint8", 5, -(-3 * bits // 8))
    how = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    agrees(N_BITS, [floats(2, 40), weights, floats(5, 3), zeros], 21, tolerance=1e-3, **how)


@pytest.mark.parametrize(
    ("weights", "zeros", "prepacked", "message"),
    [
        ((5, 3, 16), (5, 2), 0, "120 bytes of B, found 240"),
        ((5, 3, 8), (5, 3), 0, "10 bytes of zero_points, found 15"),
        ((5, 3, 8), (5, 2), 1, "weight_prepacked=1 is not supported, only 0"),
    ],
)
def test_other_packings_are_refused(weights, zeros, prepacked, message):
    inputs = [floats(2, 40), integers("uint8", *weights), floats(5, 3), integers("uint8", *zeros)]
    with pytest.raises(rt.ModelError, match=message):
        ours(N_BITS, inputs, 21, K=40, N=5, block_size=16, weight_prepacked=prepacked)
