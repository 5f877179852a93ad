"""PyTorch's element types and tensors as ours, and back."""

from typing import Any, TypeAlias

import torch

from nodegen_runtime import ModelError
from nodegen_runtime.dlpack import as_array
from nodegen_runtime.tensor import DTYPES, Array, DType, as_dtype

Tensor: TypeAlias = torch.Tensor
"""For generated packages, whose types are then checked without PyTorch too."""


def dtype_name(dtype: Any) -> str:
    """The name of an element type, which may be PyTorch's."""
    if not isinstance(dtype, torch.dtype):
        return as_dtype(dtype).name
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise ModelError(f"the element type {name} is not supported")
    return name


def our_dtype(dtype: torch.dtype) -> DType:
    return DTYPES[dtype_name(dtype)]


def their_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def is_shareable(fake: Any) -> bool:
    """Whether it stands for a tensor that can be an array."""
    if not isinstance(fake, torch.Tensor) or fake.layout != torch.strided:
        return False
    return fake.device.type == "cpu" and str(fake.dtype).removeprefix("torch.") in DTYPES


def to_array(tensor: torch.Tensor) -> Array:
    """An array on the memory of a tensor."""
    try:
        array: Array = tensor.numpy(force=True)
    except TypeError:
        # The tensor's own method is faster, but knows only the types that NumPy has itself.
        array = as_array(tensor)
    return array


def to_tensor(array: Array) -> torch.Tensor:
    """A tensor on the memory of an array."""
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(their_dtype(array.dtype))
