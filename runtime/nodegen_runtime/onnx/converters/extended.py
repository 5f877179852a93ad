"""The table of the less common op families."""

from typing import Any

from nodegen_runtime.onnx.converters import (
    addressing,
    bits,
    images,
    microsoft,
    quantization,
    recurrent,
    spectral,
)
from nodegen_runtime.onnx.operator import Converter, Operator


def _cumulative_members(op: Operator) -> tuple[Any, bool, bool]:
    return op.array("axis").item(), bool(op.attr("exclusive")), bool(op.attr("reverse"))


CONVERTERS: dict[str, Converter] = {
    **addressing.CONVERTERS,
    **bits.CONVERTERS,
    **images.CONVERTERS,
    **microsoft.CONVERTERS,
    **quantization.CONVERTERS,
    **recurrent.CONVERTERS,
    **spectral.CONVERTERS,
    "CumProd": lambda g, op: g.cumprod(op[0], *_cumulative_members(op)),
    "CumSum": lambda g, op: g.cumsum(op[0], *_cumulative_members(op)),
}
