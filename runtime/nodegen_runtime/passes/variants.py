"""Compiles a variant of a function whose sizes vary, and learns the sizes that depend on data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from nodegen_runtime.errors import CompileError, GraphError, need_of_integers
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.execution.feeds import read_sizes, refusal
from nodegen_runtime.execution.program import Program
from nodegen_runtime.graph.copying import (
    extract,
    found_dims,
    inputs_of,
    read_elsewhere,
    require_guards,
    with_sizes,
)
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import PlaceholderNode
from nodegen_runtime.ir.function import Interface, IRFunction
from nodegen_runtime.members import new_dims
from nodegen_runtime.passes.compilation import Options
from nodegen_runtime.passes.pipeline import build
from nodegen_runtime.sizes.guards import Guard, Recording, current_recording, fixed_dims
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import Array


def build_variant(
    function: Function, options: Options, dims: Mapping[str, Dim], sizes: Mapping[str, int]
) -> tuple[IRFunction, Executor, dict[str, int]]:
    """Compile a function for some sizes of its `dims`, and for the examples of the others.

    It returns the IR, its executor and the sizes that are fixed in it. They serve all sizes that
    agree with those and pass the IR's guards. If it raises GraphError, a `Recording` around the
    call has in `dropped` the guards under which it always does.
    """
    found = found_dims(function)
    examples = {name: sizes.get(name, dim.example) for name, dim in dims.items()}
    # Code for one element or none is simpler and faster.
    fixed = {name for name, size in sizes.items() if size <= 1 or dims[name].min == dims[name].max}
    fixed -= found.keys()

    def fall_back(names: set[str], cause: str) -> None:
        options.statistics.fallbacks.update(f"{name}: {cause}" for name in sorted(names - fixed))
        fixed.update(names)

    def size_of(name: str) -> int:
        dim, example = dims[name], examples[name]
        if name not in fixed:
            return Dim(name, dim.max, min=dim.min, example=example)
        # The node that finds a size has to name it, so that one stays a Dim.
        return Dim(name, example, min=example) if name in found else example

    if not options.backend.takes_varying_sizes:
        fall_back(set(dims), f"the backend {options.backend.name!r} takes no sizes that vary")
    while True:
        try:
            with Recording() as recording:
                work = with_sizes(function, {name: size_of(name) for name in dims})
                if names := fixed_dims(recording.guards):
                    fall_back(names, "a type rule needs the number itself")
                    continue
                ir, executor = build(work, options)
        except (GraphError, CompileError) as error:
            need, varying = need_of_integers(error), dims.keys() - fixed
            if need is not None and varying:
                fall_back(need.names & varying or varying, " ".join(str(error).split()))
                continue
            if outer := current_recording():
                outer.dropped |= {Guard(dims[n] - examples[n], "=="): None for n in sorted(fixed)}
            raise
        ir.guards.update(recording.guards)
        return ir, executor, {name: examples[name] for name in fixed}


@contextmanager
def refusing(sizes: Mapping[str, int]) -> Iterator[None]:
    """A block in which a GraphError means that the function does not take these sizes."""
    try:
        yield
    except GraphError as error:
        raise refusal(sizes, str(error)) from None


def varying_interface(function: Function) -> Interface:
    """The function's placeholders. One that nothing reads is an input if it alone tells a size."""
    accepted = function.module.placeholder_types
    inputs, outputs = function.inputs, function.outputs
    members = [tuple(node.members.values()) for node in function.nodes]
    guarded = [guard.size for guard in function.guards]
    untold = dims_in([*members, *guarded]).keys() - found_dims(function).keys()
    untold -= dims_in(inputs.values()).keys()
    for name, type in accepted.items():
        if name not in outputs and not untold.isdisjoint(told := dims_in([type])):
            inputs[name] = type
            untold -= told.keys()
    return Interface(inputs, outputs, accepted)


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
        program = self._compile(with_sizes(extract(nodes, results), {**self.sizes, **own}))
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
            if node in self._function.size_finders:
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
