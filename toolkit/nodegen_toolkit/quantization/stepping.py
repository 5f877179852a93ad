"""Runs a function on many samples a part at a time, and keeps what the later parts will read."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.graph.copying import dims_of
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization.samples import Feeds, Runs

Copies = dict[rt.Value, rt.Value]
"""For each value of the prepared function, the one that stands for it in another."""


class Part(NamedTuple):
    """Some `nodes` that lead to `wanted` values. Later parts read those in `kept`."""

    nodes: list[rt.Node]
    wanted: Sequence[rt.Value]
    kept: list[rt.Value]


class Builder(Protocol):
    """Adds the nodes of one part to a function of its own, as they are or quantized."""

    def entered(self, value: rt.Value, held: rt.Value) -> rt.Value:
        """What nodes read of a value that an earlier part left as `held`."""

    def rebuilt(self, node: rt.Node, copies: Copies) -> list[rt.Value]:
        """The node's results, when it reads what `copies` has for its inputs."""

    def left(self, value: rt.Value, copy: rt.Value) -> rt.Value:
        """What later parts need of a value."""

    def as_operand(self, value: rt.Value, copies: Copies) -> rt.Value:
        """The value as a product or a sum would read it."""

    def finish(self) -> None:
        """Make the function ready to be compiled."""


def compiled_for_probing(function: rt.Function) -> rt.Program:
    """A program for few runs that hand many tensors out, for which new layouts would not pay."""
    return rt.compile(function, skip=["layout", "integer", "pack"])


def missing_for(values: Iterable[rt.Value], done: Collection[rt.Node]) -> set[rt.Node]:
    """The nodes that have to run for some values, after those that are `done`."""
    found, stack = set(), [value.node for value in values]
    while stack:
        node = stack.pop()
        if isinstance(node.parent, rt.Function) and node not in done and node not in found:
            found.add(node)
            stack += [value.node for value in node.dependencies]
    return found


def parts_for(function: rt.Function, wishes: Sequence[Sequence[rt.Value]]) -> list[Part]:
    """Cut a function into a part for each list of wanted values. What none needs is left out."""
    order = {node: number for number, node in enumerate(function.ordered())}
    finders = sorted(function.size_finders, key=order.__getitem__, reverse=True)
    done: set[rt.Node] = set()
    groups, sized = [], set[rt.Value]()
    for wanted in wishes:
        # A node may use a size without reading the result that has it.
        while finders and any(order[finders[-1]] < order.get(e.node, 0) for e in wanted):
            sized.update(finders.pop().results)
        groups.append(sorted(missing_for([*wanted, *sized], done), key=order.__getitem__))
        done.update(groups[-1])
    reads = [
        {*wanted, *(value for node in nodes for value in node.dependencies)}
        for nodes, wanted in zip(groups, wishes, strict=True)
    ]
    readers = Counter(value for each in reads for value in each)
    parts, kept = [], list[rt.Value]()
    for nodes, wanted, read in zip(groups, wishes, reads, strict=True):
        readers.subtract(read)
        known = [*kept, *(value for node in nodes for value in node.results)]
        kept = [value for value in known if readers[value] or value in sized]
        parts.append(Part(nodes, wanted, kept))
    return parts


def sizes_of(function: rt.Function, feeds: Feeds) -> dict[str, int]:
    """The size of each Dim that the feeds of a run tell."""
    return read_sizes(function.module.placeholder_types, feeds, {})


def peak_bytes(function: rt.Function, parts: Iterable[Part], sizes: Mapping[str, int]) -> int:
    """The most that is held for one run. A size that depends on data counts as its example."""
    examples = {name: dim.example for name, dim in dims_of(function).items()}
    sizes = {**examples, **sizes}
    held = ({*part.kept, *part.wanted} for part in parts)
    return max(sum(resolved(value.type.nbytes, sizes) for value in each) for each in held)


class Stream:
    """The values that lie between two parts, in each run."""

    def __init__(self, function: rt.Function, runs: Runs) -> None:
        self._function, self._feeds = function, list(runs)
        self._held: list[dict[rt.Value, Array]] = [{} for _ in runs]

    def new_function(self) -> rt.Function:
        """An empty function for a part. It takes all the inputs, which tell the sizes."""
        target = rt.Module().create_function("part")
        target.opsets.update(self._function.opsets)
        for name in self._feeds[0]:
            target.module.adopt(self._function.module.placeholders[name].result)
        return target

    def advance(self, part: Part, target: rt.Function, builder: Builder) -> Iterator[list[Array]]:
        """Run the next part, which `builder` adds to `target`. Yields each run's wanted values."""
        g, names = ops.GraphBuilder(target), Names()
        for name in self._function.module.placeholders:
            names.unique(name)
        entries = {value: names.unique("held") for value in self._held[0]}
        copies = {
            value: builder.entered(value, g.placeholder(name, *value.type))
            for value, name in entries.items()
        }
        for node in part.nodes:
            copies |= zip(node.results, builder.rebuilt(node, copies), strict=True)
        left = {value: builder.left(value, copies[value]) for value in part.kept}
        left = {value: copy for value, copy in left.items() if value not in entries}
        wanted = [builder.as_operand(value, copies) for value in part.wanted]
        exits = {copy: names.unique("left") for copy in dict.fromkeys([*left.values(), *wanted])}
        for copy, name in exits.items():
            g.save(name, copy)
        builder.finish()

        program = compiled_for_probing(target)
        for number, feeds in enumerate(self._feeds):
            held = self._held[number]
            found = program.run(feeds | {name: held[value] for value, name in entries.items()})
            held |= {value: found[exits[copy]] for value, copy in left.items()}
            self._held[number] = {value: held[value] for value in part.kept}
            yield [found[exits[copy]] for copy in wanted]
