"""Lays a rule's steps out as a flat function: guards, then at most one loop over matches."""

from dataclasses import dataclass
from typing import NamedTuple

from nodegen.emit.expressions import Code, Printer
from nodegen.emit.imports import Imports
from nodegen.emit.literals import call, tuple_of
from nodegen.model import EitherOrder, MadeBy, MatchStep, PyRef, RuleDef, Test
from nodegen.spec.schema import RULE_STAGES


class Guard(NamedTuple):
    """The rule gives up if `failure` holds, after `assignment` if there is one."""

    assignment: str
    failure: str


@dataclass(frozen=True)
class Matcher:
    """The parts of one rule's function, in their order.

    From the first commutative op on, the steps are the `clauses` of a generator. `variables` has
    each variable that the rule reads, and the place where it is found.
    """

    guards: list[Guard]
    clauses: list[str]
    variables: dict[str, str]
    failures: list[Code]
    replacement: Code
    built: str
    """If the replacement is a function, which may decline, the variable for what it gives."""


def matcher(rule: RuleDef, printer: Printer, imports: Imports) -> Matcher:
    # The spec's own names are handed out first, so that they stay as they were written.
    read = {name: printer.variable(name) for name in rule.places if rule.reads(name)}
    guards: list[Guard] = []
    clauses: list[str] = []
    for step in rule.steps:
        if clauses or isinstance(step, EitherOrder):
            clauses.append(_clause(step, printer, imports))
        else:
            guards.append(_guard(step, printer, imports))
    variables = {local: printer.text(rule.places[name]) for name, local in read.items()}
    failures = [printer.failure(condition.expr) for condition in rule.when]
    if not isinstance(rule.replace, PyRef):
        return Matcher(guards, clauses, variables, failures, printer.replacement(rule.replace), "")
    keywords = [f"{name}={local}" for name, local in read.items()]
    replacement = Code([], call(imports.ref(rule.replace), "g", *keywords))
    return Matcher(guards, clauses, variables, failures, replacement, printer.variable("_built"))


def rule_entry(rule: RuleDef, imports: Imports) -> str:
    """The rule as an item of its module's `RULES`, without the arguments that have defaults."""
    roots = [repr(root) if isinstance(root, str) else imports.cls(root) for root in rule.roots]
    function = rule.function_name
    if rule.match is None and isinstance(rule.replace, PyRef):
        function = imports.ref(rule.replace)
    given = []
    if rule.stage != RULE_STAGES[0]:
        given.append(f"stage={rule.stage!r}")
    if rule.priority:
        given.append(f"priority={rule.priority}")
    if rule.backend:
        given.append(f"backend={rule.backend!r}")
    if rule.keeps:
        given.append(f"keeps={tuple_of(tuple_of(imports.classes(pair)) for pair in rule.keeps)}")
    if rule.needs:
        given.append(f"needs={tuple_of(imports.classes(rule.needs))}")
    return call("rt.Rule", repr(rule.name), tuple_of(roots), function, *given)


def _guard(step: Test | MadeBy, printer: Printer, imports: Imports) -> Guard:
    if isinstance(step, Test):
        return Guard("", printer.negated(step.condition))
    node = printer.variable(step.name)
    assignment = f"{node} = {printer.text(step.value)}.node"
    return Guard(assignment, f"not isinstance({node}, {imports.cls(step.op)})")


def _clause(step: MatchStep, printer: Printer, imports: Imports) -> str:
    if isinstance(step, Test):
        return f"if {printer.text(step.condition, 1)}"
    if isinstance(step, MadeBy):
        made_by = call("rt.made_by", printer.text(step.value), imports.cls(step.op))
        return f"for {printer.variable(step.name)} in {made_by}"
    orders = call("rt.either_order", *map(printer.text, step.values))
    return f"for {', '.join(map(printer.variable, step.names))} in {orders}"
