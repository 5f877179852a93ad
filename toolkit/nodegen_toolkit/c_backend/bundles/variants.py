"""Compiles, ahead of time, the variants that a program would compile as it met new sizes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import NamedTuple, TypeAlias

import nodegen_runtime as rt
from nodegen_ops import ExternalFunctionCallNode
from nodegen_runtime.tooling import Guard, bodies_in, dims_in, dims_of, variant_at
from nodegen_toolkit.c_backend.bundles.backends import Translated
from nodegen_toolkit.c_backend.bundles.bounds import is_bounded
from nodegen_toolkit.c_backend.translation import Translation

Sizes: TypeAlias = Mapping[str, int]

MOST_VARIANTS = 16
_MOST_REFUSALS = 32
"""Each costs an attempt to compile."""
_MOST_POINTS = 5000
_NEAR_A_BOUND = 17
"""Of a wide range, so many sizes at each end are tried, and those around each power of two."""


class Variant(NamedTuple):
    """It serves the sizes that agree with `fixed` and pass the guards of `ir`."""

    ir: rt.IRFunction
    translation: Translation
    fixed: Sizes

    def admits(self, sizes: Sizes) -> bool:
        agrees = all(sizes[name] == size for name, size in self.fixed.items())
        return agrees and all(guard.holds(sizes) for guard in self.ir.guards)

    @property
    def conditions(self) -> list[str]:
        fixed = [f"{name} == {size}" for name, size in self.fixed.items()]
        return [*fixed, *map(str, self.ir.guards)]


def variants_of(
    function: rt.Function,
    backend: rt.Backend,
    has_nothing_to_do: Callable[[Sizes], bool],
    refusals: list[str],
) -> list[Variant]:
    """The most general comes first. `refusals` is told about sizes that none can serve."""
    dims = dims_of(function)
    examples = {name: dim.example for name, dim in dims.items()}
    program = rt.compile(function, backend, externals=_stand_ins_for_externals(function))
    variants, refused = [_variant(program, examples)], list[Sizes]()
    refusals += [f"it takes only sizes with {guard}" for guard in function.guards]
    while len(refused) < _MOST_REFUSALS:
        unserved = (
            sizes
            for sizes in _points(dims, _deciding_names(variants))
            if not any(variant.admits(sizes) for variant in variants)
            and all(guard.holds(sizes) for guard in function.guards)
            and sizes not in refused
            and not has_nothing_to_do(sizes)
        )
        if (sizes := next(unserved, None)) is None:
            break
        if len(variants) == MOST_VARIANTS:
            raise rt.CompileError(
                f"{function.name!r} needs more than {MOST_VARIANTS} variants, of which the first "
                f"serves only {' and '.join(variants[0].conditions)}; narrow the bounds"
            )
        try:
            variants.append(_variant(program, sizes))
        except rt.SizeError as error:
            refusals += [] if refused else [str(error)]
            refused.append(sizes)
    return variants


def _variant(program: rt.Program, sizes: Sizes) -> Variant:
    ir, executor, fixed = variant_at(program, sizes)
    assert isinstance(executor, Translated)
    return Variant(ir, executor.translation, fixed)


def _stand_ins_for_externals(function: rt.Function) -> dict[str, Callable[..., None]]:
    """With these it compiles, and its calls are listed among what has no C form."""
    functions = [function, *(body.function for body in bodies_in(function.nodes))]
    nodes = [node for each in functions for node in each.nodes]
    calls = [node for node in nodes if isinstance(node, ExternalFunctionCallNode)]
    return {call.function_name: lambda *arguments: None for call in calls}


def _deciding_names(variants: list[Variant]) -> list[str]:
    """The Dims on which the choice among the variants depends."""
    guards: list[Guard] = [guard for variant in variants for guard in variant.ir.guards]
    fixed = {name for variant in variants for name in variant.fixed}
    return sorted(fixed | dims_in(guard.size for guard in guards).keys())


def _points(dims: Mapping[str, rt.Dim], names: list[str]) -> Iterator[Sizes]:
    """Every choice of sizes for the named Dims, large ones first, or a sample if there are many."""
    examples = {name: dim.example for name, dim in dims.items()}
    ranges = [_range_of(dims[name]) for name in names]
    if math.prod(map(len, ranges)) <= _MOST_POINTS:
        choices: list[tuple[int, ...]] = list(itertools.product(*ranges))
    else:
        likely, random = [_likely_to_differ(each) for each in ranges], Random(0)
        if math.prod(map(len, likely)) <= _MOST_POINTS:
            choices = list(itertools.product(*likely))
        else:
            choices = [tuple(map(random.choice, likely)) for _ in range(_MOST_POINTS)]
    for choice in sorted(choices, key=lambda sizes: sorted(sizes), reverse=True):
        yield examples | dict(zip(names, choice, strict=True))


def _range_of(dim: rt.Dim) -> range:
    highest = dim.max if dim.max is not None and is_bounded(dim) else 2 * dim.example + 1
    return range(dim.min, highest + 1)


def _likely_to_differ(sizes: range) -> list[int]:
    powers = [(1 << bits) + off for bits in range(sizes.stop.bit_length()) for off in (-1, 0, 1)]
    inside = [size for size in powers if size in sizes]
    return sorted({*sizes[:_NEAR_A_BOUND], *sizes[-_NEAR_A_BOUND:], *inside})
