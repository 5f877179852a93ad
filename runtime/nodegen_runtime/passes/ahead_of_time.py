"""Compiles the variants of a function one by one, for a tool that stores them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.resizing import pruned
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.job import Job
from nodegen_runtime.passes.variants import VariantMaker
from nodegen_runtime.sizes.size import Dim


class Compiled(NamedTuple):
    """One variant. It serves the sizes that agree with `fixed` and pass the guards of `ir`."""

    ir: IRFunction
    executor: Executor
    fixed: Mapping[str, int]


class _JobWithoutBodies(Job):
    def _add_body(self, function: Function, caller: IRFunction) -> None:
        pass


def variant_compiler(
    function: Function, backend: Backend, dims: Mapping[str, Dim]
) -> Callable[[Mapping[str, int]], Compiled]:
    """Return a function that compiles one variant of `function`, for use ahead of time.

    That takes an integer for the name of each Dim, and raises SizeError if the function refuses
    them. Its result has the `ir`, its `executor`, and the sizes that are `fixed` in it. The variant
    serves all sizes that agree with those and pass `ir.guards`.

    `dims` replace the function's own Dims of their names. Functions that are members are not
    compiled.
    """
    build = partial(_JobWithoutBodies(backend, True, {}, ()).build, observer=None, statistics=None)
    is_general = backend.takes_varying_sizes
    maker = VariantMaker(pruned(function), build, None, is_general=is_general, dims=dims)

    def compile_variant(sizes: Mapping[str, int]) -> Compiled:
        variant = maker(sizes, {})
        return Compiled(variant.ir, variant.binder.executor, variant.fixed)

    return compile_variant
