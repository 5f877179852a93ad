"""Takes the tensors of other libraries through DLPack, without copying them."""

import ctypes
from typing import Any

import numpy as np

from nodegen_runtime.tensor import DTYPES, Array

_UNSIGNED = 1
_LACKING = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
"""The element types that NumPy does not take through DLPack, by their codes there."""
_CODE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}
"""For each kind of capsule, the byte of its struct that has that code."""


class _AsBits:
    """Hands a tensor on, with unsigned integers in place of a `dtype` that NumPy lacks."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.dtype = tensor, ""

    def __dlpack__(self, **options: Any) -> Any:
        capsule, api = self._tensor.__dlpack__(**options), ctypes.pythonapi
        name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = pointer(("PyCapsule_GetPointer", api))(capsule, kind := name(capsule))
        code = ctypes.c_uint8.from_address(start + _CODE_AT[kind])
        if code.value in _LACKING:
            self.dtype, code.value = _LACKING[code.value], _UNSIGNED
        return capsule


def as_array(given: Any) -> Any:
    """An array on the memory of a tensor that has `__dlpack__`, and anything else as it is.

    Raises ValueError if the tensor cannot be shared, as when it is on another device.
    """
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return given
    # PyTorch hands out no tensor whose gradient it tracks.
    bits: Any = _AsBits(given.detach() if getattr(given, "requires_grad", False) else given)
    try:
        array: Array = np.from_dlpack(bits)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"its memory cannot be shared through DLPack: {error}") from None
    return array.view(DTYPES[bits.dtype]) if bits.dtype else array
