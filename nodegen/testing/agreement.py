"""Holds the ways of running an op to one another, on ordinary elements and at the edges."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

import numpy as np

import nodegen_runtime as rt
from nodegen.model import CaseDef, NodeDef
from nodegen.testing import edges
from nodegen.testing.cases import Case
from nodegen.testing.compare import Arrays, differing, require_same, tolerance
from nodegen.testing.data import all_finite
from nodegen.testing.devices import uses_device
from nodegen.testing.findings import Fault, checking
from nodegen.testing.formulas import FormulaBackend, is_quick
from nodegen.testing.precision import Truth
from nodegen.testing.running import Engine
from nodegen.testing.shrinking import examine, fault_of
from nodegen_runtime.opsets.irgen import cases_for
from nodegen_runtime.passes.lowering import lower
from nodegen_runtime.tensor import Array

AS_BUILT = "as the op was built"
_SECOND_OPINIONS = 4


class Agreement:
    """Compares the op as it was built with its other ways of running.

    Those are float64, its `element` formula, its lowering, the optimizer and a backend. A case
    with weights is compared by its gradients. With `is_inherited`, only the backend is. `cases` has
    the IRGen cases of the op and of its gradient.
    """

    def __init__(
        self,
        op: NodeDef,
        cases: Sequence[CaseDef],
        rng: Random,
        reference: Engine,
        backend: str | None,
        is_inherited: bool,
    ) -> None:
        self._op, self._rng, self._is_inherited = op, rng, is_inherited
        self._reference, self._truth = reference, Truth(reference)
        self._lowered = Engine(op.backend, function_of=_lowered)
        self._formulas = FormulaBackend(op, cases)
        self._by_formula = Engine(self._formulas)
        self._optimized = Engine(op.backend, optimize=True)
        self._backend = Engine(backend, optimize=True) if backend else None
        self.has_run_on_backend = False

    def run(self, case: Case, styles: tuple[edges.Style, ...]) -> None:
        has_both = not case.weights and self._has_kernel_and_lowering(case)
        for style, variant in edges.variants(case, styles, self._rng):
            if style is not edges.ordinary and not self._takes(variant):
                continue
            is_plain = style is edges.ordinary and not case.weights
            if self._backend and (is_plain or _compiles(self._backend, variant)):
                what = f"backend {self._backend.backend!r}"
                sides, may_overflow = (f"on {what}", AS_BUILT), style is edges.huge
                check = partial(self._same, self._backend, sides, may_overflow=may_overflow)
                has_run = examine(what, check, variant)
                # A gradient may do without the op itself.
                if has_run and not case.weights and not self.has_run_on_backend:
                    self.has_run_on_backend = uses_device(self._backend.backend, variant)
            # Only a backend is held to results whose formulas may well overflow.
            if self._is_inherited or style is edges.huge:
                continue
            self._compare_with_truth(variant, partial(style, case, self._rng))
            if self._can_run_formula(variant):
                sides = ("by the `element` formula", AS_BUILT)
                examine("the formula", partial(self._same, self._by_formula, sides), variant)
            if has_both:
                sides = ("by the lowering", "by the kernel")
                examine("the lowering", partial(self._same, self._lowered, sides), variant)
            check = partial(self._same, self._optimized, ("when optimized", AS_BUILT))
            examine("the optimized program", check, variant)

    def _takes(self, case: Case) -> bool:
        """Whether the case runs. For a gradient, the results must also be finite."""
        if not case.weights:
            return self._reference.takes(case)
        plain = case.without_weights
        return self._reference.takes(plain) and all_finite(self._reference(plain).values())

    def _compare_with_truth(self, case: Case, draw_again: Callable[[], Case]) -> None:
        def check(each: Case) -> None:
            if each is case or self._takes(each):
                self._truth.require_near(self._reference(each), each)

        what = "running the op in wider types"
        if self._op.unique or self._op.side_effects or not fault_of(what, check, case):
            return
        # Any formula meets a rare element at which it cancels. A fault shows on others too.
        if any(fault_of(what, check, draw_again()) for _ in range(_SECOND_OPINIONS)):
            examine(what, check, case)

    def _same(
        self, engine: Engine, sides: tuple[str, str], case: Case, *, may_overflow: bool = False
    ) -> None:
        found, expected = engine(case), self._reference(case)
        if expected and not found:
            raise Fault(f"no result is left {sides[0]}")
        if not self._op.unique:
            excused = partial(self._mended, found, case) if may_overflow else None
            require_same(found, expected, sides, case, self._reference, excused)

    def _mended(self, found: Arrays, case: Case, name: str) -> Array:
        """Where the op as it was built overflows on the way, but `found` is right."""
        expected = self._reference(case)[name]
        with np.errstate(over="ignore"):
            truth = self._truth(case)[name].astype(expected.dtype)
        relative = tolerance(expected, *case.arrays.values())
        return np.asarray(~np.isfinite(expected) & ~differing(found[name], truth, relative))

    def _can_run_formula(self, case: Case) -> bool:
        """Whether the op is defined by an `element` that has not run yet, and is quick."""
        if not self._formulas.may_differ(is_gradient=bool(case.weights)):
            return False
        with checking("the formula", case):
            replaced = self._formulas.replaced(self._by_formula.program(case).ir)
            return bool(replaced) and all(is_quick(each, case.arrays.values()) for each in replaced)

    def _has_kernel_and_lowering(self, case: Case) -> bool:
        graph = case.build()
        cases = cases_for(graph.g.function.opsets.values(), self._reference.backend)
        return graph.root.has_lowering and type(graph.root) in cases


def _compiles(backend: Engine, case: Case) -> bool:
    """False if the backend lacks the ops of a gradient or the memory for a long axis, as it may."""
    fault = fault_of("compiling", backend.program, case)
    return fault is None or not (case.weights or isinstance(fault.__cause__, rt.CompileError))


def _lowered(case: Case) -> rt.Function:
    graph = case.build()
    function = graph.saved()
    lower(function, lambda node: node is graph.root)
    return function
