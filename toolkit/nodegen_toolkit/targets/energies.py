"""Works out the energy of an instruction: its own, and that of the bytes that it touches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodegen_runtime.formulas.terms import FLOAT64, TRUTH, Term, Terms
from nodegen_toolkit.targets.meanings import Assignment, Meaning, turns_of, without_checks


class Energies(NamedTuple):
    """The picojoules to read and to write a byte of each memory, and for a cycle of the host."""

    reads: Mapping[str, float] = {}
    writes: Mapping[str, float] = {}
    host_cycle: float = 0


def energy_of(meaning: Meaning, energies: Energies) -> Term:
    """The picojoules that an instruction takes, as a term over its fields and the registers."""
    terms, total = meaning.terms, meaning.energy
    for assignment in meaning.assignments if energies.reads or energies.writes else ():
        plain = assignment.changed(lambda each: without_checks(terms, each))
        for load, count, writes in _accesses(terms, plain):
            price = (energies.writes if writes else energies.reads).get(meaning.memory_of(load), 0)
            if price:
                each = terms.constant(price * load.dtype.itemsize, FLOAT64)
                total = terms.apply(
                    "add", total, terms.apply("mul", terms.cast(count, FLOAT64), each)
                )
    return total


def _accesses(terms: Terms, assignment: Assignment) -> Iterator[tuple[Term, Term, bool]]:
    """Each load and the target, with how often it is touched and whether it is written.

    Hardware holds an operand while a loop goes on that does not move it, so that adds no reads.
    """
    if assignment.target is None:
        return
    writes, zero = _turns(terms, [*assignment.loops, *assignment.entry]), terms.constant(0)
    yield assignment.target, writes, True
    roots = assignment.value, *assignment.target.arguments
    for load, condition in _loads(terms, roots).items():
        count = _turns(terms, [each for each in load.ordered() if each in load.counters])
        is_read = terms.apply("logical_and", terms.apply("gt", writes, zero), condition)
        yield load, terms.choose(is_read, count, zero), False


def _turns(terms: Terms, counters: Sequence[Term]) -> Term:
    """The turns of some loops. One whose length depends on a memory counts as one turn."""
    return turns_of(terms, [each for each in counters if not each.has("load")])


def _loads(terms: Terms, roots: Sequence[Term]) -> dict[Term, Term]:
    """The loads in some terms, each with the condition on fields under which it is read."""
    always, found = terms.constant(True, TRUTH), dict[Term, dict[Term, Term]]()

    def merged(parts: Sequence[Term], conditions: Sequence[Term] = ()) -> dict[Term, Term]:
        loads: dict[Term, Term] = {}
        for part, outer in zip(parts, conditions or [always] * len(parts), strict=True):
            for load, inner in found[part].items():
                own = terms.apply("logical_and", outer, inner)
                loads[load] = terms.apply("logical_or", loads[load], own) if load in loads else own
        return loads

    for term in (each for root in roots for each in root.ordered()):
        test = term.arguments[0] if term.kind == "choose" else None
        if test is not None and not test.counters and not test.has("load"):
            found[term] = merged(term.arguments[1:], [test, terms.apply("logical_not", test)])
        else:
            found[term] = merged(term.arguments) | ({term: always} if term.kind == "load" else {})
    return merged(roots)
