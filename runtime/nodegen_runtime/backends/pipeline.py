"""`compile`: the stages that take a function to a program."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TypeAlias

from nodegen_runtime.backends.backend import Backend
from nodegen_runtime.backends.folding import fold
from nodegen_runtime.backends.frame import Externals
from nodegen_runtime.backends.program import Program
from nodegen_runtime.errors import CompileError, choices
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.lowering import lower
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Node
from nodegen_runtime.graph.rewriter import Rewriter
from nodegen_runtime.graph.scheduler import schedule
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.irgen import IRGen, cases_for
from nodegen_runtime.ir.passes import IR_PASSES, optimize_ir
from nodegen_runtime.tensor import TensorType

Observer: TypeAlias = Callable[[str, Function | IRFunction], None]

_GRAPH_STAGES = ("input", "simplify", "lower", "layout", "fuse", "pack", "graph")
STAGES = (*_GRAPH_STAGES, "irgen", *IR_PASSES, "ir")


def compile(
    function: Function,
    backend: str | Backend = "interpreter",
    optimize: bool = True,
    *,
    externals: Externals | None = None,
    observer: Observer | None = None,
) -> Program:
    """Compile a function, leaving it as it was.

    `externals` holds the functions that ExternalFunctionCall nodes name.
    `observer(stage, subject)` sees the graph or the IR after each of `STAGES` that runs.
    """
    if not isinstance(function, Function):
        raise CompileError(f"compile takes a Function, found {type(function).__name__}")
    chosen = _find_backend(function, backend)
    accepted = {name: node.type for name, node in function.module.placeholders.items()}
    with _collector_paused():
        work = Module().create_function(function.name)
        work.add_copies(function, function.verify(), {})
        _prepare_graph(work, chosen, optimize, observer or _ignore)
        return _generate(work, chosen, optimize, accepted, dict(externals or {}), observer)


def _ignore(stage: str, subject: object) -> None:
    pass


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects that all stay, so collections would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_backend(function: Function, backend: str | Backend) -> Backend:
    if isinstance(backend, Backend):
        return backend
    paths = {Backend.name: f"{Backend.__module__}.Backend"}
    for opset in function.opsets.values():
        paths.update(opset.backends)
    if backend not in paths:
        raise CompileError(f"no backend is named {backend!r}; {choices(backend, paths)}")
    module, _, name = paths[backend].rpartition(".")
    found: Backend = getattr(import_module(module), name)()
    return found


def _prepare_graph(work: Function, backend: Backend, optimize: bool, observe: Observer) -> None:
    cases = cases_for(work.opsets.values(), backend.name)

    def lower_all() -> list[Node]:
        return lower(work, lambda node: backend.should_lower(node, type(node) in cases))

    observe("input", work)
    if not optimize:
        lower_all()
        observe("lower", work)
        observe("graph", work)
        return
    # A pack's rules go before those of the op sets that it extends, unless priorities differ.
    rules = [
        (rule, builder)
        for builder in [opset.builder(work) for opset in reversed(work.opsets.values())]
        for rule in builder.opset.rules
        if rule.backend in (None, backend.name)
    ]
    rules.sort(key=lambda entry: -entry[0].priority)
    rewriter = Rewriter(work, fold)

    def rewrite(stage: str, seeds: list[Node]) -> None:
        rewriter.run([entry for entry in rules if entry[0].stage in ("simplify", stage)], seeds)
        observe(stage, work)

    # Each op set and priority gets the whole graph before the next can spoil its patterns.
    first = [entry for entry in rules if entry[0].stage == "simplify"]
    tiers = {(rule.priority, builder.opset): end for end, (rule, builder) in enumerate(first, 1)}
    for tier, end in enumerate(list(tiers.values()) or [0]):
        rewriter.run(first[:end], [] if tier else work.ordered())
    observe("simplify", work)
    # Rules and lowerings never interleave, so a rule may fuse what a lowering takes apart.
    touched = lower_all()
    observe("lower", work)
    rewrite("layout", touched)
    rewrite("fuse", [])
    rewrite("pack", [])
    rewriter.run([], lower_all())
    backend.transform(work)
    observe("graph", work)


def _generate(
    work: Function,
    backend: Backend,
    optimize: bool,
    accepted: dict[str, TensorType],
    externals: Externals,
    observer: Observer | None = None,
) -> Program:
    observe = observer or _ignore
    irgen = IRGen(work, cases_for(work.opsets.values(), backend.name))
    ir = irgen.run(schedule(work, work.verify()), backend.generate)
    observe("irgen", ir)
    if optimize:
        optimize_ir(ir, observer)
    ir.verify()
    backend.verify(ir)
    observe("ir", ir)
    recipe = (_generate, (work, backend, optimize, accepted, externals))
    return Program(ir, backend.load(ir), externals, accepted, work.inputs, work.outputs, recipe)
