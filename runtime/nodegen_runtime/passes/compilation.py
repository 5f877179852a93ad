"""One function on its way through a list of passes, and what the standard passes do to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import TypeAlias

from nodegen_runtime.errors import CompileError, GraphError
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.ir.function import Interface, IRFunction
from nodegen_runtime.opsets.graph_builder import BaseGraphBuilder
from nodegen_runtime.opsets.irgen import IRGen, case_of, cases_for
from nodegen_runtime.opsets.opset import OpSet, Rule, opsets_of
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.cleanup import place_declarations
from nodegen_runtime.passes.kinds import GraphPass, IRPass, Pass, RuleStage
from nodegen_runtime.passes.lowering import lower
from nodegen_runtime.passes.rewriter import BUILT_IN_RULES, BoundRule, Rewriter
from nodegen_runtime.passes.scheduler import schedule
from nodegen_runtime.passes.statistics import Statistics
from nodegen_runtime.provenance import origin_of
from nodegen_runtime.sizes.recording import Recording, current_recording

Observer: TypeAlias = Callable[[str, Function | IRFunction], None]
SIMPLIFY = "simplify"


@dataclass(frozen=True)
class GraphStep(Pass):
    """A standard pass over the graph, which needs more of the compilation than the graph."""

    run: Callable[[Compilation], None]


@dataclass(frozen=True)
class IRStep(Pass):
    """A standard pass over the IR. It neither needs declarations in place nor leaves them so."""

    run: Callable[[Compilation], None]


@dataclass(frozen=True)
class SingleRule(Pass):
    """Runs the rule of that name by itself, without even the built-in ones."""


class Compilation:
    """Runs passes on a function, and keeps what they share.

    `subject` is changed in place, until `generate` replaces the graph by its IR.
    """

    def __init__(
        self,
        subject: Function | IRFunction,
        backend: Backend,
        optimize: bool,
        skipped: Collection[str],
        statistics: Statistics | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.subject, self.backend, self.optimize = subject, backend, optimize
        self.graph = subject if isinstance(subject, Function) else None
        self.skipped = {*skipped} if optimize else {*skipped, *BUILT_IN_RULES}
        self._statistics, self._observer = statistics or Statistics(), observer
        self._upcoming: Sequence[Pass] = ()
        self._cases = cases_for(subject.opsets.values(), backend.name)
        self._has_simplified = False
        self._has_loose_declarations = False
        self._rewriter: Rewriter | None = None
        self._builders: dict[OpSet, BaseGraphBuilder] = {}
        self._touched: list[Node] | None = None
        """The nodes that have changed since the rewriter ran. None stands for all."""

    @property
    def function(self) -> Function:
        if not isinstance(self.subject, Function):
            raise CompileError("the graph has become IR already")
        return self.subject

    @property
    def ir(self) -> IRFunction:
        if not isinstance(self.subject, IRFunction):
            raise CompileError("the graph has not become IR yet")
        return self.subject

    def run(self, passes: Sequence[Pass]) -> None:
        _check_order(passes, starts_as_ir=isinstance(self.subject, IRFunction))
        with nullcontext() if self.graph is None else _tracking_origins(self.graph):
            for position, each in enumerate(passes):
                self._upcoming = passes[position + 1 :]
                start = perf_counter()
                self._apply(each)
                is_step_next = bool(self._upcoming) and isinstance(self._upcoming[0], IRStep)
                if self._has_loose_declarations and (self._observer or not is_step_next):
                    self.place_declarations()
                self._statistics.passes.append((each.name, perf_counter() - start))
                if self._observer is not None:
                    # What it sees, and may write out, holds only under the guards so far.
                    if (recording := current_recording()) is not None:
                        self.subject.guards.update(recording.guards)
                    self._observer(each.name, self.subject)

    def _apply(self, each: Pass) -> None:
        if isinstance(each, GraphStep | IRStep):
            each.run(self)
        elif isinstance(each, RuleStage):
            self._run_stage(each)
        elif isinstance(each, SingleRule):
            self._run_rule(each.name)
        elif isinstance(each, GraphPass):
            self._edit_by_hand(each.run)
            self._verify_after(each)
        elif isinstance(each, IRPass):
            each.run(self.ir)
            self._verify_after(each)

    def _verify_after(self, each: Pass) -> None:
        try:
            self.subject.verify()
        except GraphError as error:
            raise CompileError(f"after the pass {each.name!r}: {error}") from error

    # The graph

    def _rules(self, is_wanted: Callable[[Rule], bool]) -> list[BoundRule]:
        """The wanted rules that the backend uses, in the order in which they are tried.

        Among equal priorities, a pack's rules go before those of what it extends.
        """
        found = []
        for opset in reversed(opsets_of(self.function)):
            if opset not in self._builders:
                self._builders[opset] = opset.builder(self.function)
            for rule in opset.rules:
                is_offered = is_wanted(rule) and rule.backend in (None, self.backend.name)
                if is_offered and rule.name not in self.skipped and self.backend.should_apply(rule):
                    found.append(BoundRule(rule, self._builders[opset]))
        return sorted(found, key=lambda entry: -entry.rule.priority)

    def _run_stage(self, stage: RuleStage) -> None:
        active = (
            {stage.name, SIMPLIFY} if self._has_simplified and not stage.alone else {stage.name}
        )
        upcoming = {each.name for each in self._upcoming if isinstance(each, RuleStage)}
        rules = self._rules(lambda rule: rule.stage in active)
        later = self._rules(lambda rule: rule.stage in upcoming)
        if stage.name == SIMPLIFY:
            # Each op set and priority gets the whole graph before the next can spoil its patterns.
            tiers = [(entry.rule.priority, entry.builder) for entry in rules]
            for end in range(1, len(rules)):
                if tiers[end] != tiers[end - 1]:
                    self._rewrite(rules[:end], [*rules[end:], *later])
            self._has_simplified = True
        self._rewrite(rules, later)

    def _run_rule(self, name: str) -> None:
        others = set(BUILT_IN_RULES) - {name}
        rewriter = Rewriter(self.function, others, self._will_lower, self._statistics.rules)
        rewriter.run(self._rules(lambda rule: rule.name == name), self.function.ordered())
        self._touched = None

    def _rewrite(self, rules: Sequence[BoundRule], later: Sequence[BoundRule]) -> None:
        seeds = self.function.ordered() if self._touched is None else self._touched
        self._touched = []
        if self._rewriter is None:
            fired = self._statistics.rules
            self._rewriter = Rewriter(self.function, self.skipped, self._will_lower, fired)
        self._rewriter.run(rules, seeds, later)

    def _will_lower(self, node: Node) -> bool:
        is_pending = any(each.name == "lower" for each in self._upcoming)
        return is_pending and node.has_lowering and self._should_lower(node)

    def _should_lower(self, node: Node) -> bool:
        return self.backend.should_lower(node, case_of(node, self._cases) is not None)

    def do_nothing(self) -> None:
        """A pass that only lets an observer look."""

    def lower(self) -> None:
        # A rule may have attached another op set.
        self._cases = cases_for(self.function.opsets.values(), self.backend.name)
        touched = lower(self.function, self._should_lower)
        if self._touched is not None:
            self._touched += touched

    def finish_graph(self) -> None:
        """Lower what the rules added, and let the backend make its own changes."""
        self.lower()
        if self.optimize:
            if self._touched is not None:
                self._rewrite([], [])
            self._edit_by_hand(self.backend.transform)

    def _edit_by_hand(self, edit: Callable[[Function], object]) -> None:
        function = self.function
        edit(function)
        self._touched = None
        # A new node that replaced no value, such as a probe, serves those that it reads.
        for node in function.nodes:
            if node._origin is None:
                sources = [value.node._origin for value in node.inputs]
                node._origin = tuple(filter(None, sources)) or node.name

    def generate(self) -> None:
        # Its tables are as large as the graph.
        self._rewriter = None
        function = self.function
        cases = cases_for(function.opsets.values(), self.backend.name)
        irgen = IRGen(function, cases, self.backend)
        order = self.backend.order_nodes(schedule(function, function.verify()))
        ir = irgen.run(order, self.backend.generate)
        read = {weight.placeholder for weight in ir.placeholders}
        ir.interface = Interface(
            inputs={name: type for name, type in function.inputs.items() if name in read},
            outputs=function.outputs,
            accepted=function.module.placeholder_types,
        )
        self.subject = ir

    # The IR

    def share_memory(self, change: Callable[[IRFunction], None]) -> None:
        # Sizes that happen to be equal at the examples are no reason to share memory.
        with Recording(seeks_equals=False) as recording:
            change(self.ir)
        recording.pass_on()
        self._has_loose_declarations = True

    def place_declarations(self) -> None:
        if self.optimize:
            place_declarations(self.ir)
        self._has_loose_declarations = False


@contextmanager
def _tracking_origins(function: Function) -> Iterator[None]:
    """The nodes that are there now are the user's own. Any that the block adds stand for them."""
    for node in function.nodes:
        node._origin = origin_of(node)
    function.tracks_origins = True
    try:
        yield
    finally:
        function.tracks_origins = False


def _check_order(passes: Sequence[Pass], *, starts_as_ir: bool) -> None:
    is_ir = starts_as_ir
    for each in passes:
        needs_ir = isinstance(each, IRPass | IRStep)
        if needs_ir and not is_ir:
            raise CompileError(f"the pass {each.name!r} works on the IR, so it must follow 'irgen'")
        if is_ir and not needs_ir:
            raise CompileError(
                f"the pass {each.name!r} works on the graph, but here it meets the IR"
            )
        is_ir = is_ir or (isinstance(each, GraphStep) and each.run is Compilation.generate)
