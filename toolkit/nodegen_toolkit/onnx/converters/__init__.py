"""The converters for the ONNX ops that do not map straight to one of ours, by op type."""

from nodegen_toolkit.onnx.converters import (
    activations,
    attention,
    bits,
    constants,
    elementwise,
    gather_scatter,
    images,
    linalg,
    microsoft,
    normalization,
    power,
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
    **activations.CONVERTERS,
    **attention.CONVERTERS,
    **bits.CONVERTERS,
    **constants.CONVERTERS,
    **elementwise.CONVERTERS,
    **gather_scatter.CONVERTERS,
    **images.CONVERTERS,
    **linalg.CONVERTERS,
    **microsoft.CONVERTERS,
    **normalization.CONVERTERS,
    **power.CONVERTERS,
    **quantization.CONVERTERS,
    **recurrent.CONVERTERS,
    **reduction.CONVERTERS,
    **shape.CONVERTERS,
    **spectral.CONVERTERS,
    **subtensors.CONVERTERS,
    **windows.CONVERTERS,
}
