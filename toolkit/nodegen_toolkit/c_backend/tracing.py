"""Turns `compute` formulas, with their types worked out, into scalar programs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nodegen_c_reference.scalar import (
    FLOAT32,
    PRIMITIVES,
    TRUTH,
    Argument,
    Earlier,
    Input,
    Number,
    ScalarProgram,
    Step,
    can_load,
)
from nodegen_runtime import Instruction, Node, fused_activation
from nodegen_runtime.opdef import Array, DType
from nodegen_runtime.tooling import FORMULA_ERRORS, typed_formula


class NoVectorForm(Exception):
    """The formula has to run in NumPy."""


class Traced(NamedTuple):
    """A value of some type. In C it is a float32, so an integer is rounded when it is loaded."""

    argument: Argument
    dtype: DType


def number(value: float, dtype: DType = FLOAT32) -> Traced:
    return Traced(Number.of(value), dtype)


def operand(index: int, dtype: DType = FLOAT32) -> Traced:
    return Traced(Input(index), dtype)


class Tracer:
    """Records the steps of one scalar program."""

    def __init__(self) -> None:
        self._steps: dict[Step, Earlier] = {}

    def add(self, first: Traced, second: Traced) -> Traced:
        return self.apply("add", [first, second], FLOAT32)

    def apply(self, primitive: str, args: Sequence[Traced], dtype: DType) -> Traced:
        """One step of a typed formula."""
        if primitive == "cast":
            return self._cast(args[0], dtype)
        # Choosing between two integers and rounding them may come in either order.
        is_exact = args[-1].dtype in (FLOAT32, TRUTH) or (primitive == "where" and can_load(dtype))
        if primitive == "pow" and is_exact:
            return self._power(*args)
        if primitive not in PRIMITIVES or not is_exact:
            raise NoVectorForm
        step = Step(primitive, tuple(arg.argument for arg in args))
        return Traced(self._steps.setdefault(step, Earlier(len(self._steps))), dtype)

    def _cast(self, value: Traced, dtype: DType) -> Traced:
        if dtype == TRUTH and value.dtype != TRUTH:
            return self.apply("ne", [value, number(0)], TRUTH)
        if dtype not in (FLOAT32, TRUTH):
            raise NoVectorForm
        return Traced(value.argument, dtype)

    def _power(self, base: Traced, exponent: Traced) -> Traced:
        if exponent.argument not in (Number.of(2), Number.of(3)):
            raise NoVectorForm
        square = self.apply("mul", [base, base], FLOAT32)
        is_square = exponent.argument == Number.of(2)
        return square if is_square else self.apply("mul", [square, base], FLOAT32)

    def program(self, result: Traced) -> ScalarProgram:
        """The program that yields `result`."""
        steps = list(self._steps)
        if result.argument != (Earlier(len(steps) - 1) if steps else Input(0)):
            steps.append(Step("mul", (result.argument, Number.of(1))))
        return ScalarProgram(tuple(steps))


def _constant(array: Array) -> Traced:
    if array.ndim or not can_load(array.dtype):
        raise NoVectorForm
    return number(array.item(), array.dtype)


def trace(
    tracer: Tracer,
    formula: Callable[..., object],
    inputs: Sequence[Traced | None],
    members: Mapping[str, object],
    dtype: DType,
) -> Traced:
    """Add an op's `compute`, whose result is of `dtype`. An absent input is None."""
    values = [each for each in inputs if each is not None]
    if dtype not in (FLOAT32, TRUTH) or not all(can_load(each.dtype) for each in values):
        raise NoVectorForm
    try:
        steps = typed_formula(
            formula, [each and each.dtype for each in inputs], members, dtype
        ).steps
    except FORMULA_ERRORS:
        # Its NumPy kernel fails in the same way, and names the instruction.
        raise NoVectorForm from None
    for step in steps:
        args = [values[a] if isinstance(a, int) else _constant(a) for a in step.arguments]
        values.append(tracer.apply(step.primitive, args, step.dtype))
    return values[-1]


def activated(tracer: Tracer, sums: Traced, op: Node | Instruction) -> Traced:
    """Add the op's fused activation, if it has one."""
    activation = fused_activation(op)
    if activation is None:
        return sums
    return trace(tracer, activation.instruction.formula, [sums], activation.members, FLOAT32)
