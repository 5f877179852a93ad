"""Runs an operator of ours on PyTorch's tensors, as a program for the types of its arguments."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import torch

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_toolkit.torch.programs import MOST_PROGRAMS, compiled, default_backend
from nodegen_toolkit.torch.tensors import our_dtype, to_array, to_tensor

Build: TypeAlias = Callable[[rt.Function, Sequence[Any]], Sequence[rt.Value]]
"""Adds nodes for the arguments of an operator, which have values in place of tensors."""


def mapped(arguments: Sequence[Any], kind: Any, change: Callable[[Any], Any]) -> list[Any]:
    """The arguments with each of some kind changed, also within lists."""
    return [
        (
            change(each)
            if isinstance(each, kind)
            else mapped(each, kind, change) if isinstance(each, list | tuple) else each
        )
        for each in arguments
    ]


def leaves(arguments: Sequence[Any], kind: Any) -> list[Any]:
    found: list[Any] = []
    mapped(arguments, kind, found.append)
    return found


def function_of(build: Build, arguments: Sequence[Any], size: Callable[[Any], int]) -> rt.Function:
    """A function that takes the tensors among some arguments, and saves the results, in order."""
    g = GraphBuilder(rt.Module().create_function("main"))
    placeholders = g.function.module.placeholders

    def converted(given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return size(given)
        return g.placeholder(str(len(placeholders)), our_dtype(given.dtype), map(size, given.shape))

    for result in build(g.function, mapped(arguments, torch.Tensor | torch.SymInt, converted)):
        g.save(str(len(placeholders)), result)
    return g.function


def packed(results: list[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Kernel:
    """Runs an operator. The first sizes get a program of their own, and later ones share one."""

    def __init__(self, build: Build, gives_list: bool) -> None:
        self._build, self._gives_list = build, gives_list
        self._runs: dict[Any, Callable[[Any], dict[str, Any]]] = {}
        self._general: dict[Any, rt.Program | None] = {}

    def __call__(self, *arguments: Any) -> Any:
        feeds: dict[str, Any] = {}
        key = _described(arguments, feeds)
        run = self._runs.get(key)
        outputs = run(feeds) if run else self._first_run(key, arguments, feeds)
        results = list(map(to_tensor, outputs.values()))
        return results if self._gives_list else packed(results)

    def _first_run(self, key: Any, arguments: Sequence[Any], feeds: dict[str, Any]) -> Any:
        if len(self._runs) >= MOST_PROGRAMS:
            self._runs, self._general = {}, {}
        # Sizes that are equal here share a Dim, since an op may need them to be equal.
        sizes = list(
            dict.fromkeys(size for each in feeds.values() for size in each.shape if size > 1)
        )
        dims = {size: rt.Dim(f"size{n}", example=size) for n, size in enumerate(sizes)}
        pattern = _described(arguments, {}, lambda shape: tuple(str(dims.get(e, e)) for e in shape))
        if pattern in self._general:
            with suppress(rt.SizeError, rt.GraphError):
                program = self._general[pattern] or self._compiled(arguments, dims)
                outputs = program.run(feeds)
                self._general[pattern], self._runs[key] = program, program.run
                return outputs
        self._general.setdefault(pattern)
        program = self._compiled(arguments, {})
        # The key has settled all that `Program.run` would check.
        self._runs[key] = partial(program._variants[0].run, state={}, sizes={}, hooks=())
        return program.run(feeds)

    def _compiled(self, arguments: Sequence[Any], dims: dict[int, rt.Dim]) -> rt.Program:
        build = partial(function_of, self._build, arguments, lambda size: dims.get(size, size))
        return compiled(build, default_backend())


def _described(arguments: Sequence[Any], feeds: dict[str, Any], shown: Any = tuple) -> Any:
    """A key for the types and the members of a call. It adds each tensor's array to `feeds`."""
    key: list[Any] = []
    for each in arguments:
        if isinstance(each, torch.Tensor):
            array = feeds[str(len(feeds))] = to_array(each)
            key.append((array.dtype, shown(array.shape)))
        else:
            # The text of a float tells the two zeros apart, and makes NaN equal itself.
            key.append(_described(each, feeds, shown) if isinstance(each, list) else repr(each))
    return tuple(key)
