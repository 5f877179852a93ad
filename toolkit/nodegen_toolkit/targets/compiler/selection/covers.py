"""A wanted nest of loops, and the commands that cover it, wherever its operands may lie."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.formulas.polynomials import Values

Sums: TypeAlias = Literal["in turn", "by commands", "at once"]
"""How the turns that go to one element of the target may be done: in any way, by commands of which
the first overwrites it, or by one command."""


class Loop(NamedTuple):
    """A wanted loop. It moves each access by its stride in bytes, and each bound by its step."""

    extent: int
    strides: tuple[int, ...]
    steps: tuple[int, ...] = ()


class Bound(NamedTuple):
    """An operand is padded where an index is below `low`, or from `high` on if it `is_cut` there.

    `guards` has the numbers of the variant's guards that would give just those pads.
    """

    low: int
    high: int
    is_cut: bool
    guards: tuple[int, ...]


class Nest(NamedTuple):
    """Loops to cover, with the bounds of their padded operands."""

    loops: tuple[Loop, ...]
    bounds: tuple[Bound, ...]
    sums: Sums


class Rest(NamedTuple):
    """The cover of the turns that did not fill a command. It starts at these `offsets`."""

    cover: Cover
    offsets: tuple[int, ...]


class Reach(NamedTuple):
    """The addresses at which an access may start: from `low` to `high`, in these steps."""

    low: int
    high: int
    step: int

    def has(self, address: int) -> bool:
        return self.low <= address <= self.high and (address - self.low) % self.step == 0


@dataclass(frozen=True, eq=False)
class Cover:
    """A command for each turn of the `unrolled` loops, with a table row for each turn of `rows`.

    `values` has the symbols that are the same in all of them. `origins` has, for each access, the
    byte at which it starts if its address is 0. `turns` counts commands and rows, with the rests'.
    """

    variant: Variant
    values: Values
    unrolled: Sequence[Loop]
    rows: Sequence[Loop]
    rests: Sequence[Rest]
    origins: Sequence[int]
    reaches: Sequence[Reach]
    cycles: float
    staging_cycles: float
    turns: int

    def pieces(self) -> Iterator[Piece]:
        """This cover without its rests, and each of those in the same way."""
        yield Piece(self, (0,) * len(self.origins), is_first=True)
        for rest, offsets in self.rests:
            for piece, own, is_first in rest.pieces():
                moved = tuple(a + b for a, b in zip(offsets, own, strict=True))
                yield Piece(piece, moved, is_first and offsets[TARGET] != 0)

    def can_start_at(self, addresses: Mapping[int, int]) -> bool:
        """Whether some accesses may start at these bytes, by the fields and by their checks."""
        if not all(self.reaches[access].has(each) for access, each in addresses.items()):
            return False
        accesses = self.variant.accesses
        for number, check in enumerate(self.variant.checks):
            own = tuple(e for e in addresses.items() if accesses[e[0]].address in check.symbols)
            if own and (number, own) not in self._verdicts:
                self._verdicts[number, own] = all(map(check.value, self._values_at(dict(own))))
            if own and not self._verdicts[number, own]:
                return False
        return True

    @cached_property
    def _verdicts(self) -> dict[object, bool]:
        return {}

    def _values_at(self, addresses: Mapping[int, int]) -> Iterator[Values]:
        """The symbols of each command in which some accesses lie elsewhere than in the others."""
        variant = self.variant
        for piece, offsets, _ in self.pieces():
            loops = [e for e in piece.unrolled if any(e.strides[each] for each in addresses)]
            values = variant.defaults | piece.values
            for turn in product(*(range(each.extent) for each in loops)):
                for access, address in addresses.items():
                    moved = sum(n * e.strides[access] for n, e in zip(turn, loops, strict=True))
                    start = address + offsets[access] + moved - piece.origins[access]
                    own = variant.accesses[access]
                    for name in filter(None, (own.address, own.fine_address)):
                        values[name], start = divmod(start, variant.unit_of(access, name))
                yield values

    @cached_property
    def commands(self) -> int:
        """About how many instructions it takes, with the setters that each needs."""
        own = math.prod(each.extent for each in self.unrolled) * (
            1 + bool(self.variant.setup_cycles)
        )
        return own + sum(each.cover.commands for each in self.rests)

    @cached_property
    def table_bytes(self) -> int:
        """The size of the table for all its commands."""
        return self.turns * self.variant.table.format.nbytes if self.variant.table else 0


class Piece(NamedTuple):
    """A cover at some `offsets`. It `is_first` unless another has begun the same sums."""

    cover: Cover
    offsets: tuple[int, ...]
    is_first: bool


def priced(
    variant: Variant,
    values: Values,
    unrolled: Sequence[Loop],
    rows: Sequence[Loop],
    rests: Sequence[Rest],
) -> Cover | None:
    """The cover, or None if the symbols for addresses cannot follow its loops."""
    known = variant.defaults | values
    moving = {e for access in variant.accesses for e in access.symbols}
    at_zero = known | dict.fromkeys(moving, 0)
    origins = [each.base.value(at_zero) for each in variant.accesses]
    reaches = []
    for number, origin in enumerate(origins):
        reach = _reach(variant, number, origin, unrolled, rows)
        for rest, offsets in rests:
            low, high, _ = (own := rest.reaches[number])
            if reach is None or (low - offsets[number] - reach.low) % own.step:
                return None
            reach = Reach(
                max(reach.low, low - offsets[number]),
                min(reach.high, high - offsets[number]),
                reach.step,
            )
        if reach is None or reach.low > reach.high:
            return None
        reaches.append(reach)
    commands, staged = math.prod(each.extent for each in unrolled), variant.staged
    each, staging = math.ceil(variant.cycles.value(known)), 0.0
    if variant.keeping is not None and staged is not None:
        kept = math.ceil(variant.keeping.cycles.value(variant.keeping.defaults | known))
        changes = math.prod(loop.extent for loop in unrolled if loop.strides[staged])
        each, staging = kept, (each - kept) * changes
    cycles = (each + variant.setup_cycles) * commands + staging
    for rest, offsets in rests:
        cycles += rest.cycles - (rest.staging_cycles if staged and not offsets[staged] else 0)
    turns = commands * math.prod(e.extent for e in rows) + sum(e.cover.turns for e in rests)
    placing = [name for each in variant.accesses for name in sorted(each.base.symbols)]
    fixed = {name: known[name] for name in (*values, *placing) if name not in moving}
    return Cover(variant, fixed, unrolled, rows, rests, origins, reaches, cycles, staging, turns)


def _reach(
    variant: Variant, number: int, origin: int, unrolled: Sequence[Loop], rows: Sequence[Loop]
) -> Reach | None:
    access = variant.accesses[number]
    if access.address is None:
        is_still = not any(each.strides[number] for each in unrolled)
        return Reach(origin, origin, 1) if is_still else None
    own = [*unrolled, *rows]
    if access.row_address not in (None, access.address) and (name := access.row_address):
        own, unit, domain = list(unrolled), variant.unit_of(number, name), variant.domains[name]
        last = sum((each.extent - 1) * each.strides[number] for each in rows)
        is_aligned = all(each.strides[number] % (unit * domain.step) == 0 for each in rows)
        if not (is_aligned and domain.has(0) and domain.has(last // unit)):
            return None
    unit, (low, high, step) = (
        variant.unit_of(number, access.address),
        variant.domains[access.address],
    )
    least = variant.alignment(number)
    if any(each.strides[number] % least for each in own):
        return None
    last = sum((each.extent - 1) * each.strides[number] for each in own)
    return Reach(origin + unit * low, origin + unit * (high + step) - least - last, least)
