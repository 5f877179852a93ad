"""A program whose sizes vary. It picks a variant for each run, or has one compiled."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from nodegen_runtime.errors import SizeError
from nodegen_runtime.execution.bindings import Bindings
from nodegen_runtime.execution.effects import one_run
from nodegen_runtime.execution.feeds import bound_state, check_feeds, read_sizes
from nodegen_runtime.execution.hooks import Hook
from nodegen_runtime.execution.program import Program, Recipe
from nodegen_runtime.execution.variant import Unfit, Variant
from nodegen_runtime.forking import add_locks
from nodegen_runtime.ir.function import Interface
from nodegen_runtime.ir.instruction import Instruction
from nodegen_runtime.tensor import Array

MAX_VARIANTS = 16
MakeVariant: TypeAlias = Callable[[Mapping[str, int], Mapping[str, Array]], Variant]
"""Compiles for some sizes, given the arrays of the run. Raises SizeError if nothing can."""


class VaryingProgram(Program):
    """A program that keeps several variants, and runs the first that takes the sizes.

    `ir`, `executor` and the plans are those of the variant that ran last.
    """

    _compiling: threading.Lock

    def __init__(
        self, first: Variant, make: MakeVariant, interface: Interface, recipe: Recipe | None
    ) -> None:
        self.inputs, self.outputs = dict(interface.inputs), dict(interface.outputs)
        self._accepted, self._recipe = interface.accepted, recipe
        self._types = self.inputs | self.outputs
        self._make = make
        add_locks(self, "_compiling")
        # The tuple is replaced and never changed, so a run needs no lock to read it.
        self._variants: tuple[Variant, ...] = ()
        self.compilations = 0
        self._add(first)

    def _add(self, variant: Variant) -> None:
        self.compilations += 1
        self._use(variant)

    def _use(self, variant: Variant) -> None:
        others = [each for each in self._variants if each is not variant]
        self._variants = (variant, *others[: MAX_VARIANTS - 1])
        self.ir, self.executor = variant.ir, variant.binder.executor
        vars(self).pop("plans", None)

    def _run(
        self,
        feeds: Mapping[str, Any],
        bindings: Bindings | None,
        known: Mapping[str, int],
        hook: Hook | None,
        debug: bool,
    ) -> dict[str, Array]:
        state = bound_state(bindings, self._types)
        check_feeds(feeds, state, self._accepted, self.inputs)
        given = read_sizes(self._accepted, {**feeds, **state}, known)
        if not self._variants[0].may_repeat_effects:
            return self._attempts(feeds, state, given, hook, debug)
        with one_run():
            return self._attempts(feeds, state, given, hook, debug)

    def _attempts(
        self,
        feeds: Mapping[str, Any],
        state: dict[str, Array],
        given: Mapping[str, int],
        hook: Hook | None,
        debug: bool,
    ) -> dict[str, Array]:
        arrays, seen = {**feeds, **state}, dict(given)
        tried: set[Variant] = set()
        while True:
            variant = self._variant_for(seen, arrays, tried)
            tried.add(variant)
            sizes = dict(given)
            try:
                return variant.run(feeds, state, sizes, variant.hooks(hook, debug))
            except Unfit:
                seen.update(sizes)
            # Each failure settles a size, unless the sizes change from one attempt to the next.
            if len(tried) > MAX_VARIANTS + len(seen):
                raise SizeError("the sizes that the function finds differ each time it runs")

    def _variant_for(
        self, sizes: Mapping[str, int], arrays: Mapping[str, Array], tried: set[Variant]
    ) -> Variant:
        found = self._admitting(sizes, tried)
        if found is None:
            with self._compiling:
                # Another thread may have compiled it meanwhile.
                found = self._admitting(sizes, tried)
                if found is None:
                    found = self._make(sizes, arrays)
                    self._add(found)
        if found is not self._variants[0] and self._compiling.acquire(blocking=False):
            self._use(found)
            self._compiling.release()
        return found

    def _admitting(self, sizes: Mapping[str, int], tried: set[Variant]) -> Variant | None:
        fitting = (each for each in self._variants if each not in tried and each.admits(sizes))
        return next(fitting, None)

    def _engine(self, inst: Instruction) -> str:
        owners = [each for each in self._variants if each.ir is inst.parent]
        return (owners[0].binder.executor if owners else self.executor).engine(inst)
