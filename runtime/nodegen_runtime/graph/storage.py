"""The nodes that the core knows: constants, placeholders and saves."""

from __future__ import annotations

from typing import Any, Self

from nodegen_runtime.fields import Input, Result
from nodegen_runtime.graph.inference import Types
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import Sig
from nodegen_runtime.members import types_key
from nodegen_runtime.operation import NO_MEMBERS
from nodegen_runtime.tensor import STORABLE, Array, TensorType


class StorageNode(Node):
    """A tensor that a module owns and its functions share."""

    __slots__ = ("type",)
    result = Result[Value]()
    """The value that other nodes read."""

    def __init__(self, name: str, type: TensorType) -> None:
        self.type = type
        self.name, self.parent, self.predicate = name, None, None
        self.inputs, self.members, self._origin = [], NO_MEMBERS, None
        self.input_groups = self.result_groups = None
        self.results = [Value(self, 0, type)]

    def verify(self) -> None:
        """Does nothing, since a constant or a placeholder is always valid."""

    def structural_key(self) -> tuple[Any, ...]:
        """The class, name and type, which tell it from all others in its module."""
        return (type(self), self.name, types_key(self.results))


class ConstantNode(StorageNode):
    """A tensor whose elements are known when the function is compiled."""

    __slots__ = ("payload",)

    def __init__(self, name: str, payload: Array) -> None:
        super().__init__(name, TensorType(payload.dtype, payload.shape))
        self.payload = payload
        """The elements, as a read-only array."""

    def clone(self, *_: Any, **__: Any) -> Self:
        """A detached copy that shares the payload."""
        return type(self)(self.name, self.payload)


class PlaceholderNode(StorageNode):
    """A tensor that a run is given or gives back: an input, an output or a piece of state."""

    __slots__ = ("trainable",)
    is_mutable = True

    def __init__(self, name: str, type: TensorType, trainable: bool = False) -> None:
        super().__init__(name, type)
        self.trainable = trainable
        """Whether it is a weight that `differentiate` updates by default."""

    def clone(self, *_: Any, **__: Any) -> Self:
        """A detached copy."""
        return type(self)(self.name, self.type, self.trainable)


class SaveNode(Node):
    """Writes a value to a placeholder."""

    __slots__ = ()
    default_name = "save"
    type_variables = {"T": STORABLE}
    has_side_effects = True
    input = Input[Value]("T", "*shape")
    """The value to write."""
    output = Input[Value]("T", "*shape", overwritten=True)
    """The placeholder to write it to."""

    def infer(self, sig: Sig) -> Types:
        """A save has no results."""
        return ()


def payload(value: Value) -> Array | None:
    """The array behind a constant, or None for any other value."""
    return value.node.payload if isinstance(value.node, ConstantNode) else None
