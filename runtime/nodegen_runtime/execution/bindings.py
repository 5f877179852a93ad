"""State that lasts from run to run."""

from collections.abc import Iterator, Mapping, MutableMapping
from pickle import PickleBuffer
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from nodegen_runtime.dlpack import as_array
from nodegen_runtime.errors import GraphError, RunError
from nodegen_runtime.execution.frame import aligned_zeros
from nodegen_runtime.graph.module import Function
from nodegen_runtime.pickling import restore
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import DTYPES, Array, TensorType, plain_bools


class Bindings(MutableMapping[str, Array]):
    """State that lasts from run to run: arrays by placeholder name.

    A run reads and updates these arrays where they are. Setting a name copies the data in, and
    getting one gives the live array. As with a dict, setting a name leaves the array that was got
    from it as it was, and that array is then live no longer. Bindings can be pickled.
    """

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        self._arrays: dict[str, Array] = {}
        self._lent: WeakValueDictionary[str, Array] = WeakValueDictionary()
        """The view that was given out for each name, while a caller holds it or a part of it."""
        self._shared: set[str] = set()
        self.update(arrays or {})

    def allocate(self, function: Function) -> None:
        """Bind zeros to the state that a function both reads and writes, such as velocities.

        What is bound already stays. Trainable placeholders are left for the caller to set.
        """
        if not isinstance(function, Function):
            raise RunError(f"allocate takes a Function, found {type(function).__name__}")
        read, placeholders = function.inputs, function.module.placeholders
        for name, written in function.outputs.items():
            if name in read and name not in self and not placeholders[name].trainable:
                if dims_in([written]):
                    raise RunError(f"the state {name!r} is {written}; bind an array of some size")
                self._arrays[name] = aligned_zeros(written)

    def share(self, name: str, tensor: Any) -> None:
        """Bind the very memory of an array or a DLPack tensor, which runs then read and update.

        Raises RunError unless it is dense, in row-major order, aligned and writable.
        """
        try:
            array = np.asarray(as_array(tensor), copy=False)
            TensorType(array.dtype, array.shape)
        except (GraphError, ValueError) as error:
            raise RunError(f"binding {name!r}: {error}") from None
        if not array.flags.carray or plain_bools(array) is not array:
            raise RunError(f"binding {name!r}: only a contiguous, writable tensor can be shared")
        self._arrays[name] = array
        self._shared.add(name)
        self._lent.pop(name, None)

    def __setitem__(self, name: str, data: Any) -> None:
        if name in self._lent and data is self._lent.get(name):
            # This is the end of `bindings[name] += ...`.
            return
        try:
            given = _with_its_type(np.asarray(as_array(data)))
            wanted = TensorType(given.dtype, given.shape)
        except (GraphError, ValueError) as error:
            raise RunError(f"binding {name!r}: {error}") from None
        # New memory makes each program bind its steps again, so the old is used if nobody has it.
        held = self._arrays.get(name)
        is_lent = self._lent.pop(name, None) is not None or name in self._shared
        self._shared.discard(name)
        if held is None or is_lent or (held.dtype, held.shape) != wanted:
            held = self._arrays[name] = aligned_zeros(wanted)
        held[...] = plain_bools(given)

    def __getitem__(self, name: str) -> Array:
        held, lent = self._arrays[name], self._lent.get(name)
        if lent is None:
            # NumPy would skip an array as the `base` of its views, unless its own is no array.
            memory: Any = PickleBuffer(held.reshape(-1).view(np.uint8).data)
            lent = self._lent[name] = np.ndarray(held.shape, held.dtype, memory)
        return lent

    def __delitem__(self, name: str) -> None:
        del self._arrays[name]
        self._lent.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        types = {name: TensorType(each.dtype, each.shape) for name, each in self._arrays.items()}
        return f"Bindings({types})"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("Bindings", self._arrays)


def _with_its_type(array: Array) -> Array:
    """Restore the type that `np.save` drops. Only bfloat16 can be told by its size."""
    if array.dtype == "V1":
        raise ValueError(
            "`np.savez` drops a narrow type, so give it back with `array.view(dtype)`;"
            " a pickle of the bindings keeps every type"
        )
    return array.view(DTYPES["bfloat16"]) if array.dtype == "V2" else array
