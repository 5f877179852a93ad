"""`compile` and `run_passes`: they choose the backend and the passes, and run them."""

from collections.abc import Iterable
from itertools import takewhile

from nodegen_runtime.errors import CompileError, choices
from nodegen_runtime.execution.frame import Externals
from nodegen_runtime.execution.program import Program
from nodegen_runtime.forking import collector_paused
from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.resizing import pruned
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.opsets.opset import OpSet, import_name, opsets_of
from nodegen_runtime.opsets.replaying import verify_against_ops
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.compilation import Compilation, Observer
from nodegen_runtime.passes.job import Job, attach_first
from nodegen_runtime.passes.pipeline import IRGEN, Pipeline
from nodegen_runtime.passes.statistics import Statistics
from nodegen_runtime.sizes.recording import Recording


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
    rules to leave out. `statistics` is filled with the time of each pass and how often each rule
    fired.
    """
    _check_arguments("compile", function, statistics)
    chosen = find_backend(function, backend)
    job = Job(chosen, optimize, dict(externals or {}), _reusable(skip))
    return job.program(function, observer, statistics)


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
    _check_arguments("run_passes", subject, statistics)
    chosen = find_backend(subject, backend)
    return _run_named(subject, _reusable(passes), chosen, skip, statistics, {})


def _reusable(names: Iterable[str]) -> Iterable[str]:
    """An iterator as a list. Anything else is left for the pipeline to check."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else names


def _run_named(
    subject: Function | IRFunction,
    names: Iterable[str],
    backend: Backend,
    skip: Iterable[str],
    statistics: Statistics | None,
    done: dict[Function, Body],
) -> Function | IRFunction:
    """Run the named passes on a subject, and first on the functions that are its members.

    `done` has what became of each of those, since many nodes may share one.
    """
    subject.verify()
    attach_first(subject, backend.own_opsets)
    pipeline = Pipeline(opsets_of(subject), backend)
    skipped = pipeline.skipped(skip)
    running = [each for each in pipeline.chosen(names) if each.name not in skipped]
    on_graph = [each.name for each in takewhile(lambda each: each is not IRGEN, running)]
    for node in subject.nodes if isinstance(subject, Function) else ():
        for field in node._function_fields:
            body = node.members[field.name]
            if body.function not in done:
                copy = pruned(body.function)
                copy.opsets = {**subject.opsets, **copy.opsets}
                _run_named(copy, on_graph, backend, skipped, statistics, done)
                done[body.function] = Body(copy)
            node.set_member(field.name, done[body.function].in_place_of(body))
    compilation = Compilation(subject, backend, True, skipped, statistics)
    with collector_paused(), Recording() as recording:
        if isinstance(subject, IRFunction):
            verify_against_ops(subject)
        compilation.run(running)
    for each in (subject, compilation.subject):
        each.guards.update(recording.guards)
    return compilation.subject


def find_backend(subject: Function | IRFunction, backend: str | Backend) -> Backend:
    """The backend that `compile` would use for a function or for IR.

    That is `backend` itself, or a new one of the class that an attached op set has under that name.
    Raises CompileError for an unknown name, or a class that is listed under another name.
    """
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
            raise CompileError(name_mismatch(name, paths[name], found.name))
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
