"""A function: a dataflow graph over the storage of its module."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from nodegen_runtime.errors import GraphError, choices
from nodegen_runtime.graph import dump
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import SaveNode, StorageNode
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import TensorType

if TYPE_CHECKING:
    from nodegen_runtime.graph.module import Module
    from nodegen_runtime.graph.opset import OpSet

N = TypeVar("N", bound=Node)


class Function:
    """Nodes, in the order of their creation. Make one with `Module.create_function`."""

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        self.opsets: dict[str, OpSet] = {}
        self._nodes: dict[Node, None] = {}
        self._names = Names()
        # Side effects happen in the order of these ranks.
        self._ranks: dict[Node, tuple[int, ...]] = {}
        self._next_rank = 0
        self.journal: list[Node] | None = None
        """While this is a list, every added node is appended to it."""

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes)

    @property
    def effects(self) -> list[Node]:
        """The nodes with side effects, in the order in which they happen."""
        return sorted(self._ranks, key=self._ranks.__getitem__)

    def attach(self, opset: OpSet) -> None:
        """Make an op set's lowerings, rewrites and IRGen cases available to `compile`."""
        for each in opset.lineage:
            self.opsets.setdefault(each.name, each)

    def builder(self, opset: str) -> Any:
        """A graph builder of the attached op set with that package name."""
        if opset not in self.opsets:
            raise GraphError(
                f"no attached op set is named {opset!r}; {choices(opset, self.opsets)}"
            )
        return self.opsets[opset].builder(self)

    def add(self, node: N) -> N:
        """Attach a detached node."""
        if node.parent is not None:
            raise GraphError(f"{node.kind} %{node.name} is already attached")
        dependencies = node.dependencies
        for value in dependencies:
            self.check_readable(node, value)
        if node.has_side_effects:
            node.verify()
            self._ranks[node] = (self._next_rank,)
            self._next_rank += 1
        for place, value in enumerate(dependencies):
            value.uses.setdefault(node, []).append(place)
        if node.opset is not None and node.opset.name not in self.opsets:
            self.attach(node.opset)
        node.name = self._names.unique(node.name)
        node.parent = self
        self._nodes[node] = None
        if self.journal is not None:
            self.journal.append(node)
        return node

    def check_readable(self, node: Node, value: Value) -> None:
        """Raise GraphError unless a node of this function may read the value."""
        if value.node.parent is not self and value.node.parent is not self.module:
            raise GraphError(f"{node.kind}: {value!r} is not a value of function {self.name!r}")

    def erase(self, node: Node) -> None:
        """Remove a node whose results nothing uses."""
        if getattr(node, "parent", None) is not self:
            raise GraphError(f"{node!r} is not a node of function {self.name!r}")
        for value in node.results:
            if value.uses:
                raise GraphError(f"cannot erase %{node.name}: %{value.users[0].name} uses it")
        for value in node.dependencies:
            value.uses.pop(node, None)
        node.parent = None
        del self._nodes[node]
        self._ranks.pop(node, None)

    def move_effects(self, nodes: Iterable[Node], to: Node) -> None:
        """Let the side effects of `nodes` happen where that of `to` does."""
        for node in nodes:
            if node in self._ranks and to in self._ranks:
                self._ranks[node] = self._ranks[to] + self._ranks[node]

    def ordered(self, roots: Iterable[Node] | None = None) -> list[Node]:
        """All nodes, or those that `roots` need, each after what it depends on.

        Among all nodes, a side effect also depends on the one before it.
        """
        effects = self.effects if roots is None else []
        earlier = dict(zip(effects[1:], effects, strict=False))
        done: dict[Node, None] = {}
        entered: set[Node] = set()
        for root in self._nodes if roots is None else roots:
            stack = [root] if root.parent is self else []
            while stack:
                node = stack[-1]
                waiting = [
                    value.node
                    for value in node.dependencies
                    if value.node not in done and value.node.parent is self
                ]
                if node in earlier and earlier[node] not in done:
                    waiting.append(earlier[node])
                if not waiting:
                    done[stack.pop()] = None
                elif node in entered:
                    raise GraphError(f"function {self.name!r} has a cycle through %{node.name}")
                else:
                    entered.add(node)
                    stack += reversed(waiting)
        return list(done)

    def storage(self) -> list[StorageNode]:
        """The constants and placeholders that the nodes use."""
        used = (value.node for node in self._nodes for value in node.dependencies)
        return list({node: None for node in used if isinstance(node, StorageNode)})

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The placeholders that the function reads."""
        return {
            name: node.type
            for name, node in self.module.placeholders.items()
            if any(
                user.parent is self and not (isinstance(user, SaveNode) and places == [1])
                for user, places in node.result.uses.items()
            )
        }

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The placeholders that the function writes."""
        return {value.name: value.type for node in self.effects for value in node.overwritten}

    def verify(self) -> list[Node]:
        """Raise GraphError unless all nodes and use lists are valid. Gives `ordered()`."""
        for node in self._nodes:
            node.verify()
            for value in node.dependencies:
                self.check_readable(node, value)
                if node not in value.uses:
                    raise GraphError(f"the use list of {value!r} lacks %{node.name}")
        return self.ordered()

    def clone(self, name: str, mapping: dict[Value, Value] | None = None) -> Function:
        """A copy in the same module. `mapping` is filled with the copy of each value."""
        copy = self.module.create_function(name)
        copy.add_copies(self, self.ordered(), {} if mapping is None else mapping)
        return copy

    def add_copies(self, source: Function, nodes: list[Node], mapping: dict[Value, Value]) -> None:
        """Copy ordered nodes of `source` here, with their storage if the modules differ."""
        self.opsets.update(source.opsets)
        for node in nodes:
            for value in node.dependencies:
                if value not in mapping:
                    mapping[value] = self.module.adopt(value)
            predicate = node.predicate and mapping[node.predicate]
            copy = self.add(node.clone([mapping[value] for value in node.inputs], predicate))
            mapping.update(zip(node.results, copy.results, strict=True))

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        from nodegen_runtime.pictures.graph import graph_diagram

        return graph_diagram(self).to_dot()

    def to_svg(self) -> str:
        """A picture of the graph. Jupyter shows it for a function."""
        from nodegen_runtime.pictures.graph import graph_diagram

        return graph_diagram(self).to_svg()

    _repr_svg_ = to_svg

    def __str__(self) -> str:
        return dump.graph_text(self)

    def __repr__(self) -> str:
        return f"<function {self.name!r} of {len(self._nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _function_of, (self.module, self.name)


def _function_of(module: Module, name: str) -> Function:
    return module.functions[name]
