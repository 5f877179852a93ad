"""One call of `compile`: its settings, and the programs that it makes with them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NoReturn

from nodegen_runtime.errors import GraphError
from nodegen_runtime.execution.frame import Binder, Callee, Externals
from nodegen_runtime.execution.program import Program
from nodegen_runtime.execution.variant import Variant
from nodegen_runtime.execution.varying import VaryingProgram
from nodegen_runtime.forking import collector_paused
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.resizing import dims_of, pruned
from nodegen_runtime.ir.function import IRFunction, interface_of, ir_dims
from nodegen_runtime.opsets.kernels import backend_kernels
from nodegen_runtime.opsets.opset import OpSet, opsets_of
from nodegen_runtime.opsets.replaying import verify_against_ops
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.compilation import Compilation, Observer
from nodegen_runtime.passes.pipeline import IRGEN, Pipeline
from nodegen_runtime.passes.probing import Prober
from nodegen_runtime.passes.statistics import Statistics
from nodegen_runtime.passes.variants import VariantMaker, refusal
from nodegen_runtime.sizes.recording import Recording, current_recording
from nodegen_runtime.tensor import Array, TensorType


class Job:
    """The settings of one `compile`, which its variants and member functions are compiled with.

    A function that is a member is compiled once, for all variants.
    """

    def __init__(
        self, backend: Backend, optimize: bool, externals: Externals, skip: Iterable[str]
    ) -> None:
        self._backend, self._optimize = backend, optimize
        self._externals, self._skip = externals, skip
        self._bodies: dict[Function, Callee] = {}

    def program(
        self,
        subject: Function | IRFunction,
        observer: Observer | None = None,
        statistics: Statistics | None = None,
    ) -> Program:
        """Compile a copy of a function or of IR."""
        if isinstance(subject, IRFunction):
            return self._of_ir(subject, observer, statistics)
        if dims_of(subject):
            return self.varying(pruned(subject), observer, statistics)
        with collector_paused():
            work = Module().create_function(subject.name)
            work.add_copies(subject, subject.verify(), {})
            # A program may be fed any placeholder of the user's module, read or not.
            accepted = subject.module.placeholder_types
            return self.static(work, accepted, observer, statistics)

    def static(
        self,
        work: Function,
        accepted: dict[str, TensorType],
        observer: Observer | None = None,
        statistics: Statistics | None = None,
        *,
        from_irgen: bool = False,
    ) -> Program:
        """Compile a function whose sizes are fixed, changing it in place.

        With `from_irgen`, the passes over the graph have run already.
        """
        ir, binder = self.build(work, observer, statistics, from_irgen=from_irgen)
        ir.interface = interface_of(ir)._replace(accepted=accepted)
        settings = (self._backend, self._optimize, accepted, self._externals, self._skip)
        recipe = (compile_again, (work, *settings))
        return Program(ir, binder.executor, self._externals, recipe, binder.bodies)

    def varying(
        self,
        function: Function,
        observer: Observer | None = None,
        statistics: Statistics | None = None,
        *,
        may_probe: bool = True,
    ) -> Program:
        """Compile a function whose sizes vary, for its examples.

        The observer and the statistics also see each variant that is compiled later.
        """
        build = partial(self.build, observer=observer, statistics=statistics)
        probe = partial(_all_sizes, self._externals) if may_probe else None
        maker = VariantMaker(function, build, probe, is_general=self._backend.takes_varying_sizes)
        settings = (self._backend, self._optimize, self._externals, self._skip)
        recipe = (compile_varying_again, (function, *settings))
        with collector_paused():
            return VaryingProgram(maker.first(), maker, maker.interface(), recipe)

    def _of_ir(
        self, source: IRFunction, observer: Observer | None, statistics: Statistics | None
    ) -> Program:
        source.verify()
        work = source.clone(source.name)
        # Passes may remove the instructions from which it would be worked out.
        work.interface = interface_of(source)
        with Recording() as recording:
            verify_against_ops(work)
            ir, binder = self.build(work, observer, statistics)
        ir.guards.update(recording.guards)
        if dims := ir_dims(ir):
            variant = Variant(ir, binder, {}, dims)
            return VaryingProgram(variant, partial(_refuse, ir), interface_of(ir), None)
        return Program(ir, binder.executor, self._externals, None, binder.bodies)

    def build(
        self,
        work: Function | IRFunction,
        observer: Observer | None,
        statistics: Statistics | None,
        *,
        from_irgen: bool = False,
    ) -> tuple[IRFunction, Binder]:
        """Run the pipeline on `work`, changing it in place, and have the backend load the IR."""
        backend = self._backend
        attach_first(work, backend.own_opsets)
        pipeline = Pipeline(opsets_of(work), backend)
        skipped = pipeline.skipped(self._skip)
        passes = [each for each in pipeline.passes if each.name not in skipped]
        passes = [each for each in passes if self._optimize or each.required]
        if isinstance(work, IRFunction):
            passes = passes[passes.index(IRGEN) + 1 :]
        elif from_irgen:
            passes = passes[passes.index(IRGEN) :]
        compilation = Compilation(work, backend, self._optimize, skipped, statistics, observer)
        with collector_paused():
            compilation.run(passes)
            # The executor numbers the Dims, so it has to see those that only a guard has.
            if (recording := current_recording()) and ir_dims(compilation.ir):
                compilation.ir.guards.update(recording.guards)
            return compilation.ir, self._loaded(compilation.ir)

    def _loaded(self, ir: IRFunction) -> Binder:
        backend = self._backend
        ir.verify()
        backend.verify(ir)
        executor = backend.load(ir)
        if kernels := backend_kernels(ir, backend.name):
            executor._backend_kernels = kernels
        for inst in ir:
            for field in inst._function_fields:
                self._add_body(inst.members[field.name].function, ir)
        return Binder(executor, self._externals, self._bodies)

    def _add_body(self, function: Function, caller: IRFunction) -> None:
        if function not in self._bodies:
            # Its sizes are its own, and so are its guards.
            with Recording():
                work = pruned(function)
                work.opsets = {**caller.opsets, **work.opsets}
                self._bodies[function] = self.program(work)._as_callee


def compile_again(
    work: Function,
    backend: Backend,
    optimize: bool,
    accepted: dict[str, TensorType],
    externals: Externals,
    skipped: Collection[str] = (),
) -> Program:
    """What unpickling a program calls, with the graph as it was just before `irgen`."""
    return Job(backend, optimize, externals, skipped).static(work, accepted, from_irgen=True)


def compile_varying_again(
    function: Function, backend: Backend, optimize: bool, externals: Externals, skip: Iterable[str]
) -> Program:
    """What unpickling calls if sizes vary, with the user's graph."""
    return Job(backend, optimize, externals, skip).varying(function)


def prober(
    function: Function,
    sizes: Mapping[str, int],
    feeds: Mapping[str, Array],
    externals: Externals | None = None,
) -> Prober:
    """A `Prober` for one run of `function`, which uses the unoptimized interpreter.

    `sizes` has the Dims that are known at the start, and `feeds` the arrays of the inputs.
    """
    job = Job(Backend(), False, externals or {}, ())
    return Prober(function, sizes, feeds, partial(job.varying, may_probe=False))


def _all_sizes(
    externals: Externals, function: Function, sizes: Mapping[str, int], feeds: Mapping[str, Array]
) -> dict[str, int]:
    return prober(function, sizes, feeds, externals).find_all()


def _refuse(ir: IRFunction, sizes: Mapping[str, int], feeds: Mapping[str, Array]) -> NoReturn:
    known = [guard for guard in ir.guards if guard.size.dims.keys() <= sizes.keys()]
    broken = " and ".join(str(guard) for guard in known if not guard.holds(sizes))
    raise refusal(sizes, GraphError(f"its IR was made for sizes with {broken}"))


def attach_first(subject: Function | IRFunction, opsets: Sequence[OpSet]) -> None:
    """Attach a backend's op sets before the user's packs, whose rules are then tried first."""
    own = {each.name: each for opset in opsets for each in opset.lineage}
    subject.opsets = {**own, **subject.opsets}
