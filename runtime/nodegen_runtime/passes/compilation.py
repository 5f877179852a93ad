"""One function on its way through a list of passes, and what the standard passes do to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeAlias

from nodegen_runtime.errors import CompileError, GraphError
from nodegen_runtime.execution.frame import Externals
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.ir.function import Interface, IRFunction
from nodegen_runtime.operation import origin_of
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.opsets.irgen import IRGen, case_of, cases_for
from nodegen_runtime.opsets.opset import OpSet, Rule, opsets_of
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.kinds import Pass, RuleStage
from nodegen_runtime.passes.lowering import lower
from nodegen_runtime.passes.memory import place_declarations
from nodegen_runtime.passes.rewriter import BUILT_IN_RULES, BoundRule, Rewriter
from nodegen_runtime.passes.scheduler import schedule
from nodegen_runtime.sizes.guards import current_recording, fixed_dims


class Statistics:
    """What a compilation spent its time on. Pass one to `compile`; `str` gives a table."""

    def __init__(self) -> None:
        self.passes: list[tuple[str, float]] = []
        """The name and the seconds of each pass that ran, in order."""
        self.rules: Counter[str] = Counter()
        """How often each rule fired, by name."""
        self.fallbacks: Counter[str] = Counter()
        """How often a Dim had to be fixed at one size, by its name and the cause."""

    def __str__(self) -> str:
        total = sum(seconds for _, seconds in self.passes)
        lines = [f"{'ms':>10} {'share':>6}  pass"]
        for name, seconds in [*self.passes, ("total", total)]:
            lines.append(f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.1%}  {name}")
        lines += ["", f"{'fired':>10}  rule"]
        lines += [f"{count:10}  {name}" for name, count in self.rules.most_common()]
        if self.fallbacks:
            lines += ["", f"{'fixed':>10}  size"]
            lines += [f"{count:10}  {cause}" for cause, count in self.fallbacks.most_common()]
        return "\n".join(lines)


Observer: TypeAlias = Callable[[str, Function | IRFunction], None]
SIMPLIFY = "simplify"


@dataclass(frozen=True)
class Options:
    """The arguments of one call of `compile`, with which all its variants are compiled."""

    backend: Backend
    optimize: bool = True
    externals: Externals = field(default_factory=dict)
    skip: Iterable[str] = ()
    observer: Observer | None = None
    statistics: Statistics = field(default_factory=Statistics)


class Compilation:
    """The state that the passes over one function share.

    `subject` is changed in place, until `generate` replaces the graph by its IR. `skipped` has the
    names of the rules to leave out.
    """

    def __init__(
        self, subject: Function | IRFunction, options: Options, skipped: Collection[str]
    ) -> None:
        self.subject, self._options = subject, options
        self._backend, self._statistics = options.backend, options.statistics
        self._skipped = {*skipped} if options.optimize else {*skipped, *BUILT_IN_RULES}
        self._fixed_dims: set[str] = set()
        self._upcoming: Sequence[Pass] = ()
        self._cases = cases_for(subject.opsets.values(), self._backend.name)
        self._has_simplified = False
        self._has_loose_declarations = False
        self._rewriter: Rewriter | None = None
        self._builders: dict[OpSet, BaseGraphBuilder] = {}
        self._verified = set(subject.nodes) if isinstance(subject, Function) else set()
        """The nodes that were valid at the start. Only edits by hand can change that."""
        self._touched: list[Node] | None = None
        """The nodes that have changed since the rewriter ran. None stands for all."""

    @property
    def function(self) -> Function:
        assert isinstance(self.subject, Function)
        return self.subject

    @property
    def ir(self) -> IRFunction:
        assert isinstance(self.subject, IRFunction)
        return self.subject

    def run(self, passes: Sequence[Pass]) -> None:
        """Apply the passes in order, timing each and showing its result to the observer."""
        observer, recording = self._options.observer, current_recording()
        is_graph = isinstance(self.subject, Function)
        with _tracking_origins(self.function) if is_graph else nullcontext():
            for position, each in enumerate(passes):
                self._upcoming = passes[position + 1 :]
                start = perf_counter()
                each.apply(self)
                if self._has_loose_declarations and (observer or not self._upcoming):
                    self.place_declarations()
                self._statistics.passes.append((each.name, perf_counter() - start))
                self.count_fixed_dims(f"the pass {each.name!r}")
                if observer is not None:
                    # What it sees, and may write out, holds only under the guards so far.
                    self.subject.guards.update(recording.guards if recording else ())
                    observer(each.name, self.subject)

    def count_fixed_dims(self, culprit: str) -> None:
        """Count a fallback for each Dim that a guard has fixed since the last call."""
        recording = current_recording()
        for name in sorted(fixed_dims(recording.guards if recording else ()) - self._fixed_dims):
            self._fixed_dims.add(name)
            self._statistics.fallbacks[f"{name}: {culprit} needs the number itself"] += 1

    def run_custom(self, name: str, run: Callable[[Any], object]) -> None:
        """Run a backend's own pass on the graph or the IR, and verify what it leaves."""
        if isinstance(self.subject, Function):
            self._edit_by_hand(run)
        else:
            if self._has_loose_declarations:
                self.place_declarations()
            run(self.subject)
        try:
            self.subject.verify()
        except GraphError as error:
            raise CompileError(f"after the pass {name!r}: {error}") from error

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
                is_offered = is_wanted(rule) and rule.backend in (None, self._backend.name)
                if (
                    is_offered
                    and rule.name not in self._skipped
                    and self._backend.should_apply(rule)
                ):
                    found.append(BoundRule(rule, self._builders[opset]))
        return sorted(found, key=lambda entry: -entry.rule.priority)

    def run_stage(self, name: str, alone: bool) -> None:
        """Apply the rules of a stage, and unless it is `alone` those of `simplify` if that ran."""
        active = {name, SIMPLIFY} if self._has_simplified and not alone else {name}
        upcoming = {each.name for each in self._upcoming if isinstance(each, RuleStage)}
        rules = self._rules(lambda rule: rule.stage in active)
        later = self._rules(lambda rule: rule.stage in upcoming)
        if name == SIMPLIFY:
            # Each op set and priority gets the whole graph before the next can spoil its patterns.
            tiers = [(entry.rule.priority, entry.builder) for entry in rules]
            for end in range(1, len(rules)):
                if tiers[end] != tiers[end - 1]:
                    self._rewrite(rules[:end], [*rules[end:], *later])
            self._has_simplified = True
        self._rewrite(rules, later)

    def run_rule(self, name: str) -> None:
        """Apply one rule by itself, without even the built-in ones."""
        others = set(BUILT_IN_RULES) - {name}
        rewriter = Rewriter(self.function, others, self._will_lower, self._statistics.rules)
        rewriter.run(self._rules(lambda rule: rule.name == name), self.function.ordered())
        self._touched = None

    def _rewrite(self, rules: Sequence[BoundRule], later: Sequence[BoundRule]) -> None:
        seeds = self.function.ordered() if self._touched is None else self._touched
        self._touched = []
        if self._rewriter is None:
            fired, veto = self._statistics.rules, self._backend._vetoes(self.function)
            self._rewriter = Rewriter(self.function, self._skipped, self._will_lower, fired, veto)
        self._rewriter.run(rules, seeds, later)

    def _will_lower(self, node: Node) -> bool:
        is_pending = any(each.name == "lower" for each in self._upcoming)
        return is_pending and node.has_lowering and self._should_lower(node)

    def _should_lower(self, node: Node) -> bool:
        return self._backend.should_lower(node, case_of(node, self._cases) is not None)

    def lower(self) -> None:
        """Replace the nodes that the backend does not take by their lowerings."""
        # A rule may have attached another op set.
        self._cases = cases_for(self.function.opsets.values(), self._backend.name)
        touched = lower(self.function, self._should_lower)
        if self._touched is not None:
            self._touched += touched

    def finish_graph(self) -> None:
        """Lower what the rules added, and let the backend make its own changes."""
        self.lower()
        if self._options.optimize:
            if self._touched is not None:
                self._rewrite([], [])
            if getattr(self._backend.transform, "__func__", None) is not Backend.transform:
                self._edit_by_hand(self._backend.transform)

    def _edit_by_hand(self, edit: Callable[[Function], object]) -> None:
        function = self.function
        edit(function)
        self._touched, self._verified = None, set()
        # A new node that replaced no value, such as a probe, serves those that it reads.
        for node in function.nodes:
            if node._origin is None:
                sources = [value.node._origin for value in node.inputs]
                node._origin = tuple(filter(None, sources)) or node.name

    def generate(self) -> None:
        """Schedule the graph, and replace it by its IR."""
        # Free the rewriter, whose tables grow with the graph.
        self._rewriter = None
        function = self.function
        cases = cases_for(function.opsets.values(), self._backend.name)
        irgen = IRGen(function, cases, self._backend)
        ordered = function.ordered() if self._verified else function.verify()
        for node in ordered if self._verified else ():
            if node not in self._verified:
                node.verify()
        order = self._backend.order_nodes(schedule(function, ordered))
        ir = irgen.run(order, self._backend.generate)
        read = {weight.placeholder for weight in ir.placeholders}
        ir.interface = Interface(
            inputs={name: type for name, type in function.inputs.items() if name in read},
            outputs=function.outputs,
            accepted=function.module.placeholder_types,
        )
        self.subject = ir

    # The IR

    def share_memory(self, change: Callable[[IRFunction], None]) -> None:
        """Run a memory pass. Its allocs, deallocs and views are put in place when next needed."""
        change(self.ir)
        self._has_loose_declarations = True

    def place_declarations(self) -> None:
        """Give each buffer its shortest lifetime, if optimizing."""
        if self._options.optimize:
            place_declarations(self.ir)
        self._has_loose_declarations = False


@contextmanager
def _tracking_origins(function: Function) -> Iterator[None]:
    """Mark the function's nodes as the user's own, and track the origins of any that are added."""
    for node in function.nodes:
        node._origin = origin_of(node)
    function.tracks_origins = True
    try:
        yield
    finally:
        function.tracks_origins = False
