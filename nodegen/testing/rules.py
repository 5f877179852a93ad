"""Checks that a rewrite rule keeps the result."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import islice
from random import Random

import numpy as np

import nodegen_runtime as rt
from nodegen.model import Example, OpSetDef, RuleDef
from nodegen.testing import edges
from nodegen.testing.cases import Case
from nodegen.testing.compare import Arrays, differing, require_same, tolerance
from nodegen.testing.data import filled
from nodegen.testing.findings import Fault, Outcome, Refusal, checking
from nodegen.testing.patterns import NoInstance, PatternDrawer
from nodegen.testing.precision import Truth
from nodegen.testing.roots import patterns_for
from nodegen.testing.running import Engine, compiled, program_key, results_of
from nodegen.testing.shrinking import examine
from nodegen.testing.sizes import enlarged, long_cases, own_draws
from nodegen_runtime.passes.rewriter import FOLD, REMOVE, BoundRule, Rewriter
from nodegen_runtime.tensor import Array

_TRIES = 15
"""Attempts for each case on which the rule is to fire."""
_PATIENCE = 150


class RuleCheck:
    """All checks of one rule. `run` raises a Fault, or returns what it could not check."""

    def __init__(self, opset: OpSetDef, rule: RuleDef, rng: Random) -> None:
        self._package, self._rule, self._rng = opset.name, rule, rng
        self._patterns = patterns_for(rule, opset, rng)
        self._reference = Engine(rule.backend)
        self._truth = Truth(self._reference)
        self._replacements: dict[Hashable, rt.Program | None] = {}
        """The latest rewritten program, which serves a case again when only its feeds change."""
        self._fired: Counter[str] = Counter()
        """What fired when the whole pipeline ran on the cases."""

    def run(self, draws: int, *, large: bool = False) -> Outcome:
        rule, rng = self._rule, self._rng
        drawer = PatternDrawer(self._package, rule, rng)
        checked = [self._check_example(drawer, example) for example in rule.examples]
        # Few of the graphs that are made up around a rule's roots have what it looks for.
        attempts = max(draws * _TRIES, _PATIENCE * (4 if rule.looks_for else 1))
        drawn = islice(self._matching_cases(drawer, attempts), max(draws, 1))
        checked += self._check_each(sorted(drawn, key=lambda case: case.size))
        # Other rules may well have taken those few in the pipeline.
        if checked and not self._fired[rule.name]:
            others = self._matching_cases(drawer, 4 * _PATIENCE)
            for case in self._check_each(filter(self._may_fire_in_pipeline, others)):
                if self._fired[rule.name]:
                    checked.append(case)
                    break

        for case in rng.sample(checked, min(len(checked), 2 + draws // 2)):
            huge = (edges.huge,) if edges.has_one_order(case) else ()
            self._check_edges(case, (*edges.EDGES, *huge))
        for case in long_cases(checked, -(-draws // 6), rng, self._reference.takes):
            with own_draws(rng):
                self._check_edges(case, (edges.even,))
        for case in checked[:draws] if large else ():
            self._check_edges(enlarged(case, rng), (edges.ordinary,))
        return self._outcome(has_fired_alone=bool(checked))

    def _matching_cases(self, drawer: PatternDrawer, attempts: int) -> Iterator[Case]:
        """Cases on which the rule fires by itself. Their leaves have no elements yet."""
        for pattern in islice(self._patterns, attempts):
            try:
                case = self._partly_read(drawer.draw(pattern))
            except NoInstance:
                continue
            if self._rewritten(filled(case, self._rng)) is not None:
                yield case

    def _may_fire_in_pipeline(self, open_case: Case) -> bool:
        """Whether a case is worth its other checks, which take several compilations."""
        statistics, function = rt.Statistics(), filled(open_case, self._rng).function()
        # The checks report an error, if it is a fault.
        try:
            compiled(function, self._reference.backend, optimize=True, statistics=statistics)
        except rt.NodegenError:
            return True
        return bool(statistics.rules[self._rule.name])

    def _check_each(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            with suppress(Refusal):
                if (checked := self._check(case)) is not None:
                    yield checked

    def _outcome(self, *, has_fired_alone: bool) -> Outcome:
        rule = self._rule
        if self._fired[rule.name]:
            return Outcome([])
        if has_fired_alone:
            rivals = ", ".join(name for name, _ in self._fired.most_common(4) if name != REMOVE)
            first = f", where {rivals} came first" if rivals else ""
            return Outcome([f"it fires alone, but never in the pipeline{first}"], has_run=False)
        if all(not isinstance(root, str) and root.forward for root in rule.roots):
            return Outcome(["no case is drawn for a gradient node"], has_run=False)
        hint = (
            "; give it `examples`"
            if rule.tested_on
            else " around its `roots`; name in `looks_for` the ops it needs"
        )
        return Outcome([f"it fired on no random case{hint}"], has_run=False)

    def _partly_read(self, case: Case) -> Case:
        """Now and then, leave results unread: a rule may be waiting for that."""
        results = [each.name for each in case.calls[-1].op.results if not each.variadic]
        return replace(case, only=self._rng.choice([None, *results])) if len(results) > 1 else case

    def _check_example(self, drawer: PatternDrawer, example: Example) -> Case:
        """What the example leaves open is drawn, so the rule gets several chances."""
        problem, chances = "", _TRIES
        for _ in range(_PATIENCE):
            try:
                case = self._partly_read(drawer.draw(next(self._patterns), example))
            except NoInstance as error:
                problem = problem or f"the example is not valid: {error}"
                continue
            try:
                if (checked := self._check(case)) is not None:
                    return checked
            except Fault as fault:
                fault.at = example.at
                raise
            problem, chances = "the rule does not fire on its example", chances - 1
            if not chances:
                break
        raise Fault(problem, example.at)

    def _check(self, open_case: Case) -> Case | None:
        """Compare the results before and after. Gives the filled case, if the rule fired."""
        with checking("running the pattern", open_case):
            case, _ = next(self._reference.workable(open_case, self._rng), (None, None))
        if case is None or self._rewritten(case) is None:
            return None
        for each in (case, edges.special(case, self._rng)):
            examine("running the replacement", self._compare_alone, each)
        examine("the whole pipeline", self._compare_in_pipeline, case)
        return case

    def _check_edges(self, case: Case, styles: tuple[edges.Style, ...]) -> None:
        for _, variant in edges.variants(case, styles, self._rng):
            examine("running the replacement", partial(self._compare_alone, at_edge=True), variant)

    def _compare_alone(self, case: Case, *, at_edge: bool = False) -> None:
        if not self._reference.takes(case):
            return
        if (key := program_key(case)) not in self._replacements:
            function = self._rewritten(case)
            program = None if function is None else compiled(function, self._reference.backend)
            self._replacements = {key: program}
        if program := self._replacements[key]:
            self._compare(results_of(program, case), case, "after the rewrite", at_edge)

    def _compare_in_pipeline(self, case: Case) -> None:
        statistics, backend = rt.Statistics(), self._reference.backend
        program = compiled(case.function(), backend, optimize=True, statistics=statistics)
        self._fired += statistics.rules
        if statistics.rules[self._rule.name]:
            self._compare(results_of(program, case), case, "after the whole pipeline", False)

    def _compare(self, found: Arrays, case: Case, side: str, at_edge: bool) -> None:
        expected = self._reference(case)

        def is_better(name: str) -> Array:
            """A rule may mend what the pattern lost to rounding or, at the edges, to overflow."""
            truth, relative = self._truth(case)[name], tolerance(*case.arrays.values())
            is_true = ~differing(found[name], truth, relative)
            return np.asarray(is_true | (at_edge & ~np.isfinite(expected[name])))

        require_same(found, expected, (side, "before it"), case, self._reference, is_better)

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
