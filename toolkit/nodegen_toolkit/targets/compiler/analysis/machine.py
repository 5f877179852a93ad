"""All that the compiler knows of a device, which is worked out once from its instruction set."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

from nodegen_runtime.primitives import REDUCTIONS
from nodegen_toolkit.targets.compiler.analysis.paths import domain_of, symbol_of
from nodegen_toolkit.targets.compiler.analysis.reading import Instruction
from nodegen_toolkit.targets.compiler.analysis.setters import setters_of
from nodegen_toolkit.targets.compiler.analysis.variants import TABLE_FIELD, TARGET, Variant
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, WRAP, Algebra
from nodegen_toolkit.targets.compiler.formulas.polynomials import Values
from nodegen_toolkit.targets.costs import Costs
from nodegen_toolkit.targets.encodings import HOST, Encoding
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.meanings import Assignment, Input, Meaning

_ANY_TURNS = 1 << 31


class Machine:
    """The variants and the setters of a device's instructions."""

    def __init__(self, isa: InstructionSet) -> None:
        assert isa.device is not None
        self.isa, self.device, self.algebra = isa, isa.device, Algebra(_ANY_TURNS)
        self.costs = isa.device.costs or Costs()
        self.buses = {each: isa.bus_number(each.instruction) for each in isa.encodings.values()}
        """The bus that each instruction takes, as the number of a unit on it, or None."""
        meanings = {isa.encodings[cls]: meaning for cls, meaning in isa.meanings.items()}
        self.encodings = {cls.kind: each for cls, each in isa.encodings.items()}
        last = isa.device.ends_with
        self._meanings = {
            e: meaning for e, meaning in meanings.items() if e.instruction is not last
        }
        self.setters = setters_of(self._meanings, isa.device.registers)
        self._registers = {n: each.domain for s in self.setters for n, each in s.sources.items()}
        self.unusable: dict[str, str] = {}
        """Why an instruction with `does` has no variant, by its name."""
        self.staging: set[str] = set()
        """The memories that instructions fill for themselves."""
        self.variants: list[Variant] = []
        unstaged = {}
        for encoding, meaning in self._meanings.items():
            assignments = [each for each in meaning.assignments if each.target is not None]
            own = list(self._variants_of(encoding, meaning, assignments)) if assignments else []
            if own:
                self.variants += own
                self.unusable.pop(own[0].name, None)
            if own and len(assignments) > 1 and (staged := assignments[0].target):
                self.staging.add(meaning.memory_of(staged))
                unstaged[encoding] = list(self._variants_of(encoding, meaning, assignments[1:]))
        for variant in [
            e for e in self.variants if e.table and not self.table_loads(e.table.memory)
        ]:
            self.unusable[variant.name] = "no instruction copies its table straight from the host"
            self.variants.remove(variant)
        for variant in self.variants:
            self._find_fresh_twin(variant)
            seconds = [e for e in unstaged.get(variant.encoding, ()) if _agree(e, variant)]
            twins = [e for e, second in product(self.variants, seconds) if _is_twin(e, second)]
            variant.keeping = next((each for each in twins if each.value is seconds[0].value), None)
        for variant in self.variants:
            others = [variant.keeping, variant.fresh, variant.fresh and variant.fresh.keeping]
            checks = [each for twin in (variant, *others) if twin for each in twin.checks]
            variant.checks = list(dict.fromkeys(checks))
        self.idle = [self._idle(unit) for unit in range(len(isa.units))]
        """For each unit, an instruction with the values that make it do nothing, or None."""
        self.has_tokens = any(unit.signals for unit in isa.units)
        self.token_paths = self._token_paths()
        """For a sender and a receiver, the units that pass a token on between them."""
        busy = {each.unit for each in self.variants}
        self.joins_routines = (
            not self.has_tokens or set(product(busy, busy)) <= self.token_paths.keys()
        )
        """Whether one routine can wait for another, so that they may share a segment."""
        self.host_alignment = self.alignment_in(HOST)

    def alignment_in(self, memory: str) -> int:
        """The step between the addresses in a memory at which every instruction can start."""
        own = [
            (e, n) for e in self.variants for n, a in enumerate(e.accesses) if a.memory == memory
        ]
        return math.lcm(*(variant.alignment(access) for variant, access in own))

    def table_loads(self, memory: str) -> list[Variant]:
        copies = [each for each in self.variants if each.copies and not each.table]
        return [e for e in copies if [each.memory for each in e.accesses] == [memory, HOST]]

    def _token_paths(self) -> dict[tuple[int, int], list[int]]:
        names = [unit.name for unit in self.isa.units]
        paths: dict[tuple[int, int], list[int]] = {}
        for sender in range(len(names)):
            reached = {sender: list[int]()}
            for unit in (queue := [sender]):
                if unit != sender and self.idle[unit] is None:
                    continue
                for other in map(names.index, self.isa.units[unit].signals):
                    if other not in reached:
                        reached[other] = [*reached[unit], unit]
                        queue.append(other)
            paths |= {(sender, receiver): path[1:] for receiver, path in reached.items()}
        return paths

    def check_tokens(self, variants: Sequence[Variant]) -> None:
        """Raise Unsupported unless tokens can order those of some variants that share a memory."""
        if not self.has_tokens:
            return
        tables = [each.table.memory for each in variants if each.table]
        variants = [*variants, *(load for memory in tables for load in self.table_loads(memory))]
        users = {(memory, each.unit) for each in variants for memory in _shared_memories(each)}
        pairs = sorted(
            (a, b) for (first, a), (second, b) in product(users, users) if first == second
        )
        units, last = self.isa.units, self.device.ends_with
        used, symbols = sorted({e.unit for e in variants}), {n for e in variants for n in e.domains}
        ends = [self.isa.unit_number(last)] if last else []
        senders = []
        for setter in (each for each in self.setters if last and symbols & each.sources.keys()):
            senders.append(self.isa.unit_number(setter.encoding.instruction))
            if self.missing_tokens(setter.encoding) and not self.idle[senders[-1]]:
                raise Unsupported(
                    f"no token can tell that {setter.encoding.instruction.kind} has finished"
                )
        for sender, receiver in (*pairs, *product([*used, *senders], ends)):
            if (sender, receiver) not in self.token_paths:
                raise Unsupported(
                    f"no token goes from the unit {units[sender].name} to {units[receiver].name},"
                    " also not by way of instructions that do nothing"
                )
        for unit in units:
            fields = [*unit.signals.values(), *unit.awaits.values()]
            if len(set(fields)) < len(fields):
                raise Unsupported(f"one field of the unit {unit.name} stands for several tokens")
        if last and not self.idle[ends[0]] and self.missing_tokens(self.isa.encodings[last]):
            raise Unsupported(f"{last.kind} cannot wait for the other units")

    def _variants_of(
        self, encoding: Encoding, meaning: Meaning, assignments: Sequence[Assignment]
    ) -> Iterator[Variant]:
        name, unit = encoding.instruction.kind, self.isa.unit_number(encoding.instruction)
        try:
            if missing := self.missing_tokens(encoding):
                raise Unsupported(f"it has no field {missing[0]} for its unit's tokens")
            instruction = Instruction(encoding, meaning, unit, self._registers, self.device.formats)
            readings = list(instruction.readings(assignments))
        except Unsupported as problem:
            self.unusable[name] = str(problem)
            return
        for reading in readings:
            try:
                yield self._with_setters(reading.variant(self.algebra))
            except Unsupported as problem:
                self.unusable.setdefault(name, str(problem))

    def missing_tokens(self, encoding: Encoding) -> list[str]:
        """The token fields of an instruction's unit that it cannot set."""
        units = self.isa.units[self.isa.unit_number(encoding.instruction) :][:1]
        own = {field.name for field in encoding.fields} - set(encoding.opcode)
        fields = [
            name for each in units for name in (*each.signals.values(), *each.awaits.values())
        ]
        return [name for name in fields if name not in own]

    def used_up(self, encoding: Encoding) -> list[str]:
        """The registers that an instruction changes while it does its work."""
        registers, meaning = self.device.registers, self._meanings.get(encoding)
        return [
            symbol_of(Input("register", name, cell))
            for name, index, _ in (meaning.settings if meaning else ())
            for cell in range(registers[name].length or 1)
            if index.number in (None, cell)
        ]

    def _with_setters(self, variant: Variant) -> Variant:
        """Add what the setters of a variant's registers require, and what they cost."""
        domains, checks = dict(variant.domains), list(variant.checks)
        setters = [each for each in self.setters if not domains.keys().isdisjoint(each.sources)]
        for check in (check for setter in setters for check in setter.checks):
            if not variant.domains.keys().isdisjoint(check.symbols):
                domains = {name: self._registers[name] for name in check.symbols} | domains
                checks.append(check)
        on_host = {name for e in variant.accesses if e.memory == HOST for name in e.symbols}
        if any(not on_host.isdisjoint(each.symbols) for each in checks):
            raise Unsupported("a condition depends on its address on the host, which comes later")
        used_up = set(self.used_up(variant.encoding)) & set(domains)
        return replace(
            variant,
            domains=domains,
            checks=checks,
            free_registers=frozenset(n for n, e in domains.items() if e == self._registers.get(n)),
            setup_cycles=sum(each.cycles for each in setters if used_up & each.sources.keys()),
        )

    def _find_fresh_twin(self, variant: Variant) -> None:
        """See if a variant just adds something to its target, and if another gives that alone."""
        own = next((leaf for leaf, access in variant.loads.items() if access == TARGET), None)
        whole = variant.value.arguments[0] if variant.value.kind == WRAP else variant.value
        if whole.kind not in REDUCTIONS.values() or own not in whole.arguments:
            return
        first, second = whole.arguments
        part = second if first is own else first
        variant.accumulates = part.kind == REDUCE and REDUCTIONS[part.detail] == whole.kind
        if own not in part.walk() and (variant.accumulates or variant.reduction is None):
            alone = self.algebra.converted(part, variant.accesses[TARGET].dtype)
            twins = (e for e in self.variants if e.value is alone and _is_twin(e, variant))
            variant.fresh = next(twins, None)

    def _idle(self, unit: int) -> tuple[Encoding, Values] | None:
        for encoding, meaning in self._meanings.items():
            is_own = self.isa.unit_number(encoding.instruction) == unit
            is_empty = not (meaning.assignments or meaning.settings or meaning.requires)
            if is_own and is_empty and not self.missing_tokens(encoding):
                fields = [each for each in encoding.fields if each.name not in encoding.opcode]
                if all(each.source == "field" for each in meaning.inputs):
                    return encoding, {each.name: domain_of(each).default for each in fields}
        for variant in self.variants:
            if variant.unit != unit or variant.staged or self.used_up(variant.encoding):
                continue
            values = {n: e for n, e in variant.defaults.items() if not n.startswith(TABLE_FIELD)}
            extents = [each.extent for each in variant.loops if not each.is_reduced]
            is_empty = any(each.value(variant.defaults) == 0 for each in extents)
            is_plain = values.keys() <= variant.encoding.format.fields.keys()
            if is_empty and is_plain and all(e.value(variant.defaults) for e in variant.checks):
                return variant.encoding, values
        return None


def _shared_memories(variant: Variant) -> list[str]:
    """Where a variant may meet another of its layer. None writes what one reads on the host."""
    target, *others = (each.memory for each in variant.accesses)
    table = [variant.table.memory] if variant.table else []
    return [target, *(each for each in others if each != HOST), *table]


def _is_twin(twin: Variant, variant: Variant) -> bool:
    """Whether two variants do their work in the same places, given the same values of symbols."""
    shared = (twin.domains.keys() & variant.domains.keys()) - {*twin.pinned, *variant.pinned}
    shapes = [
        (e.unit, e.loops, e.accesses, e.guards, e.table, e.distances) for e in (twin, variant)
    ]
    is_alike = shapes[0] == shapes[1] and all(twin.domains[n] == variant.domains[n] for n in shared)
    return is_alike and all(name in variant.domains for e in twin.checks for name in e.symbols)


def _agree(first: Variant, second: Variant) -> bool:
    """Whether two paths through one instruction make the same choices where both make one."""
    return all(second.pinned.get(name, value) == value for name, value in first.pinned.items())


machine_of = cache(Machine)
