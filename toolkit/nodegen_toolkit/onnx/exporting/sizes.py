"""Works out the sizes that vary in the model itself, from the shapes of its tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx

from nodegen_runtime import Size, TensorType
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.sizes.polynomials import Atom
from nodegen_runtime.tensor import DTypeLike, as_dtype
from nodegen_toolkit.onnx.exporting.casts import SaturatingGraph
from nodegen_toolkit.onnx.exporting.graph import OpenType, Symbol, Unsupported

_INT64 = as_dtype("int64")
_UNREACHED = 1 << 44
"""No memory holds a tensor with so many elements, so such a bound needs no check."""


def may_be_zero(size: int) -> bool:
    """Whether a size is 0 in any run, as far as its bounds tell."""
    return size.bounds[0] <= 0 if isinstance(size, Size) else size == 0


class SizedGraph(SaturatingGraph):
    """A graph that takes a size where a constant has a number.

    For the function that is being exported, `symbols` has an int64[1] for each atom of a size that
    is known so far, and `checks` has the guards to check and the results of other checks.
    """

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        super().__init__(opset, reserved)
        self.symbols: dict[Atom, Symbol] = {}
        self.checks: list[Guard | Symbol] = []

    def note_shape(self, tensor: Symbol, type: TensorType) -> None:
        """Read the sizes that cannot be worked out yet from the shape of a tensor.

        A Shape node that no output needs is left out of the model.
        """
        for axis, size in enumerate(type.shape):
            self.note_axis(tensor, axis, size)

    def note_axis(self, tensor: Symbol, axis: int, size: int) -> None:
        """Read a size from an axis, if all of it is known but one atom, as in `2 * n + 1`."""
        terms = size.terms if isinstance(size, Size) else {}
        unknown = [atoms for atoms in terms if not self.can_work_out(Size({atoms: 1}))]
        if len(unknown) == 1 and len(unknown[0]) == 1:
            part, factor = Size({unknown[0]: 1}), terms[unknown[0]]
            length = self.length(tensor, axis)
            if not same(part, size):
                length = self.op("Div", self.op("Sub", length, size - factor * part), factor)
            self.bind_size(part, length)

    def bind_size(
        self, size: Size, tensor: Symbol, known: tuple[int, int] = (0, _UNREACHED)
    ) -> None:
        """Give a size of one atom its value, and guard the bounds that are not `known` to hold."""
        assert size.atom
        self.symbols[size.atom], (low, high) = tensor, size.bounds
        sides = [(size - low, low > known[0]), (high - size, high < min(known[1], _UNREACHED))]
        self.checks += [Guard(margin, ">=") for margin, is_open in sides if is_open]

    def can_work_out(self, size: int) -> bool:
        """Whether the size follows from those that have a symbol."""
        return not isinstance(size, Size) or all(
            atom in self.symbols
            or (atom.kind not in ("dim", "computed") and all(map(self.can_work_out, atom.operands)))
            for atoms in size.terms
            for atom in atoms
        )

    def length(self, tensor: Symbol, axis: int) -> Symbol:
        """A tensor of int64[1] that holds the size of an axis."""
        return self.add("Shape", [tensor], [_INT64], start=axis, end=axis + 1)[0]

    def empty(self, type: TensorType) -> Symbol:
        """A tensor of a type that has no elements."""
        if dims_in([type]):
            return self.filled(type.shape, 0, type.dtype)
        return self.constant(np.zeros(type.shape, type.dtype))

    def arange(self, count: int, rank: int = 1) -> Symbol:
        """The numbers below `count`, along the first axis of a tensor of that rank."""
        steps = self.op("Range", 0, self.constant(count, _INT64), 1)
        return steps if rank == 1 else self.op("Unsqueeze", steps, self.ints(range(1, rank)))

    def is_between(self, tensor: Symbol, start: int, end: int) -> Symbol:
        """Whether each element is at least `start`, and below `end`."""
        return self.op(
            "And", self.op("GreaterOrEqual", tensor, start), self.op("Less", tensor, end)
        )

    def padded(
        self,
        tensor: Symbol,
        rank: int,
        pads: Mapping[int, Sequence[int]],
        filler: Symbol | float | None,
    ) -> Symbol:
        """A tensor of that rank, with the counts of `pads` before and after each of some axes.

        onnxruntime fails when it moves a Transpose past a Pad that names its axes.
        """
        counts = [pads.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]
        number = (
            filler if isinstance(filler, Symbol | None) else self.constant(filler, tensor.dtype)
        )
        return self.op("Pad", tensor, self.ints(counts), number)

    def picked(
        self, tensor: Symbol, rank: int, axis: int, places: Symbol, is_kept: Symbol, filler: float
    ) -> Symbol:
        """The slices at `places` along an axis, with `filler` where they are not kept."""
        padded = self.padded(tensor, rank, {axis: (0, 1)}, filler)
        return self.op("Gather", padded, self.op("Where", is_kept, places, -1), axis=axis)

    def constant(self, data: Any, dtype: DTypeLike | None = None, name: str = "") -> Symbol:
        if isinstance(data, Size):
            found = self.reshape(self.size(data), ())
        elif isinstance(data, list | tuple) and any(isinstance(item, Size) for item in data):
            found = self.op("Concat", *map(self.size, data), axis=0)
        else:
            return super().constant(data, dtype, name)
        return self.cast(found, dtype or _INT64)

    def reshape(self, tensor: Symbol, shape: Sequence[int]) -> Symbol:
        if any(isinstance(size, Size) for size in shape):
            # Any of them may turn out to be 0.
            return self.op("Reshape", tensor, self.ints(shape), allowzero=1)
        return super().reshape(tensor, shape)

    def subgraph(
        self,
        name: str,
        inputs: Sequence[onnx.ValueInfoProto],
        types: Sequence[OpenType],
        build: Callable[[], list[Symbol]],
    ) -> onnx.GraphProto:
        # The sizes that a subgraph works out are not in scope outside it.
        outer, self.symbols = self.symbols, dict(self.symbols)
        try:
            return super().subgraph(name, inputs, types, build)
        finally:
            self.symbols = outer

    def size(self, size: int) -> Symbol:
        """A tensor of int64[1] that holds the size."""
        if not isinstance(size, Size):
            if size != int(size):
                raise Unsupported(f"{size} stands among sizes, but is no integer")
            return self.ints([size])
        products = []
        for atoms, factor in size.terms.items():
            parts = [self._atom(atom) for atom in atoms]
            if factor != 1 or not parts:
                parts.append(self.ints([factor]))
            products.append(reduce(partial(self.op, "Mul"), parts))
        return reduce(partial(self.op, "Add"), products)

    def _atom(self, atom: Atom) -> Symbol:
        if atom in self.symbols:
            return self.symbols[atom]
        if atom.kind in ("dim", "computed"):
            raise Unsupported(f"no tensor before it has an axis that tells {', '.join(atom.dims)}")
        first, second = map(self.size, atom.operands)
        if atom.kind == "floor_div":
            # ONNX's Div rounds towards zero.
            found = self.op("Div", self.op("Sub", first, self.op("Mod", first, second)), second)
        elif atom.kind == "broadcast":
            found = self.op("Where", self.op("Equal", second, 1), first, second)
        elif atom.kind == "position":
            is_from_the_end = self.op("Less", first, 0)
            found = self.op("Where", is_from_the_end, self.op("Add", first, second), first)
        else:
            found = self.op(atom.kind.capitalize(), first, second)
        self.symbols[atom] = found
        return found
