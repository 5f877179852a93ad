"""Matches a node's inputs against its signature, binding type variables and dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from nodegen_runtime.errors import GraphError, SignatureError
from nodegen_runtime.sizes.inferred import broadcast_size
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import DTYPES, DType, Shape, TensorType

Sig: TypeAlias = dict[str, Any]
"""What a signature binds: a dtype to a type variable, a size to `name`, a tuple to `*name`."""


class Matcher:
    """Binds the names of one node's signature, one input at a time.

    Without `checks`, it takes any element type.
    """

    def __init__(self, types: Mapping[str, Any], broadcasts: bool, *, checks: bool) -> None:
        self.sig: Sig = {}
        self._types, self._checks = types, checks
        self._broadcasts = broadcasts
        self._bound_by: dict[str, str] = {}

    def match(self, label: str, dtype: str, dims: Sequence[str | int], found: TensorType) -> None:
        problem = self._dtype(label, dtype, found.dtype) or self._shape(label, dims, found.shape)
        if problem:
            expected = f"{dtype}[{', '.join(map(str, dims))}]"
            raise SignatureError(f"input {label!r} expects {expected}, found {found}: {problem}")

    def _dtype(self, label: str, name: str, found: DType) -> str | None:
        # A type variable hides an element type of the same name, such as `int4`.
        if name in DTYPES and name not in self._types:
            fits = not self._checks or found == DTYPES[name]
            return None if fits else "the element type differs"
        if self._checks and name != "_" and found not in self._types[name]:
            return f"{name} must be {self._types[name]}"
        return self._bind(label, name, found)

    def _shape(self, label: str, dims: Sequence[str | int], shape: Shape) -> str | None:
        starred = [isinstance(dim, str) and dim.startswith("*") for dim in dims]
        spare = len(shape) - len(dims) + any(starred)
        if spare < 0 or (spare and not any(starred)):
            least = "at least " if any(starred) else ""
            return f"the rank must be {least}{len(dims) - any(starred)}"
        axis = 0
        for dim, star in zip(dims, starred, strict=True):
            if isinstance(dim, int):
                problem = None if shape[axis] == dim else f"axis {axis} must be {dim}"
            elif star:
                problem = self._bind(label, dim[1:], shape[axis : axis + spare])
            else:
                problem = self._bind(label, dim, shape[axis])
            if problem:
                return problem
            axis += spare if star else 1
        return None

    def _bind(self, label: str, name: str, found: Any) -> str | None:
        if name == "_":
            return None
        known: Any = self.sig.setdefault(name, found)
        source = self._bound_by.setdefault(name, label)
        if not isinstance(found, tuple):
            return None if known == found else f"{name} is {known} from {source!r}"
        if self._broadcasts and (both := broadcast_shapes(known, found)) is not None:
            self.sig[name] = both
            return None
        if known == found:
            return None
        verb = "broadcast with" if self._broadcasts else "equal"
        return f"{name} must {verb} {list(known)} from {source!r}"


def broadcast_shapes(a: Shape, b: Shape) -> Shape | None:
    """The shape that `a` and `b` broadcast to, or None if there is none."""
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    both = []
    for x, y in zip(a, b, strict=True):
        size = x if x is y else _broadcast_size(x, y)
        if size is None:
            return None
        both.append(size)
    return tuple(both)


def _broadcast_size(first: int, second: int) -> int | None:
    """The size that two sizes broadcast to, or None.

    It first tries the comparison that holds at the examples, so as to leave only one guard. Where
    no guard is kept, the result holds whichever of the two is 1.
    """
    if type(first) is int and first == 1:
        return second
    if type(second) is int and second == 1:
        return first
    ways = [(first, second), (second, 1), (first, 1)]
    ways.sort(key=lambda way: example_of(way[0]) != example_of(way[1]))
    fits = any(one == other for one, other in ways)
    return broadcast_size(first, second) if fits else None


def require(holds: object, condition: str) -> None:
    """Raise GraphError, with the message `requires <condition>`, unless `holds` is true."""
    if not holds:
        raise GraphError(f"requires {condition}")
