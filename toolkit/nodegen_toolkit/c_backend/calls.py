"""Calls kernels, one at a time or many in a row."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from nodegen_runtime import RunError
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.tensor import Array

_NO_MEMORY, _OUT_OF_RANGE = 1, 2
"""What a kernel returns when it fails, as in kernel.h."""


class Call:
    """A C function and its arguments. `in_numpy` is the same step by its NumPy kernel."""

    def __init__(self, function: Any, arrays: Sequence[Array | None], in_numpy: Step) -> None:
        addresses = [None if array is None else array.ctypes.data for array in arrays]
        self.function, self.arguments = function, (ctypes.c_void_p * len(addresses))(*addresses)
        # The arrays keep the memory behind the addresses alive.
        self._arrays, self._in_numpy = arrays, in_numpy

    def __call__(self) -> None:
        if status := self.function(self.arguments):
            if status == _NO_MEMORY:
                raise RunError("this machine cannot allocate the kernel's scratch memory")
            # NumPy takes empty operands, and says which index is out of range.
            self._in_numpy()
            if status == _OUT_OF_RANGE:
                raise RunError("an index is out of range")


def in_a_row(library: ctypes.CDLL, steps: Sequence[Step]) -> Callable[[int], int]:
    """A function that runs consecutive `Call`s among the steps without returning to Python.

    It takes the index to start at, and returns that of the first step that is no `Call` or that
    failed. A busy Python thread then delays a run once for each row of calls, and not for each
    call.
    """
    table = (ctypes.c_void_p * (2 * len(steps) + 2))()
    for index, step in enumerate(steps):
        if isinstance(step, Call):
            table[2 * index] = ctypes.cast(step.function, ctypes.c_void_p)
            table[2 * index + 1] = ctypes.addressof(step.arguments)
    run_calls = library.run_calls
    return lambda index: run_calls(table, index) if table[2 * index] else index
