"""A compiled function, ready to run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeAlias

from nodegen_runtime import toolkit_calls
from nodegen_runtime.errors import CompileError, RunError, SizeError
from nodegen_runtime.execution.bindings import Bindings
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.execution.feeds import bound_state, check_feeds, read_sizes, refusal
from nodegen_runtime.execution.frame import one_run
from nodegen_runtime.execution.hooks import Debugger, Hook, Profile, callees_hook
from nodegen_runtime.execution.variant import Restart, Variant
from nodegen_runtime.forking import add_locks
from nodegen_runtime.graph.body import Body
from nodegen_runtime.ir.arena import ArenaPlan
from nodegen_runtime.ir.function import Interface, IRFunction
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.pickling import restore
from nodegen_runtime.tensor import Array

MAX_VARIANTS = 16
CompileVariant: TypeAlias = Callable[[Mapping[str, int], Mapping[str, Array]], Variant]
"""Compiles for some sizes, given the arrays of the run. Raises SizeError if nothing can."""


class Program:
    """A compiled function, as `compile` returns it.

    It has a list of variants, and runs the first that takes the sizes. Unless sizes vary, there is
    just one. Several threads may run it at once. It can be pickled, unless it was compiled from IR.
    """

    _compiling: threading.Lock

    def __init__(
        self,
        first: Variant,
        interface: Interface,
        pickled: tuple[Any, ...] | None = None,
        compile_variant: CompileVariant | None = None,
    ) -> None:
        self.inputs = dict(interface.inputs)
        """The type of each placeholder that the program reads, by name."""
        self.outputs = dict(interface.outputs)
        """The type of each placeholder that the program writes, by name."""
        self.compilations = 1
        """How many variants have been compiled. It is 1 unless sizes vary."""
        self._accepted, self._types = interface.accepted, self.inputs | self.outputs
        self._pickled, self._compile_variant = pickled, compile_variant
        self._variants: tuple[Variant, ...] = (first,)
        """The one that ran last comes first. It is only ever replaced, so a run needs no lock."""
        add_locks(self, "_compiling")

    @property
    def ir(self) -> IRFunction:
        """The final IR. If sizes vary, it is that of the variant that ran last."""
        return self._variants[0].ir

    @property
    def executor(self) -> Executor:
        """The executor that the backend gave for `ir`."""
        return self._variants[0].binder.executor

    @property
    def plans(self) -> dict[str | None, ArenaPlan]:
        """The plan of each memory by name. The host's arena is under None."""
        return self._variants[0].plans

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

        Each input must be in `feeds` or in `bindings`, as a NumPy array or a DLPack tensor of
        exactly its type. Feeds are never changed, and bindings are updated where they are. If a
        kernel fails, it raises RunError. The program stays usable, though the bindings may hold a
        part of that run's updates.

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
        if hook is not None and not isinstance(hook, Hook):
            raise RunError(f"a hook is an instance of Hook, found {hook!r}")
        state = bound_state(bindings, self._types)
        feeds = check_feeds(feeds, state, self._accepted, self.inputs)
        latest = self._variants[0]
        if not latest.dims:
            return latest.run(feeds, state, {}, _hooks(latest, hook, debug))
        arrays = {**feeds, **state}
        given = read_sizes(self._accepted, arrays, known)
        seen, tried = dict(given), set[Variant]()
        with one_run() if latest.may_repeat_effects else nullcontext():
            # Each failure settles a size, unless the sizes change from one attempt to the next.
            while len(tried) <= MAX_VARIANTS + len(seen):
                variant, sizes = self._variant_for(seen, arrays, tried), dict(given)
                try:
                    return variant.run(feeds, state, sizes, _hooks(variant, hook, debug))
                except Restart:
                    seen.update(sizes)
                    tried.add(variant)
        raise SizeError("the sizes that the function finds differ each time it runs")

    def _variant_for(
        self, sizes: Mapping[str, int], arrays: Mapping[str, Array], tried: set[Variant]
    ) -> Variant:
        """A variant that admits the sizes and has not been tried. It is compiled if need be."""
        found = self._admitting(sizes, tried)
        if found is None:
            with self._compiling:
                # Another thread may have compiled it meanwhile.
                found = self._admitting(sizes, tried) or self._new_variant(sizes, arrays)
                self._put_first(found)
        elif found is not self._variants[0] and self._compiling.acquire(blocking=False):
            self._put_first(found)
            self._compiling.release()
        return found

    def _admitting(self, sizes: Mapping[str, int], tried: set[Variant]) -> Variant | None:
        for variant in self._variants:
            if variant not in tried and variant.admits(sizes):
                return variant
        return None

    def _new_variant(self, sizes: Mapping[str, int], arrays: Mapping[str, Array]) -> Variant:
        if self._compile_variant is None:
            known = [guard for guard in self.ir.guards if guard.size.dims.keys() <= sizes.keys()]
            broken = " and ".join(str(guard) for guard in known if not guard.holds(sizes))
            raise refusal(sizes, f"its IR was made for sizes with {broken}")
        variant = self._compile_variant(sizes, arrays)
        self.compilations += 1
        return variant

    def _put_first(self, variant: Variant) -> None:
        others = [each for each in self._variants if each is not variant]
        self._variants = (variant, *others[: MAX_VARIANTS - 1])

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
        owners = [each for each in self._variants if each.ir is inst.parent]
        return (owners[0].binder.executor if owners else self.executor).engine(inst)

    def _as_callee(self, body: Body, *arguments: Array) -> list[Array]:
        """Run as the program of a function member."""
        feeds = dict(zip(body.parameters, arguments, strict=True))
        outputs = self._run(feeds, None, body.outer_sizes, callees_hook.get(), False)
        return [outputs[name] for name in body.results]

    def __repr__(self) -> str:
        return f"<program {self.ir.name!r} from {self.inputs} to {self.outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickled is None:
            raise CompileError(
                "a program that was compiled from IR cannot be pickled; store its text"
            )
        return restore, self._pickled


def _hooks(variant: Variant, hook: Hook | None, debug: bool) -> list[Hook]:
    hooks: list[Hook] = [Debugger(variant.ir)] if debug else []
    return hooks if hook is None else [*hooks, hook]
