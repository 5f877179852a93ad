"""A variant is one thing that an instruction can do: one assignment in a nest of loops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nodegen_runtime.forking import cached_property
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import DType
from nodegen_toolkit.targets.bit_fields import Format
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE
from nodegen_toolkit.targets.compiler.formulas.polynomials import Domain, Polynomial, Values
from nodegen_toolkit.targets.compiler.formulas.scalars import Formula
from nodegen_toolkit.targets.encodings import Encoding

TARGET = 0
"""The number of the access that a variant writes."""
TABLE_FIELD = "."
"""Starts the symbol of a field of a table's row."""


class HardLoop(NamedTuple):
    """A loop of the hardware. It turns `extent / per` times, and at most `limit` times.

    `block` is how many turns the layout of a memory fixes for it, or else 1.
    """

    extent: Polynomial
    per: Polynomial
    limit: int
    block: int
    is_reduced: bool


class Access(NamedTuple):
    """Elements at the byte `base`, plus each loop's counter times its one of `strides`.

    The symbol `address` moves them all, and the symbol `row_address` those of one row of a table.
    A `fine_address` counts within one step of the address, as the index of a lane does.
    """

    memory: str
    dtype: DType
    base: Polynomial
    strides: tuple[Polynomial, ...]
    address: str | None = None
    row_address: str | None = None
    fine_address: str | None = None

    @property
    def symbols(self) -> list[str]:
        """The symbols that say where it lies."""
        return [each for each in (self.address, self.row_address, self.fine_address) if each]


class Guard(NamedTuple):
    """Holds where the counters times their `steps` add up to at least `low` and less than `high`.

    There a part of the value is `inside`, and elsewhere it is `outside`. Without those two, the
    guard must always hold.
    """

    steps: tuple[Polynomial, ...]
    low: Polynomial | None
    high: Polynomial | None
    inside: Term | None = None
    outside: Term | None = None


class Table(NamedTuple):
    """A variant runs once for each of `rows` entries of a memory, from the byte `start` on."""

    memory: str
    format: Format
    start: Polynomial
    rows: Polynomial


class Distance(NamedTuple):
    """No address may come again within `least` turns of the loops `along`.

    The address has `steps` for those loops. If `row_symbol` is set, the rows of the table are the
    innermost of them, and add that symbol.
    """

    along: tuple[int, ...]
    steps: tuple[Polynomial, ...]
    row_symbol: str | None
    least: int


@dataclass(eq=False)
class Variant:
    """One path through an instruction. Its symbols are fields, registers and fields of a table.

    `value` is in normal form. Its leaves are `loads`, which has the number of the access of each,
    and `parameters`, which has the symbol of each. A variant that `copies` moves bytes of any type.
    """

    encoding: Encoding
    unit: int
    domains: Mapping[str, Domain]
    loops: tuple[HardLoop, ...]
    accesses: tuple[Access, ...]
    value: Term
    loads: Mapping[Term, int]
    parameters: Mapping[Term, str]
    guards: tuple[Guard, ...]
    checks: list[Formula]
    cycles: Formula
    table: Table | None
    distances: tuple[Distance, ...]
    copies: bool
    free_registers: frozenset[str] = frozenset()
    """The registers that must be set, but may hold anything unless the work depends on them."""
    setup_cycles: float = 0
    """What it takes to set the registers again that it uses up."""
    staged: int | None = None
    """The access whose elements it first copies into a memory of its own."""
    keeping: Variant | None = None
    """Its twin that works on the elements that were staged last."""
    accumulates: bool = False
    """Whether it only combines a reduction with what its target holds."""
    fresh: Variant | None = None
    """Its twin that overwrites the target, where this one adds to it."""

    @property
    def name(self) -> str:
        return self.encoding.instruction.kind

    @cached_property
    def reduction(self) -> Term | None:
        return next((each for each in self.value.walk() if each.kind == REDUCE), None)

    @cached_property
    def factors(self) -> frozenset[int]:
        """The accesses that its reduction reads, or all that it reads if it has none."""
        inside = set((self.reduction or self.value).walk())
        return frozenset(access for leaf, access in self.loads.items() if leaf in inside)

    @cached_property
    def known_parts(self) -> frozenset[Term]:
        """The parts of its value that read no memory."""
        return frozenset(e for e in self.value.walk() if self.loads.keys().isdisjoint(e.walk()))

    @cached_property
    def pinned(self) -> Values:
        """The symbols that have just one value on this path."""
        return {name: each.low for name, each in self.domains.items() if each.low == each.high}

    @cached_property
    def defaults(self) -> Values:
        return {name: domain.default for name, domain in self.domains.items()}

    def unit_of(self, access: int, symbol: str) -> int:
        """The bytes by which an access moves when a symbol of its address grows by 1."""
        return self._units[access, symbol]

    @cached_property
    def _units(self) -> dict[tuple[int, str], int]:
        own = enumerate(self.accesses)
        return {(n, name): e.base.factor_of(name).value({}) for n, e in own for name in e.symbols}

    def alignment(self, access: int) -> int:
        """The least number of bytes by which an access can be moved."""
        symbol = self.accesses[access].fine_address or self.accesses[access].address
        return self.unit_of(access, symbol) * self.domains[symbol].step if symbol else 1

    def granule(self, access: int) -> int:
        """The length in bytes of the runs that the blocks of the loops make an access touch."""
        return self._granules[access]

    @cached_property
    def _granules(self) -> list[int]:
        return list(map(self._granule_of, self.accesses))

    def _granule_of(self, own: Access) -> int:
        run = 1 if self.copies else own.dtype.itemsize
        pairs = zip(own.strides, self.loops, strict=True)
        for stride, block in sorted((each.number or 0, loop.block) for each, loop in pairs):
            run *= block if stride == run else 1
        return run
