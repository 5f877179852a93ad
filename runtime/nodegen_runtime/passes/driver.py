"""`compile` and `run_passes`, which take a user's function or IR through the passes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile

from nodegen_runtime.errors import CompileError
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.execution.frame import Binder, Callee, Externals
from nodegen_runtime.execution.program import Program
from nodegen_runtime.execution.variant import Variant
from nodegen_runtime.forking import collector_paused
from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.copying import dims_of, found_dims, pruned
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.ir.function import IRFunction, interface_of, ir_dims
from nodegen_runtime.opsets.irgen import case_of, cases_for
from nodegen_runtime.opsets.replaying import verify_against_ops
from nodegen_runtime.passes.backend import Backend, find_backend
from nodegen_runtime.passes.compilation import Compilation, Observer, Options, Statistics
from nodegen_runtime.passes.lowering import lower
from nodegen_runtime.passes.pipeline import IRGEN, build, select_passes
from nodegen_runtime.passes.variants import Prober, build_variant, refusing, varying_interface
from nodegen_runtime.sizes.guards import Recording
from nodegen_runtime.tensor import Array, TensorType


def compile(
    function: Function | IRFunction,
    backend: str | Backend = "interpreter",
    optimize: bool = True,
    *,
    externals: Externals | None = None,
    observer: Observer | None = None,
    skip: Iterable[str] = (),
    statistics: Statistics | None = None,
) -> Program:
    """Compile a function into a program, and leave the function as it was.

    Given an IR function, it runs only the passes after `irgen`. `backend` is a `Backend` or the
    name of one. With `optimize=False`, only the required passes run.

    `externals` maps the names in ExternalFunctionCall nodes to Python functions. `observer(name,
    subject)` is called with the graph or the IR after each pass. `skip` names stages, passes and
    rules to leave out. `statistics` is filled with the time of each pass, how often each rule
    fired, and why any size had to be fixed.
    """
    options = _options("compile", function, backend, skip, statistics)
    options = replace(
        options, optimize=optimize, externals=dict(externals or {}), observer=observer
    )
    return _program(function, options, {})


def run_passes(
    subject: Function | IRFunction,
    passes: Iterable[str],
    backend: str | Backend = "interpreter",
    *,
    skip: Iterable[str] = (),
    statistics: Statistics | None = None,
) -> Function | IRFunction:
    """Run just the named passes and rules, in that order, changing the graph or the IR itself.

    It returns the subject, or its IR if `irgen` is among the passes. The other arguments are those
    of `compile`.
    """
    options = _options("run_passes", subject, backend, skip, statistics)
    with collector_paused():
        return _run_named(subject, _reusable(passes), options, {})


def _options(
    caller: str,
    subject: Function | IRFunction,
    backend: str | Backend,
    skip: Iterable[str],
    statistics: Statistics | None,
) -> Options:
    if not isinstance(subject, Function | IRFunction):
        found = type(subject).__name__
        raise CompileError(f"{caller} takes a Function or an IRFunction, found {found}")
    if statistics is not None and not isinstance(statistics, Statistics):
        raise CompileError(f"statistics: expected an instance of Statistics, found {statistics!r}")
    chosen = find_backend(subject, backend)
    return Options(chosen, skip=_reusable(skip), statistics=statistics or Statistics())


def _reusable(names: Iterable[str]) -> Iterable[str]:
    """An iterator as a list. Anything else is left for the pipeline to check."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else names


def _run_named(
    subject: Function | IRFunction,
    names: Iterable[str],
    options: Options,
    done: dict[Function, Body],
) -> Function | IRFunction:
    """Run the named passes on a subject, and first on the functions that are its members.

    `done` has what became of each of those, since many nodes may share one.
    """
    subject.verify()
    passes, skipped = select_passes(subject, options, names)
    on_graph = [each.name for each in takewhile(lambda each: each is not IRGEN, passes)]
    for node in subject.nodes if isinstance(subject, Function) else ():
        for field in node._function_fields:
            body = node.members[field.name]
            if body.function not in done:
                copy = _callee_copy(body.function, subject)
                _run_named(copy, on_graph, options, done)
                done[body.function] = Body(copy)
            node.set_member(field.name, done[body.function].in_place_of(body))
    compilation = Compilation(subject, options, skipped)
    with Recording() as recording:
        if isinstance(subject, IRFunction):
            verify_against_ops(subject)
        compilation.run(passes)
    for each in (subject, compilation.subject):
        each.guards.update(recording.guards)
    return compilation.subject


def _callee_copy(function: Function, caller: Function | IRFunction) -> Function:
    """A copy of a function member, with the op sets of its caller too."""
    copy = pruned(function)
    copy.opsets = {**caller.opsets, **copy.opsets}
    return copy


@collector_paused()
def _program(
    subject: Function | IRFunction, options: Options, callees: dict[Function, Callee]
) -> Program:
    """Compile a copy of a function or of IR. `callees` has and gets its function members."""
    if isinstance(subject, IRFunction):
        return _program_of_ir(subject, options, callees)
    if dims_of(subject):
        return _varying_program(pruned(subject), options, callees)
    work = Module().create_function(subject.name)
    work.add_copies(subject, subject.verify(), {})
    # A program may be fed any placeholder of the user's module, read or not.
    return _static_program(work, subject.module.placeholder_types, options, callees)


def _static_program(
    work: Function,
    accepted: dict[str, TensorType],
    options: Options,
    callees: dict[Function, Callee],
    *,
    from_irgen: bool = False,
) -> Program:
    """Compile a function that has no Dims, changing it in place."""
    ir, executor = build(work, options, from_irgen=from_irgen)
    ir.interface = interface_of(ir)._replace(accepted=accepted)
    fields = work, options.backend, options.optimize, accepted, options.externals, options.skip
    variant = Variant(ir, _binder(ir, executor, options, callees))
    return Program(variant, ir.interface, ("lowered program", *fields))


def _program_of_ir(
    source: IRFunction, options: Options, callees: dict[Function, Callee]
) -> Program:
    source.verify()
    work = source.clone(source.name)
    # Passes may remove the instructions from which it would be worked out.
    work.interface = interface_of(source)
    with Recording() as recording:
        verify_against_ops(work)
        ir, executor = build(work, options)
    ir.guards.update(recording.guards)
    variant = Variant(ir, _binder(ir, executor, options, callees), ir_dims(ir))
    return Program(variant, interface_of(ir))


def _varying_program(
    function: Function, options: Options, callees: dict[Function, Callee], *, probes: bool = True
) -> Program:
    """Compile a function for the examples of its Dims, and later for sizes that break a guard.

    If it `probes`, it first runs the nodes that find whichever of those sizes are still unknown.
    """
    dims, found = dims_of(function), found_dims(function)

    def variant(sizes: Mapping[str, int]) -> Variant:
        ir, executor, fixed = build_variant(function, options, dims, sizes)
        return Variant(ir, _binder(ir, executor, options, callees), dims, fixed)

    def later_variant(sizes: Mapping[str, int], arrays: Mapping[str, Array]) -> Variant:
        if probes and not found.keys() <= sizes.keys():
            with refusing(sizes):
                sizes = prober(function, sizes, arrays, options.externals).find_all()
        with refusing(sizes), collector_paused():
            return variant(sizes)

    fields = function, options.backend, options.optimize, options.externals, options.skip
    return Program(variant({}), varying_interface(function), ("program", *fields), later_variant)


def _binder(
    ir: IRFunction, executor: Executor, options: Options, callees: dict[Function, Callee]
) -> Binder:
    """What the IR runs on. This compiles each function member, once for all variants."""
    for function in (inst.members[f.name].function for inst in ir for f in inst._function_fields):
        if function not in callees:
            inner = replace(options, observer=None, statistics=Statistics())
            inner.statistics.fallbacks = options.statistics.fallbacks
            # Its sizes are its own, and so are its guards.
            with Recording():
                callees[function] = _program(_callee_copy(function, ir), inner, callees)._as_callee
    return Binder(executor, options.externals, callees)


def prober(
    function: Function,
    sizes: Mapping[str, int],
    feeds: Mapping[str, Array],
    externals: Externals | None = None,
) -> Prober:
    """A `Prober` for one run of `function`, which uses the unoptimized interpreter.

    `sizes` has the Dims that are known at the start, and `feeds` the arrays of the inputs.
    """
    options = Options(Backend(), False, externals or {})
    compile_probe = partial(_varying_program, options=options, callees={}, probes=False)
    return Prober(function, sizes, feeds, compile_probe)


def restore_program(
    function: Function, backend: Backend, optimize: bool, externals: Externals, skip: Iterable[str]
) -> Program:
    """Unpickle a program whose sizes vary, from the user's graph."""
    return _program(function, Options(backend, optimize, externals, skip), {})


@collector_paused()
def restore_lowered_program(
    work: Function,
    backend: Backend,
    optimize: bool,
    accepted: dict[str, TensorType],
    externals: Externals,
    skip: Iterable[str],
) -> Program:
    """Unpickle a program that has no Dims, from its graph as that was just before `irgen`."""
    # An op may have lost its instruction since the pickle was written.
    cases = cases_for(work.opsets.values(), backend.name)
    lower(work, lambda node: not case_of(node, cases) and backend.should_lower(node, False))
    options = Options(backend, optimize, externals, skip)
    return _static_program(work, accepted, options, {}, from_irgen=True)
