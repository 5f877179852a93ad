"""Gives a Dim to each size of a model that depends on data, with an example from the feeds."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from nodegen_ops import GraphBuilder, MeasureNode
from nodegen_runtime import Dim, Function, GraphError, ModelError, Node, Value
from nodegen_runtime.members import members_key
from nodegen_runtime.names import Names
from nodegen_runtime.passes.driver import prober
from nodegen_runtime.passes.variants import Prober
from nodegen_runtime.sizes.guards import Building, Recording
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.standard import larger, smaller
from nodegen_runtime.tensor import Array
from nodegen_toolkit.onnx.guessing import Guesses, Refusal
from nodegen_toolkit.onnx.shape_arithmetic import GUESS, Unknown, as_value

_LARGEST = 1 << 31


class SizeFinder:
    """Adds the nodes that find sizes, and gives each such size a Dim with an example.

    With `feeds`, an array for every input, the examples come from running what is built so far.
    Without them they are guesses, which `examples` overrides by the name of a Dim.
    """

    def __init__(
        self, function: Function, feeds: Mapping[str, Array] | None, examples: Mapping[str, int]
    ) -> None:
        self._function, self._feeds = function, feeds
        self._prober: Prober = prober(function, {}, {})
        self._names = Names()
        self._real: set[str] = set()
        """The Dims of inputs whose examples are from a run."""
        self.is_probing = feeds is not None
        """Whether what is built now can be run on the feeds, to learn its sizes."""
        self._found: dict[object, Node] = {}
        self._numbers: dict[object, int] = {}
        self.steps: set[Value] = set()
        """The counters of loops."""
        self._examples = examples
        self.guessed: set[str] = set()
        """The Dims whose examples are guesses."""
        self._recordings: list[Recording] = []

    def start(self) -> None:
        """Call once the inputs have their placeholders."""
        dims = dims_in(node.type for node in self._function.module.placeholders.values())
        for name in dims:
            self._names.unique(name)
        if self._feeds is not None:
            self._real.update(dims)
            sizes = {name: dim.example for name, dim in dims.items()}
            self._prober = prober(self._function, sizes, self._feeds)

    def larger(self, first: int, second: int) -> int:
        """The larger size. Where a guard is likely to hold, it picks one, which is shorter."""
        return max(first, second) if self._may_guard(first, second) else larger(first, second)

    def smaller(self, first: int, second: int) -> int:
        return min(first, second) if self._may_guard(first, second) else smaller(first, second)

    def _may_guard(self, first: int, second: int) -> bool:
        is_decided = any(same(larger(first, second), each) for each in (first, second))
        return not is_decided and self._real.issuperset(dims_in([first, second]))

    def new_dim(self, name: str, example: int, most: int | None = None) -> Dim:
        name = self._names.unique(name)
        if not self.is_probing:
            self.guessed.add(name)
            example = self._examples.get(name, example)
        return Dim(name, most, example=example if most is None else min(example, most))

    def recording(self) -> Recording:
        """A block for guards. Types may rest on them only while the examples are from a run."""
        return Recording() if self.is_probing else Building()

    @contextmanager
    def for_node(self) -> Iterator[None]:
        """A block that converts one node. A GraphError in it becomes a `Refusal`."""
        recording = self.recording()
        self._recordings.append(recording)
        try:
            with recording:
                yield
        except GraphError as error:
            earlier = [each for each in self._recordings if each is not recording]
            raise Refusal(str(error), [*earlier, recording]) from error.__cause__
        finally:
            recording.pass_on()
            if self._recordings[-1:] == [recording] and not recording.guards | recording.dropped:
                self._recordings.pop()

    @contextmanager
    def without_guards(self) -> Iterator[None]:
        """A block whose guards count as an inference's do, and so are kept only with feeds."""
        with self.recording() as recording:
            yield
        if self.is_probing:
            recording.pass_on()
        else:
            self._recordings[-1].dropped |= recording.guards

    @contextmanager
    def searching(self) -> Iterator[tuple[Guesses, Callable[[], None]]]:
        """A search for the examples of a subgraph, and a function to call before a new attempt.

        That frees the names of the Dims, by which the search knows them.
        """
        guesses = Guesses(len(self._recordings))
        outer, names = self._examples, deepcopy(self._names)

        def start_again() -> None:
            self._names = deepcopy(names)

        self._examples = ChainMap(guesses.examples, dict(outer))
        try:
            yield guesses, start_again
        finally:
            self._examples = outer

    @contextmanager
    def in_subgraph(self, step: Value | None = None) -> Iterator[None]:
        """What is built here may not run at all, and is seen by nothing outside."""
        outer = self.is_probing, dict(self._found), list(self._recordings)
        self.is_probing = False
        self.steps.update([step] if step else [])
        try:
            yield
        finally:
            self.is_probing, self._found, self._recordings = outer

    def add(
        self,
        op: type[Node],
        inputs: Sequence[Any],
        members: dict[str, Any],
        names: Mapping[str, Any],
        most: int | None = None,
        guess: int = GUESS,
    ) -> Node:
        """A node that finds sizes. `names` has a name, or a list of them, for each such member."""
        dims = _for_each(names, lambda name: self.new_dim(name, guess, most))
        probe = op(inputs, members | dims)
        key = (op, tuple(map(self._number, probe.inputs)), members_key(members.values()))
        if key in self._found:
            return self._found[key]
        node = probe
        if self.is_probing and any(names.values()):
            sizes = self._prober.find(probe)
            dims = _for_each(dims, lambda dim: Dim(dim.name, most, example=sizes[dim.name]))
            node = op(inputs, members | dims)
            for probed, value in zip(probe.results, node.results, strict=True):
                self._prober.arrays[value] = self._prober.arrays.pop(probed)
        self._found[key] = self._function.add(node)
        return node

    def count(self, value: Value, name: str, guess: int = GUESS, most: int = _LARGEST) -> int:
        """A size that stands for `value`, an integer of rank 0 that is not negative."""
        node = self.add(MeasureNode, [value], {}, {"size": name}, min(most, _LARGEST), guess)
        return node.results[0].shape[1]

    def measured(self, number: int | Unknown) -> int:
        """A size for a number that is not negative."""
        if not isinstance(number, Unknown):
            return number
        return self.count(as_value(GraphBuilder(self._function), number), "measured", number.guess)

    def fixed(self, value: Value, what: str) -> Array:
        """The elements of a value that depends on sizes. This leaves a guard on each of those."""
        nodes = self._function.ordered([value.node])
        holders = [value.shape, *(each.shape for node in nodes for each in node.inputs)]
        dims = dims_in([*holders, *(tuple(node.members.values()) for node in nodes)])
        sizes = {name: int(dim) for name, dim in dims.items()}
        if self.is_probing:
            return self._prober.array(value)
        if any(node in self._function.size_finders for node in nodes):
            raise ModelError(f"{what} must be known at import, but depends on a size that is found")
        return prober(self._function, sizes, self._feeds or {}).array(value)

    def _number(self, root: Value) -> int:
        """A number that values share if they are computed alike, so that they share their Dims."""
        numbers, stack = self._numbers, [root]
        while stack:
            value = stack[-1]
            if waiting := [each for each in value.node.inputs if each not in numbers]:
                stack += waiting
            elif stack.pop() not in numbers:
                node = value.node
                inputs = tuple(numbers[each] for each in node.inputs)
                made = (type(node), inputs, node.input_groups, members_key(node.members.values()))
                is_own = node.is_unique or node.parent is not self._function
                key = ("own", value) if is_own else (made, value.index)
                numbers[value] = numbers.setdefault(key, len(numbers))
        return numbers[root]


def _for_each(members: Mapping[str, Any], function: Callable[[Any], Dim]) -> dict[str, Any]:
    return {
        name: [*map(function, given)] if isinstance(given, list) else function(given)
        for name, given in members.items()
    }
