"""Lets code that was written for plain integers take a size."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nodegen_runtime.errors import NeedsIntegerError
from nodegen_runtime.sizes.guards import current_recording
from nodegen_runtime.sizes.polynomials import Expression


def _on_the_left(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda size, *others: function(int(size), *others)


def _on_the_right(function: Callable[[Any, int], Any]) -> Callable[..., Any]:
    return lambda size, other: function(other, int(size))


class IntegerLike(Expression):
    """The base of `Size`: what an `int` can do, but an expression cannot.

    Each operation calls `int` on the size, which leaves the guard that it equals its example.
    """

    # This has NumPy's numbers leave their arithmetic with a size to the size.
    __array_priority__ = 1000

    __truediv__, __rtruediv__ = _on_the_left(operator.truediv), _on_the_right(operator.truediv)
    __lshift__, __rlshift__ = _on_the_left(operator.lshift), _on_the_right(operator.lshift)
    __rshift__, __rrshift__ = _on_the_left(operator.rshift), _on_the_right(operator.rshift)
    __and__ = __rand__ = _on_the_left(operator.and_)
    __or__ = __ror__ = _on_the_left(operator.or_)
    __xor__ = __rxor__ = _on_the_left(operator.xor)
    __invert__ = _on_the_left(operator.invert)
    __rpow__, __rdivmod__ = _on_the_right(pow), _on_the_right(divmod)

    def __getattr__(self, name: str) -> Any:
        """The attributes of an `int`, such as `bit_length`."""
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"a size has no attribute {name!r}")
        return getattr(int(self), name)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Give NumPy the number. Where no guard can be left, it gets an array of objects."""
        if dtype is None and current_recording() is None:
            dtype = object
        array = np.empty((), dtype or np.int64)
        array[()] = self if array.dtype == object else int(self)
        return array

    def __hash__(self) -> int:
        """Raise if the size varies, since no hash would find the integers that it may equal."""
        if self.bounds[0] == self.bounds[1]:
            return hash(self.bounds[0])
        raise NeedsIntegerError(
            f"the size {self} varies, so it cannot be hashed; use `int(size)` or `size.key`",
            self.dims,
        )
