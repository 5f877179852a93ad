import struct

import numpy as np
import pytest

from single_op import integers, ours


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
