"""Orders a graph so that the work changes sides between host and device as rarely as it can."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_ops import ReshapeNode


class Run(NamedTuple):
    """Nodes that follow one another on one side."""

    is_on_device: bool
    nodes: list[rt.Node]


def is_free(node: rt.Node) -> bool:
    """Whether a node needs no work on either side.

    A reshape becomes a view. A save needs no copy if its value can be computed straight into the
    placeholder.
    """
    if not isinstance(node, rt.SaveNode):
        return isinstance(node, ReshapeNode)
    value, saves = node.input, _saves_of(node.input)
    while isinstance(value.node, ReshapeNode):
        value = value.node.input
        saves += _saves_of(value)
    is_stored = isinstance(value.node, rt.ConstantNode | rt.PlaceholderNode)
    return not is_stored and saves == 1 and len(node.output.uses) == 1


def _saves_of(value: rt.Value) -> int:
    return sum(isinstance(user, rt.SaveNode) for user in value.uses)


def fewest_runs(order: Sequence[rt.Node], is_on_device: Callable[[rt.Node], bool]) -> list[Run]:
    """Sort the nodes into as few runs as possible.

    Each side does all that it can before the other takes over. Within a run, nodes keep the given
    order as far as they can.
    """
    sides: list[bool | None] = [is_on_device(node) for node in order]
    for position, node in enumerate(order):
        if isinstance(node, ReshapeNode) and not sides[position]:
            # It becomes a view, on whichever side is at work.
            sides[position] = None
    positions = {node: position for position, node in enumerate(order)}
    sources = [
        {positions[value.node] for value in node.dependencies if value.node in positions}
        for node in order
    ]
    effects = [position for position, node in enumerate(order) if node.has_side_effects]
    for earlier, later in pairwise(effects):
        sources[later].add(earlier)
    return min((_runs(order, sides, sources, first) for first in (False, True)), key=borders_of)


def borders_of(runs: Sequence[Run]) -> int:
    """How often the work changes sides."""
    sides = [run.is_on_device for run in runs if not all(map(is_free, run.nodes))]
    return sum(earlier != later for earlier, later in pairwise(sides))


def _runs(
    order: Sequence[rt.Node], sides: list[bool | None], sources: list[set[int]], side: bool
) -> list[Run]:
    """The runs if `side` starts. `sources` has the positions of what each node must wait for."""
    users: list[list[int]] = [[] for _ in order]
    for position, each in enumerate(sources):
        for source in each:
            users[source].append(position)
    missing = [len(each) for each in sources]
    ready: dict[bool, list[int]] = {False: [], True: []}

    def release(position: int) -> None:
        own = sides[position]
        heappush(ready[side if own is None else own], position)

    for position in range(len(order)):
        if not missing[position]:
            release(position)
    runs = []
    while ready[False] or ready[True]:
        nodes = []
        while ready[side]:
            position = heappop(ready[side])
            nodes.append(order[position])
            for user in users[position]:
                missing[user] -= 1
                if not missing[user]:
                    release(user)
        if nodes:
            runs.append(Run(side, nodes))
        side = not side
    return runs
