"""Learns the sizes that depend on data, by running the nodes that lead to them."""

from collections.abc import Callable, Mapping
from typing import Any

from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.execution.program import Program
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.resizing import add_resized, require_guards
from nodegen_runtime.graph.storage import PlaceholderNode, SaveNode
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
        self._arrays: dict[Value, Array] = {}

    def find(self, node: Node) -> dict[str, int]:
        """Run a node, and return the sizes that it finds.

        The node may be detached. The sizes that earlier nodes find must be known.
        """
        nodes = [*self._yet_to_run(node), node]
        work = Module().create_function("probe")
        mapping = {
            value: work.module.create_constant("known", self._arrays[value], copy=False)
            for each in nodes
            for value in each.dependencies
            if value in self._arrays
        }
        own = {dim.name: dim for dim in new_dims(node)}
        sizes: dict[str, Any] = {**self.sizes, **own}
        add_resized(work, self._function, nodes, sizes, mapping)
        # What only these nodes read is not worth its memory.
        inside = set(nodes)
        values = [value for each in nodes for value in each.results]
        kept = [value for value in values if not value.uses or not inside.issuperset(value.uses)]
        names = {value: f"kept {number}" for number, value in enumerate(kept)}
        for value, name in names.items():
            target = work.module.create_placeholder(name, *mapping[value].type)
            work.add(SaveNode((mapping[value], target)))
        program = self._compile(work)
        outputs = program.run({name: self._feeds[name] for name in program.inputs})
        self._arrays.update((value, outputs[name]) for value, name in names.items())
        found = read_sizes(program.outputs, outputs, {})
        self.sizes = found | self.sizes
        return found

    def find_all(self) -> dict[str, int]:
        """All the sizes of the run. Raises GraphError at the first that breaks a guard."""
        for node in self._function.ordered():
            if node in self._function.finders:
                self.find(node)
                require_guards(self._function, self.sizes)
        return self.sizes

    def array(self, value: Value) -> Array:
        """The elements that a value has in this run. The sizes that it rests on must be known."""
        if isinstance(value.node, PlaceholderNode):
            return self._feeds[value.name]
        if value not in self._arrays:
            self.find(value.node)
        return self._arrays[value]

    def adopt(self, probed: Node, node: Node) -> None:
        """Say that a node of the function stands for a detached one that was probed."""
        for old, new in zip(probed.results, node.results, strict=True):
            self._arrays[new] = self._arrays.pop(old)

    def _yet_to_run(self, last: Node) -> list[Node]:
        wanted = {value.node for value in last.dependencies if value not in self._arrays}
        nodes = []
        for node in reversed(self._function.ordered(wanted)):
            if node in wanted:
                nodes.append(node)
                wanted.update(v.node for v in node.dependencies if v not in self._arrays)
        return nodes[::-1]
