"""What an instruction does, as terms over its fields, the registers and the memories.

Three kinds of term have a meaning of their own here:

| `kind`    | `arguments`           | `detail`                                               |
|-----------|-----------------------|--------------------------------------------------------|
| "input"   |                       | its place in `Meaning.inputs`                          |
| "load"    | the address, in bytes | a number whose entry in `Terms.names` is the memory    |
| "require" | a condition, a value  | what is wrong if that fails, with `{}` for the value   |

A "require" gives its value, once it has made sure of its condition.
"""

from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from functools import partial, reduce
from typing import Literal, NamedTuple

from nodegen_runtime.formulas.terms import FLOAT64, Term, Terms
from nodegen_runtime.primitives import REDUCTIONS


class Input(NamedTuple):
    """A number that is known before an instruction runs, as an int64, a float64 or a bool.

    It is a field, the value of a register, or whether that `is_set`. `cell` is the index into an
    array of registers.
    """

    source: Literal["field", "register", "is_set"]
    name: str
    cell: int = 0


class Assignment(NamedTuple):
    """Stores a `value` at a `target`, which is a load, in each turn of some `loops`.

    The counters of `entry` go over the elements of one entry, which are all worked out before any
    is stored. Without a target, the value is only worked out for the checks in it.
    """

    loops: tuple[Term, ...]
    entry: tuple[Term, ...]
    target: Term | None
    value: Term

    def changed(self, change: Callable[[Term], Term]) -> "Assignment":
        loops, target = tuple(map(change, self.loops)), self.target and change(self.target)
        return Assignment(loops, self.entry, target, change(self.value))


class Setting(NamedTuple):
    """Gives the `cell` of a `register` a `value`."""

    register: str
    cell: Term
    value: Term


class TableField(NamedTuple):
    """The integer field `name` of a table's entry, whose first byte the load `row` reads."""

    row: Term
    format: str
    name: str


class DistanceRule(NamedTuple):
    """A `value` may not come again within `least` turns of the counters `along`."""

    along: tuple[Term, ...]
    value: Term
    least: int


class Meaning(NamedTuple):
    """One kind of instruction. Only its assignments read or write memories.

    `requires` has each condition with its text. `work` is about how often its busiest loop turns.
    `table_fields` says which terms are fields of tables. The assignments also check `distances`.
    `energy` is the instruction's own, without that of its memories.
    """

    terms: Terms
    inputs: list[Input]
    requires: list[tuple[Term, str]]
    assignments: list[Assignment]
    settings: list[Setting]
    cycles: Term
    work: Term
    table_fields: Mapping[Term, TableField]
    distances: list[DistanceRule]
    energy: Term

    def memory_of(self, load: Term) -> str:
        name: str = self.terms.names[load.detail]
        return name

    def assigned_from(self) -> list[Term]:
        """The inputs that the assignments read."""
        parts = [(*each.loops, each.value, each.target) for each in self.assignments]
        return inputs_in(*(term for each in parts for term in each if term is not None))

    def accesses(self) -> Iterator[tuple[Assignment, Term, bool]]:
        """Each load and each target with its assignment, and whether it is written."""
        for each in self.assignments:
            roots = [each.value, *(each.target.arguments if each.target else ())]
            yield from ((each, load, False) for load in loads_in(roots))
            if each.target is not None:
                yield each, each.target, True


def inputs_in(*roots: Term) -> list[Term]:
    """The inputs that some terms read, in their order."""
    found = {term for root in roots for term in root.walk() if term.kind == "input"}
    return sorted(found, key=lambda term: term.detail)


def loads_in(roots: Iterable[Term]) -> KeysView[Term]:
    """The loads in some terms, as a set that keeps their order."""
    return {term: None for root in roots for term in root.walk() if term.kind == "load"}.keys()


def requiring(terms: Terms, condition: Term, value: Term, problem: str) -> Term:
    """A value that can be used only where a condition holds."""
    return terms.term("require", value.dtype, condition, value, detail=problem)


def replaced(terms: Terms, root: Term, changes: Mapping[Term, Term]) -> Term:
    """A term with some of its parts changed, and simplified again."""
    return root.rebuilt(lambda term, arguments: changes.get(term) or terms.remade(term, arguments))


def without_checks(terms: Terms, root: Term) -> Term:
    """A term with each "require" replaced by its value."""

    def plain(term: Term, arguments: list[Term]) -> Term:
        return arguments[1] if term.kind == "require" else terms.remade(term, arguments)

    return root.rebuilt(plain)


def turns_of(terms: Terms, counters: Sequence[Term]) -> Term:
    """How often the innermost of some nested loops turns."""
    total, zero = terms.constant(1), terms.constant(0)
    for counter in reversed(counters):
        length = counter.arguments[0]
        if counter in total.counters:
            total = terms.reduction("sum", counter, total)
        else:
            # The length of a loop inside one that never turns is not read.
            is_read = terms.apply("gt", length, zero) if total.has("require") else None
            total = terms.apply("mul", terms.apply("maximum", length, zero), total)
            total = total if is_read is None else terms.choose(is_read, total, zero)
    return total


def work_of(terms: Terms, assignments: Sequence[Assignment]) -> Term:
    """About how often the busiest loop of some assignments turns, which may be that of a sum.

    It is a float, which cannot wrap around. A loop whose length depends on a memory counts as one
    turn, and one whose length depends on counters as the longer of its first and its last.
    """
    one = terms.constant(1, FLOAT64)

    def longest(length: Term) -> Term:
        if length.has("load"):
            return terms.constant(1)
        if not length.counters:
            return terms.apply("maximum", length, terms.constant(0))
        first = dict.fromkeys(length.counters, terms.constant(0))
        last = {each: longest(each.arguments[0]) for each in length.counters}
        ends = [longest(replaced(terms, length, each)) for each in (first, last)]
        return terms.apply("maximum", *ends)

    def times(total: Term, counter: Term) -> Term:
        length = longest(without_checks(terms, counter.arguments[0]))
        return terms.apply("mul", total, terms.cast(length, FLOAT64))

    totals = []
    for each in assignments:
        # A reduction is counted only for the loops around it that change its value.
        inner = [{*e.counters, e.arguments[0]} for e in each.value.walk() if e.kind in REDUCTIONS]
        order = [term for term in each.value.ordered() if term.kind == "counter"]
        nests = [(*each.loops, *each.entry), *([e for e in order if e in nest] for nest in inner)]
        totals += [reduce(times, nest, one) for nest in nests]
    return reduce(partial(terms.apply, "maximum"), dict.fromkeys(totals or [one]))
