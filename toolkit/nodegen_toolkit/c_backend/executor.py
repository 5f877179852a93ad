"""Builds a program's kernels, packs its weights, and binds both to memory."""

import ctypes
from collections.abc import Sequence

import numpy as np

from nodegen_runtime import (
    Executor,
    Instruction,
    IRFunction,
    RunError,
    WeightVar,
    backend_kernels,
    byte_range,
)
from nodegen_runtime.opdef import Array, Step
from nodegen_toolkit.c_backend import source
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.plans import Kernel, Target, Weights, parts
from nodegen_toolkit.c_backend.toolchain import Toolchain, load

_KERNELS_PER_UNIT = 6
"""Fewer than these are not worth another compiler process."""
_CACHE_LINE = 64
_OUT_OF_RANGE = 2
"""As in library.h."""


class CExecutor(Executor):
    """Instructions that differ only in their buffers share one C function."""

    def __init__(self, ir: IRFunction, toolchain: Toolchain, threads: int) -> None:
        target = Target(toolchain.lanes, toolchain.widest, threads)
        planners = backend_kernels(ir, "c")
        plans = {inst: source.plan(inst, planners.get(type(inst)), target) for inst in ir.body}
        kernels = {inst: kernel for inst, kernel in plans.items() if kernel is not None}
        names: dict[str, str] = {}
        texts: list[str] = []
        loops: list[str] = []
        self._names: dict[Instruction, str] = {}
        for inst, kernel in kernels.items():
            key = repr((kernel, len(inst.operands)))
            if key not in names:
                names[key] = f"{kernel.template}_{len(names)}"
                (loops if kernel.template == "element" else texts).append(
                    source.render(kernel, names[key], len(inst.operands), target)
                )
            self._names[inst] = names[key]
        self.source = source.program_unit(texts + loops, target, has_elements=bool(loops)).text
        if not kernels:
            return
        units = [source.program_unit(each, target) for each in _shared_out(texts)]
        units += [source.program_unit(e, target, has_elements=True) for e in _shared_out(loops)]
        library, self._program = load(toolchain, source.library_units(target), units)
        table = ctypes.addressof(ctypes.c_char.in_dll(library, "exports"))
        ctypes.c_void_p.in_dll(self._program, "library").value = table
        self._packed = _pack(kernels, library, threads)

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        if inst not in self._names:
            return inst.bind(arrays)
        function, packed = getattr(self._program, self._names[inst]), self._packed.get(inst)
        addresses: list[int | None] = [array.ctypes.data for array in arrays]
        addresses.append(None if packed is None else packed.ctypes.data)
        arguments = (ctypes.c_void_p * len(addresses))(*addresses)

        # The default keeps the memory behind the addresses alive.
        def step(held: object = (arrays, packed)) -> None:
            if status := function(arguments):
                if status == _OUT_OF_RANGE:
                    # NumPy fails too, and says which index it is.
                    inst.bind(arrays)()
                    raise RunError("an index is out of range")
                raise RunError("this machine cannot allocate the kernel's scratch memory")

        return step

    def engine(self, inst: Instruction) -> str:
        return "c" if inst in self._names else "numpy"


def _shared_out(texts: list[str]) -> list[list[str]]:
    count = min(parts(len(texts), _KERNELS_PER_UNIT), usable_cores())
    return [texts[start::count] for start in range(count)]


def _pack(
    kernels: dict[Instruction, Kernel], library: ctypes.CDLL, threads: int
) -> dict[Instruction, Array]:
    """Lay out all weights in one array, in the order of use, so that fetching ahead runs on."""
    users: dict[tuple[int, Weights], list[Instruction]] = {}
    for inst, kernel in kernels.items():
        if kernel.weights is not None:
            root, offset, _ = byte_range(inst.operands[2])
            if isinstance(root, WeightVar) and root.payload is not None:
                address = root.payload.ctypes.data + offset
                users.setdefault((address, kernel.weights), []).append(inst)
    sizes = [parts(4 * weights.size, _CACHE_LINE) * _CACHE_LINE for _, weights in users]
    memory = np.empty(sum(sizes) + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    packed: dict[Instruction, Array] = {}
    for ((address, weights), instructions), size in zip(users.items(), sizes, strict=True):
        array, start = memory[start : start + size], start + size
        plan = (ctypes.c_long * len(weights.plan))(*weights.plan)
        ends = map(ctypes.c_void_p, (array.ctypes.data, address))
        getattr(library, weights.function)(plan, *ends, ctypes.c_long(threads))
        packed |= dict.fromkeys(instructions, array)
    return packed
