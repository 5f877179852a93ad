"""Writes sizes as text, for the text form and for saved modules.

No expression gives a computed size. It gets a mark such as `?1` in the type of the first result
that has it, where a reader infers it again, and that mark stands for it from there on.
"""

from collections.abc import Iterable
from typing import Self

from nodegen_runtime import (
    Dim,
    Function,
    GraphError,
    ModelError,
    Node,
    PlaceholderNode,
    SaveNode,
    Size,
    TensorType,
)
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.sizes.polynomials import Atom
from nodegen_toolkit.text.size_parser import check_limits

UNKNOWN = "?"


class SizeWriter:
    """Writes the sizes of one scope. `dims` collects those that the scope has to declare.

    Unless `whole`, it also writes what could not be read back, and raises no ModelError.
    """

    def __init__(self, *, whole: bool = True) -> None:
        self._whole = whole
        self.dims: dict[str, Dim] = {}
        self._outer: dict[str, Dim] = {}
        self._marks: dict[Atom, str] = {}

    def inner(self) -> Self:
        """A writer for a function, which need not declare the Dims of its module again."""
        inner = type(self)(whole=self._whole)
        inner._outer = self.dims
        return inner

    def size(self, size: int) -> str:
        text = self._expression(size)
        if self._whole and _is_open(text):
            raise ModelError(
                f"no expression gives the size {size}, and no result before it has that size"
            )
        return text

    def shape(self, type: TensorType) -> list[int | str]:
        """The sizes of a type that has to be read as it stands."""
        return [self.size(size) if isinstance(size, Size) else size for size in type.shape]

    def placeholder_shape(self, type: TensorType) -> list[int | str]:
        """A size that cannot be written is left open, for a reader to take from a Save."""
        return [self._stated(size) if isinstance(size, Size) else size for size in type.shape]

    def result_shape(self, type: TensorType) -> list[int | str]:
        """The sizes of a result's type. A computed size that is new here gets its mark."""
        for size in type.shape:
            if isinstance(size, Size) and size.atom and size.atom.kind == "computed":
                self._marks.setdefault(size.atom, f"{UNKNOWN}{len(self._marks) + 1}")
        return self.placeholder_shape(type)

    def guard(self, guard: Guard) -> str:
        try:
            left, relation, right = guard.sides
            return self._checked(f"{self.size(left)} {relation} {right}")
        except ModelError as error:
            raise ModelError(f"cannot write the guard {guard}: {error}") from None

    def _stated(self, size: Size) -> str:
        text = self._expression(size)
        return UNKNOWN if _is_open(text) else text

    def _expression(self, size: int) -> str:
        return self._checked(size.written(self._name) if isinstance(size, Size) else str(size))

    def _checked(self, text: str) -> str:
        try:
            if self._whole:
                check_limits(text)
        except GraphError as error:
            raise ModelError(str(error)) from None
        return text

    def _name(self, atom: Atom) -> str:
        if atom.kind == "computed":
            return self._marks.get(atom, UNKNOWN)
        ((name, dim),) = atom.dims.items()
        known = self._outer[name] if name in self._outer else self.dims.setdefault(name, dim)
        if self._whole and known.key != dim.key:
            raise ModelError(f"two Dims are named {name!r}, but differ in their bounds or examples")
        return str(name)


def _is_open(text: str) -> bool:
    """Whether it has a computed size without a mark."""
    return any(not rest[:1].isdecimal() for rest in text.split(UNKNOWN)[1:])


def dim_options(dim: Dim) -> dict[str, int]:
    """The keywords that make the Dim again."""
    bounds = {"min": dim.min or None, "max": dim.max}
    return {key: end for key, end in bounds.items() if end is not None} | {"example": dim.example}


def require_saved_first(storage: Iterable[Node], functions: Iterable[Function]) -> None:
    """Raise ModelError unless a Save tells each computed size of a placeholder before its use."""
    waiting: dict[Node, PlaceholderNode] = {
        node: node
        for node in storage
        if isinstance(node, PlaceholderNode)
        and any(isinstance(size, Size) and UNKNOWN in str(size) for size in node.type.shape)
    }
    read: set[Node] = set()
    for function in functions if waiting else ():
        for node in function.ordered():
            is_save = isinstance(node, SaveNode)
            read.update(value.node for value in (node.inputs[:1] if is_save else node.dependencies))
            if is_save and node.inputs[1].node not in read:
                waiting.pop(node.inputs[1].node, None)
    for node in waiting.values():
        raise ModelError(
            f"cannot write the placeholder {node.name!r}: no expression gives a size of its type "
            f"{node.type}, and no Save tells that size first; give it a Dim of its own"
        )
