"""Lets equal constants of different modules and programs be one array."""

from weakref import WeakValueDictionary

import numpy as np

from nodegen_runtime.tensor import Array

_SAMPLES = 64
_interned: WeakValueDictionary[object, Array] = WeakValueDictionary()


def shared(array: Array) -> Array:
    """Intern an array: give a read-only one with the same bits, reusing one that is alive."""
    array = np.asarray(array, order="C")
    bits = _bits(array)
    key = (array.dtype, array.shape, bits[:: bits.size // _SAMPLES | 1].tobytes())
    known = _interned.get(key)
    if known is not None and (known.ctypes.data == array.ctypes.data or _equal(_bits(known), bits)):
        return known
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    _interned[key] = array
    return array


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{array.itemsize}")


def _equal(first: Array, second: Array) -> bool:
    piece = 1 << 18
    starts = range(0, first.size, piece)
    return all(np.array_equal(first[at : at + piece], second[at : at + piece]) for at in starts)
