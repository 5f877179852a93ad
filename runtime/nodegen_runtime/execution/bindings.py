"""State that lasts from run to run."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from nodegen_runtime.errors import GraphError, RunError
from nodegen_runtime.execution.frame import aligned_zeros
from nodegen_runtime.graph.module import Function
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import Array, TensorType, plain_bools


class Bindings(MutableMapping[str, Array]):
    """State that lasts from run to run: arrays by placeholder name.

    A run reads and updates these arrays where they are. Setting a name copies the data in, and
    getting one gives the live array. Bindings can be pickled.
    """

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        self._arrays: dict[str, Array] = {}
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

    def __setitem__(self, name: str, data: Any) -> None:
        try:
            given = np.asarray(data)
            wanted = TensorType(given.dtype, given.shape)
        except (GraphError, ValueError) as error:
            raise RunError(f"binding {name!r}: {error}") from None
        held = self._arrays.get(name)
        if held is None or (held.dtype, held.shape) != wanted:
            held = self._arrays[name] = aligned_zeros(wanted)
        held[...] = plain_bools(given)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __delitem__(self, name: str) -> None:
        del self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bindings, (self._arrays,)
