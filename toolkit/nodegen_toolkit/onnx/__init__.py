"""What the `onnx` module of a generated package is made from. Use that module, not this one."""

from nodegen_runtime import Bindings, ModelError

try:
    from nodegen_toolkit.onnx.api import Packs, Path, Shapes, Source, Trainable, export, load, save
    from nodegen_toolkit.onnx.backend import Backend
    from nodegen_toolkit.onnx.dialect import Dialect, Direct
    from nodegen_toolkit.onnx.prepared import PreparedModel
except ModuleNotFoundError as error:

    class MissingExtraError(ModelError, ImportError):
        """The `onnx` package is not installed."""

    _HINT = "install the extra nodegen[onnx]: run `pip install '.[onnx]'` in nodegen's checkout"
    raise MissingExtraError(f"{error}; {_HINT}") from error

__all__ = [
    "Backend",
    "Bindings",
    "Dialect",
    "Direct",
    "Packs",
    "Path",
    "PreparedModel",
    "Shapes",
    "Source",
    "Trainable",
    "export",
    "load",
    "save",
]
