"""The backend of `torch.compile`. What cannot be imported runs in PyTorch, between programs."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

import nodegen_ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.errors import choices
from nodegen_runtime.sizes.guards import Building
from nodegen_standard.functions import inverse_perm
from nodegen_toolkit.torch.importer import REFUSALS, Context, Importer
from nodegen_toolkit.torch.loading import opsets_of
from nodegen_toolkit.torch.programs import MOST_PROGRAMS, compiled, default_backend
from nodegen_toolkit.torch.symbols import SYMBOLIC, evaluated, expression_of
from nodegen_toolkit.torch.tensors import is_shareable, to_array, to_tensor

_OPTIONS = "backend", "packs", "report"


def compile_graph(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: object = None,
) -> Any:
    """What `torch.compile(model, backend="nodegen", options=...)` calls.

    The option `backend` is a `Backend` or its name, and `packs` lists generated packages or their
    names. `report(node, cause)` is called for each FX node that is left to PyTorch.
    """
    options = options or {}
    for name in options.keys() - {*_OPTIONS}:
        raise rt.CompileError(f"no option is named {name!r}; {choices(name, _OPTIONS)}")
    packs = [import_module(e) if isinstance(e, str) else e for e in options.get("packs", ())]
    context = Context(opsets_of(nodegen_ops.OPSET, packs))

    def compiler(part: GraphModule, _: object) -> Any:
        backend, report = options.get("backend") or default_backend(), options.get("report")
        return make_boxed_func(_Runner(part, context, backend, report))

    return aot_autograd(fw_compiler=compiler, partition_fn=min_cut_rematerialization_partition)(
        graph, inputs
    )


def _fake(node: Node) -> Any:
    return node.meta.get("val")


def _symbols_in(nodes: Sequence[Node]) -> set[Any]:
    fakes = [each for each in tree_leaves([*map(_fake, nodes)]) if isinstance(each, _HAS_SYMBOLS)]
    sizes = [size for each in fakes for size in getattr(each, "shape", [each])]
    return {e for size in sizes for e in getattr(expression_of(size), "free_symbols", ())}


_HAS_SYMBOLS = (torch.Tensor, *SYMBOLIC)


class _Runner:
    """Runs a graph of ATen operators as programs, with PyTorch's own operators between them."""

    def __init__(self, module: GraphModule, context: Context, backend: Any, report: Any) -> None:
        self._module, graph = module, module.graph
        self._inputs = graph.find_nodes(op="placeholder")
        self._sources: dict[Any, tuple[int, int | None]] = {}
        """For each symbol, the input that tells its size, and the axis unless that is a number."""
        self.dims: dict[Any, int] = {}
        for place, fake in enumerate(map(_fake, self._inputs)):
            for axis, size in enumerate(fake.shape) if hasattr(fake, "shape") else [(None, fake)]:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._sources.setdefault(size.node.expr, (place, axis))
                    example = optimization_hint(size)
                    self.dims[size.node.expr] = rt.Dim(str(size.node.expr), example=max(example, 0))
        self.context, self.backend = context, backend
        nodes = [each for each in graph.nodes if each.op in ("call_function", "get_attr")]
        nodes = [each for each in nodes if not self.is_size(each)]
        left = self._left_to_torch(nodes)
        for node, cause in left.items() if report else ():
            if node.op == "call_function" and node.target is not operator.getitem:
                report(node, cause)
        self._steps = [
            step
            for run in _runs(nodes, left)
            for step in (run if run[0] in left else [_Piece(self, run)])
        ]

    def is_size(self, node: Node) -> bool:
        return isinstance(_fake(node), SYMBOLIC) and _symbols_in([node]) <= self._sources.keys()

    def new_importer(self, sizes: Mapping[Any, int]) -> Importer:
        g = nodegen_ops.GraphBuilder(rt.Module().create_function("main"))
        for opset in self.context.opsets:
            g.function.attach(opset)
        return Importer(g, self.context, dict(sizes))

    def _left_to_torch(self, nodes: list[Node]) -> dict[Node, str]:
        """The nodes that no program can have, each with the cause."""
        importer, left = self.new_importer(self.dims), dict[Node, str]()
        with Building():
            for node in [*self._inputs, *nodes]:
                around = [node, *node.all_input_nodes]
                try:
                    if not _symbols_in(around) <= self._sources.keys():
                        raise rt.ModelError("a size or a number depends on data")
                    if not all(map(self._can_cross, around)):
                        raise rt.ModelError("it works on more than dense tensors on the CPU")
                    (
                        importer.add_input(node, node.name)
                        if node.op == "placeholder"
                        else importer.add(node)
                    )
                except REFUSALS as error:
                    left[node] = str(error)
                    if node.target is operator.getitem:
                        left.setdefault(node.args[0], str(error))
                    with suppress(*REFUSALS):
                        importer.values[node] = importer.stand_in(_fake(node))
        parts = [each for each in nodes if each.target is operator.getitem and each.args[0] in left]
        return {each: left.get(each, "") for each in nodes if each in left or each in parts}

    def _can_cross(self, node: Node) -> bool:
        fakes = [each for each in tree_leaves(_fake(node)) if each is not None]
        return self.is_size(node) or (bool(fakes) and all(map(is_shareable, fakes)))

    def __call__(self, *arguments: Any) -> Any:
        known = dict(zip(self._inputs, arguments, strict=True))
        sizes = {
            symbol: arguments[place] if axis is None else arguments[place].shape[axis]
            for symbol, (place, axis) in self._sources.items()
        }

        def value(node: Node) -> Any:
            if node in known:
                return known[node]
            return _fake(node).node.pytype(evaluated(expression_of(_fake(node)), sizes.__getitem__))

        for step in self._steps:
            if isinstance(step, _Piece):
                known |= step.run(known, sizes)
            elif step.op == "get_attr":
                known[step] = operator.attrgetter(step.target)(self._module)
            else:
                known[step] = step.target(*map_arg(step.args, value), **map_arg(step.kwargs, value))
        return map_arg(self._module.graph.output_node().args[0], value)


def _runs(nodes: list[Node], left: Mapping[Node, str]) -> list[list[Node]]:
    """The fewest runs of nodes on one side. PyTorch's keep their order, for random numbers."""
    turns, runs, latest = dict[Node, int](), defaultdict[int, list[Node]](list), 0
    for node in nodes:
        turn = max([latest * (node in left), *(turns.get(e, 0) for e in node.all_input_nodes)])
        turns[node] = turn = turn + (turn % 2 == (node in left))
        latest = turn if node in left else latest
        runs[turn].append(node)
    return [runs[turn] for turn in sorted(runs)]


class _Piece:
    """Some nodes as one program for all sizes, and as others for the sizes that it refuses."""

    def __init__(self, runner: _Runner, nodes: list[Node]) -> None:
        self._runner, self._nodes, own = runner, nodes, set(nodes)
        read = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
        self._inputs = [each for each in read if each not in own and not runner.is_size(each)]
        self._outputs = [
            node
            for node in nodes
            if any(e not in own and not runner.is_size(e) for e in node.users)
        ]
        self._orders = [list(_fake(each).dim_order()) for each in self._outputs]
        """For each output, its axes from the outermost in memory to the innermost.

        PyTorch may rely on that order for a later `view`.
        """
        self._symbols = sorted(_symbols_in([*nodes, *read]), key=str)
        self._program = self._compiled(*(runner.dims[each] for each in self._symbols))
        self._for_sizes = lru_cache(MOST_PROGRAMS)(self._compiled)

    def _compiled(self, *sizes: int) -> rt.Program:
        return compiled(partial(self._function, sizes), self._runner.backend)

    def _function(self, sizes: Sequence[int]) -> rt.Function:
        importer = self._runner.new_importer(dict(zip(self._symbols, sizes, strict=True)))
        for symbol, size in zip(self._symbols, sizes, strict=True):
            importer.g.placeholder(f"size {symbol}", "bool", (size, 0))
        for node in self._inputs:
            importer.add_input(node, node.name)
        for node in self._nodes:
            importer.add(node)
        for node, order in zip(self._outputs, self._orders, strict=True):
            importer.g.save(node.name, importer.g.transpose(importer.values[node], order))
        editing.erase_dead(importer.g.function)
        return importer.g.function

    def run(self, known: Mapping[Node, Any], sizes: Mapping[Any, int]) -> dict[Node, Any]:
        feeds = {each.name: to_array(known[each]) for each in self._inputs}
        feeds |= {f"size {each}": np.empty((sizes[each], 0), bool) for each in self._symbols}
        try:
            outputs = self._program.run(feeds)
        except rt.SizeError:
            outputs = self._for_sizes(*(sizes[each] for each in self._symbols)).run(feeds)
        return {
            node: to_tensor(outputs[node.name].transpose(inverse_perm(order)))
            for node, order in zip(self._outputs, self._orders, strict=True)
        }
