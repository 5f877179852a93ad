"""Builds a program's kernels, packs its weights, and binds both to memory."""

import ctypes
from collections.abc import Callable, Sequence

from nodegen_runtime import (
    Executor,
    Instruction,
    IRFunction,
    Size,
    byte_range,
)
from nodegen_runtime.ir.function import ir_dims
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend import units
from nodegen_toolkit.c_backend.calls import Call, in_a_row
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.loading import load
from nodegen_toolkit.c_backend.packing import packed_weights
from nodegen_toolkit.c_backend.toolchain import Toolchain
from nodegen_toolkit.c_backend.translation import Functions, Translation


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
