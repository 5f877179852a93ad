"""Functions as members: the branches of a condition, the body of a loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.copying import add_resized, dims_of, found_dims, pruned, require_guards
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.graph.storage import SaveNode
from nodegen_runtime.members import MemberType
from nodegen_runtime.pickling import restore
from nodegen_runtime.sizes.guards import Recording
from nodegen_runtime.sizes.holders import HoldsSizes, dims_in, resolved
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import DType, TensorType

OpenType: TypeAlias = tuple[DType, tuple[Any, ...]]
"""An element type and a shape, which has None for each size that only a run can tell."""
MAX_DEPTH = 32
_MAX_REPEATED_CALLS = 64
"""How many calls of functions that it calls already a body may have, and be cheap to copy."""


class Body(HoldsSizes):
    """A private copy of a function, which an op such as If or Loop holds as a member and calls.

    The placeholders that the function saves to are its results, and the other placeholders of its
    module are its parameters, both in the order of their creation. A Dim in a parameter's shape
    takes its size from the argument.
    """

    function: Function
    """The copy of the function, in a module of its own. Do not change it."""
    parameters: dict[str, TensorType]
    """The type of each parameter by its name, in order."""
    results: dict[str, TensorType]
    """The type of each result by its name, in order."""

    def __init__(self, function: Function) -> None:
        # The guards of copying belong to the body, and must not reach the caller's recording.
        with Recording():
            own_copy = pruned(function)
        self._hold(own_copy)

    def _hold(self, function: Function) -> None:
        """Take a private function, check it, and work out its parameters, results and sizes."""
        self.function = function
        inner = _direct_bodies(self.function.nodes)
        self._depth: int = 1 + max((each._depth for each in inner), default=0)
        self._calls: int = sum(1 + each._calls for each in inner)
        """The number of calls in the body, with those of the functions that it calls."""
        if self._depth > MAX_DEPTH:
            raise GraphError(
                f"{function.name!r} is past the limit of {MAX_DEPTH} levels of functions as members"
            )
        _require_only_results(self.function)
        written = self.function.outputs
        types = function.module.placeholder_types
        self.parameters = {name: type for name, type in types.items() if name not in written}
        self.results = {name: type for name, type in types.items() if name in written}
        sizes = [size for type in self.parameters.values() for size in type.shape]
        own = {*found_dims(self.function), *(s.name for s in sizes if isinstance(s, Dim))}
        outer = {name: dim for name, dim in dims_of(self.function).items() if name not in own}
        self._outer_names, self.sizes = tuple(outer), tuple(outer.values())

    @property
    def outer_sizes(self) -> dict[str, Any]:
        """The caller's size for each Dim that is neither in a parameter nor data-dependent."""
        return dict(zip(self._outer_names, self.sizes, strict=True))

    @property
    def is_cheap_to_copy(self) -> bool:
        """False if it calls the same functions so often that inlining would blow the graph up."""
        return self._calls <= _MAX_REPEATED_CALLS + len(bodies_in(self.function.nodes))

    def with_sizes(self, sizes: tuple[Any, ...]) -> Body:
        """A body with the same function, and with `sizes` as the values of `outer_sizes`."""
        other = object.__new__(Body)
        vars(other).update(vars(self), sizes=sizes)
        return other

    def in_place_of(self, other: Body) -> Body:
        """This body with the outer sizes of `other`, for when it replaces that one in a node."""
        outer = other.outer_sizes
        return self.with_sizes(tuple(outer.get(n, size) for n, size in self.outer_sizes.items()))

    def result_types(self, arguments: Sequence[OpenType]) -> list[OpenType]:
        """The element type and shape of each result, for arguments of the given types.

        A size that only a run can tell is None. Raises GraphError unless the arguments fit the
        parameters.
        """
        sizes = self._sizes_for(arguments)
        return [(type.dtype, _known(type.shape, sizes)) for type in self.results.values()]

    def _sizes_for(self, arguments: Sequence[OpenType]) -> dict[str, Any]:
        name, parameters = self.function.name, self.parameters
        count = len(arguments)
        require(len(parameters) == count, f"{count} parameters of {name!r}, found {[*parameters]}")
        sizes = self.outer_sizes
        for type, (_, shape) in zip(parameters.values(), arguments, strict=True):
            for size, given in zip(type.shape, shape, strict=False):
                if isinstance(size, Dim) and given is not None:
                    sizes.setdefault(size.name, given)
        for (label, type), (dtype, shape) in zip(parameters.items(), arguments, strict=True):
            pairs = zip(_known(type.shape, sizes), shape, strict=False)
            fits = all(
                wanted is None or given is None or wanted == given for wanted, given in pairs
            )
            if not fits or dtype != type.dtype or len(shape) != type.ndim:
                found = f"{dtype.name}{list(shape)}"
                raise GraphError(f"{label!r} of {name!r} expects {type}, found {found}")
        return sizes

    def inlined(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        """Build the body's nodes in `function`, reading `arguments`, and return the results.

        Raises GraphError if the body finds sizes when it runs.
        """
        if self.function.size_finders:
            raise GraphError(
                f"the function {self.function.name!r} finds sizes, so it cannot be inlined or "
                "differentiated"
            )
        placeholders = self.function.module.placeholders
        pairs = zip(self.parameters, arguments, strict=True)
        mapping = {placeholders[name].result: value for name, value in pairs}
        saved = self.function.output_values
        nodes: list[Node] = self.function.ordered(value.node for value in saved.values())
        sizes = self._sizes_for([value.type for value in arguments])
        require_guards(self.function, sizes)
        add_resized(function, self.function, nodes, sizes, mapping)
        values = [saved[name] for name in self.results]
        return [mapping.get(value) or function.module.adopt(value) for value in values]

    def __repr__(self) -> str:
        return f"<function {self.function.name!r} of {len(self.function.nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("body", self.function, self.outer_sizes)


def restored_body(function: Function, outer_sizes: Mapping[str, Any]) -> Body:
    """The body of a pickle. It keeps `function` itself, which other bodies may share."""
    body = object.__new__(Body)
    body._hold(function)
    return body.with_sizes(tuple(outer_sizes[name] for name in body._outer_names))


def bodies_in(nodes: Iterable[Node]) -> list[Body]:
    """The bodies that some nodes call, directly or not, each once and after those that it calls."""
    found: dict[Function, Body] = {}

    def visit(callers: Iterable[Node]) -> None:
        for body in _direct_bodies(callers):
            if body.function not in found:
                visit(body.function.nodes)
                found[body.function] = body

    visit(nodes)
    return list(found.values())


def _require_only_results(function: Function) -> None:
    if others := [node for node in function.effects if type(node) is not SaveNode]:
        raise GraphError(f"a function that is a member only saves, but this has {others[0]}")
    written = function.outputs
    if both := [name for name in function.inputs if name in written]:
        raise GraphError(f"a function that is a member cannot read and write {both[0]!r}")


def _direct_bodies(nodes: Iterable[Node]) -> list[Body]:
    return [node.members[field.name] for node in nodes for field in node._function_fields]


def _known(shape: tuple[Any, ...], sizes: Mapping[str, Any]) -> tuple[Any, ...]:
    """A shape at the given sizes, with None for each axis that depends on another Dim."""
    return tuple(resolved(s, sizes) if dims_in([s]).keys() <= sizes.keys() else None for s in shape)


def _as_body(given: Any) -> Body:
    if not isinstance(given, Body | Function):
        raise GraphError(f"expected a Function, found {given!r}")
    return given if isinstance(given, Body) else Body(given)


FUNCTION_MEMBER = MemberType("function", _as_body)
"""The member type `function`. It takes a Function or a `Body`, and stores a `Body`."""
