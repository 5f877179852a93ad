"""Makes a function member of nodes that were built in the main function, on stand-ins."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from nodegen_runtime import Body, Function, Module, Node, SaveNode, TensorType, Value
from nodegen_runtime.tooling import Recording, payload

_SMALL = 64


class Outline:
    """Collects the nodes that are added to `function` from its making until `close`.

    `parameters` are stand-ins of the given `types` for the nodes to read. `body` copies the nodes
    into a function of their own, and `remove` takes them out of `function`.
    """

    def __init__(self, function: Function, types: Sequence[TensorType] = ()) -> None:
        self._function, self._first = function, len(function.nodes)
        module = function.module
        self.parameters = [
            module.create_placeholder(f"<parameter {len(module.placeholders)}>", *type)
            for type in types
        ]
        self.results: Sequence[Value] = ()
        self._nodes: list[Node] = []
        # What the nodes take for granted matters only where they run.
        self._open = ExitStack()
        self._recording = self._open.enter_context(Recording(keeps_inferred=False))

    def close(self, results: Sequence[Value]) -> None:
        self._open.close()
        self._nodes, self.results = self._function.nodes[self._first :], results

    @property
    def captured(self) -> list[Value]:
        """What the nodes read from outside. Float constants count, as they may have gradients."""
        inside = {*self._nodes, *(value.node for value in self.parameters)}
        read = [*(value for node in self._needed() for value in node.dependencies), *self.results]
        outer = [value for value in dict.fromkeys(read) if value.node not in inside]
        return [value for value in outer if not _is_literal(value)]

    def _needed(self) -> list[Node]:
        own = set(self._nodes)
        finders = [node for node in self._function.finders if node in own]
        ordered = self._function.ordered([*finders, *(value.node for value in self.results)])
        return [node for node in ordered if node in own]

    def body(self, name: str, arguments: Sequence[Value]) -> Body:
        """The nodes as a function that takes the stand-ins, and then `arguments`.

        `arguments` must include all values in `captured`.
        """
        # Checking the types again would leave their guards with the function around it.
        with Recording():
            return Body(self._copied(name, arguments))

    def _copied(self, name: str, arguments: Sequence[Value]) -> Function:
        function = Module().create_function(name)
        module = function.module
        given = [*self.parameters, *arguments]
        mapping = {
            value: module.create_placeholder(f"input{number}", *value.type)
            for number, value in enumerate(given)
        }
        function.add_copies(self._function, self._needed(), mapping)
        function.guards = dict(self._recording.guards)
        for number, value in enumerate(self.results):
            target = module.create_placeholder(f"output{number}", *value.type)
            function.add(SaveNode((mapping.get(value) or module.adopt(value), target)))
        return function

    def remove(self) -> None:
        for node in reversed(self._nodes):
            self._function.erase(node)
        for value in self.parameters:
            del self._function.module.placeholders[value.name]


def _is_literal(value: Value) -> bool:
    return payload(value) is not None and value.dtype.kind in "biu" and value.size <= _SMALL
