"""`compile` and `run_passes`: they choose the backend and the passes, and run them."""

import gc
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from nodegen_runtime.errors import CompileError, choices
from nodegen_runtime.execution.frame import Externals
from nodegen_runtime.execution.program import Program
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.ir.function import IRFunction, interface_of
from nodegen_runtime.opsets.kernels import backend_kernels
from nodegen_runtime.opsets.opset import OpSet, import_name, opsets_of
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.compilation import Compilation, Observer
from nodegen_runtime.passes.kinds import Pass
from nodegen_runtime.passes.pipeline import IRGEN, Pipeline
from nodegen_runtime.passes.statistics import Statistics
from nodegen_runtime.tensor import TensorType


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
    """Compile a function, or IR from the passes after `irgen` on, leaving it as it was.

    `externals` holds the functions that ExternalFunctionCall nodes name.
    `observer(name, subject)` sees the graph or the IR after each pass that runs.
    `skip` names stages, passes and rules to leave out.
    `statistics` is filled with each pass's time and how often each rule fired.
    """
    _check_arguments("compile", function, statistics)
    chosen = find_backend(function, backend)
    with _collector_paused():
        work = _private_copy(function, chosen)
        pipeline = Pipeline(opsets_of(work), chosen)
        skipped = pipeline.skipped(skip)
        passes = _running(pipeline, optimize, skipped)
        if isinstance(work, IRFunction):
            passes = passes[passes.index(IRGEN) + 1 :]
        compilation = Compilation(work, chosen, optimize, skipped, statistics, observer)
        compilation.run(passes)
        return _load(compilation, _accepted(function), dict(externals or {}))


def run_passes(
    subject: Function | IRFunction,
    passes: Iterable[str],
    backend: str | Backend = "interpreter",
    *,
    skip: Iterable[str] = (),
    statistics: Statistics | None = None,
) -> Function | IRFunction:
    """Run just the named passes and rules, in that order, on the graph or the IR itself.

    Gives the subject, or its IR if `irgen` is among them.
    """
    _check_arguments("run_passes", subject, statistics)
    chosen = find_backend(subject, backend)
    subject.verify()
    _attach_first(subject, chosen.own_opsets)
    pipeline = Pipeline(opsets_of(subject), chosen)
    skipped = pipeline.skipped(skip)
    compilation = Compilation(subject, chosen, True, skipped, statistics)
    with _collector_paused():
        compilation.run([each for each in pipeline.chosen(passes) if each.name not in skipped])
    return compilation.subject


def compile_again(
    work: Function,
    backend: Backend,
    optimize: bool,
    accepted: dict[str, TensorType],
    externals: Externals,
    skipped: Collection[str] = (),
) -> Program:
    """What unpickling a program calls, with the graph as it was just before `irgen`."""
    _attach_first(work, backend.own_opsets)
    passes = _running(Pipeline(opsets_of(work), backend), optimize, skipped)
    compilation = Compilation(work, backend, optimize, skipped)
    with _collector_paused():
        compilation.run(passes[passes.index(IRGEN) :])
        return _load(compilation, accepted, externals)


def find_backend(subject: Function | IRFunction, backend: str | Backend) -> Backend:
    """The backend itself, or the one that an attached op set has under that name."""
    opsets = opsets_of(subject)
    paths = {Backend.name: f"{Backend.__module__}.Backend"}
    for opset in opsets:
        paths.update(opset.backends)
    if isinstance(backend, Backend):
        found, own_path = backend, f"{type(backend).__module__}.{type(backend).__qualname__}"
        listed = [name for name, path in paths.items() if path == own_path]
    elif backend in paths:
        found, listed = import_name(paths[backend])(), [backend]
    else:
        raise CompileError(f"no backend is named {backend!r}; {choices(backend, paths)}")
    for name in listed:
        if name != found.name and any(_names_backend(opset, name) for opset in opsets):
            warnings.warn(name_mismatch(name, paths[name], found.name), stacklevel=3)
    return found


def _names_backend(opset: OpSet, name: str) -> bool:
    entries = [*opset.cases, *opset.kernels, *opset.stages, *opset.rules]
    return any(getattr(entry, "backend", None) == name for entry in entries)


def name_mismatch(listed: str, path: str, name: str) -> str:
    return (
        f"`backends` lists {path} as {listed!r}, but its `name` is {name!r}, so what the specs"
        f" give backend {listed!r} is left out; set `name = {listed!r}` in the class"
    )


def _check_arguments(caller: str, subject: object, statistics: object) -> None:
    if not isinstance(subject, Function | IRFunction):
        found = type(subject).__name__
        raise CompileError(f"{caller} takes a Function or an IRFunction, found {found}")
    if statistics is not None and not isinstance(statistics, Statistics):
        raise CompileError(f"statistics: expected an instance of Statistics, found {statistics!r}")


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


def _private_copy(subject: Function | IRFunction, backend: Backend) -> Function | IRFunction:
    work: Function | IRFunction
    if isinstance(subject, IRFunction):
        subject.verify()
        work = subject.clone(subject.name)
        # Passes may remove the instructions from which it would be worked out.
        work.interface = interface_of(subject)
    else:
        work = Module().create_function(subject.name)
        work.add_copies(subject, subject.verify(), {})
    _attach_first(work, backend.own_opsets)
    return work


def _attach_first(subject: Function | IRFunction, opsets: Sequence[OpSet]) -> None:
    """A backend's op sets go before the user's packs, whose rules then come first."""
    own = {each.name: each for opset in opsets for each in opset.lineage}
    subject.opsets = {**own, **subject.opsets}


def _running(pipeline: Pipeline, optimize: bool, skipped: Collection[str]) -> list[Pass]:
    passes = [each for each in pipeline.passes if each.name not in skipped]
    return [each for each in passes if optimize or each.required]


def _accepted(subject: Function | IRFunction) -> dict[str, TensorType]:
    """A program may be fed any placeholder of the user's module, read or not."""
    if isinstance(subject, IRFunction):
        return dict(interface_of(subject).accepted)
    return {name: node.type for name, node in subject.module.placeholders.items()}


def _load(
    compilation: Compilation, accepted: dict[str, TensorType], externals: Externals
) -> Program:
    ir, backend = compilation.ir, compilation.backend
    ir.interface = interface_of(ir)._replace(accepted=accepted)
    ir.verify()
    backend.verify(ir)
    executor = backend.load(ir)
    if kernels := backend_kernels(ir, backend.name):
        executor._backend_kernels = kernels
    if compilation.graph is None:
        return Program(ir, executor, externals, None)
    settings = (backend, compilation.optimize, accepted, externals, sorted(compilation.skipped))
    return Program(ir, executor, externals, (compile_again, (compilation.graph, *settings)))
