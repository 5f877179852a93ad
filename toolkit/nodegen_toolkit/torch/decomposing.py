"""Has PyTorch write an operator in terms of simpler ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

import nodegen_runtime as rt
from nodegen_toolkit.torch.symbols import Fakes

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_UPDATE_STATISTICS = "aten::batch_norm", "aten::native_batch_norm", "aten::instance_norm"
"""These do so in training, though their schemas do not say so."""


class Traced(NamedTuple):
    """A `graph` for these `inputs`, which holds under some `guards` on its symbols' `sizes`."""

    graph: torch.fx.Graph
    inputs: Sequence[Any]
    sizes: Mapping[Any, int]
    guards: Sequence[Any]


class Decomposer:
    """Traces each call once, however many layers of a model make it."""

    def __init__(self) -> None:
        self._known: dict[str, Traced] = {}
        self._open: set[str] = set()

    @contextmanager
    def traced(
        self, operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Iterator[Traced | None]:
        """A block for importing the decomposition of a call. It gives None if there is none."""
        functions = [operator.decompose] * operator.has_kernel_for_dispatch_key(_COMPOSITE)
        functions += [decomposition_table[operator]] if operator in decomposition_table else []
        leaves, tree = tree_flatten((list(arguments), dict(keywords)))
        key = f"{operator} {tree} {[_described(each) for each in leaves]}"
        # Two operators may each be written in terms of the other.
        if not functions or key in self._open:
            yield None
            return
        if key not in self._known:
            for function in functions:
                self._known[key] = traced = _trace(function, leaves, tree)
                if not traced.graph.find_nodes(op="call_function", target=operator):
                    break
        self._open.add(key)
        try:
            yield self._known[key]._replace(inputs=[e for e in leaves if _is_traced(e)])
        finally:
            self._open.remove(key)


def may_write(node: torch.fx.Node) -> bool:
    """Whether a node changes one of its arguments."""
    schema = getattr(node.target, "_schema", None)
    if schema is not None and schema.name in _UPDATE_STATISTICS:
        return bool(node.args[5] and node.args[3] is not None)
    return bool(schema and schema.is_mutable)


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, rt.Value | rt.Size)


def _described(leaf: object) -> object:
    if isinstance(leaf, rt.Value):
        return leaf.dtype.name, [_described(each) for each in leaf.shape]
    return (leaf.key,) if isinstance(leaf, rt.Size) else leaf


def _trace(function: Any, leaves: list[Any], tree: Any) -> Traced:
    fakes, places = Fakes(), [place for place, each in enumerate(leaves) if _is_traced(each)]

    def call(*given: Any) -> Any:
        own = dict(zip(places, given, strict=True))
        arguments, keywords = tree_unflatten([own.get(*each) for each in enumerate(leaves)], tree)
        if (results := function(*arguments, **keywords)) is NotImplemented:
            raise NotImplementedError("it has no decomposition for these arguments")
        return tuple(results) if isinstance(results, tuple) else results

    inputs = [
        fakes.tensor(each.type) if isinstance(each, rt.Value) else fakes.number(each)
        for each in filter(_is_traced, leaves)
    ]
    try:
        with fakes.mode, enable_python_dispatcher():
            module = make_fx(call)(*inputs)
            if any(map(may_write, module.graph.nodes)):
                module = make_fx(torch.func.functionalize(module))(*inputs)
    except Exception as error:
        # A decomposition refuses its arguments with whatever exception its author chose.
        cause = str(error).strip().partition("\n")[0]
        raise rt.ModelError(f"PyTorch cannot decompose it: {cause}") from None
    return Traced(module.graph, (), fakes.sizes, [each.expr for each in fakes.environment.guards])
