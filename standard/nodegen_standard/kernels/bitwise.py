"""Serves specs/bitwise.yaml."""

from nodegen_runtime.graph.signature import require
from nodegen_runtime.tensor import NUMBER, Array, DType, TensorType


def verify_bitcast(input: TensorType, *, dtype: DType) -> None:
    width = input.dtype.itemsize
    is_number = dtype in NUMBER or dtype.name.startswith("float8")
    require(is_number and dtype.itemsize == width, f"a number type of {8 * width} bits")


def bitcast(result: Array, input: Array, *, dtype: DType) -> None:
    result[...] = input.view(dtype)
