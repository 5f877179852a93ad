"""Learns the sizes that depend on data, by running the nodes that lead to them."""

from collections.abc import Callable, Mapping

from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.execution.program import Program
from nodegen_runtime.graph.extracting import extract, inputs_of, read_elsewhere
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.resizing import require_guards, resized
from nodegen_runtime.graph.storage import PlaceholderNode
from nodegen_runtime.members import new_dims
from nodegen_runtime.tensor import Array


class Prober:
    """Learns the sizes and values of one run, by running just the nodes that lead to them.

    Make one with `prober`. The function may still be growing.
    """

    def __init__(
        self,
        function: Function,
        sizes: Mapping[str, int],
        feeds: Mapping[str, Array],
        compile: Callable[[Function], Program],
    ) -> None:
        self._function, self._feeds, self._compile = function, feeds, compile
        self.sizes = dict(sizes)
        """The size of each Dim that is known so far, by name."""
        self.arrays: dict[Value, Array] = {}
        """The elements of the values that have been computed, and that other nodes may read."""

    def find(self, node: Node) -> dict[str, int]:
        """Run a node, and return the sizes that it finds.

        The node may be detached. The sizes that earlier nodes find must be known.
        """
        nodes = [*self._yet_to_run(node), node]
        inputs, results = inputs_of(nodes), read_elsewhere(nodes, or_unread=True)
        own = {dim.name: dim for dim in new_dims(node)}
        program = self._compile(resized(extract(nodes, results), {**self.sizes, **own}))
        feeds = {f"input {number}": self.array(value) for number, value in enumerate(inputs)}
        outputs = program.run(feeds)
        self.arrays |= {value: outputs[f"result {number}"] for number, value in enumerate(results)}
        found = read_sizes(program.outputs, outputs, {})
        self.sizes = found | self.sizes
        return found

    def find_all(self) -> dict[str, int]:
        """All the sizes of the run. Raises GraphError at the first that breaks a guard."""
        require_guards(self._function, self.sizes)
        for node in self._function.ordered():
            if node in self._function.finders:
                self.find(node)
                require_guards(self._function, self.sizes)
        return self.sizes

    def array(self, value: Value) -> Array:
        """The elements that a value has in this run. The sizes that it rests on must be known."""
        if isinstance(value.node, PlaceholderNode):
            return self._feeds[value.name]
        if value not in self.arrays:
            self.find(value.node)
        return self.arrays[value]

    def _yet_to_run(self, last: Node) -> list[Node]:
        wanted = {value.node for value in last.dependencies if value not in self.arrays}
        nodes = []
        for node in reversed(self._function.ordered(wanted)):
            if node in wanted:
                nodes.append(node)
                wanted.update(v.node for v in node.dependencies if v not in self.arrays)
        return nodes[::-1]
