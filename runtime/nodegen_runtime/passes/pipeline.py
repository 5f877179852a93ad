"""The pipeline as data: the standard passes, the packs' stages, and a backend's changes."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from nodegen_runtime.errors import CompileError, choices
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.function import IRFunction, ir_dims
from nodegen_runtime.opsets.kernels import backend_kernels
from nodegen_runtime.opsets.opset import Stage, opsets_of
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.compilation import SIMPLIFY, Compilation, Options
from nodegen_runtime.passes.kinds import Pass, RuleStage
from nodegen_runtime.passes.memory import MEMORY_PASSES
from nodegen_runtime.passes.rewriter import BUILT_IN_RULES
from nodegen_runtime.sizes.guards import current_recording

IRGEN = Pass("irgen", Compilation.generate, required=True)

# Rules and lowerings never interleave, so a rule may fuse what a lowering takes apart.
STANDARD_PASSES = (
    Pass("input", lambda compilation: None, required=True),
    RuleStage(SIMPLIFY),
    Pass("lower", Compilation.lower, required=True),
    RuleStage("layout"),
    RuleStage("fuse"),
    RuleStage("integer"),
    RuleStage("pack"),
    Pass("graph", Compilation.finish_graph, required=True),
    IRGEN,
    *(
        Pass(name, partial(Compilation.share_memory, change=change), works_on_ir=True)
        for name, change in MEMORY_PASSES.items()
    ),
    Pass("ir", Compilation.place_declarations, required=True, works_on_ir=True),
)
STAGES = tuple(each.name for each in STANDARD_PASSES)
"""The names of the standard passes, in the order in which they run."""


def build(
    work: Function | IRFunction, options: Options, *, from_irgen: bool = False
) -> tuple[IRFunction, Executor]:
    """Run the pipeline on `work`, changing it in place, and have the backend load the IR.

    With `from_irgen`, the passes over the graph have run already.
    """
    passes, skipped = select_passes(work, options)
    if from_irgen:
        passes = passes[passes.index(IRGEN) :]
    compilation = Compilation(work, options, skipped)
    compilation.run(passes)
    ir, backend = compilation.ir, options.backend
    # The executor numbers the Dims, so it has to see those that only a guard has.
    if (recording := current_recording()) and recording.guards and ir_dims(ir):
        ir.guards.update(recording.guards)
    ir.verify()
    backend.verify(ir)
    executor = backend.load(ir)
    if kernels := backend_kernels(ir, backend.name):
        executor._backend_kernels = kernels
    compilation.count_fixed_dims(f"the executor of the backend {backend.name!r}")
    return ir, executor


def select_passes(
    subject: Function | IRFunction, options: Options, names: Iterable[str] | None = None
) -> tuple[list[Pass], list[str]]:
    """The passes to run on a subject, and the checked names of the passes and rules to skip.

    They are the backend's pipeline, or else the passes and single rules with these `names`. This
    also attaches the backend's op sets, before the user's packs, whose rules are then tried first.
    """
    backend, is_ir = options.backend, isinstance(subject, IRFunction)
    own = {each.name: each for opset in backend.own_opsets for each in opset.lineage}
    subject.opsets = {**own, **subject.opsets}
    opsets = opsets_of(subject)
    offered = _with_stages([stage for opset in opsets for stage in opset.stages], backend.name)
    passes = _checked(backend.edit_pipeline([*offered]), backend)
    by_name = {each.name: each for each in (*offered, *passes)}
    known = [*by_name, *(rule.name for opset in opsets for rule in opset.rules), *BUILT_IN_RULES]
    skipped = _known_names(options.skip, known)
    if IRGEN.name in skipped:
        raise CompileError(f"{IRGEN.name!r} cannot be skipped: no program comes without it")
    if names is not None:
        passes = [by_name.get(name) or _single_rule(name) for name in _known_names(names, known)]
    elif is_ir:
        passes = passes[passes.index(IRGEN) + 1 :]
    passes = [each for each in passes if each.name not in skipped]
    passes = [each for each in passes if options.optimize or each.required]
    _check_order(passes, is_ir=is_ir)
    return passes, skipped


def _single_rule(name: str) -> Pass:
    return Pass(name, partial(Compilation.run_rule, name=name))


def _known_names(given: Iterable[str], known: Collection[str]) -> list[str]:
    """Names of passes and rules, checked. One name may stand for a list of one."""
    if not isinstance(given, Iterable):
        raise CompileError(f"expected a list of names of passes or rules, found {given!r}")
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in known:
            raise CompileError(f"no pass or rule is named {name!r}; {choices(name, known)}")
    return names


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
        if not isinstance(each, Pass):
            raise CompileError(f"{whose} must return passes, found {each!r}")
    if passes.count(IRGEN) != 1:
        raise CompileError(f"{whose} must keep the pass {IRGEN.name!r}, once")
    return list(passes)


def _check_order(passes: Sequence[Pass], *, is_ir: bool) -> None:
    for each in passes:
        if each.works_on_ir and not is_ir:
            raise CompileError(f"the pass {each.name!r} works on the IR, so it must follow 'irgen'")
        if is_ir and not each.works_on_ir:
            raise CompileError(
                f"the pass {each.name!r} works on the graph, but here it meets the IR"
            )
        is_ir = is_ir or each == IRGEN
