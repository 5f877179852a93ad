"""The state that a model's random ops draw from, which is an input and an output of `main`."""

import struct

import numpy as np

from nodegen_ops import GraphBuilder
from nodegen_runtime import Function, ModelError, Value
from nodegen_runtime.tensor import Array

RANDOM_STATE = "random_state"


def first_state(seed: int, count: int = 0) -> Array:
    return np.array([seed, count], np.uint64)


class RandomState:
    """Passes the state from one random op to the next. `state` is None until one has drawn."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.state: Value | None = None
        self._placeholder: Value | None = None

    def take(self, seed: float | None) -> Value:
        """The state for one op. Its own `seed` is mixed with the caller's."""
        module = self._function.module
        if self._placeholder is None:
            if RANDOM_STATE in module.placeholders:
                raise ModelError(f"the name {RANDOM_STATE!r} is needed for the random ops' state")
            self._placeholder = module.create_placeholder(RANDOM_STATE, "uint64", (2,))
        return self._mixed(self.state or self._placeholder, seed)

    def give(self, state: Value, seed: float | None) -> None:
        self.state = self._mixed(state, seed)

    def _mixed(self, state: Value, seed: float | None) -> Value:
        if seed is None:
            return state
        (bits,) = struct.unpack("Q", struct.pack("d", seed))
        mask = self._function.module.literal(np.array([bits, 0], np.uint64))
        return GraphBuilder(self._function).bitwise_xor(state, mask)

    def save(self) -> None:
        if self.state is not None and self._placeholder is not None:
            GraphBuilder(self._function).save(self._placeholder, self.state)
