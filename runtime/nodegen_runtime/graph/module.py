"""A module: functions, and the constants and placeholders that they share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode, PlaceholderNode, StorageNode
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import Array, DTypeLike, TensorType

S = TypeVar("S", bound=StorageNode)
_SMALL = 64


class Module:
    """The unit that is saved and loaded. Each table maps names to what they name."""

    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.constants: dict[str, ConstantNode] = {}
        self.placeholders: dict[str, PlaceholderNode] = {}
        self._constant_names = Names()
        self._literals: dict[Hashable, Value] = {}

    def create_function(self, name: str) -> Function:
        _check_name("function", name, self.functions)
        function = self.functions[name] = Function(self, name)
        return function

    def create_placeholder(
        self, name: str, dtype: DTypeLike, shape: Iterable[int], *, trainable: bool = False
    ) -> Value:
        _check_name("placeholder", name, self.placeholders)
        try:
            node = PlaceholderNode(name, TensorType(dtype, shape), trainable)
        except GraphError as error:
            raise GraphError(f"placeholder {name!r}: {error}") from None
        return self._own(node, self.placeholders)

    def create_constant(self, name: str, data: Any, *, copy: bool = True) -> Value:
        """A constant holding `data`. With `copy=False`, never change the array again."""
        _check_name("constant", name, ())
        try:
            array = np.array(data, order="C", copy=copy or None).view()
            array.flags.writeable = False
            node = ConstantNode(self._constant_names.unique(name), array)
        except (GraphError, ValueError) as error:
            raise GraphError(f"constant {name!r}: {error}") from None
        return self._own(node, self.constants)

    def literal(self, array: Array, name: str = "literal") -> Value:
        """A constant that takes `array` over. Equal small ones are one node."""
        if array.size > _SMALL:
            return self.create_constant(name, array, copy=False)
        key = (array.dtype, array.shape, array.tobytes())
        value = self._literals.get(key)
        if value is None or value.node.parent is not self:
            value = self._literals[key] = self.create_constant(name, array)
        return value

    def adopt(self, value: Value) -> Value:
        """This module's counterpart of a constant or placeholder. Payloads are shared."""
        node = value.node
        if node.parent is self:
            return value
        if isinstance(node, ConstantNode):
            return self.literal(node.payload, node.name)
        if not isinstance(node, PlaceholderNode):
            raise GraphError(f"{value!r} belongs to another function")
        return self.create_placeholder(node.name, *node.type, trainable=node.trainable)

    def erase_constant(self, node: ConstantNode) -> None:
        if node.result.uses:
            raise GraphError(f"cannot erase constant {node.name!r}: it is in use")
        del self.constants[node.name]
        node.parent = None
        # A node and its value form a cycle, which would hold the array until a collection.
        del node.payload

    def check_readable(self, node: Node, value: Value) -> None:
        raise GraphError(f"%{node.name} is storage, which reads nothing")

    def _own(self, node: S, table: dict[str, S]) -> Value:
        node.parent = self
        table[node.name] = node
        return node.result

    def verify(self) -> None:
        for function in self.functions.values():
            function.verify()

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.functions.values()))

    # Pickle follows references recursively, so a module is stored as flat tables.

    def __getstate__(self) -> tuple[Any, ...]:
        storage = [*self.placeholders.values(), *self.constants.values()]
        numbers: dict[Value | None, int] = {node.result: i for i, node in enumerate(storage)}
        functions = []
        for function in self.functions.values():
            rows = []
            for node in function.ordered():
                inputs = [numbers[value] for value in node.inputs]
                predicate = numbers.get(node.predicate)
                rows.append(
                    (type(node), node.name, inputs, node.input_groups, predicate, node.members)
                )
                for value in node.results:
                    numbers[value] = len(numbers)
            functions.append((function.name, list(function.opsets.values()), rows))
        placeholders = [(p.name, p.type, p.trainable) for p in self.placeholders.values()]
        return placeholders, [(c.name, c.payload) for c in self.constants.values()], functions

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Module.__init__(self)
        placeholders, constants, functions = state
        values = [self.create_placeholder(n, *t, trainable=flag) for n, t, flag in placeholders]
        values += [self.create_constant(name, array, copy=False) for name, array in constants]
        for function_name, opsets, rows in functions:
            function = self.create_function(function_name)
            function.opsets.update((opset.name, opset) for opset in opsets)
            for cls, name, inputs, groups, predicate, members in rows:
                flat = [values[number] for number in inputs]
                node = cls([field.pick(flat, groups) for field in cls.input_fields], members, name)
                node.predicate = None if predicate is None else values[predicate]
                values += function.add(node).results


def _check_name(what: str, name: object, taken: Iterable[str]) -> None:
    if not isinstance(name, str) or not name:
        raise GraphError(f"a {what} needs a name, found {name!r}")
    if name in taken:
        raise GraphError(f"the module already has a {what} named {name!r}")
