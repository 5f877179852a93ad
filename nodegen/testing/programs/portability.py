"""Narrows an instruction set to the programs on which any faithful device must agree with it.

The specs say what an instruction does, but a device may also choke on what it need not have done.
"""

import copy
from collections.abc import Iterator
from functools import cache, partial, reduce

from nodegen_runtime.formulas.terms import INDEX, Term, Terms
from nodegen_toolkit.targets import InstructionSet
from nodegen_toolkit.targets.meanings import (
    Assignment,
    Meaning,
    inputs_in,
    loads_in,
    replaced,
    requiring,
    without_checks,
)

SHIFTS = ("left_shift", "right_shift")
_NOT_PORTABLE = "{} is not portable"


@cache
def portable(isa: InstructionSet) -> InstructionSet:
    """The instruction set with two more rules.

    No element is shifted by its width or more, which C leaves undefined. An address on the device
    is in range even if a flag or an empty loop keeps it from being used.
    """
    stricter = copy.copy(isa)
    stricter.meanings = {
        cls: _with_addresses_in_range(isa, _with_short_shifts(meaning))
        for cls, meaning in isa.meanings.items()
    }
    return stricter


def _with_short_shifts(meaning: Meaning) -> Meaning:
    terms = meaning.terms

    def checked(term: Term, arguments: list[Term]) -> Term:
        if term.kind in SHIFTS and arguments[1].kind != "constant":
            count = arguments[1]
            limit = terms.constant(_width(arguments[0]) or 64, count.dtype)
            is_short = terms.apply("lt", terms.apply("abs", count), limit)
            arguments[1] = requiring(terms, is_short, count, _NOT_PORTABLE)
        return terms.term(term.kind, term.dtype, *arguments, detail=term.detail)

    assignments = [each.changed(lambda term: term.rebuilt(checked)) for each in meaning.assignments]
    return meaning._replace(assignments=assignments)


@cache
def _width(term: Term) -> int:
    """The bits of the widest element in a term, or of a product of elements. 0 if it has none."""
    if term.kind == "load":
        return 8 * term.dtype.itemsize
    widths = [_width(each) for each in term.arguments]
    if term.kind == "mul" and any(widths):
        factors = zip(widths, term.arguments, strict=True)
        return min(sum(width or 64 * (each.kind != "constant") for width, each in factors), 64)
    return max(widths, default=0)


def _with_addresses_in_range(isa: InstructionSet, meaning: Meaning) -> Meaning:
    terms, requires, assignments = meaning.terms, dict(meaning.requires), list(meaning.assignments)
    for assignment, load, writes in meaning.accesses():
        guards = [] if writes else list(_guards(assignment, load))
        address, own = load.arguments[0], set(inputs_in(load))
        # A test of the address or of a counter may be there to keep it in range, as for padding.
        is_tested = any(each.counters or own & set(inputs_in(each)) for each in guards)
        if is_tested or (memory := isa.memories.get(meaning.memory_of(load))) is None:
            continue
        inside = partial(_is_inside, terms, memory.nbytes)
        if not address.has("load") and all(not e.arguments[0].counters for e in address.counters):
            last = {each: _last_turn(meaning, each) for each in address.counters}
            at_last = without_checks(terms, replaced(terms, address, last))
            requires[inside(at_last)] = "an address in range"
        elif guards and not load.has("choose"):
            inner = dict.fromkeys(address.counters - {*assignment.loops}, terms.constant(0))
            address = replaced(terms, address, inner)
            checked = requiring(terms, inside(address), address, _NOT_PORTABLE)
            assignments.append(Assignment(assignment.loops, (), None, checked))
    return meaning._replace(requires=list(requires.items()), assignments=assignments)


def _guards(assignment: Assignment, load: Term) -> Iterator[Term]:
    """The conditions that decide whether an assignment needs a load."""
    for term in assignment.value.walk():
        if term.kind == "choose" and load in loads_in(term.arguments[1:]):
            yield term.arguments[0]


def _is_inside(terms: Terms, size: int, address: Term) -> Term:
    is_below = terms.apply("lt", address, terms.constant(size))
    return terms.choose(
        terms.apply("ge", address, terms.constant(0)), is_below, terms.constant(0, is_below.dtype)
    )


def _last_turn(meaning: Meaning, counter: Term) -> Term:
    """A counter's last value. A field that is only checked may be the extent of an empty loop."""
    terms, length, one = meaning.terms, counter.arguments[0], meaning.terms.constant(1)
    used = {
        *meaning.assigned_from(),
        *inputs_in(*(t for each in meaning.settings for t in each[1:])),
    }
    spare = [
        each
        for each in inputs_in(*(condition for condition, _ in meaning.requires))
        if each not in used
        and each.dtype == INDEX
        and meaning.inputs[each.detail].source == "field"
    ]
    instead = reduce(partial(terms.apply, "maximum"), spare, one)
    return terms.apply("sub", terms.choose(terms.apply("ge", length, one), length, instead), one)
