"""Orders a function's nodes so that few bytes are live at once."""

from __future__ import annotations

from collections.abc import Iterable

from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.ordering import SizeSources
from nodegen_runtime.sizes.size import example_of


class _Task:
    """A node, with what the scheduler knows of it."""

    __slots__ = ("bytes", "follows_effect", "freed", "missing", "need", "node", "sources", "users")

    def __init__(self, node: Node, sources: list[_Task]) -> None:
        self.node, self.sources = node, sources
        self.users: dict[_Task, None] = {}
        """The tasks that read it and have not been scheduled yet."""
        self.missing = len(sources)
        """How many of its sources have not been scheduled yet. It is -1 once the task has been."""
        self.bytes = self.freed = 0
        """The size of its results, and that of the sources whose last user it is."""
        for value in node.results:
            self.bytes += example_of(value.type.nbytes)
        if len(sources) > 1:
            sources.sort(key=lambda source: source.bytes - source.need)
        self.follows_effect = node.has_side_effects
        held = peak = 0
        for source in sources:
            if held + source.need > peak:
                peak = held + source.need
            held += source.bytes
            source.users[self] = None
            self.follows_effect |= source.follows_effect
        self.need: int = max(peak, held + self.bytes)
        """The most bytes that are live while it and its sources are computed."""


def schedule(function: Function, ordered: list[Node]) -> list[Node]:
    """An execution order for all nodes, given any topological order of them.

    Nodes run on demand, the input that needs most memory first. A node that frees as much as
    it allocates runs as soon as it can.
    """
    tasks = _tasks(function, ordered)
    order: list[Node] = []

    def demand_early(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node in tasks and not tasks[node].follows_effect:
                _demand(tasks[node], order)

    # Data-dependent sizes come first. One may break a guard that any other node relies on.
    demand_early(function.size_finders)
    overwritten = set()
    for effect in function.effects:
        for source in tasks[effect].sources:
            _demand(source, order)
        # Readers of a placeholder go first, which spares IRGen a copy of its old value.
        for value in effect.overwritten:
            if value not in overwritten:
                overwritten.add(value)
                demand_early(value.uses)
        _demand(tasks[effect], order)
    for task in tasks.values() if len(order) < len(tasks) else ():
        _demand(task, order)
    return order


def _tasks(function: Function, ordered: list[Node]) -> dict[Node, _Task]:
    tasks: dict[Node, _Task] = {}
    size_sources = SizeSources(function.size_finders)
    for node in ordered:
        sources: dict[_Task, None] = {}
        for value in node.dependencies:
            if value.node in tasks:
                sources[tasks[value.node]] = None
        if function.size_finders:
            sources |= {tasks[finder]: None for finder in size_sources.of(node)}
        tasks[node] = _Task(node, [*sources])
    for task in tasks.values():
        if len(task.users) == 1:
            next(iter(task.users)).freed += task.bytes
    return tasks


def _demand(root: _Task, order: list[Node]) -> None:
    """Add a task to the order, after all that it depends on."""
    stack = [root]
    while stack:
        if stack[-1].missing > 0:
            stack += reversed(stack[-1].sources)
        elif (task := stack.pop()).missing == 0:
            _emit(task, order)


def _emit(first: _Task, order: list[Node]) -> None:
    """Add a ready task to the order, and then each that can run without raising the live bytes."""
    candidates = [first]
    while candidates:
        task = candidates.pop()
        is_free = task.freed >= task.bytes and not task.node.has_side_effects
        if task.missing or not (task is first or is_free):
            continue
        order.append(task.node)
        task.missing = -1
        for source in task.sources:
            del source.users[task]
            if len(source.users) == 1:
                candidates += source.users
                candidates[-1].freed += source.bytes
        for user in task.users:
            user.missing -= 1
            if not user.missing:
                candidates.append(user)
