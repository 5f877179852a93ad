"""What the host's work and the launch of a segment cost, in the cycles of the device."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.opsets.instructions import ElementInstruction, stated_nests
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import DType
from nodegen_toolkit.c_backend.steps import fused_steps


class Costs(NamedTuple):
    """The cycles that the host takes for a step and for a byte, and those that a launch takes.

    A step is one element of a result, or one term of a reduction. The defaults stand for a scalar
    processor that has the device's clock.
    """

    step_cycles: float = 4
    byte_cycles: float = 0.125
    launch_cycles: float = 100

    def of_work(self, steps: int, operands: Iterable[tuple[int, DType]]) -> float:
        """The cycles for some steps, given the size and the type of each operand.

        A step touches at most one element of an operand.
        """
        nbytes = sum(min(size, steps) * dtype.itemsize for size, dtype in operands)
        return steps * self.step_cycles + nbytes * self.byte_cycles

    def of_instruction(self, inst: rt.Instruction) -> int:
        """The cycles that the host takes for an instruction whose sizes are fixed."""
        return math.ceil(self.of_work(_steps_of(inst), ((e.size, e.dtype) for e in inst.operands)))


def steps_in(term: Term, counters: Sequence[Term]) -> int:
    """The steps of a formula for each turn of some counters.

    Each reduction counts once for all the turns that it has the same value in.
    """

    def turns(own: Iterable[Term]) -> int:
        return math.prod(_most_turns(each) for each in own)

    innermost = [each for each in term.walk() if each.kind in REDUCTIONS and each.height == 1]
    terms = sum(turns({*each.counters, each.arguments[0]}) for each in innermost)
    return max(terms, turns(counters))


def _most_turns(counter: Term) -> int:
    """The length of a loop. If that varies, the longest loop that it depends on stands for it."""
    if counter.length is not None:
        return counter.length
    return max(map(_most_turns, counter.arguments[0].counters), default=1)


def _steps_of(inst: rt.Instruction) -> int:
    if isinstance(inst, ElementInstruction):
        with suppress(rt.GraphError):
            return sum(
                steps_in(nest.value, [each for each in nest.steps if each.kind == "counter"])
                for nest in stated_nests(inst)[1]
            )
    # An instruction that updates an operand may change only as much of it as it reads elsewhere.
    specs = zip(inst.operand_specs, inst.operands, strict=True)
    sizes = [operand.size for spec, operand in specs if spec.kind in ("in", "out")]
    return fused_steps(inst) or max(sizes, default=0)
