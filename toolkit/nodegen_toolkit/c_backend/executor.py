"""Builds a program's kernels, packs its weights, and binds both to memory."""

import ctypes
from collections.abc import Callable, Sequence

from nodegen_runtime import (
    Executor,
    Instruction,
    IRFunction,
    Size,
    backend_kernels,
    byte_range,
)
from nodegen_runtime.opdef import Array, Step
from nodegen_runtime.tooling import dims_of_instruction, ir_dims
from nodegen_toolkit.c_backend import source
from nodegen_toolkit.c_backend.calls import Call, in_a_row
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.packing import packed_weights
from nodegen_toolkit.c_backend.plans import Target, parts
from nodegen_toolkit.c_backend.toolchain import Toolchain, load

_KERNELS_PER_UNIT = 6
"""Fewer than these are not worth another compiler process."""


class CExecutor(Executor):
    """Instructions that differ only in their buffers share one C function."""

    def __init__(self, ir: IRFunction, toolchain: Toolchain, threads: int) -> None:
        target = Target(toolchain.lanes, toolchain.widest, threads, tuple(ir_dims(ir)))
        planners = backend_kernels(ir, "c")
        plans = {inst: source.plan(inst, planners.get(type(inst)), target) for inst in ir.body}
        kernels = {inst: kernel for inst, kernel in plans.items() if kernel is not None}
        names: dict[str, str] = {}
        texts: list[str] = []
        loops: list[str] = []
        self._names: dict[Instruction, str] = {}
        for inst, kernel in kernels.items():
            dims, count = dims_of_instruction(inst), len(inst.operands)
            pieces = [kernel, source.sized_entry(inst)] if dims else [kernel]
            key = repr((pieces, count, sorted(dims)))
            if key not in names:
                names[key] = f"{kernel.template}_{len(names)}"
                text = "".join(source.render(p, names[key], count, target, dims) for p in pieces)
                (loops if kernel.template in source.SCALAR_TEMPLATES else texts).append(text)
            self._names[inst] = names[key]
        self.source = source.program_unit(texts + loops, target, has_elements=bool(loops)).text
        if not kernels:
            return
        units = [source.program_unit(each, target) for each in _shared_out(texts)]
        units += [source.program_unit(e, target, has_elements=True) for e in _shared_out(loops)]
        used = list({name: None for kernel in kernels.values() for name in kernel.factors})
        tiles = [source.factor_units(name, target) for name in used]
        self._library, self._program, *loaded = load(
            toolchain, source.library_units(target), units, *tiles
        )
        self._link("library", self._library)
        factors = {name: self._link(name, each) for name, each in zip(used, loaded, strict=True)}
        self._packed = packed_weights(kernels, self._library, factors, threads)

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


def _shared_out(texts: list[str]) -> list[list[str]]:
    count = min(parts(len(texts), _KERNELS_PER_UNIT), usable_cores())
    return [texts[start::count] for start in range(count)]
