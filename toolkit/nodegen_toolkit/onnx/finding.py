"""Gives a Dim to each size of a model that depends on data, with an example from the feeds."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nodegen_ops import GraphBuilder, MeasureNode
from nodegen_runtime import Dim, Function, ModelError, Node, Value
from nodegen_runtime.opdef import Array, require
from nodegen_runtime.standard import larger, smaller
from nodegen_runtime.tooling import Names, Prober, dims_in, members_key, prober, same
from nodegen_toolkit.onnx.shape_arithmetic import as_objects

GUESS = 24
"""Without feeds all Dims have this example, so that those which have to be equal are."""
_LARGEST = 1 << 31
_MEASURED = "measured"


class SizeFinder:
    """`feeds` has an array for every input. Without them, examples are guesses."""

    def __init__(self, function: Function, feeds: Mapping[str, Array] | None) -> None:
        self._function, self._feeds = function, feeds
        self.has_feeds = feeds is not None
        self._prober: Prober = prober(function, {}, {})
        self._names = Names()
        self._real: set[str] = set()
        """The Dims of inputs whose examples are from a run."""
        self._is_probing = feeds is not None
        self._found: dict[Hashable, Node] = {}
        self._numbers: dict[Hashable, int] = {}
        self._steps: set[Value] = set()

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
        """A guard picks one where it is likely to hold, which keeps expressions short."""
        return max(first, second) if self._may_guard(first, second) else larger(first, second)

    def smaller(self, first: int, second: int) -> int:
        return min(first, second) if self._may_guard(first, second) else smaller(first, second)

    def _may_guard(self, first: int, second: int) -> bool:
        is_decided = any(same(larger(first, second), each) for each in (first, second))
        return not is_decided and self._real.issuperset(dims_in([first, second]))

    def new_dim(self, name: str, example: int, most: int | None = None) -> Dim:
        return Dim(self._names.unique(name), most, example=example)

    def _guessed(self, name: str, most: int | None) -> Dim:
        # A measured number is one less than its Dim.
        example = GUESS + 1 if name == _MEASURED else GUESS
        return self.new_dim(name, example if most is None else min(example, most), most)

    @contextmanager
    def in_subgraph(self, step: Value | None = None) -> Iterator[None]:
        """What is built here may not run at all, and is seen by nothing outside."""
        outer = self._is_probing, dict(self._found)
        self._is_probing = False
        self._steps.update([step] if step else [])
        try:
            yield
        finally:
            self._is_probing, self._found = outer

    def add(
        self,
        op: type[Node],
        inputs: Sequence[Any],
        members: dict[str, Any],
        names: Mapping[str, Any],
        most: int | None = None,
    ) -> Node:
        """A node that finds sizes. `names` has a name, or a list of them, for each such member."""
        probe = op(inputs, members | {key: self._dims(each, most) for key, each in names.items()})
        key = (op, tuple(map(self._number, probe.inputs)), members_key(members.values()))
        if key not in self._found:
            self._found[key] = self._with_examples(probe, names)
        return self._found[key]

    def _dims(self, names: Any, most: int | None) -> Any:
        if isinstance(names, str):
            return self._guessed(names, most)
        return [self._guessed(name, most) for name in names]

    def _with_examples(self, probe: Node, names: Mapping[str, Any]) -> Node:
        is_step = not self._steps.isdisjoint(probe.inputs) and isinstance(probe, MeasureNode)
        if not (is_step or (self._is_probing and any(names.values()))):
            return self._function.add(probe)
        sizes = {} if is_step else self._prober.find(probe)

        def with_example(dim: Dim) -> Dim:
            return Dim(dim.name, dim.max, example=sizes.get(dim.name, 0))

        members = dict(probe.members)
        for key in names:
            old = members[key]
            members[key] = with_example(old) if isinstance(old, Dim) else [*map(with_example, old)]
        node = self._function.add(type(probe)(probe.grouped_inputs, members))
        if not is_step:
            self._prober.adopt(probe, node)
        return node

    def count(self, value: Value, name: str) -> int:
        """The size that an integer of rank 0 is, which is not negative."""
        return self.add(MeasureNode, [value], {}, {"size": name}).results[0].shape[1]

    def measured(self, value: Value) -> Array | None:
        """Each element of some integers as a size, of the sign that it has now."""
        if value in self._steps:
            return as_objects([self.count(value, "step")], ())
        g, count = GraphBuilder(self._function), value.size
        flat = g.reshape(g.convert_to(value, "int64"), [count])
        examples = self._prober.array(flat).tolist() if self._is_probing else [0] * count
        if any(abs(example) >= _LARGEST for example in examples):
            return None
        sizes = []
        for index, example in enumerate(examples):
            item = g.reshape(g.slice(flat, [index], [index + 1]), ())
            item = g.minimum(g.maximum(item, -_LARGEST), _LARGEST)
            # What is measured is 0 for all numbers of the other sign.
            size = self.count(
                g.maximum(g.neg(item) if example < 0 else g.add(item, 1), 0), _MEASURED
            )
            require(0 < size < _LARGEST, "a size")
            sizes.append(-size if example < 0 else size - 1)
        return as_objects(sizes, value.shape)

    def fixed(self, value: Value, what: str) -> Array:
        """A value that depends on sizes, with a guard on each."""
        nodes = self._function.ordered([value.node])
        holders = [value.shape, *(each.shape for node in nodes for each in node.inputs)]
        dims = dims_in([*holders, *(tuple(node.members.values()) for node in nodes)])
        sizes = {name: int(dim) for name, dim in dims.items()}
        if self._is_probing:
            return self._prober.array(value)
        if any(node in self._function.finders for node in nodes):
            raise ModelError(f"{what} must be known at import, but depends on a size that is found")
        return prober(self._function, sizes, self._feeds or {}).array(value)

    def _number(self, root: Value) -> int:
        """The same for values that are computed alike, so that their sizes are one Dim."""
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
