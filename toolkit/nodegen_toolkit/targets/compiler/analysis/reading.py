"""Reads the variants of an instruction from its meaning."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from nodegen_runtime.formulas.terms import INDEX, Term, linear
from nodegen_toolkit.targets.bit_fields import Format
from nodegen_toolkit.targets.compiler.analysis.paths import Path, Paths, domain_of, symbols_of
from nodegen_toolkit.targets.compiler.analysis.variants import (
    TABLE_FIELD,
    TARGET,
    Access,
    Distance,
    Guard,
    HardLoop,
    Table,
    Variant,
)
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.algebra import Algebra
from nodegen_toolkit.targets.compiler.formulas.indices import (
    as_guarded,
    inequalities,
    polynomial_of,
    split_counters,
    without_reductions,
)
from nodegen_toolkit.targets.compiler.formulas.polynomials import ONE, ZERO, Domain, Polynomial
from nodegen_toolkit.targets.compiler.formulas.scalars import formula_of
from nodegen_toolkit.targets.encodings import HOST, Encoding
from nodegen_toolkit.targets.meanings import (
    Assignment,
    Meaning,
    loads_in,
    replaced,
    without_checks,
)


class Instruction:
    """An instruction that has assignments, with a symbol for each field, register and table field.

    `registers` has the domain of each register that can be set.
    """

    def __init__(
        self,
        encoding: Encoding,
        meaning: Meaning,
        unit: int,
        registers: Mapping[str, Domain],
        formats: Mapping[str, Format],
    ) -> None:
        self.encoding, self.meaning, self.unit = encoding, meaning, unit
        self.symbols, fields = symbols_of(meaning), encoding.format.fields
        for name in self.symbols.values():
            if name not in fields and name not in registers:
                raise Unsupported(f"no instruction only sets {name} from a field")
        self.domains = {
            name: registers.get(name) or domain_of(fields[name]) for name in self.symbols.values()
        }
        self.formula = cache(partial(formula_of, symbols=self.symbols))
        self.row: Term | None = None
        """The load of the first byte of the table's row, if it reads a table."""
        self._table_fields: dict[Term, Term] = {}
        for term, (self.row, format, name) in meaning.table_fields.items():
            if any(each.row is not self.row for each in meaning.table_fields.values()):
                raise Unsupported("it reads several rows of tables at once")
            self.row_format, symbol = formats[format], TABLE_FIELD + name
            own = self._table_fields[term] = meaning.terms.term("input", INDEX, detail=symbol)
            self.symbols[own], self.domains[symbol] = symbol, domain_of(
                formats[format].fields[name]
            )

    def readings(self, assignments: Sequence[Assignment]) -> Iterator[Reading]:
        """The paths through some of the assignments, of which the last gives the result."""
        terms, rules = self.meaning.terms, self.meaning.distances
        parts = [(*e.loops, *e.entry, e.target or e.value, e.value) for e in assignments]
        parts += [(*rule.along, rule.value) for rule in rules]
        parts += [() if self.row is None else self.row.arguments]
        roots = [replaced(terms, term, self._table_fields) for each in parts for term in each]
        start = Path(roots, self.domains, [condition for condition, _ in self.meaning.requires])
        for path in Paths(terms, self.symbols).through(start):
            remaining = iter(path.roots)
            own = [[next(remaining) for _ in each] for each in parts]
            yield Reading(self, path, own[: len(assignments)], own[len(assignments) : -1], own[-1])


@dataclass
class Reading:
    """One path through an instruction, on its way to a variant.

    Each of `assignments` has counters, a target and a value. Each of `rules` has the counters and
    the value of a distance. `row` has the address of the table's row, if there is one.
    """

    instruction: Instruction
    path: Path
    assignments: list[list[Term]]
    rules: list[list[Term]]
    row: list[Term]

    def variant(self, algebra: Algebra) -> Variant:
        """Raises Unsupported if the path is no plain nest of loops."""
        self._terms, self._symbols = self.instruction.meaning.terms, dict(self.instruction.symbols)
        *counters, target, value = self.assignments[-1]
        self._bounds, staged = list(self.path.bounds), None
        if len(self.assignments) > 1:
            value, staged = self._inlined(value)
        value, reduced = without_reductions(self._terms, value)
        splits, changes = split_counters(self._terms, [target, value])
        target, value, *self._bounds = (
            replaced(self._terms, each, changes) for each in (target, value, *self._bounds)
        )
        rows = self.row[0].counters if self.row else frozenset()
        extents: dict[Term, tuple[Term, Term | None, bool]] = {}
        for counter in (each for each in (*counters, *reduced) if each not in rows):
            outer, inner = splits.get(counter) or (counter, None)
            per = inner and inner.arguments[0]
            extents[outer] = counter.arguments[0], per, counter in reduced
            extents |= {inner: (per, None, counter in reduced)} if inner and per else {}
        self._counters = [f"#{number}" for number in range(len(extents))]
        self._symbols |= zip(extents, self._counters, strict=True)

        value, guarded = self._without_guards(value)
        accesses = {self._access(target): TARGET}
        loads = {
            each: accesses.setdefault(self._access(each), len(accesses))
            for each in value.ordered()
            if each.kind == "load"
        }
        leaves, parameters = self._leaves(algebra, loads, [value, *(e[2] for e in guarded)])
        stored = algebra.converted(algebra.normal(value, leaves), target.dtype)
        if not {leaves[each] for each in loads} <= set(stored.walk()):
            raise Unsupported("it reads what its result does not depend on")
        guards = self._guards(self._bounds, None, None)
        for conditions, *sides in guarded:
            guards += self._guards(conditions, *(algebra.normal(each, leaves) for each in sides))
        loops = [self._loop(n, *each, guards) for n, each in enumerate(extents.values())]
        found, table = list(accesses), self._table(rows)
        copies = len(found) == 2 and found[1].dtype == target.dtype and stored.kind == "input"
        # Arithmetic that keeps a float's value may yet change its bits.
        keeps_bits = value.kind == "load" or target.dtype.kind in "biu"
        copies = copies and keeps_bits and TARGET not in loads.values()
        if copies and (size := target.dtype.itemsize) > 1:
            loops.append(HardLoop(Polynomial.of(size), ONE, size, size, is_reduced=False))
            found = [each._replace(strides=(*each.strides, ONE)) for each in found]
            guards = [each._replace(steps=(*each.steps, ZERO)) for each in guards]
        taken = [each.extent * each.per for each in loops] + list(table[2:] if table else ())
        taken += [e for guard in guards for e in (*guard.steps, guard.low, guard.high) if e]
        busy = {symbol for each in taken for symbol in each.symbols} | set(parameters.values())
        cycles = without_checks(self._terms, self.instruction.meaning.cycles)
        return Variant(
            self.instruction.encoding,
            self.instruction.unit,
            self.path.domains,
            tuple(loops),
            tuple(self._with_addresses(each, found, busy) for each in found),
            stored,
            {leaves[load]: number for load, number in loads.items()},
            parameters,
            tuple(guards),
            [self.instruction.formula(each) for each in self.path.checks],
            self.instruction.formula(cycles),
            table,
            tuple(self._distance(number, rows) for number in range(len(self.rules))),
            copies,
            staged=None if staged is None else loads.get(replaced(self._terms, staged, changes)),
        )

    def _polynomial(self, term: Term) -> Polynomial:
        return polynomial_of(term, self._symbols)

    def _inlined(self, value: Term) -> tuple[Term, Term]:
        """Put what the first assignment copies where the second reads it, and return its load."""
        *counters, target, copied = self.assignments[0]
        memory_of = self.instruction.meaning.memory_of
        reads = [each for each in loads_in([value]) if memory_of(each) == memory_of(target)]
        if len(self.assignments) > 2 or len(reads) != 1 or len(loads_in([copied])) != 1:
            raise Unsupported("it has several assignments, and the first stages no operand")
        others = [self.assignments[-1][-2], copied, *loads_in([value])]
        if [memory_of(e) for each in others for e in loads_in([each])].count(memory_of(target)) > 1:
            raise Unsupported("it stages an operand in a memory that it uses for more than that")
        written, read = linear(target.arguments[0]), linear(reads[0].arguments[0])
        readers = {factor: counter for counter, factor in read.factors.items()}
        changes = {each: readers.get(written.factors.get(each, 0), each) for each in counters}
        is_same = linear(replaced(self._terms, target.arguments[0], changes)) == read
        if not is_same or target.dtype != reads[0].dtype or set(changes) & set(changes.values()):
            raise Unsupported("it reads a staged operand in other loops than it writes it")
        self._bounds = [replaced(self._terms, each, changes) for each in self._bounds]
        self._bounds += [
            self._terms.apply("lt", new, old.arguments[0]) for old, new in changes.items()
        ]
        copied = replaced(self._terms, copied, changes)
        return replaced(self._terms, value, {reads[0]: copied}), next(iter(loads_in([copied])))

    def _without_guards(self, value: Term) -> tuple[Term, list[tuple[list[Term], Term, Term]]]:
        found: list[tuple[list[Term], Term, Term]] = []

        def make(term: Term, arguments: list[Term]) -> Term:
            made = self._terms.remade(term, arguments)
            if made.kind in ("choose", "where") and made.arguments[1] is made.arguments[2]:
                return made.arguments[1]
            guarded = as_guarded(self._terms, made)
            found.extend([guarded] if guarded else [])
            return guarded.inside if guarded else made

        return value.rebuilt(make), found

    def _access(self, load: Term) -> Access:
        address = self._polynomial(load.arguments[0])
        strides = tuple(address.factor_of(each) for each in self._counters)
        if any(not each.symbols.isdisjoint(self._counters) for each in strides):
            raise Unsupported("an address has a product of counters")
        memory = self.instruction.meaning.memory_of(load)
        return Access(memory, load.dtype, address.without(self._counters), strides)

    def _leaves(
        self, algebra: Algebra, loads: Mapping[Term, int], roots: Sequence[Term]
    ) -> tuple[dict[Term, Term], dict[Term, str]]:
        """The leaf for each load and symbol of some values, and the symbol of each such leaf."""
        leaves = {each: algebra.leaf((n, each.dtype), each.dtype) for each, n in loads.items()}
        parameters = {}
        for root in roots:
            for term in root.ordered(lambda each: () if each in loads else each.arguments):
                if term.kind == "counter":
                    raise Unsupported("its result depends on a counter")
                if term.kind == "input":
                    name = self._symbols[term]
                    domain, dtype = self.path.domains[name], term.dtype
                    leaves[term] = algebra.leaf((name, *domain), dtype, domain[:2])
                    parameters[leaves[term]] = name
        return leaves, parameters

    def _guards(
        self, conditions: Sequence[Term], inside: Term | None, outside: Term | None
    ) -> list[Guard]:
        """The guards for some comparisons. A lower and an upper bound on one sum make one."""
        found: list[Guard] = []
        for bound in (each for e in conditions for each in inequalities(e, self._symbols)):
            steps, rest = tuple(map(bound.factor_of, self._counters)), bound.without(self._counters)
            is_upper = any(factor < 0 for each in steps for _, factor in each.products)
            if is_upper:
                steps = tuple(ZERO - each for each in steps)
            if any(
                factor < 0 or set(own) & set(self._counters)
                for e in steps
                for own, factor in e.products
            ):
                raise Unsupported("a condition compares counters with each other")
            low, high = (None, rest + ONE) if is_upper else (ZERO - rest, None)
            for place, other in enumerate(found):
                if other.steps == steps and (other.high if is_upper else other.low) is None:
                    found[place] = (
                        other._replace(high=high) if is_upper else other._replace(low=low)
                    )
                    break
            else:
                found.append(Guard(steps, low, high, inside, outside))
        return found

    def _loop(
        self, number: int, length: Term, per: Term | None, is_reduced: bool, guards: Sequence[Guard]
    ) -> HardLoop:
        extent, divisor = self._polynomial(length), self._polynomial(per) if per else ONE
        if not extent.symbols.isdisjoint(self._counters):
            raise Unsupported("the length of a loop depends on a counter")
        domains = self.path.domains
        least = {name: domains[name].default for name in extent.symbols}
        ends = [least | {name: domains[name].high for name in own} for own, _ in extent.products]
        limit = max(map(extent.value, ends), default=0) // (divisor.number or 1)
        # An index into an entry must stay in it, which makes that many elements a block.
        steps = tuple(ONE if each == self._counters[number] else ZERO for each in self._counters)
        sizes = [e.high.number for e in guards if e.steps == steps and e.high and not e.inside]
        sizes += [limit] if extent.number is not None else []
        block = min(filter(None, sizes), default=0)
        return HardLoop(extent, divisor, min(limit, block or limit), block or 1, is_reduced)

    def _with_addresses(self, access: Access, others: Sequence[Access], busy: set[str]) -> Access:
        """Choose the symbols that place an access, of those that nothing else depends on."""
        used = [each.base for each in others if each is not access]
        used += [stride for each in others for stride in each.strides]
        domains = self.path.domains
        reaches = {
            name: unit * (domains[name].high - domains[name].low)
            for name in sorted(access.base.symbols - busy.union(*(each.symbols for each in used)))
            if (unit := access.base.factor_of(name).number or 0) > 0
        }
        in_rows = [name for name in reaches if name.startswith(TABLE_FIELD)]
        own = [name for name in reaches if name not in in_rows]
        if access.memory == HOST and not own:
            raise Unsupported("no field or register holds just its address on the host")
        address = max(own or in_rows, key=reaches.__getitem__, default=None)
        steps = {name: access.base.factor_of(name).value({}) * domains[name].step for name in own}
        coarse = steps[address] if address and not in_rows and domains[address].step == 1 else 0
        # A fine address starts at 0, and reaches all its steps within one of the coarse address.
        dividing = [e for e, step in steps.items() if not (domains[e].low or coarse % step)]
        fines = [each for each in dividing if 0 < coarse - steps[each] <= reaches[each]]
        row, fine = (next(iter(each), None) for each in (in_rows, fines))
        return access._replace(address=address, row_address=row, fine_address=fine)

    def _table(self, rows: frozenset[Term]) -> Table | None:
        if self.instruction.row is None:
            return None
        memory, format = (
            self.instruction.meaning.memory_of(self.instruction.row),
            self.instruction.row_format,
        )
        address = polynomial_of(self.row[0], self._symbols | dict.fromkeys(rows, "#row"))
        is_in_order = len(rows) == 1 and address.factor_of("#row").number == format.nbytes
        if memory == HOST or (rows and not is_in_order):
            raise Unsupported("it does not read the rows of a table on the device one by one")
        count = self._polynomial(next(iter(rows)).arguments[0]) if rows else ONE
        return Table(memory, format, address.without(["#row"]), count)

    def _distance(self, number: int, rows: frozenset[Term]) -> Distance:
        *along, term = self.rules[number]
        value, own = self._polynomial(term), [each for each in along if each not in rows]
        if any(each not in self._symbols for each in own):
            raise Unsupported("its `distance` goes along a counter that is divided")
        in_rows = sorted(name for name in value.symbols if name.startswith(TABLE_FIELD))
        names = [self._symbols[each] for each in own]
        return Distance(
            tuple(map(self._counters.index, names)),
            tuple(map(value.factor_of, names)),
            in_rows[0] if in_rows and len(own) < len(along) else None,
            self.instruction.meaning.distances[number].least,
        )
