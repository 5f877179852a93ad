"""Loads PyTorch's programs, runs them under `torch.compile`, and makes ops its operators.

It needs the `torch` extra. Use it through a generated package's module `torch`.
"""

from nodegen_runtime import ModelError

try:
    from nodegen_toolkit.torch.loading import Packs, Shapes, Source, Trainable, load
    from nodegen_toolkit.torch.operators import Operators
    from nodegen_toolkit.torch.tensors import Tensor, dtype_name
except ModuleNotFoundError as error:

    class MissingExtraError(ModelError, ImportError):
        """PyTorch is not installed."""

    _HINT = "install the extra nodegen[torch]: run `pip install '.[torch]'` in nodegen's checkout"
    raise MissingExtraError(f"{error}; {_HINT}") from error

__all__ = ["Operators", "Packs", "Shapes", "Source", "Tensor", "Trainable", "dtype_name", "load"]
