"""Traces `compute` formulas into scalar programs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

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
from nodegen_runtime.opdef import DType, as_dtype
from nodegen_runtime.tooling import FORMULA_ERRORS

_WHOLE = np.dtype(np.int64)


class NoVectorForm(Exception):
    """The formula has to run in NumPy."""


class Traced(NamedTuple):
    """A value while a formula is traced. `dtype` is what NumPy would give it."""

    argument: Argument
    dtype: DType


def number(value: float, dtype: DType = FLOAT32) -> Traced:
    return Traced(Number.of(value), dtype)


def operand(index: int, dtype: DType = FLOAT32) -> Traced:
    return Traced(Input(index), dtype)


class Tracer:
    """The `prims` of `Instruction.formula`. It records the steps."""

    def __init__(self) -> None:
        self._steps: dict[Step, Earlier] = {}

    def __getattr__(self, primitive: str) -> Callable[..., Traced]:
        return partial(self._apply, primitive)

    def _apply(self, primitive: str, *given: object) -> Traced:
        args = [_traced(arg) for arg in given]
        if primitive not in PRIMITIVES:
            raise NoVectorForm
        # Integers are rounded when they are loaded, so only arithmetic with a float may use them.
        if not PRIMITIVES[primitive].is_test and FLOAT32 in {arg.dtype for arg in args}:
            return self._record(primitive, args, FLOAT32)
        dtypes = {arg.dtype for arg in given if isinstance(arg, Traced)}
        if PRIMITIVES[primitive].is_test and dtypes <= {FLOAT32, TRUTH}:
            return self._record(primitive, args, TRUTH)
        raise NoVectorForm

    def _record(self, primitive: str, args: Sequence[Traced], dtype: DType) -> Traced:
        step = Step(primitive, tuple(arg.argument for arg in args))
        return Traced(self._steps.setdefault(step, Earlier(len(self._steps))), dtype)

    def where(self, *given: object) -> Traced:
        args = [_traced(arg) for arg in given]
        dtypes = {arg.dtype for arg in args[1:]}
        dtype = FLOAT32 if FLOAT32 in dtypes else TRUTH if dtypes == {TRUTH} else _WHOLE
        return self._record("where", args, dtype)

    def cast(self, given: object, to: object) -> Traced:
        value, dtype = _traced(given), as_dtype(to)
        if dtype == TRUTH and value.dtype != TRUTH:
            return self._record("ne", [value, number(0)], TRUTH)
        if dtype not in (FLOAT32, TRUTH):
            raise NoVectorForm
        return Traced(value.argument, dtype)

    def pow(self, base: object, exponent: object) -> Traced:
        power = _traced(exponent).argument
        if _traced(base).dtype != FLOAT32 or power not in (Number.of(2), Number.of(3)):
            raise NoVectorForm
        square = self._apply("mul", base, base)
        return square if power == Number.of(2) else self._apply("mul", square, base)

    def program(self, result: Traced) -> ScalarProgram:
        """The program that yields `result`."""
        steps = list(self._steps)
        if result.argument != (Earlier(len(steps) - 1) if steps else Input(0)):
            steps.append(Step("mul", (result.argument, Number.of(1))))
        return ScalarProgram(tuple(steps))


def _traced(arg: object) -> Traced:
    if isinstance(arg, Traced):
        return arg
    if not isinstance(arg, int | float):
        raise NoVectorForm
    return number(arg, {bool: TRUTH, int: _WHOLE}.get(type(arg), FLOAT32))


def trace(
    tracer: Tracer,
    formula: Callable[..., object],
    inputs: Sequence[Traced],
    members: Mapping[str, object],
    dtype: DType,
) -> Traced:
    """Add an op's `compute`, whose result is of `dtype`."""
    if not all(can_load(each.dtype) for each in inputs):
        raise NoVectorForm
    try:
        return tracer.cast(formula(tracer, *inputs, **members), dtype)
    except FORMULA_ERRORS:
        # Its NumPy kernel fails in the same way, and names the instruction.
        raise NoVectorForm from None


def activated(tracer: Tracer, sums: Traced, op: Node | Instruction) -> Traced:
    """Add the op's fused activation, if it has one."""
    activation = fused_activation(op)
    if activation is None:
        return sums
    return trace(tracer, activation.instruction.formula, [sums], activation.members, FLOAT32)
