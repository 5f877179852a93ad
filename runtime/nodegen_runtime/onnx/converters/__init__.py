"""The converters for the ONNX ops that do not map straight to one of ours, by op type."""

from nodegen_runtime.onnx.converters import (
    constants,
    elementwise,
    extended,
    linalg,
    normalization,
    reduction,
    shape,
    slicing,
    windows,
)
from nodegen_runtime.onnx.operator import Converter

CONVERTERS: dict[str, Converter] = {
    **constants.CONVERTERS,
    **elementwise.CONVERTERS,
    **linalg.CONVERTERS,
    **normalization.CONVERTERS,
    **reduction.CONVERTERS,
    **shape.CONVERTERS,
    **slicing.CONVERTERS,
    **windows.CONVERTERS,
    **extended.CONVERTERS,
}
