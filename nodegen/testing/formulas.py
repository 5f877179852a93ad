"""Runs an op by its `element` formula, in place of the kernel or the IRGen case that it has."""

import math
from collections.abc import Collection, Sequence

import numpy as np

import nodegen_runtime as rt
from nodegen.model import CaseDef, NodeDef
from nodegen_runtime.elements.running import run
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.ir.instruction import Step
from nodegen_runtime.opsets.instructions import ElementInstruction, loops_of
from nodegen_runtime.primitives import FORMULA_BACKEND
from nodegen_runtime.tensor import Array

_MOST_STEPS = 500_000
"""A formula may take far more steps than its kernel, as a running sum's does."""


class FormulaBackend(rt.Backend):
    """The interpreter, but it runs the formulas of one op and of that op's gradient instruction.

    `cases` has the IRGen cases of both.
    """

    def __init__(self, op: NodeDef, cases: Sequence[CaseDef]) -> None:
        self.name, self._op = op.backend or self.name, op
        self._has_formula_case = any(case.backend == FORMULA_BACKEND for case in cases)
        own = [case for case in cases if case.backend in (op.backend, FORMULA_BACKEND)]
        # The Python that emits a backend's own op may need that very backend.
        self._cases = [case for case in own if case.instr or not op.backend]

    def may_differ(self, *, is_gradient: bool) -> bool:
        """Whether the specs give the op, or its gradient, a formula and something faster too."""
        return any(
            case.instr is None or (case.instr.element and case.instr.kernel)
            for case in self._cases
            if bool(case.node.forward) == is_gradient
        ) or (self._has_formula_case and not is_gradient)

    def _takes_formula_case(self, node: rt.Node) -> bool:
        return self._has_formula_case and node.kind == self._op.name

    def should_lower(self, node: rt.Node, has_case: bool) -> bool:
        return not has_case and not self._takes_formula_case(node)

    def generate(self, irgen: rt.IRGen, node: rt.Node) -> bool:
        if self._takes_formula_case(node):
            irgen.emit(node, FORMULA_BACKEND)
        return self._takes_formula_case(node)

    def verify(self, ir: rt.IRFunction) -> None:
        """Accept the instructions that only hold a formula."""

    def load(self, ir: rt.IRFunction) -> rt.Executor:
        return _FormulaExecutor(self.replaced(ir))

    def replaced(self, ir: rt.IRFunction) -> list[ElementInstruction]:
        """The instructions whose formulas run here, and not in the interpreter."""
        kinds = {case.instr.name for case in self._cases if case.instr}
        is_written = any(case.function for case in self._cases)
        return [
            inst
            for inst in ir.body
            if isinstance(inst, ElementInstruction)
            and (inst.kind in kinds or is_written)
            and (inst.numpy_kernel is not None or inst.only_backend == FORMULA_BACKEND)
        ]


class _FormulaExecutor(rt.Executor):
    def __init__(self, instructions: Sequence[ElementInstruction]) -> None:
        self._instructions = instructions

    def bind(self, inst: rt.Instruction, arrays: Sequence[Array]) -> Step:
        if isinstance(inst, ElementInstruction) and inst in self._instructions:
            return lambda: run(loops_of(inst), arrays)
        return super().bind(inst, arrays)


def is_quick(inst: ElementInstruction, inputs: Collection[Array]) -> bool:
    """Whether an instruction's formula takes few enough steps on some inputs to run in a test."""
    longest_axis = max((size for each in inst.operands for size in each.shape), default=1)

    def length(counter: Term) -> float:
        """A loop's length, or a guess if that depends on elements or on indices."""
        if counter.has("load"):
            return max(float(np.abs(each.astype(float)).max(initial=1)) for each in inputs)
        return longest_axis if counter.length is None else counter.length

    loops = {term.counters for nest in loops_of(inst).nests for term in nest.value.walk()}
    return all(math.prod(map(length, counters)) <= _MOST_STEPS for counters in loops)
