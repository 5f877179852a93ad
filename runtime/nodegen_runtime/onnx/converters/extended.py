"""The table of the less common op families."""

from nodegen_runtime.onnx.operator import Converter

CONVERTERS: dict[str, Converter] = {}
