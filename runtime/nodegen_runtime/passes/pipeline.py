"""The pipeline as data: the standard passes, the packs' stages, and a backend's changes."""

from collections.abc import Iterable, Sequence
from functools import partial

from nodegen_runtime.errors import CompileError, choices
from nodegen_runtime.opsets.opset import OpSet, Rule, Stage
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.compilation import SIMPLIFY, Compilation, GraphStep, IRStep, SingleRule
from nodegen_runtime.passes.kinds import GraphPass, IRPass, Pass, RuleStage
from nodegen_runtime.passes.memory import MEMORY_PASSES
from nodegen_runtime.passes.rewriter import BUILT_IN_RULES

IRGEN = GraphStep("irgen", Compilation.generate, required=True)

# Rules and lowerings never interleave, so a rule may fuse what a lowering takes apart.
STANDARD_PASSES: tuple[Pass, ...] = (
    GraphStep("input", Compilation.do_nothing, required=True),
    RuleStage(SIMPLIFY),
    GraphStep("lower", Compilation.lower, required=True),
    RuleStage("layout"),
    RuleStage("fuse"),
    RuleStage("integer"),
    RuleStage("pack"),
    GraphStep("graph", Compilation.finish_graph, required=True),
    IRGEN,
    *(
        IRStep(name, partial(Compilation.share_memory, change=change))
        for name, change in MEMORY_PASSES.items()
    ),
    IRStep("ir", Compilation.place_declarations, required=True),
)
STAGES = tuple(each.name for each in STANDARD_PASSES)
"""The names of the standard passes, in the order in which they run."""


class Pipeline:
    """The passes of one backend for some op sets, and the names that a user can choose among."""

    def __init__(self, opsets: Sequence[OpSet], backend: Backend) -> None:
        self._opsets = opsets
        offered = _with_stages([stage for opset in opsets for stage in opset.stages], backend.name)
        self.passes = _checked(backend.edit_pipeline([*offered]), backend)
        self._by_name = {each.name: each for each in (*offered, *self.passes)}

    def _rules(self) -> dict[str, Rule]:
        return {rule.name: rule for opset in self._opsets for rule in opset.rules}

    def _known(self, given: Iterable[str]) -> list[str]:
        """Names of passes and rules, checked. One name may stand for a list of one."""
        if not isinstance(given, Iterable):
            raise CompileError(f"expected a list of names of passes or rules, found {given!r}")
        names = [given] if isinstance(given, str) else list(given)
        for name in names:
            if isinstance(name, str) and name in self._by_name:
                continue
            known = [*self._by_name, *self._rules(), *BUILT_IN_RULES]
            if name not in known:
                raise CompileError(f"no pass or rule is named {name!r}; {choices(name, known)}")
        return names

    def skipped(self, given: Iterable[str]) -> list[str]:
        names = self._known(given)
        if IRGEN.name in names:
            raise CompileError(f"{IRGEN.name!r} cannot be skipped: no program comes without it")
        return names

    def chosen(self, given: Iterable[str]) -> list[Pass]:
        """Passes by name. A rule's name gives a stage that has that rule alone."""
        return [self._by_name.get(name) or SingleRule(name) for name in self._known(given)]


def _with_stages(stages: Sequence[Stage], backend: str) -> list[Pass]:
    """The standard passes and the packs' stages. Those at one place go in their specs' order."""
    passes = list(STANDARD_PASSES)
    placed: dict[str, Stage] = {}
    for stage in stages:
        # Packs that name the same stage share it.
        if any(isinstance(each, RuleStage) and each.name == stage.name for each in passes):
            continue
        position = [each.name for each in passes].index(stage.before or stage.after)
        if stage.after:
            position += 1
            behind = {stage.after}
            while (other := placed.get(passes[position].name)) and other.after in behind:
                behind.add(other.name)
                position += 1
        passes.insert(position, RuleStage(stage.name, stage.alone, required=stage.required))
        placed[stage.name] = stage
    own = {stage.name for stage in stages if stage.backend in (None, backend)}
    return [each for each in passes if each in STANDARD_PASSES or each.name in own]


def _checked(passes: Sequence[Pass], backend: Backend) -> list[Pass]:
    whose = f"edit_pipeline of backend {backend.name!r}"
    if not isinstance(passes, Sequence):
        raise CompileError(f"{whose} must return a list of passes, found {passes!r}")
    for each in passes:
        if not isinstance(each, GraphPass | IRPass | RuleStage | GraphStep | IRStep):
            raise CompileError(f"{whose} must return passes, found {each!r}")
    if passes.count(IRGEN) != 1:
        raise CompileError(f"{whose} must keep the pass {IRGEN.name!r}, once")
    return list(passes)
