"""Makes a function member of nodes that were built in the main function, on stand-ins."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

from nodegen_runtime import Body, Function, Module, Node, SaveNode, TensorType, Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.recording import Building
from nodegen_runtime.tensor import DType
from nodegen_toolkit.onnx.guessing import with_examples

_SMALL = 64


class Outline:
    """Collects the nodes that are added to `function` from its making until `close`.

    `parameters` are stand-ins of the given `types` for the nodes to read. `body` copies the nodes
    into a function of their own, and `remove` takes them out of `function`. In that function, the
    Dims that `examples` names have those examples.
    """

    def __init__(
        self,
        function: Function,
        types: Sequence[TensorType] = (),
        examples: Mapping[str, int] | None = None,
    ) -> None:
        self._function, self._first = function, len(function.nodes)
        self.examples, self._outer_dims = dict(examples or {}), dims_in([])
        self._placeholders: list[Value] = []
        self._originals: dict[Value, Value] = {}
        self.results: Sequence[Value] = ()
        self._nodes: list[Node] = []
        # What the nodes take for granted matters only where they run.
        self._open = ExitStack()
        self._recording = self._open.enter_context(Building())
        self.parameters = [self._parameter(*type) for type in types]

    def _parameter(self, dtype: DType, shape: Iterable[int]) -> Value:
        module = self._function.module
        name = f"<parameter {len(module.placeholders)}>"
        self._placeholders.append(module.create_placeholder(name, dtype, map(self.own_size, shape)))
        return self._placeholders[-1]

    def own_size(self, size: int) -> int:
        """A size from outside, as the nodes are to see it."""
        self._outer_dims = dims_in([size]) | self._outer_dims
        return with_examples(size, self.examples)

    def stand_in(self, value: Value) -> Value:
        """What the nodes are to read for a value from outside, if there are `examples`."""
        stand_in = self._parameter(*value.type)
        self._originals[stand_in] = value
        return stand_in

    def close(self, results: Sequence[Value]) -> None:
        self._open.close()
        self._nodes, self.results = self._function.nodes[self._first :], results

    @property
    def captured(self) -> list[Value]:
        """What the nodes read from outside. Float constants count, as they may have gradients."""
        inside = {*self._nodes, *(value.node for value in self.parameters)}
        read = [*(value for node in self._needed() for value in node.dependencies), *self.results]
        read = [self._originals.get(value, value) for value in read]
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
        with Building():
            body = Body(self._copied(name, arguments))
        sizes = [self._outer_dims.get(name, size) for name, size in body.outer_sizes.items()]
        return body.with_sizes(tuple(sizes))

    def _copied(self, name: str, arguments: Sequence[Value]) -> Function:
        function = Module().create_function(name)
        module = function.module
        given = [*self.parameters, *arguments]
        mapping = {
            value: module.create_placeholder(
                f"input{i}", value.dtype, map(self.own_size, value.shape)
            )
            for i, value in enumerate(given)
        }
        mapping |= {new: mapping[old] for new, old in self._originals.items() if old in mapping}
        function.add_copies(self._function, self._needed(), mapping)
        function.guards = dict(self._recording.guards)
        for number, value in enumerate(self.results):
            target = module.create_placeholder(f"output{number}", *value.type)
            function.add(SaveNode((mapping.get(value) or module.adopt(value), target)))
        return function

    def remove(self) -> None:
        for node in reversed(self._nodes):
            self._function.erase(node)
        for value in self._placeholders:
            del self._function.module.placeholders[value.name]


def _is_literal(value: Value) -> bool:
    return payload(value) is not None and value.dtype.kind in "biu" and value.size <= _SMALL
