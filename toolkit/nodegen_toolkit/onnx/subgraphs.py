"""Builds the subgraph of an If, a Loop or a Scan, and makes a function of its nodes."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx import GraphProto

from nodegen_runtime import Body, Function, ModelError, Module, Node, SaveNode, TensorType, Value
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.guards import Building
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import DType
from nodegen_toolkit.onnx.guessing import with_examples
from nodegen_toolkit.onnx.operator import Operator
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.sequences import Operand

_SMALL = 64
T = TypeVar("T")


class Outline:
    """Collects the nodes that are added to `function` from its making until `close`.

    `parameters` are placeholders of these `types` for the nodes to read. `body` copies the nodes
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

    def parameter_for(self, value: Value) -> Value:
        """What the nodes are to read for a value from outside, if there are `examples`."""
        parameter = self._parameter(*value.type)
        self._originals[parameter] = value
        return parameter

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
        finders = [node for node in self._function.size_finders if node in own]
        ordered = self._function.ordered([*finders, *(value.node for value in self.results)])
        return [node for node in ordered if node in own]

    def body(self, name: str, arguments: Sequence[Value]) -> Body:
        """The nodes as a function that takes the `parameters`, and then `arguments`.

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


class Subgraph(NamedTuple):
    """A request to import `graph` on `inputs`, which the importer answers with its outputs.

    With a `trial`, the problems go there and are not reported, and the answer may be an empty list.
    `replace` gives what the graph is to read in place of each value from outside.
    """

    graph: GraphProto
    inputs: Sequence[Operand]
    trial: Problems | None = None
    replace: Callable[[Value], Value] | None = None


Inlining: TypeAlias = Generator[Subgraph, list[Any], list[Any]]
"""Yields subgraphs, is sent the outputs of each, and returns the op's own."""


Attempt: TypeAlias = Callable[[Mapping[str, int], Problems], Generator[Subgraph, list[Any], T]]
"""Builds a subgraph with some examples of Dims. If it fails, it notes why and leaves no node."""


def searched(
    op: Operator, attempt: Attempt[T], *, may_search: bool = True
) -> Generator[Subgraph, list[Any], tuple[T, Problems]]:
    """Make attempts with other examples while a subgraph refuses its sizes.

    Gives the result of the last attempt, and if that failed, the problems of the first.
    """
    first: Problems | None = None
    with op.finder.searching() as (guesses, start_again):
        while True:
            trial = Problems(is_trial=True)
            result = yield from attempt(guesses.examples, trial)
            if not trial.refusal:
                return result, trial
            first = first or trial
            start_again()
            if not (may_search and guesses.revise(trial.refusal)):
                return result, first


def outlined(
    op: Operator, outline: Outline, subgraph: Subgraph, step: Value | None = None
) -> Inlining:
    """Build a subgraph that is to become the function of `outline`. It has to be a trial."""
    assert subgraph.trial is not None
    random_state = op.random.state
    replace = partial(_inner_value, op, outline) if outline.examples else None
    with op.finder.in_subgraph(step):
        results = yield subgraph._replace(replace=replace)
    if op.random.state is not random_state:
        op.random.state = random_state
        with subgraph.trial.noting("subgraph", subgraph.graph.name):
            raise ModelError("a random op in a subgraph that is not inlined is not supported")
    return [] if subgraph.trial else results


def _inner_value(op: Operator, outline: Outline, value: Value) -> Value:
    """What a subgraph with examples of its own reads in place of a value from outside."""
    if op.is_constant(value):
        return value
    with Building() as recording:
        sizes = op.known_sizes(value, compares=True)
    if sizes is None or recording.guards:
        return outline.parameter_for(value)
    return op.of_sizes([outline.own_size(size) for size in sizes.flat], value.shape, value.dtype)


def open_sizes(types: Sequence[tuple[Any, tuple[Any, ...]]]) -> list[str]:
    """A name for each size that only a run can tell."""
    return ["size" for _, shape in types for size in shape if size is None]


def tensors(operands: Sequence[Operand]) -> list[Value]:
    """The operands, which must not be sequences."""
    values = [each for each in operands if isinstance(each, Value)]
    if len(values) < len(operands):
        raise ModelError("a sequence is not supported here")
    return values
