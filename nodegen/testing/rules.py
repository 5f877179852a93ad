"""Checks that a rewrite rule keeps the result."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import islice
from random import Random

import nodegen_runtime as rt
from nodegen.model import Example, OpSetDef, RuleDef
from nodegen.testing.cases import Case
from nodegen.testing.compare import require_same
from nodegen.testing.data import filled, with_special_values
from nodegen.testing.findings import Fault, Refusal, checking
from nodegen.testing.patterns import NoInstance, PatternDrawer
from nodegen.testing.roots import patterns_for
from nodegen.testing.running import Reference
from nodegen_runtime.passes.rewriter import FOLD, BoundRule, Rewriter

_TRIES = 15
"""Attempts for each case on which the rule is to fire."""
_PATIENCE = 150


class RuleCheck:
    """`run` raises a Fault, or gives what it could not check."""

    def __init__(self, opset: OpSetDef, rule: RuleDef, rng: Random) -> None:
        self._package, self._rule, self._rng = opset.name, rule, rng
        self._patterns = patterns_for(rule, opset, rng)
        self._reference = Reference(rule.backend)

    def run(self, draws: int) -> list[str]:
        rule = self._rule
        drawer = PatternDrawer(self._package, rule, self._rng)
        checked = sum(self._check_example(drawer, example) for example in rule.examples)
        cases: list[Case] = []
        for attempt, pattern in enumerate(islice(self._patterns, max(draws * _TRIES, _PATIENCE))):
            if len(cases) >= max(draws, 1) or (attempt >= _PATIENCE and checked and not cases):
                break
            with suppress(NoInstance):
                case = self._partly_read(drawer.draw(pattern))
                if self._rewritten(filled(case, self._rng)) is not None:
                    cases.append(case)
        for case in sorted(cases, key=lambda case: case.size):
            with suppress(Refusal):
                checked += self._check(case)
        hint = (
            "; give it `examples`"
            if rule.match
            else " around its `roots`; name in `looks_for` the ops it needs"
        )
        return [] if checked else [f"it fired on no random case{hint}"]

    def _partly_read(self, case: Case) -> Case:
        """Now and then, leave results unread: a rule may be waiting for that."""
        results = [each.name for each in case.calls[-1].op.results if not each.variadic]
        return replace(case, only=self._rng.choice([None, *results])) if len(results) > 1 else case

    def _check_example(self, drawer: PatternDrawer, example: Example) -> bool:
        """What the example leaves open is drawn, so the rule gets several chances."""
        problem, chances = "", _TRIES
        for _ in range(_PATIENCE):
            try:
                case = self._partly_read(drawer.draw(next(self._patterns), example))
            except NoInstance as error:
                problem = problem or f"the example is not valid: {error}"
                continue
            try:
                if self._check(case):
                    return True
            except Fault as fault:
                fault.at = example.at
                raise
            problem, chances = "the rule does not fire on its example", chances - 1
            if not chances:
                break
        raise Fault(problem, example.at)

    def _check(self, open_case: Case) -> bool:
        """Compare the results before and after. False if the rule did not fire."""
        with checking("running the pattern", open_case):
            case, _ = next(self._reference.workable(open_case, self._rng), (None, None))
        if case is None or (function := self._rewritten(case)) is None:
            return False
        with checking("running the replacement", case):
            program = rt.compile(function, self._reference.backend, optimize=False)
        for each in (case, with_special_values(case, self._rng)):
            with checking("running the replacement", each):
                try:
                    expected = self._reference(each)
                except rt.RunError:
                    continue
                sides = ("after the rewrite", "before it")
                require_same(program.run(each.feeds), expected, sides, each, self._reference)
        return True

    def _rewritten(self, case: Case) -> rt.Function | None:
        """The function once this rule alone has replaced its root, if it does."""
        rule = next(
            r for r in import_module(self._package).OPSET.rules if r.name == self._rule.name
        )
        with checking("the rule", case):
            graph = case.build()
            function, root = graph.saved(), graph.root

            def apply(g: object, node: rt.Node) -> object:
                return rule.apply(g, node) if node is root else None

            rewriter = Rewriter(function, [FOLD], lambda node: False, Counter())
            rewriter.run([BoundRule(rule._replace(apply=apply), graph.g)], [root])
            function.verify()
        return function if root.parent is None else None
