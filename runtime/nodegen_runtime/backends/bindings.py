"""State that lasts from run to run."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from nodegen_runtime.backends.frame import aligned_empty
from nodegen_runtime.errors import GraphError, RunError
from nodegen_runtime.tensor import Array, TensorType


class Bindings(MutableMapping[str, Array]):
    """Arrays by placeholder name, which programs read and update where they are.

    Setting a name copies the data in. Getting one gives the live array.
    """

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        self._arrays: dict[str, Array] = {}
        self.update(arrays or {})

    def __setitem__(self, name: str, data: Any) -> None:
        given, held = np.asarray(data), self._arrays.get(name)
        if held is None or (held.dtype, held.shape) != (given.dtype, given.shape):
            try:
                held = self._arrays[name] = aligned_empty(TensorType(given.dtype, given.shape))
            except GraphError as error:
                raise RunError(f"binding {name!r}: {error}") from None
        held[...] = given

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
