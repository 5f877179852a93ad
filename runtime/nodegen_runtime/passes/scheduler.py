"""Orders a function's nodes so that few bytes are live at once."""

from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.ordering import SizeSources
from nodegen_runtime.sizes.size import example_of


def schedule(function: Function, ordered: list[Node]) -> list[Node]:
    """An execution order for all nodes, given any topological order of them.

    Nodes run on demand, the input that needs most memory first. A node that frees as much as
    it allocates runs as soon as it can.
    """
    return _Scheduler(function, ordered).run()


class _Scheduler:
    def __init__(self, function: Function, ordered: list[Node]) -> None:
        self.function, self.ordered = function, ordered
        self.done: dict[Node, None] = {}
        self.bytes: dict[Node, int] = {}
        """The size of each node's results."""
        self.need: dict[Node, int] = {}
        """The most bytes that are live while each node and its sources are computed."""
        self.sources: dict[Node, list[Node]] = {}
        self.users: dict[Node, dict[Node, None]] = {}
        """For each node, those that read it and have not been scheduled yet."""
        self.missing: dict[Node, int] = {}
        """How many sources of each node have not been scheduled yet."""
        self.after_effect: set[Node] = set()
        self.size_sources = SizeSources(function.finders)
        for node in ordered:
            self._measure(node)
        self.freed = dict.fromkeys(ordered, 0)
        """The bytes of the sources that each node is the last user of."""
        for node, users in self.users.items():
            if len(users) == 1:
                self.freed[next(iter(users))] += self.bytes[node]

    def _measure(self, node: Node) -> None:
        size, need, users = self.bytes, self.need, self.users
        sources = [*{value.node: None for value in node.dependencies if value.node in size}]
        if self.function.finders:
            sources += [each for each in self.size_sources.of(node) if each not in sources]
        if len(sources) > 1:
            sources.sort(key=lambda source: size[source] - need[source])
        held = peak = 0
        for source in sources:
            peak = max(peak, held + need[source])
            held += size[source]
            users[source][node] = None
        size[node] = example_of(sum([value.type.nbytes for value in node.results]))
        need[node] = max(peak, held + size[node])
        self.sources[node], self.missing[node], users[node] = sources, len(sources), {}
        if node.has_side_effects or not self.after_effect.isdisjoint(sources):
            self.after_effect.add(node)

    def run(self) -> list[Node]:
        # Data-dependent sizes come first. One may break a guard that any other node relies on.
        for finder in self.function.finders:
            if finder in self.bytes and finder not in self.after_effect:
                self._demand(finder)
        overwritten = set()
        for effect in self.function.effects:
            for source in self.sources[effect]:
                self._demand(source)
            # Readers of a placeholder go first, which spares IRGen a copy of its old value.
            for value in effect.overwritten:
                if value not in overwritten:
                    overwritten.add(value)
                    for reader in value.uses:
                        if reader in self.bytes and reader not in self.after_effect:
                            self._demand(reader)
            self._demand(effect)
        for node in self.ordered:
            if node not in self.done:
                self._demand(node)
        return list(self.done)

    def _demand(self, root: Node) -> None:
        """Schedule a node, after all that it depends on."""
        stack, done = [root], self.done
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
            elif self.missing[node]:
                stack += reversed(self.sources[node])
            else:
                self._emit(stack.pop())

    def _emit(self, first: Node) -> None:
        """Schedule a ready node, and then each that can run without raising the live bytes."""
        users, missing = self.users, self.missing
        candidates = [first]
        while candidates:
            node = candidates.pop()
            if node in self.done or not (node is first or self._is_free(node)):
                continue
            self.done[node] = None
            for source in self.sources[node]:
                del users[source][node]
                if len(users[source]) == 1:
                    candidates += users[source]
                    self.freed[candidates[-1]] += self.bytes[source]
            for user in users[node]:
                missing[user] -= 1
                if not missing[user]:
                    candidates.append(user)

    def _is_free(self, node: Node) -> bool:
        is_ready = not self.missing[node] and not node.has_side_effects
        return is_ready and self.freed[node] >= self.bytes[node]
