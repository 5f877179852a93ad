"""A Loop that appends to the sequences in its state is one that collects their new items."""

from __future__ import annotations

from collections.abc import Sequence

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Value
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.onnx.converters.common import stack
from nodegen_toolkit.onnx.sequences import Appended, Listed, Operand, Pieces, items
from nodegen_toolkit.onnx.subgraphs import tensors


class Appending:
    """Translates between a Loop with this `state`, and one whose state is only its `tensors`.

    The second collects `count` more values, one for each sequence that grows.
    """

    def __init__(self, state: Sequence[Operand]) -> None:
        self._state = state
        self.tensors = [each for each in state if isinstance(each, Value)]
        self._growing: list[int] = []

    @property
    def count(self) -> int:
        return len(self._growing)

    def inputs(self, carried: Sequence[Value]) -> list[Operand]:
        """The state as the model's body sees it."""
        values = iter(carried)
        return [
            next(values) if isinstance(each, Value) else Appended((self, place))
            for place, each in enumerate(self._state)
        ]

    def outputs(self, g: GraphBuilder, given: Sequence[Operand]) -> list[Value]:
        """The next state and the values to collect, from those of the model's body."""
        carried, added = [], {}
        for place, (before, after) in enumerate(zip(self._state, given, strict=False)):
            if isinstance(before, Value):
                carried.append(after)
            elif not isinstance(after, Appended) or after.origin != (self, place):
                raise ModelError("a Loop that replaces a sequence in its state is not supported")
            elif after.values:
                added[place] = stack(g, after.values)
        self._growing = list(added)
        return [*tensors([*carried, *given[len(self._state) :]]), *added.values()]

    def results(self, g: GraphBuilder, values: Sequence[Value]) -> list[Operand]:
        """The results of the model's Loop."""
        last, end = iter(values), len(values) - self.count
        state = [next(last) if isinstance(each, Value) else each for each in self._state]
        for place, rows in zip(self._growing, values[end:], strict=True):
            steps, count, *shape = rows.shape
            new = Pieces(g.reshape(rows, [steps * count, *shape]), 0)
            old = items(g, state[place])
            if all(same(value.shape, tuple(shape)) for value in old):
                state[place] = Pieces(g.concat([stack(g, old), new.tensor]), 0) if old else new
            else:
                state[place] = Listed([*old, *items(g, new)])
        return [*state, *values[len(self.tensors) : end]]
