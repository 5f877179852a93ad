"""Makes the ops of a pack operators of PyTorch, with their types, kernels and gradients."""

import functools
from collections.abc import Sequence
from functools import partial
from types import EllipsisType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_runtime.sizes.guards import RELATIONS, Recording
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.tensor import FLOAT
from nodegen_standard.aten.gradients import pulled_back
from nodegen_toolkit.torch.kernels import Build, Kernel, function_of, leaves, mapped, packed
from nodegen_toolkit.torch.tensors import their_dtype

_PLAIN = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
"""What is left to dispatch on for ordinary tensors, if nothing traces or transforms them."""


class Operators:
    """The operators of one op set, in the namespace that has its name. Generated code makes one."""

    def __init__(self, opset: rt.OpSet) -> None:
        self._opset, self._builds = opset, dict[str, Build]()
        self._namespace = opset.name.replace(".", "_")
        self._library = torch.library.Library(self._namespace, "FRAGMENT")

    def define(self, name: str, cls: type[rt.Node], schema: str) -> Any:
        """Register and return an operator for the op `cls`. Its gradient gets one too."""
        forward, kernel = self._register(name, schema, partial(self._forward, cls))
        arguments = schema[1 : schema.index(") ->")]
        backward, _ = self._register(
            f"{name}__backward",
            f"(Tensor?[] _grads, bool[] _wanted, {arguments}) -> Tensor[]",
            partial(self._backward, cls),
        )
        first = partial(_with_autograd, forward, kernel, backward)
        self._library.impl(name, first, "Autograd", with_keyset=True)
        return forward

    def build(self, function: rt.Function, name: str, arguments: Sequence[Any]) -> Any:
        """Add what a call of an operator stands for, and return its results."""
        return self._builds[name](function, arguments) if name in self._builds else None

    def _register(self, name: str, schema: str, build: Build) -> Any:
        self._builds[name], gives_list = build, schema.endswith("[]")
        self._library.define(f"{name}{schema}", tags=[torch.Tag.pt2_compliant_tag])
        self._library.impl(name, kernel := Kernel(build, gives_list), "CPU")
        fake = partial(_fake_results, build, gives_list)
        torch.library.register_fake(f"{self._namespace}::{name}", fake, lib=self._library)
        return getattr(getattr(torch.ops, self._namespace), name).default, kernel

    def _forward(self, cls: type[rt.Node], function: rt.Function, given: Sequence[Any]) -> Any:
        count, names = len(cls.input_fields), [each.name for each in cls.member_fields]
        members = dict(zip(names, given[count:], strict=True))
        return self._opset.builder(function).create(cls, given[:count], members).results

    def _backward(self, cls: type[rt.Node], function: rt.Function, given: Sequence[Any]) -> Any:
        """The gradient of each input tensor that is wanted, from those of the results."""
        g, (grads, wanted, *arguments) = GraphBuilder(function), given
        arguments = mapped(arguments, rt.Value, g.detach)
        inputs = [
            e for e, is_wanted in zip(leaves(arguments, rt.Value), wanted, strict=True) if is_wanted
        ]
        pairs = zip(self._forward(cls, function, arguments), grads, strict=True)
        parts = [pulled_back(g, e, grad, inputs) for e, grad in pairs if grad and e.dtype in FLOAT]
        return [functools.reduce(g.add, each) for each in zip(*parts, strict=True)]


def _fake_results(build: Build, gives_list: bool, *arguments: Any) -> Any:
    """Infers the types with a Dim for each of PyTorch's symbolic sizes."""
    dims, numbers = dict[Any, rt.Dim](), dict[str, Any]()

    def size(given: Any) -> Any:
        if isinstance(given, torch.SymInt) and given.node.expr not in dims:
            dims[given.node.expr] = dim = rt.Dim(
                f"size{len(dims)}", example=optimization_hint(given)
            )
            numbers[dim.name] = given
        return dims[given.node.expr] if isinstance(given, torch.SymInt) else given

    # Asking PyTorch whether a guard holds makes it one of its own.
    with Recording() as recording:
        function = function_of(build, arguments, size)
    for guard in recording.guards:
        torch._check(RELATIONS[guard.relation](guard.size.at(numbers), 0))
    like = leaves(arguments, torch.Tensor)[0]
    results = [
        like.new_empty(resolved(shape, numbers), dtype=their_dtype(dtype))
        for dtype, shape in function.outputs.values()
    ]
    return results if gives_list else packed(results)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """A call that autograd has on its tape. Its tensors come apart from its other arguments."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: torch.Tensor) -> Any:
        run, ctx.differentiate, arguments = call
        ctx.arguments = mapped(arguments, torch.Tensor, lambda _: ...)
        ctx.save_for_backward(*tensors)
        return run(*arguments)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: Any) -> Any:
        tensors, wanted = iter(ctx.saved_tensors), ctx.needs_input_grad[1:]
        arguments = mapped(ctx.arguments, EllipsisType, lambda _: next(tensors))
        found = iter(ctx.differentiate(grads, wanted, *arguments))
        return None, *(next(found) if each else None for each in wanted)


def _with_autograd(
    operator: Any, kernel: Kernel, differentiate: Any, keys: Any, *given: Any
) -> Any:
    """What PyTorch calls first. Its own `register_autograd` takes longer than a small kernel."""
    later = keys & torch._C._after_autograd_keyset
    run = kernel if later == _PLAIN else partial(_below_autograd, operator, later)
    tensors = leaves(given, torch.Tensor)
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return _Recorded.apply((run, differentiate, given), *tensors)
    return run(*given)


def _below_autograd(operator: Any, keys: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys, *arguments)
