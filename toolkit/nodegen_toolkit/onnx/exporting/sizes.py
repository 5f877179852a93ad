"""Works out the sizes that vary in the model itself, from the shapes of its tensors."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

from nodegen_runtime import Size, TensorType
from nodegen_runtime.opdef import DTypeLike, as_dtype
from nodegen_runtime.tooling import Atom
from nodegen_toolkit.onnx.exporting.graph import Graph, Tensor, Unsupported

_INT64 = as_dtype("int64")


class SizedGraph(Graph):
    """A graph that takes a size where a constant has a number.

    `told` has an int64[1] for each Dim and each computed size that is known so far.
    """

    def __init__(self, opset: int, reserved: Iterable[str]) -> None:
        super().__init__(opset, reserved)
        self.told: dict[Atom, Tensor] = {}

    def note_shape(self, tensor: Tensor, type: TensorType) -> None:
        """Read the sizes that are not known yet from the shape of a tensor.

        A Shape node that no output needs is left out of the model.
        """
        for axis, size in enumerate(type.shape):
            if isinstance(size, Size) and size.atom and size.atom not in self.told:
                shape = self.add("Shape", [tensor], [_INT64], start=axis, end=axis + 1)
                self.told[size.atom] = shape[0]

    def constant(self, data: Any, dtype: DTypeLike | None = None, name: str = "") -> Tensor:
        if isinstance(data, Size):
            found = self.reshape(self.size(data), ())
        elif isinstance(data, list | tuple) and any(isinstance(item, Size) for item in data):
            found = self.op("Concat", *map(self.size, data), axis=0)
        else:
            return super().constant(data, dtype, name)
        return self.cast(found, dtype or _INT64)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if any(isinstance(size, Size) for size in shape):
            # Any of them may turn out to be 0.
            return self.op("Reshape", tensor, self.ints(shape), allowzero=1)
        return super().reshape(tensor, shape)

    def size(self, size: int) -> Tensor:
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

    def _atom(self, atom: Atom) -> Tensor:
        if atom in self.told:
            return self.told[atom]
        if atom.kind in ("dim", "computed"):
            raise Unsupported(f"no tensor before it has an axis that tells {', '.join(atom.dims)}")
        first, second = map(self.size, atom.operands)
        if atom.kind != "floor_div":
            return self.op(atom.kind.capitalize(), first, second)
        # ONNX's Div rounds towards zero.
        return self.op("Div", self.op("Sub", first, self.op("Mod", first, second)), second)
