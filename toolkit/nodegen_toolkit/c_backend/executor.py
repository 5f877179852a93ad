"""Builds a program's kernels, packs its weights, binds both to memory, and calls them."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from nodegen_runtime import Executor, Instruction, IRFunction, RunError, Size, byte_range
from nodegen_runtime.ir.function import ir_dims
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend import units
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.loading import load
from nodegen_toolkit.c_backend.packing import packed_weights
from nodegen_toolkit.c_backend.toolchain import Toolchain
from nodegen_toolkit.c_backend.translation import Functions, Translation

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


class CExecutor(Executor):
    """Runs each instruction by its C function if it has one, and else by its NumPy kernel."""

    def __init__(self, ir: IRFunction, toolchain: Toolchain, threads: int) -> None:
        target = toolchain.target(threads, ir_dims(ir))
        translation = Translation(ir, Functions(target))
        self.source, used = translation.text, translation.factors
        self._names = {inst: function.name for inst, function in translation.functions.items()}
        if not self._names:
            return
        shared, own = units.library_units(target), translation.units(usable_cores())
        tiles = [units.factor_units(name, target) for name in used]
        self._library, self._program, *loaded = load(toolchain, shared, own, *tiles)
        self._link("library", self._library)
        factors = {name: self._link(name, each) for name, each in zip(used, loaded, strict=True)}
        self._packed = packed_weights(translation.kernels, self._library, factors, threads)

    def _link(self, name: str, library: ctypes.CDLL) -> int:
        """Point the program's variable of that name at what a library exports."""
        address = ctypes.addressof(ctypes.c_char.in_dll(library, f"exported_{name}"))
        ctypes.c_void_p.in_dll(self._program, name).value = address
        return address

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        if inst not in self._names:
            return inst.bind(arrays)
        function = getattr(self._program, self._names[inst])
        return Call(function, [*arrays, self._weights(inst)], lambda: inst.bind(arrays)())

    def bind_varying(
        self, inst: Instruction, roots: Sequence[Array], sizes: Array, otherwise: Step
    ) -> Step | None:
        if inst not in self._names:
            return None
        starts = [byte_range(buffer).start for buffer in inst.operands]
        pairs = zip(roots, starts, strict=True)
        arrays = [root if isinstance(start, Size) else root[start:] for root, start in pairs]
        function = getattr(self._program, f"{self._names[inst]}_sized")
        return Call(function, [*arrays, self._weights(inst), sizes], otherwise)

    def run_ahead(self, steps: Sequence[Step]) -> Callable[[int], int] | None:
        return in_a_row(self._library, steps) if self._names else None

    def _weights(self, inst: Instruction) -> Array | None:
        return self._packed[inst].array if inst in self._packed else None

    def engine(self, inst: Instruction) -> str:
        return "c" if inst in self._names else "numpy"
