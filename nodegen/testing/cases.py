"""A test case: a few builder calls and the arrays that they start from."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import nodegen_runtime as rt
from nodegen.model import MemberDef, NodeDef
from nodegen.testing.evaluation import domain_of
from nodegen_ops import GraphBuilder
from nodegen_runtime.members import from_data
from nodegen_runtime.tensor import Array, Shape
from nodegen_toolkit import text

Draft: TypeAlias = dict[str, Any]
"""Each input of an op with its type (or a list of types, or None), each member with its value."""


class Leaf(NamedTuple):
    """A placeholder or a constant. With a `number`, every element holds that."""

    type: rt.TensorType
    domain: tuple[float, float] | None = None
    is_constant: bool = False
    number: float | None = None


class Call(NamedTuple):
    """One builder call of a case.

    `inputs` holds names: a leaf's, or `<call>.<result>`. `members` holds plain data.
    """

    op: NodeDef
    inputs: Mapping[str, str | list[str] | None]
    members: Mapping[str, Any]


class Graph(NamedTuple):
    """A built case. `root` is its last call's node; `results` has that node's, by name."""

    g: Any
    root: rt.Node
    values: dict[str, rt.Value]
    results: dict[str, rt.Value]

    def saved(self) -> rt.Function:
        for name, value in self.results.items():
            self.g.save(name, value)
        function: rt.Function = self.g.function
        return function


@dataclass(frozen=True, eq=False)
class Case:
    """Some builder calls, the tensors that they start from, and what is done with the results.

    With `only`, nothing reads the other results of the last call. With `weights`, the case is about
    the gradient of a weighted sum of the results with respect to the `varied` leaves.
    """

    package: str
    calls: tuple[Call, ...]
    leaves: Mapping[str, Leaf]
    arrays: Mapping[str, Array] = field(default_factory=dict)
    only: str | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    varied: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(leaf.type.size + leaf.type.ndim for leaf in self.leaves.values())

    @property
    def feeds(self) -> dict[str, Array]:
        return {name: a for name, a in self.arrays.items() if not self.leaves[name].is_constant}

    def holding(self, arrays: Mapping[str, Array]) -> Case:
        """The same calls on other arrays, which may have other types."""
        leaves = dict(self.leaves)
        for name, array in arrays.items():
            leaves[name] = leaves[name]._replace(type=rt.TensorType(array.dtype, array.shape))
        return replace(self, leaves=leaves, arrays={**self.arrays, **arrays})

    @cached_property
    def without_weights(self) -> Case:
        """The case that is about the results. It is one object, which engines recognize."""
        return replace(self, weights={}, varied=())

    def swapped(self) -> Case:
        """A case of one call, with its first two inputs the other way round."""
        (call,) = self.calls
        first, second = (each.name for each in call.op.inputs[:2])
        inputs = {**call.inputs, first: call.inputs[second], second: call.inputs[first]}
        return replace(self, calls=(call._replace(inputs=inputs),))

    def build(self) -> Graph:
        """A new function with the calls. A leaf that has no array yet is a placeholder."""
        g = import_module(self.package).GraphBuilder(rt.Module().create_function("main"))
        values = {
            name: (
                g.constant(name, self.arrays[name])
                if leaf.is_constant and name in self.arrays
                else g.placeholder(name, *leaf.type)
            )
            for name, leaf in self.leaves.items()
        }
        for index, (op, inputs, members) in enumerate(self.calls):
            given = {name: each_of(entry, values.__getitem__) for name, entry in inputs.items()}
            given |= {m.name: member_of(self.package, m, members[m.name]) for m in op.members}
            getattr(g, op.method)(**given)
            root = g.function.nodes[-1]
            results = dict(zip(root.result_names, root.results, strict=True))
            values |= {f"{index}.{name}": value for name, value in results.items()}
        return Graph(g, root, values, {n: v for n, v in results.items() if self.only in (None, n)})

    def try_build(self) -> Graph | None:
        """None if an op refuses its call."""
        try:
            return self.build()
        except rt.GraphError:
            return None

    def function(self) -> rt.Function:
        """A new function that saves what the case is about: its results, or its gradients."""
        graph = self.build()
        if not self.weights:
            return graph.saved()
        g = GraphBuilder(graph.g.function)
        terms = [g.mul(graph.results[n], g.constant(n, w)) for n, w in self.weights.items()]
        grads = g.gradients(total(g, terms), [graph.values[name] for name in self.varied])
        for name, grad in zip(self.varied, grads, strict=True):
            g.save(gradient_name(name), grad)
        return g.function


def known_shape(value: rt.Value) -> Shape:
    """A value's shape, with 1 for each size that only a run can tell."""
    return tuple(1 if isinstance(size, rt.Size) else size for size in value.shape)


def known_size(value: rt.Value) -> int:
    return math.prod(known_shape(value))


def calls_functions(op: NodeDef) -> bool:
    return any(member.type == "function" for member in op.members)


def finds_sizes(op: NodeDef) -> bool:
    return any(member.type in ("new_dim", "new_dims") for member in op.members)


def gradient_name(leaf: str) -> str:
    return f"the gradient of {leaf}"


def total(g: GraphBuilder, values: list[rt.Value]) -> rt.Value:
    """The sum of all elements of some float values, in the widest of their types."""
    sums = [g.sum(value, range(value.ndim)) for value in values]
    dtype = max((value.dtype for value in values), key=lambda each: each.itemsize)
    return reduce(g.add, [s if s.dtype == dtype else g.convert_to(s, dtype) for s in sums])


def each_of(entry: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert an input's entry, which is None, one tensor or a list of tensors."""
    if isinstance(entry, list):
        return [convert(item) for item in entry]
    return None if entry is None else convert(entry)


def items_of(entry: Any) -> list[Any]:
    return entry if isinstance(entry, list) else [] if entry is None else [entry]


def labelled(name: str, entry: Any) -> Iterator[tuple[str, Any]]:
    """The tensors of an entry, each with the name that nodes give it."""
    for index, item in enumerate(items_of(entry)):
        yield f"{name}[{index}]" if isinstance(entry, list) else name, item


def case_of(package: str, op: NodeDef, draft: Draft) -> Case:
    """One call, from the type of each input and the value of each member."""
    leaves: dict[str, Leaf] = {}
    inputs: dict[str, Any] = {}
    for each in op.inputs:
        types = dict(labelled(each.name, draft[each.name]))
        leaves |= {name: Leaf(type_, domain_of(op, each, draft)) for name, type_ in types.items()}
        inputs[each.name] = list(types) if each.variadic else next(iter(types), None)
    return Case(package, (Call(op, inputs, {m.name: draft[m.name] for m in op.members}),), leaves)


@cache
def function_in(source: str, package: str) -> rt.Body:
    """An example gives a function as a module in the text form."""
    module = text.loads(source, [import_module(package)])
    if not isinstance(module, rt.Module) or len(module.functions) != 1:
        raise rt.ModelError("a function in an example is the text of a module with one function")
    return rt.Body(*module.functions.values())


def member_of(package: str, member: MemberDef, data: Any) -> Any:
    if member.custom:
        return from_data(pkgutil.resolve_name(member.custom.path), data)
    if member.type == "function":
        return function_in(data, package)
    return rt.TensorType(*data) if member.type == "type" else data
