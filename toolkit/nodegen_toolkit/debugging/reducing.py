"""Cuts a function down to a few nodes at which the backend still differs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeAlias

import nodegen_runtime as rt
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.findings import Difference
from nodegen_toolkit.debugging.search import Search
from nodegen_toolkit.debugging.views import needed_values
from nodegen_toolkit.debugging.watching import Progress

Case: TypeAlias = tuple[rt.Function, dict[str, Array]]


def reduce(search: Search, difference: Difference, progress: Progress) -> Case:
    """Add nodes around the blamed ones until the difference shows, then drop what it can spare."""
    cutter = _Cutter(search.source, search.arrays("collecting inputs"))
    blamed = {node.name for node in difference.group}

    def differs(nodes: Collection[rt.Node]) -> bool:
        if blamed.isdisjoint(node.name for node in nodes):
            return False
        function, feeds = cutter.cut(nodes)
        try:
            trial = Search(function, search.settings, feeds, search.tolerance, lambda *_: None)
            found = trial.first_difference()
        except rt.NodegenError:
            return False
        if found is None or (found.error is None) != (difference.error is None):
            return False
        return not blamed.isdisjoint(node.name for node in found.group)

    progress("growing", 0, 1)
    grown = next(filter(differs, _surroundings(search.source, difference.group)), None)
    if grown is None:
        raise rt.RunError("the difference did not come again, so it cannot be reduced")
    nodes = [node for node in search.source.ordered() if node in grown]
    return cutter.cut(_fewest(nodes, differs, progress))


def _fewest(
    nodes: list[rt.Node], differs: Callable[[list[rt.Node]], bool], progress: Progress
) -> list[rt.Node]:
    """Leave out ever shorter runs of the nodes, wherever the rest still differs."""
    size = len(nodes)
    while size > 1:
        size = (size + 1) // 2
        # From the back, so that the positions still to come stay as they are.
        starts = range(0, len(nodes), size)[::-1]
        for done, start in enumerate(starts):
            progress(f"reducing {len(nodes)} nodes", done, len(starts))
            fewer = nodes[:start] + nodes[start + size :]
            if differs(fewer):
                nodes = fewer
    return nodes


def _surroundings(source: rt.Function, group: Collection[rt.Node]) -> Iterator[set[rt.Node]]:
    """The group, then ever more of the nodes around it, and at last the whole function."""
    everything, nodes = set(source.nodes), set(group)
    size, steps = 0, 1
    while len(nodes) > size:
        size = len(nodes)
        yield set(nodes)
        for _ in range(steps):
            before = {value.node for node in nodes for value in node.dependencies}
            after = {user for node in nodes for value in node.results for user in value.uses}
            nodes |= (before | after) & everything
        steps *= 2
    if nodes != everything:
        yield everything


class _Cutter:
    """Makes functions of parts of the source. `arrays` has the elements of each of its values."""

    def __init__(self, source: rt.Function, arrays: Mapping[rt.Value, Array]) -> None:
        self._source, self._arrays = source, arrays
        self._order, self._needed = source.ordered(), needed_values(source)
        self._constant: set[rt.Node] = {
            node for node in source.storage() if isinstance(node, rt.ConstantNode)
        }
        for node in self._order:
            is_pure = not node.has_side_effects and not node.is_unique
            if is_pure and all(value.node in self._constant for value in node.dependencies):
                self._constant.add(node)

    def cut(self, nodes: Collection[rt.Node]) -> Case:
        """A function of just `nodes`, and its feeds.

        What they read from other nodes becomes a constant or an input. Results that none of them
        reads become outputs.
        """
        module, kept = rt.Module(), set(nodes)
        function = module.create_function(self._source.name)
        order = [node for node in self._order if node in kept]
        names = Names()
        for name in self._source.module.placeholders:
            names.unique(name)
        copies: dict[rt.Value, rt.Value] = {}
        arrays: dict[str, Array] = {}
        for value in (value for node in order for value in node.dependencies):
            if value.node in kept or value in copies:
                continue
            if value.node in self._constant:
                copies[value] = module.create_constant(value.name, self._arrays[value], copy=False)
            else:
                is_own = isinstance(value.node, rt.PlaceholderNode)
                name = value.name if is_own else names.unique(value.name)
                copies[value] = module.create_placeholder(name, *value.type)
                arrays[name] = self._arrays[value]
        function.add_copies(self._source, order, copies)
        for value in (value for node in order for value in node.results):
            if value in self._needed and not copies[value].uses:
                output = module.create_placeholder(names.unique(f"{value.name}.out"), *value.type)
                function.add(rt.SaveNode((copies[value], output)))
        return function, {name: arrays[name] for name in function.inputs}
