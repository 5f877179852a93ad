"""The format of saved modules, both ways. `layout` describes it."""

from nodegen_toolkit.onnx.saved.layout import is_saved_module
from nodegen_toolkit.onnx.saved.reading import to_module
from nodegen_toolkit.onnx.saved.writing import constant_bytes, to_model

__all__ = ["constant_bytes", "is_saved_module", "to_model", "to_module"]
