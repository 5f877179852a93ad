"""Lays out constant weights as the kernels read them, once for all programs that have them."""

import ctypes
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from nodegen_runtime import Buffer, Instruction, WeightVar, byte_range
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.planners.plans import CACHE_LINE, Kernel, Weights, in_lines

Source: TypeAlias = tuple[str, tuple[int, ...], Weights]
"""The library that packs, the addresses of the weights, and their layout."""


class Packed:
    """Packed weights.

    They are looked up by the addresses of their constants, so they keep those constants alive.
    """

    def __init__(self, array: Array, constants: list[Array]) -> None:
        self.array, self._constants = array, constants


_living: WeakValueDictionary[Source, Packed] = WeakValueDictionary()


def bytes_of(buffer: Buffer) -> Array:
    """A constant's bytes, from where the buffer starts in it to the constant's end."""
    root, start, _ = byte_range(buffer)
    assert isinstance(root, WeightVar) and root.payload is not None
    found: Array = root.payload.reshape(-1).view(np.uint8)[start:]
    return found


def pack(
    library: ctypes.CDLL,
    factors: int,
    weights: Weights,
    sources: list[Array],
    to: Array,
    threads: int,
) -> None:
    """Lay `sources` out in `to` as `weights` says. `factors` is the address of that C struct."""
    getattr(library, weights.function)(
        ctypes.c_void_p(factors),
        (ctypes.c_long * len(weights.plan))(*weights.plan),
        ctypes.c_void_p(to.ctypes.data),
        (ctypes.c_void_p * 3)(*(each.ctypes.data for each in sources)),
        ctypes.c_long(threads),
    )


def packed_weights(
    kernels: dict[Instruction, Kernel], library: ctypes.CDLL, factors: dict[str, int], threads: int
) -> dict[Instruction, Packed]:
    """The packed weights of each instruction that has some. Those of other programs are shared.

    New ones go into one array in the order of their use, so that a kernel that prefetches past its
    own weights reaches the next kernel's. `factors` has the address of each `struct factors`.
    """
    sources: dict[Instruction, Source] = {}
    constants: dict[Source, list[Array]] = {}
    for inst, kernel in kernels.items():
        if kernel.weights is not None:
            arrays = [bytes_of(inst.operands[index]) for index in kernel.weights.operands]
            addresses = tuple(array.ctypes.data for array in arrays)
            sources[inst] = library._name, addresses, kernel.weights._replace(operands=())
            constants[sources[inst]] = arrays
    found = {source: packed for source in constants if (packed := _living.get(source))}
    new = [source for source in constants if source not in found]
    sizes = [in_lines(weights.nbytes) for _, _, weights in new]
    memory = np.empty(sum(sizes) + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    for source, size in zip(new, sizes, strict=True):
        weights, array = source[2], memory[start : start + size]
        pack(library, factors[weights.factors], weights, constants[source], array, threads)
        found[source] = _living[source] = Packed(array, constants[source])
        start += size
    return {inst: found[source] for inst, source in sources.items()}
