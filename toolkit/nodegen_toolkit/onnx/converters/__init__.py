"""The converters for the ONNX ops that do not map straight to one of ours, by op type."""

from nodegen_toolkit.onnx.converters import (
    bits,
    constants,
    elementwise,
    gather_scatter,
    images,
    linalg,
    microsoft,
    normalization,
    quantization,
    recurrent,
    reduction,
    shape,
    spectral,
    subtensors,
    windows,
)
from nodegen_toolkit.onnx.operator import Converter

CONVERTERS: dict[str, Converter] = {
    **bits.CONVERTERS,
    **constants.CONVERTERS,
    **elementwise.CONVERTERS,
    **gather_scatter.CONVERTERS,
    **images.CONVERTERS,
    **linalg.CONVERTERS,
    **microsoft.CONVERTERS,
    **normalization.CONVERTERS,
    **quantization.CONVERTERS,
    **recurrent.CONVERTERS,
    **reduction.CONVERTERS,
    **shape.CONVERTERS,
    **spectral.CONVERTERS,
    **subtensors.CONVERTERS,
    **windows.CONVERTERS,
}
