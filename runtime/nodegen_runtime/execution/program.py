"""A compiled function, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from nodegen_runtime import toolkit_calls
from nodegen_runtime.errors import CompileError
from nodegen_runtime.execution.bindings import Bindings
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.execution.feeds import bound_state, check_feeds
from nodegen_runtime.execution.frame import Binder, Callee, Externals, Frame
from nodegen_runtime.execution.hooks import Hook, Profile
from nodegen_runtime.execution.running import IdleFrames, Runner
from nodegen_runtime.forking import cached_property
from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.module import Function
from nodegen_runtime.ir.arena import ArenaPlan, plan_memories
from nodegen_runtime.ir.function import IRFunction, interface_of
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.tensor import Array

Recipe: TypeAlias = tuple[Callable[..., "Program"], tuple[Any, ...]]
"""The call that makes a program again when it is unpickled."""


class Program:
    """A compiled function, as `compile` returns it.

    Several threads may run it at once. It can be pickled, unless it was compiled from IR.
    """

    def __init__(
        self,
        ir: IRFunction,
        executor: Executor,
        externals: Externals,
        recipe: Recipe | None,
        bodies: Mapping[Function, Callee] = MappingProxyType({}),
    ) -> None:
        inputs, outputs, accepted = interface_of(ir)
        self.ir = ir
        """The final IR. If sizes vary, it is that of the variant that ran last."""
        self.executor = executor
        """The executor that the backend gave for `ir`."""
        self.compilations = 1
        """How many variants have been compiled. It is 1 unless sizes vary."""
        self._runner = runner = Runner(ir, Binder(executor, externals, bodies))
        self._accepted, self._recipe = accepted, recipe
        self._types = {name: weight.type for name, weight in runner.weights.items()}
        self.inputs = {name: type for name, type in inputs.items() if name in runner.weights}
        """The type of each placeholder that the program reads, by name."""
        self.outputs = dict(outputs)
        """The type of each placeholder that the program writes, by name."""
        self._idle: IdleFrames[Frame] = IdleFrames()
        self._idle.keep(Frame(runner.body, self.plans, runner.binder, {}))

    @cached_property
    def plans(self) -> dict[str | None, ArenaPlan]:
        """The plan of each memory by name. The host's arena is under None."""
        return plan_memories(self.ir)

    @property
    def plan(self) -> ArenaPlan:
        """Where the activations lie in the host's arena."""
        return self.plans[None]

    @property
    def activation_bytes(self) -> int:
        """The size of the host's arena in bytes."""
        return self.plan.size

    def memory_svg(self) -> str:
        """An SVG picture of where and when each activation lives in the arena."""
        return toolkit_calls.memory_svg(self)

    def run(
        self,
        feeds: Mapping[str, Any] | None = None,
        bindings: Bindings | None = None,
        *,
        hook: Hook | None = None,
        debug: bool = False,
    ) -> dict[str, Array]:
        """Run once, and return a new array for each output that `bindings` does not hold.

        Each input must be in `feeds` or in `bindings`, as a NumPy array of exactly its type. Feeds
        are never changed, and bindings are updated where they are. If a kernel fails, it raises
        RunError. The program stays usable, though the bindings may hold a part of that run's
        updates.

        `hook` is called around each instruction. `debug` fills buffers with NaN when they are
        allocated and freed, and raises RunError at the first instruction that yields a NaN.
        """
        return self._run({} if feeds is None else feeds, bindings, {}, hook, debug)

    def _run(
        self,
        feeds: Mapping[str, Any],
        bindings: Bindings | None,
        known: Mapping[str, int],
        hook: Hook | None,
        debug: bool,
    ) -> dict[str, Array]:
        """The work of `run`. `known` has the sizes that a calling function passes in."""
        runner = self._runner
        hooks = runner.hooks(hook, debug)
        state = bound_state(bindings, self._types)
        check_feeds(feeds, state, self._accepted, self.inputs)
        frame = self._idle.take(state) or Frame(runner.body, self.plans, runner.binder, state)
        try:
            return runner.run_in(frame, feeds, state, hooks)
        finally:
            self._idle.keep(frame)

    def profile(
        self,
        feeds: Mapping[str, Any] | None = None,
        bindings: Bindings | None = None,
        *,
        runs: int = 1,
    ) -> Profile:
        """Run the program `runs` times, as `run` does, and return the time of each instruction."""
        profile = Profile(self.executor)
        profile._engine = self._engine
        for _ in range(runs):
            self.run(feeds, bindings, hook=profile)
        return profile

    def _engine(self, inst: Instruction) -> str:
        return self.executor.engine(inst)

    def _as_callee(self, body: Body, *arguments: Array) -> list[Array]:
        """Run as the program of a function member."""
        feeds = dict(zip(body.parameters, arguments, strict=True))
        outputs = self._run(feeds, None, body.outer_sizes, None, False)
        return [outputs[name] for name in body.results]

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe is None:
            raise CompileError(
                "a program that was compiled from IR cannot be pickled; store its text"
            )
        return self._recipe
