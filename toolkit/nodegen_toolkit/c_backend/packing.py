"""Lays out constant weights as the kernels read them, once for all programs that have them."""

import ctypes
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from nodegen_runtime import Instruction, WeightVar, byte_range
from nodegen_runtime.opdef import Array
from nodegen_toolkit.c_backend.plans import Kernel, Weights, parts

_CACHE_LINE = 64
Source: TypeAlias = tuple[str, int, Weights]
"""The library that packs, the address of the weights, and their layout."""


class Packed:
    """It keeps the constant alive too, so that no other can come to lie at that address."""

    def __init__(self, array: Array, constant: Array) -> None:
        self.array, self._constant = array, constant


_living: WeakValueDictionary[Source, Packed] = WeakValueDictionary()


def packed_weights(
    kernels: dict[Instruction, Kernel], library: ctypes.CDLL, threads: int
) -> dict[Instruction, Packed]:
    """New ones go in one array, in the order of use, so that fetching ahead runs on."""
    sources: dict[Instruction, Source] = {}
    constants: dict[Source, Array] = {}
    for inst, kernel in kernels.items():
        if kernel.weights is not None:
            root, offset, _ = byte_range(inst.operands[2])
            if isinstance(root, WeightVar) and root.payload is not None:
                sources[inst] = library._name, root.payload.ctypes.data + offset, kernel.weights
                constants[sources[inst]] = root.payload
    found = {source: packed for source in constants if (packed := _living.get(source))}
    new = [source for source in constants if source not in found]
    sizes = [parts(4 * weights.size, _CACHE_LINE) * _CACHE_LINE for _, _, weights in new]
    memory = np.empty(sum(sizes) + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    for source, size in zip(new, sizes, strict=True):
        (_, address, weights), array = source, memory[start : start + size]
        plan = (ctypes.c_long * len(weights.plan))(*weights.plan)
        ends = map(ctypes.c_void_p, (array.ctypes.data, address))
        getattr(library, weights.function)(plan, *ends, ctypes.c_long(threads))
        found[source] = _living[source] = Packed(array, constants[source])
        start += size
    return {inst: found[source] for inst, source in sources.items()}
