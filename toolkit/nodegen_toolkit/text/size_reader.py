"""Gives the names in sizes their meaning, for the text form and for saved modules.

Everything here raises GraphError.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

from nodegen_runtime import Body, Dim, GraphError, Module, Node, SaveNode, Size, TensorType, Value
from nodegen_runtime.errors import choices
from nodegen_runtime.members import MemberType
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.sizes.holders import agree
from nodegen_runtime.tensor import DType
from nodegen_toolkit.text.size_parser import parse_guard, parse_size
from nodegen_toolkit.text.size_writer import UNKNOWN

NUMBER_MEMBERS = ("int", "unsigned", "float", "ints", "unsigneds", "floats", "dims")
_NEW_DIM_MEMBERS = ("new_dim", "new_dims")
_DIM_OPTIONS = ("min", "max", "example")


class WrittenType(NamedTuple):
    """A type as a file has it: each size is a number or a text."""

    dtype: DType
    shape: Sequence[int | str]

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


class SizeReader:
    """Reads the sizes of one scope: a module, a function of it, or an IR function."""

    def __init__(self) -> None:
        self._dims: ChainMap[str, Dim] = ChainMap()
        self._marks: dict[str, int] = {}
        self._open: dict[Node, list[int]] = {}
        """The axes of placeholders whose sizes a Save has yet to tell."""

    def inner(self) -> Self:
        """A reader for a function of this module."""
        inner = type(self)()
        inner._dims, inner._open = self._dims.new_child(), self._open
        return inner

    def declare(self, name: str, options: Mapping[str, Any]) -> None:
        if name in self._dims:
            raise GraphError(f"the dim {name!r} is declared twice")
        for key in options:
            if key not in _DIM_OPTIONS:
                raise GraphError(f"a dim has no {key[:80]!r}; {choices(key[:80], _DIM_OPTIONS)}")
        self._dims[name] = Dim(name, **options)

    def size(self, written: Any) -> Any:
        """The size that a string spells. Any other value is given back as it is."""
        return parse_size(written, self._named) if isinstance(written, str) else written

    def type(self, written: WrittenType) -> TensorType:
        return TensorType(written.dtype, map(self.size, written.shape))

    def guard(self, text: str) -> Guard:
        guard = parse_guard(text, self._named)
        if not guard.holds({name: dim.example for name, dim in guard.size.dims.items()}):
            raise GraphError(f"the examples of the dims break the guard {guard}")
        return guard

    def member(self, type: MemberType[Any], data: Any) -> Any:
        """A member's data, with each string that stands for a size or a new Dim turned into one."""
        convert: Callable[[Any], Any]
        if type.name in _NEW_DIM_MEMBERS:
            convert = self._new_dim
        elif type.name in NUMBER_MEMBERS and self._dims:
            convert = self.size
        else:
            return data
        return [convert(item) for item in data] if isinstance(data, list | tuple) else convert(data)

    def body(self, body: Body, given: Mapping[str, Any]) -> Body:
        """A function as this scope calls it, with the `given` sizes for its outer Dims.

        One that is not given takes this scope's Dim of the same name.
        """
        names = body.outer_sizes
        for name in given:
            if name not in names:
                hint = choices(name[:80], names)
                raise GraphError(f"the function takes no size {name[:80]!r} from outside; {hint}")
        sizes = tuple(self.size(given.get(name, name)) for name in names)
        for name, size in zip(names, sizes, strict=True):
            if not isinstance(size, Size) and not (type(size) is int and size >= 0):
                raise GraphError(f"expected a size for {name}, found {size!r}")
        # Nodes are equal only if they have the very same Body.
        keys = [[getattr(size, "key", size) for size in each] for each in (sizes, body.sizes)]
        return body if keys[0] == keys[1] else body.with_sizes(sizes)

    def placeholder(
        self, module: Module, name: str, written: WrittenType, *, trainable: bool
    ) -> Value:
        axes = [axis for axis, size in enumerate(written.shape) if size == UNKNOWN]
        shape = [0 if size == UNKNOWN else self.size(size) for size in written.shape]
        value = module.create_placeholder(name, written.dtype, shape, trainable=trainable)
        if axes:
            self._open[value.node] = axes
        return value

    def prepare(self, cls: object, inputs: Sequence[object]) -> None:
        """Call this before a node is built. A Save tells the sizes that its target left open."""
        if not self._open:
            return
        if cls is SaveNode and len(inputs) == 2:
            source, target = inputs
            if isinstance(source, Value) and isinstance(target, Value):
                self.require_known([source])
                self._close(target, source)
        self.require_known(inputs)

    def require_known(self, entries: Sequence[object]) -> None:
        """Refuse a placeholder that still has an open size."""
        for entry in entries:
            if isinstance(entry, list):
                self.require_known(entry)
            elif isinstance(entry, Value) and entry.node in self._open:
                raise GraphError(f"%{entry.name} has a size `?`, which only a Save to it can tell")

    def _close(self, target: Value, source: Value) -> None:
        if target.node in self._open and target.ndim == source.ndim:
            axes = self._open.pop(target.node)
            shape = [(source if i in axes else target).shape[i] for i in range(target.ndim)]
            placeholder: Any = target.node
            placeholder.type = target.type = TensorType(target.dtype, shape)

    def accepts(self, node: Node, stated: Sequence[WrittenType | TensorType]) -> bool:
        """Whether the stated types equal a new node's own when each Dim has its example.

        If so, the node takes the stated ones. A pass may have left a type in a form that inference
        would not give, and that only the function's guards justify.
        """
        if len(stated) != len(node.results):
            return False
        for value, written in zip(node.results, stated, strict=True):
            if written.dtype != value.dtype or len(written.shape) != value.ndim:
                return False
            shape = tuple(map(self._stated, written.shape, value.shape))
            if shape != value.shape:
                if not agree(shape, value.shape):
                    return False
                value.type = TensorType(value.dtype, shape)
        return True

    def _stated(self, written: int | str, inferred: int) -> Any:
        if isinstance(written, str) and written.startswith(UNKNOWN):
            if written == UNKNOWN:
                return inferred
            if written[1:].isdecimal():
                return self._marks.setdefault(written, inferred)
        return self.size(written)

    def _new_dim(self, name: Any) -> Any:
        """The Dim that a `new_dim` member names. It is declared here if it was not before."""
        if not isinstance(name, str):
            return name
        if name not in self._dims:
            self.declare(name, {})
        return self._dims[name]

    def _named(self, name: str) -> int:
        if name in self._dims:
            return self._dims[name]
        if name in self._marks:
            return self._marks[name]
        if name == UNKNOWN:
            raise GraphError("`?` can only be a whole size in the type of a result or an output")
        if name.startswith(UNKNOWN):
            raise GraphError(f"no result before this has the size {name[:80]}")
        hint = choices(name[:80], islice(self._dims, 1000))
        raise GraphError(f"no dim is named {name[:80]!r}; {hint}")
