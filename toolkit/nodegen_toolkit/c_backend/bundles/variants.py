"""Compiles, ahead of time, the variants that a program would compile as it met new sizes.

Each compilation, and each refusal, holds for the sizes that pass its guards. Those are taken away
from the sizes within the bounds, until none are left.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import nodegen_runtime as rt
from nodegen_runtime.graph.copying import dims_of, pruned
from nodegen_runtime.passes.compilation import Options
from nodegen_runtime.passes.variants import build_variant, refusing
from nodegen_runtime.sizes.guards import Guard, Recording
from nodegen_toolkit.c_backend.bundles.backends import Translated
from nodegen_toolkit.c_backend.bundles.bounds import NoSizesError
from nodegen_toolkit.c_backend.bundles.regions import Region, Sizes
from nodegen_toolkit.c_backend.bundles.text import has_formula
from nodegen_toolkit.c_backend.translation import Translation

Written = TypeVar("Written")

MOST_VARIANTS = 16
_MOST_REFUSALS = 1000
"""Each costs an attempt to compile."""


class Variant(NamedTuple):
    """One compilation. It serves the sizes that agree with `fixed` and pass the guards of `ir`."""

    ir: rt.IRFunction
    translation: Translation
    fixed: Sizes

    def guards(self, dims: Mapping[str, rt.Dim]) -> list[Guard]:
        fixed = [Guard(dims[name] - size, "==") for name, size in sorted(self.fixed.items())]
        return [*fixed, *self.ir.guards]


def variants_of(
    function: rt.Function,
    dims: Mapping[str, rt.Dim],
    backend: rt.Backend,
    idle: Sequence[Guard] | None,
    write: Callable[[Variant], Written],
) -> tuple[list[tuple[Variant, Written]], list[str]]:
    """The variants, the most general first, and a sentence for each cause of refusing sizes.

    Each variant comes with what `write` makes of it, which may refuse it by raising NoSizesError.
    Sizes that pass the guards `idle` leave the function nothing to do, and need no variant.
    """
    if not backend.takes_varying_sizes:
        _check_choices(backend.name, dims)
    source, options = pruned(function), Options(backend)
    all_dims = {**dims_of(source), **dims}
    variants: list[tuple[Variant, Written]] = []
    refusals: list[str] = []

    def attempt(sizes: Sizes) -> Sequence[Guard]:
        """Add a variant or a refusal for some sizes, and return the guards that it holds for."""
        try:
            with Recording() as recording, refusing(sizes):
                ir, executor, fixed = build_variant(source, options, all_dims, sizes)
        except rt.SizeError as error:
            refusals.append(str(error))
            # The functions that it calls have guards on Dims of their own.
            own = [each for each in recording.dropped if each.size.dims.keys() <= sizes.keys()]
            return [each for each in own if has_formula(each.size) and each.holds(sizes)]
        assert isinstance(executor, Translated)
        variant = Variant(ir, executor.translation, fixed)
        try:
            variants.append((variant, write(variant)))
        except NoSizesError as error:
            conditions = " and ".join(map(str, variant.guards(dims)))
            refusals.append(f"with {conditions}, {error}" if conditions else str(error))
        return variant.guards(dims)

    settled: list[Sequence[Guard]] = []
    doubts: list[str] = []
    regions = [Region.of(dims)]
    while regions:
        # Sizes of 0 and 1 wait, since a variant for larger ones may serve them too.
        regions.sort(key=lambda each: -sum(size < 2 for size in each.member.values()))
        region = regions.pop()
        known = [*settled, idle] if variants and idle is not None else settled
        fitting = (each for each in known if all(guard.holds(region.member) for guard in each))
        if (guards := next(fitting, None)) is None:
            settled.append(guards := attempt(region.member))
        _check_limits(function.name, [each.guards(dims) for each, _ in variants], refusals)
        regions += region.without(guards, doubts)
    causes = list({re.sub(r"\d+", "", each): each for each in reversed(refusals)}.values())[::-1]
    causes += [f"no sizes with {each} were found, and any would be refused" for each in doubts]
    if not variants:
        raise NoSizesError(
            f"{function.name!r} takes no sizes within the bounds: {'; '.join(causes)}"
        )
    return variants, causes


def _check_choices(backend: str, dims: Mapping[str, rt.Dim]) -> None:
    """Refuse at once what would fail only after so many compilations."""
    varying = {name: dim.bounds for name, dim in dims.items() if dim.min != dim.max}
    if math.prod(high - low + 1 for low, high in varying.values()) > MOST_VARIANTS:
        raise rt.CompileError(
            f"the backend {backend!r} needs code of its own for each choice of "
            f"{', '.join(varying)}, and a bundle holds at most {MOST_VARIANTS}; fix those sizes, "
            "or narrow their bounds"
        )


def _check_limits(name: str, variants: list[list[Guard]], refusals: list[str]) -> None:
    if len(variants) > MOST_VARIANTS:
        raise rt.CompileError(
            f"{name!r} needs more than {MOST_VARIANTS} variants, of which the first serves only "
            f"{' and '.join(map(str, variants[0]))}; narrow the bounds"
        )
    if len(refusals) > _MOST_REFUSALS:
        raise rt.CompileError(
            f"{name!r} refuses more than {_MOST_REFUSALS:,} choices of sizes one by one, so narrow "
            f"the bounds; for example, {refusals[0]}"
        )
