"""Compiles, ahead of time, the variants that a program would compile as it met new sizes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from random import Random
from typing import NamedTuple, TypeAlias

import nodegen_runtime as rt
from nodegen_runtime.tooling import Guard, variant_compiler
from nodegen_toolkit.c_backend.bundles.backends import Translated
from nodegen_toolkit.c_backend.bundles.bounds import greatest
from nodegen_toolkit.c_backend.translation import Translation

Sizes: TypeAlias = Mapping[str, int]

MOST_VARIANTS = 16
_MOST_REFUSALS = 32
"""After this many, no more sizes of one kind are tried. Each costs an attempt to compile."""
_MOST_POINTS = 5000
_NEAR_A_BOUND = 17
"""Of a wide range, so many sizes at each end are tried, and those around each power of two."""


class Variant(NamedTuple):
    """One compilation. It serves the sizes that agree with `fixed` and pass the guards of `ir`."""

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
    dims: Mapping[str, rt.Dim],
    backend: rt.Backend,
    has_nothing_to_do: Callable[[Sizes], bool],
) -> tuple[list[Variant], list[str]]:
    """The variants, the most general first, and a sentence for each kind of sizes left unserved."""
    search = _Search(function, dims, backend, has_nothing_to_do)
    candidates = _first_points(dims)
    while search.add_variant(candidates):
        if len(search.variants) > MOST_VARIANTS:
            raise rt.CompileError(
                f"{function.name!r} needs more than {MOST_VARIANTS} variants, of which the first "
                f"serves only {' and '.join(search.variants[0].conditions)}; narrow the bounds"
            )
        candidates = _points(dims, _deciding_names(search.variants))
    if not search.variants:
        raise rt.CompileError(
            f"{function.name!r} takes no sizes within the bounds: {'; '.join(search.refusals())}"
        )
    return search.variants, search.refusals()


class _Search:
    """Compiles a variant for sizes that none serves yet, and remembers which are refused.

    Sizes are of one kind if they have the same zeros and ones, and pass the same guards of the
    first variant. Each kind has its own share of attempts, so that none crowds out another.
    """

    def __init__(
        self,
        function: rt.Function,
        dims: Mapping[str, rt.Dim],
        backend: rt.Backend,
        has_nothing_to_do: Callable[[Sizes], bool],
    ) -> None:
        self._function, self._has_nothing_to_do = function, has_nothing_to_do
        self._compile = variant_compiler(function, backend, dims)
        self.variants: list[Variant] = []
        self._broken: dict[Guard, None] = {}
        self._refused: defaultdict[tuple[int, ...], dict[str, str]] = defaultdict(dict)
        """For each kind, the sizes that were refused and the reasons."""

    def add_variant(self, candidates: Iterable[Sizes]) -> bool:
        """Add one for the first of these sizes that need one and can have one, if any do."""
        for sizes in filter(self._is_unserved, candidates):
            refused = self._refused[self._kind(sizes)]
            if len(refused) == _MOST_REFUSALS or repr(sizes) in refused:
                continue
            try:
                ir, executor, fixed = self._compile(sizes)
            except rt.SizeError as error:
                refused[repr(sizes)] = str(error)
            else:
                assert isinstance(executor, Translated)
                self.variants.append(Variant(ir, executor.translation, fixed))
                return True
        return False

    def refusals(self) -> list[str]:
        firsts = [next(iter(each.values())) for each in self._refused.values() if each]
        return [*(f"it takes only sizes with {guard}" for guard in self._broken), *firsts]

    def _kind(self, sizes: Sizes) -> tuple[int, ...]:
        guards = self.variants[0].ir.guards if self.variants else ()
        smallness = [min(size, 2) for size in sizes.values()]
        return (*smallness, *(guard.holds(sizes) for guard in guards))

    def _is_unserved(self, sizes: Sizes) -> bool:
        if any(each.admits(sizes) for each in self.variants):
            return False
        if self.variants and self._has_nothing_to_do(sizes):
            return False
        failing = [guard for guard in self._function.guards if not guard.holds(sizes)]
        self._broken.update(dict.fromkeys(failing))
        return not failing


def _first_points(dims: Mapping[str, rt.Dim]) -> Iterator[Sizes]:
    """The examples, and then smaller ones. A bound may have cut one to what the ops refuse."""
    # A size below 2 would be compiled in.
    yield {name: min(max(dim.example, 2), greatest(dim)) for name, dim in dims.items()}
    yield {name: dim.example for name, dim in dims.items()}
    highest = min((dim.example for dim in dims.values() if dim.example == dim.max), default=0)
    for size in range(highest, max(highest - _MOST_POINTS, 0), -1):
        yield {name: max(min(dim.example, size), dim.min) for name, dim in dims.items()}


def _deciding_names(variants: list[Variant]) -> list[str]:
    """The Dims on which the choice among the variants depends."""
    guarded = {name for each in variants for guard in each.ir.guards for name in guard.size.dims}
    return sorted(guarded.union(*(each.fixed for each in variants)))


def _points(dims: Mapping[str, rt.Dim], names: list[str]) -> Iterator[Sizes]:
    """Every choice of sizes for the named Dims, large ones first, or a sample if there are many."""
    examples = {name: dim.example for name, dim in dims.items()}
    ranges = [range(dims[name].min, greatest(dims[name]) + 1) for name in names]
    if math.prod(map(len, ranges)) <= _MOST_POINTS:
        choices: list[tuple[int, ...]] = list(itertools.product(*ranges))
    else:
        likely, random = [_likely_to_differ(each) for each in ranges], Random(0)
        if math.prod(map(len, likely)) <= _MOST_POINTS:
            choices = list(itertools.product(*likely))
        else:
            choices = [tuple(map(random.choice, likely)) for _ in range(_MOST_POINTS)]
    for choice in sorted(choices, key=sorted, reverse=True):
        yield examples | dict(zip(names, choice, strict=True))


def _likely_to_differ(sizes: range) -> list[int]:
    powers = [(1 << bits) + off for bits in range(sizes.stop.bit_length()) for off in (-1, 0, 1)]
    inside = [size for size in powers if size in sizes]
    return sorted({*sizes[:_NEAR_A_BOUND], *sizes[-_NEAR_A_BOUND:], *inside})
