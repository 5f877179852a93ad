"""Builds the nodes of one FX graph."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_runtime import editing
from nodegen_runtime.opsets.opset import AtenEntry
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.tensor import DTYPES, DType
from nodegen_standard.aten.arguments import Layout
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.torch.decomposing import Decomposer
from nodegen_toolkit.torch.entries import Entries
from nodegen_toolkit.torch.symbols import SYMBOLIC, evaluated, expression_of
from nodegen_toolkit.torch.tensors import our_dtype, to_array

REFUSALS = rt.GraphError, rt.ModelError
_NOT_PROMOTED = ("condition", "mask", "pred")
_ASSERTIONS = "_assert", "sym_constrain_range"
"""How the names start of the operators that only check."""


class Context:
    """What the graphs of one import share: the entries, decompositions and names of Dims."""

    def __init__(self, opsets: Sequence[rt.OpSet]) -> None:
        self.entries, self.decomposer, self._numbers = Entries(opsets), Decomposer(), count()
        self.opsets = opsets

    def new_size(self) -> rt.Dim:
        return rt.Dim(f"found_{next(self._numbers)}")


class Result:
    """The type of an operator's first result, as a formula sees it."""

    def __init__(self, importer: Importer, fake: Any) -> None:
        self._importer, self._fake = importer, fake
        self.new_size = importer.context.new_size
        if getattr(fake, "layout", torch.strided) != torch.strided:
            raise rt.ModelError("sparse tensors are not supported")
        kinds = {bool: "bool", int: "int64", float: "float64"}
        plain = fake.node.pytype if isinstance(fake, SYMBOLIC) else type(fake)
        self.dtype = DTYPES[kinds[plain]] if plain in kinds else our_dtype(fake.dtype)
        self.ndim = getattr(fake, "ndim", 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """A size that depends on data becomes a new Dim, for an op to find."""
        return tuple(map(self._importer.size, getattr(self._fake, "shape", ())))


class Importer:
    """Adds FX nodes to the function of `g`. `sizes` has the size for each known symbol."""

    def __init__(self, g: GraphBuilder, context: Context, sizes: dict[Any, int]) -> None:
        self.g, self.context, self.sizes = g, context, sizes
        self.values: dict[Node, Any] = {}
        """For each node with tensors, its value or a list of them."""
        self._numbers: dict[Any, rt.Value] = {}
        """The symbols that stand for an element of a tensor."""

    def run(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        """Import all of a graph, given what its placeholders stand for. Returns its outputs."""
        self.values |= zip(graph.find_nodes(op="placeholder"), arguments, strict=True)
        for node in graph.nodes:
            self.add(node)
        return self.outputs(graph)

    def add_input(self, node: Node, name: str) -> None:
        """Make a placeholder. For a number that varies it is empty, and has that length."""
        fake = node.meta.get("val")
        if isinstance(fake, torch.SymInt):
            self.g.placeholder(name, "bool", (self.size(fake), 0))
        elif isinstance(fake, torch.Tensor):
            result = Result(self, fake)
            self.values[node] = self.g.placeholder(name, result.dtype, result.shape)

    def try_all(self, graph: Graph) -> dict[Node, str]:
        """Import what is supported, and return the cause for each other node."""
        problems, lost = {}, set[Node]()
        for node in graph.nodes:
            if lost.isdisjoint(node.all_input_nodes):
                try:
                    self.add(node)
                    continue
                except REFUSALS as error:
                    problems[node] = str(error)
            # Stand-ins let the nodes after it be tried.
            try:
                self.values[node] = self.stand_in(node.meta.get("val"))
            except REFUSALS:
                lost.add(node)
        return problems

    def stand_in(self, fake: Any) -> Any:
        """Placeholders for the results of a node that is not imported."""
        if fake is None or isinstance(fake, list | tuple):
            return fake and [self.stand_in(each) for each in fake]
        result, name = Result(self, fake), f"unknown {len(self.g.function.module.placeholders)}"
        return self._fit(self.g.placeholder(name, result.dtype, result.shape), fake)

    def outputs(self, graph: Graph) -> list[Any]:
        given = graph.output_node().args[0]
        listed = given if isinstance(given, list | tuple) else [given]
        return [None if isinstance(each, str) else self.tensor(each) for each in listed]

    def add(self, node: Node) -> None:
        """Raises one of REFUSALS if the node is not supported."""
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(node.graph.owning_module)
            is_tensor = isinstance(held, torch.Tensor)
            self.values[node] = self.g.constant(node.name, to_array(held)) if is_tensor else held
        elif node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
            if self.values[node] is None and node.users:
                raise rt.ModelError(f"the result {node.args[1]} is not supported")
        elif node.target is torch.ops.higher_order.cond:
            self.values[node] = self._fitted(node, self._branch(*node.args))
        elif isinstance(node.target, torch._ops.OpOverload):
            self._call(node)
        elif node.op == "call_function" and not _is_number(node):
            raise rt.ModelError("it is no operator of ATen")

    # Sizes and numbers

    def size(self, given: Any) -> Any:
        """A number of PyTorch's as a plain one, or as a size."""
        expression = expression_of(given)
        return given if expression is None else evaluated(expression, self._size_of)

    def _size_of(self, symbol: Any) -> int:
        if symbol not in self.sizes:
            if not symbol.is_integer:
                raise rt.ModelError("a float that is computed cannot be a setting of an op")
            self.sizes[symbol] = found = self.context.new_size()
            if symbol in self._numbers:
                self.g.measure(self._numbers[symbol], found)
        return self.sizes[symbol]

    def tensor(self, given: Any, dtype: DType | None = None) -> Any:
        """An argument as a value, or a list as a list. A number gets the `dtype`, if given."""
        if given is None or isinstance(given, list | tuple):
            return given and [self.tensor(each, dtype) for each in given]
        known = self.values.get(given) if isinstance(given, Node) else None
        if isinstance(known, rt.Value):
            return known
        number = _example(given)
        dtype, expression = dtype or Result(self, number).dtype, expression_of(number)
        if expression is None or self._numbers.keys().isdisjoint(expression.free_symbols):
            return self._scalar(self.size(number), dtype)
        return self._computed(expression, dtype)

    def _computed(self, expression: Any, dtype: DType) -> rt.Value:
        if not (expression.is_Symbol or expression.is_Add or expression.is_Mul):
            raise rt.ModelError(f"the number {expression} is not supported")
        known = self._numbers
        value = evaluated(expression, lambda each: known.get(each) or self._size_of(each))
        return cast(self.g, value, dtype)

    def _scalar(self, number: Any, dtype: DType) -> rt.Value:
        if isinstance(number, complex):
            raise rt.ModelError("complex numbers are not supported")
        if dtype.kind in "biu" and not isinstance(number, rt.Size) and math.isfinite(number):
            number = bool(number) if dtype.kind == "b" else math.trunc(number)
        return self.g.scalar(number, dtype)

    # Operators

    def _call(self, node: Node) -> None:
        name = node.target._opname
        if name == "_assert_scalar":
            self._require(_example(node.args[0]))
        elif not name.startswith(_ASSERTIONS) and not _is_size(node):
            self.values[node] = self._results(node)

    def _require(self, condition: Any) -> None:
        """A condition on the sizes of the inputs becomes a guard."""
        expression = expression_of(condition)
        if expression is not None and self.sizes.keys() >= expression.free_symbols:
            sizes = [self.sizes[each] for each in expression.free_symbols]
            if not any(name.startswith("found_") for name in dims_in(sizes)):
                self.size(condition)

    def _results(self, node: Node) -> Any:
        target, causes = node.target, []
        if target._schema.is_mutable or node.meta.get("val") is None:
            raise rt.ModelError("it has side effects")
        for way in self._ways(node):
            known = dict(self.sizes)
            try:
                with editing.Transaction(self.g.function.module):
                    if (found := way()) is not None:
                        return self._fitted(node, found)
            except REFUSALS as error:
                self.sizes.clear()
                self.sizes.update(known)
                causes.append(str(error))
        raise rt.ModelError(causes[0] if causes else "no entry of `aten` has it")

    def _ways(self, node: Node) -> Iterator[Callable[[], Any]]:
        """Each way to build the results, the best first. One that does not apply gives None."""
        fakes = [each for each in _listed(node.meta["val"]) if each is not None]
        if all(map(_is_empty, fakes)):
            yield list
        for opset, entry in self.context.entries.of(node.target):
            yield partial(self._by_entry, node, opset, entry, fakes[0])
        # A pack's operators exist once its module `torch` has been imported.
        own = getattr(sys.modules.get(f"{node.target.namespace}.torch"), "OPERATORS", None)
        if own is not None:
            yield lambda: own.build(self.g.function, node.target._opname, self._plain(node.args))
        yield partial(self._by_decomposition, node)

    def _plain(self, given: Any) -> Any:
        """Arguments with a value for each tensor, a size for each number that varies, and lists."""
        if isinstance(given, list | tuple):
            return [self._plain(each) for each in given]
        if isinstance(given, Node) and not isinstance(_example(given), _NUMBERS):
            return self.values[given]
        return self.size(_example(given))

    def _by_entry(self, node: Node, opset: rt.OpSet, entry: AtenEntry, fake: Any) -> Any:
        g, target, result = self.g, node.target, Result(self, fake)
        given = {e.name: e.default_value for e in target._schema.arguments} | node.kwargs
        given |= zip((each.name for each in target._schema.arguments), node.args, strict=False)
        promoted = [name for name in entry.tensors if name not in _NOT_PROMOTED]
        examples = [_example(given[name]) for name in promoted if given.get(name) is not None]
        is_pointwise = torch.Tag.pointwise in target.tags and bool(examples)
        dtype = _common_dtype(examples) if is_pointwise and result.dtype == "bool" else result.dtype
        arguments = {}
        for name in entry.tensors:
            value = arguments[name] = self.tensor(given.get(name), dtype if is_pointwise else None)
            if is_pointwise and name in promoted and value is not None:
                arguments[name] = cast(g, value, dtype)
            elif isinstance(value, rt.Value) and not value.ndim and _has_axis(given):
                # To PyTorch, a tensor of rank 0 has the axes 0 and -1.
                arguments[name] = g.reshape(value, [1])
        for name in entry.others:
            if name == "operator":
                arguments[name] = target._opname
            elif name.endswith("_layout") and name.removesuffix("_layout") in entry.tensors:
                fake = _example(given[name.removesuffix("_layout")])
                arguments[name] = Layout(
                    self._plain(fake.stride()), self.size(fake.storage_offset())
                )
            else:
                arguments[name] = self._plain(given.get(name))
        return entry.build(opset.builder(g.function), result, *arguments.values())

    def _by_decomposition(self, node: Node) -> list[Any] | None:
        arguments, keywords = self._plain(node.args), self._plain([*node.kwargs.values()])
        named = dict(zip(node.kwargs, keywords, strict=True))
        with self.context.decomposer.traced(node.target, arguments, named) as traced:
            if traced is None:
                return None
            inner = Importer(self.g, self.context, dict(traced.sizes))
            for condition in traced.guards:
                evaluated(condition, inner._size_of)
            inner.values |= zip(
                traced.graph.find_nodes(op="placeholder"), traced.inputs, strict=True
            )
            for each in traced.graph.nodes:
                try:
                    inner.add(each)
                except REFUSALS as error:
                    cause = str(error) if str(error).startswith("it needs") else None
                    raise rt.ModelError(cause or f"it needs {each.target}: {error}") from None
            return inner.outputs(traced.graph)

    def _fitted(self, node: Node, found: Any) -> Any:
        """The results with the types that PyTorch gives them. Missing ones are None."""
        fakes = node.meta["val"]
        values = [*found] if isinstance(found, list | tuple) else [found]
        values += [None] * (len(_listed(fakes)) - len(values))
        fitted = [self._fit(*pair) for pair in zip(values, _listed(fakes), strict=False)]
        return fitted if isinstance(fakes, list | tuple) else fitted[0]

    def _fit(self, value: rt.Value | None, fake: Any) -> rt.Value | None:
        if _is_empty(fake):
            return self.g.splat(Result(self, fake).shape, 0, our_dtype(fake.dtype))
        if value is None or fake is None:
            return None
        result = Result(self, fake)
        for size, own in zip(getattr(fake, "shape", ()), value.shape, strict=False):
            symbol = expression_of(size)
            if symbol is not None and symbol.is_Symbol and value.ndim == result.ndim:
                self.sizes.setdefault(symbol, own)
        if not same(value.shape, result.shape):
            value = self.g.reshape(value, result.shape)
        value = cast(self.g, value, result.dtype)
        if isinstance(fake, SYMBOLIC) and expression_of(fake).is_Symbol:
            self._numbers[expression_of(fake)] = value
        return value

    def _branch(self, test: Any, first: Node, second: Node, operands: Sequence[Any]) -> Any:
        given = self._plain(operands)
        bodies = []
        for each in (first, second):
            g = GraphBuilder(rt.Module().create_function(each.name))
            arguments = [
                g.placeholder(f"input{place}", *e.type) if isinstance(e, rt.Value) else e
                for place, e in enumerate(given)
            ]
            inner = Importer(g, self.context, dict(self.sizes))
            for place, value in enumerate(inner.run(self.values[each].graph, arguments)):
                g.save(f"output{place}", value)
            editing.erase_dead(g.function)
            bodies.append(g.function)
        condition = self.g.reshape(cast(self.g, self.tensor(test), "bool"), [])
        pairs = zip(*(each.outputs.values() for each in bodies), strict=True)
        unlike = sum(
            not same(a, b) for x, y in pairs for a, b in zip(x.shape, y.shape, strict=True)
        )
        return self.g.branch(
            condition,
            [each for each in given if isinstance(each, rt.Value)],
            then_branch=bodies[0],
            else_branch=bodies[1],
            found=[self.context.new_size() for _ in range(unlike)],
        )


_NUMBERS = (*SYMBOLIC, bool, int, float)


def _example(given: Any) -> Any:
    return given.meta.get("val") if isinstance(given, Node) else given


def _listed(given: Any) -> list[Any]:
    return [*given] if isinstance(given, list | tuple) else [given]


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


def _is_size(node: Node) -> bool:
    return node.target._opname.startswith("sym_") and _is_number(node)


def _is_empty(fake: Any) -> bool:
    """Whether a tensor has no elements, and no size that an op has yet to find."""
    has_none = any(type(size) is int and size == 0 for size in getattr(fake, "shape", ()))
    return has_none and not free_unbacked_symbols(fake)


def _has_axis(arguments: Mapping[str, Any]) -> bool:
    return any(name.startswith("dim") and given != [] for name, given in arguments.items())


def _common_dtype(examples: Sequence[Any]) -> DType:
    """The type in which PyTorch compares some tensors and numbers."""
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    return our_dtype(elementwise_dtypes(*examples, type_promotion_kind=kind)[1])
