"""ONNX's sequences of tensors. They exist only during an import, and leave no trace in a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Size, Value
from nodegen_runtime.standard import smaller


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence whose items are all known."""

    values: Sequence[Value]

    @property
    def length(self) -> int:
        return len(self.values)

    def item(self, g: GraphBuilder, index: int) -> Value:
        return self.values[index]


@dataclass(frozen=True, eq=False)
class Pieces:
    """A tensor that is cut along an axis, into a number of pieces that may vary.

    Each but the last has the size `width` there. Without a width, a piece lacks that axis.
    """

    tensor: Value
    axis: int
    width: int | None = None

    @property
    def length(self) -> int:
        size = self.tensor.shape[self.axis]
        return size if self.width is None else -(-size // self.width)

    def item(self, g: GraphBuilder, index: int) -> Value:
        shape, width = self.tensor.shape, 1 if self.width is None else self.width
        starts, ends = [0] * len(shape), list(shape)
        starts[self.axis] = index * width
        ends[self.axis] = smaller((index + 1) * width, shape[self.axis])
        piece = g.slice(self.tensor, starts, ends)
        others = (*shape[: self.axis], *shape[self.axis + 1 :])
        return g.reshape(piece, others) if self.width is None else piece


@dataclass(frozen=True, eq=False)
class Appended:
    """A sequence of a Loop's state, which `origin` tells, with the `values` that one step added."""

    origin: object
    values: Sequence[Value] = ()


Operand: TypeAlias = Value | Listed | Pieces | Appended


def readable(operand: Operand | None) -> Listed | Pieces:
    """A sequence whose items can be read."""
    if isinstance(operand, Appended):
        raise ModelError(
            "a Loop whose steps are not known at import can only append to a sequence in its "
            "state; anything else is not supported"
        )
    if not isinstance(operand, Listed | Pieces):
        raise ModelError("expected a sequence")
    return operand


def items(g: GraphBuilder, operand: Operand | None) -> list[Value]:
    """All the items of a sequence, whose length has to be known."""
    sequence = readable(operand)
    if isinstance(sequence.length, Size):
        raise ModelError(
            f"the length of the sequence must be known at import, but is {sequence.length}"
        )
    return [sequence.item(g, index) for index in range(sequence.length)]
