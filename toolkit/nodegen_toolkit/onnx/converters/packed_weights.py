"""Ops whose weights are packed into bytes, with a scale for each block.

They are onnxruntime's MatMulNBits, and DequantizePacked for the formats of GGUF that have 32
numbers in a block.
"""

import math

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import FLOAT, as_dtype
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import fitted, reshape, slice_axis
from nodegen_toolkit.onnx.converters.linalg import matmul
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.tensors import dtype_of

_BLOCK = 32
_BLOCK_BYTES = {
    "q4_0": 18,
    "q4_1": 20,
    "q5_0": 22,
    "q5_1": 24,
    "q8_0": 34,
    "q8_1": 36,
    "iq4_nl": 18,
    "mxfp4": 17,
}
_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12)
_CODEBOOKS = {
    "q4_0": range(-8, 8),
    "q4_1": range(16),
    "q5_0": range(-16, 16),
    "q5_1": range(32),
    "iq4_nl": (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
    "mxfp4": (*_E2M1, *(-each for each in _E2M1)),
}
"""The multiple of its block's scale that each code of 4 or 5 bits stands for."""


def matmul_n_bits(g: GraphBuilder, op: Operator) -> Outputs:
    op.ignore("accuracy_level")  # It allows a less exact product, and demands none.
    op.choice("weight_prepacked", 0)
    product = matmul(g, op[0], g.transpose(_n_bit_weights(g, op), [1, 0]))
    bias = op.get(5)
    return g.add(product, fitted(bias, product.shape, "a bias")) if bias else product


def _n_bit_weights(g: GraphBuilder, op: Operator) -> Value:
    """The weights of MatMulNBits as floats, with the shape [N, K]."""
    dtype, zeros, bits = op[0].dtype, op.get(3), op.choice("bits", 4, 2, 8)
    k, n, block = (op.attr(name, 0) for name in ("K", "N", "block_size"))
    require(min(k, n, block) > 0 and not op.get(4), "K, N and block_size, and no g_idx")
    blocks = -(-k // block)

    def levels(packed: Value, stored: int, used: int, name: str) -> Value:
        """The first `used` of the `stored` numbers of each row. A row starts with a new byte."""
        size = n * -(-stored * bits // 8)
        require(packed.size == size, f"{size} bytes of {name}, found {packed.size}")
        shifts = op.constant(np.arange(0, 8, bits), "uint8")
        fields = g.bitwise_right_shift(g.reshape(packed, [n, -1, 1]), shifts)
        rows = g.reshape(g.bitwise_and(fields, (1 << bits) - 1), [n, -1])
        found = cast(g, slice_axis(g, rows, 1, 0, used), f"uint{bits}")
        # Folding would not unpack constants, since they grow.
        return op.constant(op.array(found)) if op.is_constant(packed) else found

    has_float_zeros = zeros is not None and zeros.dtype in FLOAT
    codes = levels(op[1], blocks * block, blocks * block if has_float_zeros else k, "B")
    scales = reshape(g, cast(g, op[2], dtype), [n, blocks])
    if zeros and has_float_zeros:
        # Zero points that lie between the levels are taken off afterwards.
        steps = g.dequantize(g.reshape(codes, [n, blocks, block]), g.scalar(1, dtype), 0)
        centred = g.sub(steps, g.reshape(zeros, [n, blocks, 1]))
        weights = g.mul(centred, g.reshape(scales, [n, blocks, 1]))
        return slice_axis(g, g.reshape(weights, [n, -1]), 1, 0, k)
    if zeros:
        zeros = levels(zeros, blocks, blocks, "zero_points")
    else:
        zeros = op.constant(np.full((n, blocks), 1 << (bits - 1), as_dtype(f"uint{bits}")))
    return g.dequantize_blocks(codes, scales, zeros, block)


def dequantize_packed(g: GraphBuilder, op: Operator) -> Outputs:
    """Decode GGUF blocks, each of a scale, perhaps an offset, and then the codes."""
    shape, dtype = op.attr("shape"), dtype_of(op.attr("output_dtype"))
    format = op.choice("format", *(f"gguf:{name}" for name in _BLOCK_BYTES)).removeprefix("gguf:")
    require(len(shape) > 0 and shape[-1] % _BLOCK == 0, f"rows of whole blocks of {_BLOCK}")
    count, width = math.prod(shape) // _BLOCK, _BLOCK_BYTES[format]
    require(op[0].shape == (count * width,), f"{count * width} bytes")
    blocks = g.reshape(op[0], [count, width])
    if format in _CODEBOOKS:
        codes = _codes(g, op, blocks, has_fifth_bits=format.startswith("q5"))
        steps = g.gather(op.constant(_CODEBOOKS[format], "int8"), cast(g, codes, "int32"))
    else:
        steps = g.bitcast(slice_axis(g, blocks, 1, width - _BLOCK, width), "int8")
    if format == "mxfp4":
        exponents = cast(g, slice_axis(g, blocks, 1, 0, 1), "int32")
        scale = g.gather(op.constant(2.0 ** np.arange(-128, 128), "float32"), exponents)
    else:
        scale = _float16_at(g, blocks, 0)
    result = g.dequantize(steps, scale, 0)
    if format in ("q4_1", "q5_1"):
        result = g.add(result, _float16_at(g, blocks, 2))
    return cast(g, g.reshape(result, shape), dtype)


def _codes(g: GraphBuilder, op: Operator, blocks: Value, *, has_fifth_bits: bool) -> Value:
    """The last 16 bytes hold the first 16 codes in their low halves, and the others in their high.

    Any fifth bits are in the 4 bytes before those.
    """
    count, width = blocks.shape
    pairs = slice_axis(g, blocks, 1, width - 16, width)
    codes = g.concat([g.bitwise_and(pairs, 15), g.bitwise_right_shift(pairs, 4)], 1)
    if not has_fifth_bits:
        return codes
    flags = g.reshape(slice_axis(g, blocks, 1, width - 20, width - 16), [count, 4, 1])
    flags = g.bitwise_and(g.bitwise_right_shift(flags, op.constant(range(8), "uint8")), 1)
    return g.add(codes, g.mul(g.reshape(flags, codes.shape), 16))


def _float16_at(g: GraphBuilder, blocks: Value, start: int) -> Value:
    """The little-endian float16 at the byte `start` of each block, as a float32."""
    low, high = (
        cast(g, slice_axis(g, blocks, 1, at, at + 1), "uint16") for at in (start, start + 1)
    )
    bits = g.bitwise_or(low, g.bitwise_left_shift(high, 8))
    return cast(g, g.bitcast(bits, "float16"), "float32")


CONVERTERS: dict[str, Converter] = {
    "DequantizePacked": dequantize_packed,
    "com.microsoft.MatMulNBits": matmul_n_bits,
}
