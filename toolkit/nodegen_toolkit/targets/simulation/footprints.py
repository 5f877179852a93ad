"""Works out, once for an instruction set, which units touch each memory and in what pieces."""

import math
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from nodegen_runtime.formulas.terms import Term, linear
from nodegen_runtime.primitives import CONDITIONALS
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.meanings import Assignment, Meaning, without_checks


class Use(NamedTuple):
    """A way in which a memory is touched: the number of a unit, and whether it writes."""

    unit: int
    writes: bool


class Footprint(NamedTuple):
    """All the `uses` of a memory. Each touches only whole cells of `grain` bytes.

    The grain is 0 if only operands lie in the memory, whose ends then cut it into cells.
    """

    uses: tuple[Use, ...]
    grain: int

    def conflicts(self, use: Use, has_latency: bool) -> list[Use]:
        """The earlier uses that one must wait for.

        A unit's own instructions are in order anyway, but with a latency a result comes late.
        """
        others = [e for e in self.uses if e.unit != use.unit and (e.writes or use.writes)]
        own = Use(use.unit, True)
        return others + ([own] if has_latency and not use.writes and own in self.uses else [])


@cache
def footprints(isa: InstructionSet) -> dict[str, Footprint]:
    """The footprint of each memory by its name, with the host's first."""
    uses: defaultdict[str, set[Use]] = defaultdict(set)
    grains = dict.fromkeys([HOST, *isa.memories], 0)
    for cls, meaning in isa.meanings.items():
        for assignment, load, writes in meaning.accesses():
            memory = meaning.memory_of(load)
            uses[memory].add(Use(isa.unit_number(cls), writes))
            grains[memory] = math.gcd(grains[memory], _grain(meaning, assignment, load))
    for cls in {*isa.encodings, *isa.timings} - isa.meanings.keys():
        unit = isa.unit_number(cls)
        # One without a unit passes on what it has waited for, in the name of those units.
        units = [unit] if unit < len(isa.units) else range(unit + 1)
        for operand in cls.operand_fields:
            for memory in (each or HOST for each in operand.memories):
                kinds = [False] * operand.reads + [True] * operand.writes
                uses[memory].update(Use(each, writes) for each in units for writes in kinds)
                grains[memory] = min(grains[memory], 1)
    return {name: Footprint(tuple(sorted(uses[name])), grain) for name, grain in grains.items()}


def _grain(meaning: Meaning, assignment: Assignment, load: Term) -> int:
    """The largest size of which an access touches only whole, aligned pieces."""
    terms = meaning.terms
    address = linear(without_checks(terms, load.arguments[0]))
    roots = [assignment.value, *filter(None, [assignment.target])]
    parts = [part for root in roots for part in without_checks(terms, root).walk()]
    conditions = [each.arguments[0] for each in parts if each.kind in CONDITIONALS]
    lengths = [each.arguments[0] for each in (*parts, *assignment.loops) if each.kind == "counter"]
    others = [each for each in address.factors if each.kind != "counter"]
    tied = {counter for each in (*conditions, *lengths, *others) for counter in each.counters}
    run, factors = load.dtype.itemsize, dict(address.factors)
    for term, factor in sorted(address.factors.items(), key=lambda pair: pair[1]):
        is_whole = term.kind == "counter" and term not in tied and term not in assignment.loops
        if is_whole and factor == run and (term.length or 0) > 0:
            run *= term.length or 1
            del factors[term]
    return math.gcd(run, address.constant, *factors.values())
