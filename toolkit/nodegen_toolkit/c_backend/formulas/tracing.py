"""Turns `compute` formulas, with their types worked out, into scalar programs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nodegen_c_reference.scalar import (
    FLOAT32,
    LONG_DOUBLE,
    TRUTH,
    Argument,
    Earlier,
    Input,
    Number,
    ScalarProgram,
    Step,
    has_primitive,
)
from nodegen_runtime import Instruction, Node, fused_activation
from nodegen_runtime.opdef import Array, DType, dtype_max
from nodegen_runtime.tooling import (
    FORMULA_ERRORS,
    is_real,
    numpy_function,
    typed_formula,
    working_dtype,
)

_FLOAT32_EXACT, _FLOAT64_EXACT = 1 << 24, 1 << 53


class FaultyFormula(Exception):
    """A formula does not suit its types. It is left to its NumPy kernel, which explains why."""


class Traced(NamedTuple):
    """A value in the program that is being traced.

    A finite `bound` promises that the value is finite, and that its size is at most the bound.
    """

    argument: Argument
    dtype: DType
    bound: float


def number(value: object, dtype: DType) -> Traced:
    found = Number.of(value, dtype)
    return Traced(found, dtype, bound_of(found.array(dtype)))


def operand(index: int, dtype: DType = FLOAT32, bound: float = math.inf) -> Traced:
    return Traced(Input(index), dtype, _held(bound, dtype))


def bound_of(array: Array) -> float:
    largest = float(np.abs(array.astype(np.float64)).max(initial=0))
    return largest if math.isfinite(largest) else math.inf


def _held(bound: float, dtype: DType) -> float:
    """The bound of a result of that type, with room for its rounding."""
    # float8_e8m0fnu has no zero and no sign, so it turns even small numbers into NaN.
    if dtype == LONG_DOUBLE or dtype.name == "float8_e8m0fnu":
        return math.inf
    if not is_real(dtype):
        # An unsigned result may have wrapped around from below zero.
        return bound if dtype.kind == "i" and bound < dtype_max(dtype) else dtype_max(dtype) + 1.0
    rounded = bound * (2 if dtype.itemsize < 4 else 1.001)
    return rounded if rounded < dtype_max(dtype) else math.inf


def _bound(primitive: str, args: Sequence[Traced]) -> float:
    """A bound on a primitive's result, or infinity.

    Bounds let quantizing do without float64 and without tests for NaN, so only its steps have one.
    """
    bounds = [arg.bound for arg in args]
    if not all(map(math.isfinite, bounds)):
        return math.inf
    if primitive in ("cast", "add", "sub", "maximum", "minimum"):
        return sum(bounds)
    if primitive == "mul":
        return math.prod(bounds)
    if primitive == "div" and isinstance(args[1].argument, Number) and bounds[1]:
        return bounds[0] / bounds[1]
    return math.inf


class Tracer:
    """Records the steps of one scalar program, and works out those that have no input."""

    def __init__(self) -> None:
        self._steps: dict[Step, Earlier] = {}
        self._calls: dict[Argument, tuple[str, Sequence[Traced]]] = {}

    def apply(self, primitive: str, *args: Traced) -> Traced:
        """A primitive of arguments that have one type, but for the condition of a `where`."""
        first, dtype = args[0], args[-1].dtype
        if primitive in ("floor", "ceil", "trunc") and dtype.kind != "f":
            return first
        if primitive in ("isnan", "isinf") and math.isfinite(first.bound):
            return number(False, TRUTH)
        if not has_primitive(primitive, dtype):
            raise FaultyFormula
        if primitive == "where" and isinstance(first.argument, Number):
            return args[1] if first.bound else args[2]
        if primitive == "sub" and args[1].argument == Number.of(0, dtype):
            return first
        if primitive == "pow" and dtype == FLOAT32:
            for exponent in (2, 3):
                if args[1].argument == Number.of(exponent, dtype):
                    square = self.apply("mul", first, first)
                    return square if exponent == 2 else self.apply("mul", square, first)
        return self._record(primitive, args, dtype)

    def cast(self, value: Traced, dtype: DType) -> Traced:
        if value.dtype == dtype:
            return value
        # Types that no op works in convert through the one that holds them.
        if working_dtype(value.dtype) not in (value.dtype, dtype):
            value = self.cast(value, working_dtype(value.dtype))
        primitive, args = self._calls.get(value.argument, ("", ()))
        if primitive == "mul" and value.dtype == np.float64 and dtype == FLOAT32:
            # float64 holds the product of two float32, so either way it is rounded once.
            left, right = map(self._as_float32, args)
            if left and right:
                return self.apply("mul", left, right)
        return self._record("cast", [value], dtype)

    def _as_float32(self, value: Traced) -> Traced | None:
        """The float32 that is equal to a float64, if one is known to be."""
        if isinstance(value.argument, Number):
            array = value.argument.array(value.dtype)
            is_held = value.bound < dtype_max(FLOAT32) and array.astype(FLOAT32) == array
            return number(array, FLOAT32) if is_held else None
        primitive, args = self._calls.get(value.argument, ("", ()))
        if primitive != "cast":
            return None
        is_small = args[0].dtype.kind in "iu" and args[0].bound <= _FLOAT32_EXACT
        return self.cast(args[0], FLOAT32) if is_small or args[0].dtype == FLOAT32 else None

    def _record(self, primitive: str, args: Sequence[Traced], dtype: DType) -> Traced:
        step = Step(primitive, tuple(arg.argument for arg in args), dtype)
        numbers = [a.argument.array(a.dtype) for a in args if isinstance(a.argument, Number)]
        if len(numbers) == len(args):
            with np.errstate(all="ignore"):
                return number(numpy_function(primitive, step.result)(*numbers), step.result)
        earlier = self._steps.setdefault(step, Earlier(len(self._steps)))
        self._calls[earlier] = primitive, args
        return Traced(earlier, step.result, _held(_bound(primitive, args), step.result))

    def program(self, result: Traced) -> ScalarProgram:
        """The steps that `result` needs."""
        if result.argument == Input(0):
            return ScalarProgram()
        if not isinstance(result.argument, Earlier):
            return ScalarProgram((Step("cast", (result.argument,), result.dtype),))
        needed: set[Argument] = {result.argument}
        for step, name in reversed(self._steps.items()):
            if name in needed:
                needed.update(step.arguments)
        renamed: dict[Argument, Argument] = {}
        steps: list[Step] = []
        for step, name in self._steps.items():
            if name in needed:
                renamed[name] = Earlier(len(steps))
                arguments = tuple(renamed.get(each, each) for each in step.arguments)
                steps.append(step._replace(arguments=arguments))
        return ScalarProgram(tuple(steps))

    def replay(self, program: ScalarProgram, inputs: Sequence[Traced]) -> Traced:
        """Add the steps of a program, on other inputs."""
        results: list[Traced] = []
        for step in program.steps:
            args = []
            for place, each in enumerate(step.arguments):
                if isinstance(each, Number):
                    args.append(number(each.array(step.dtype_at(place)), step.dtype_at(place)))
                else:
                    args.append((inputs if isinstance(each, Input) else results)[each.index])
            results.append(self.step(step.primitive, args, step.dtype))
        return results[-1] if results else inputs[0]

    def step(self, primitive: str, args: Sequence[Traced], target: DType) -> Traced:
        """Any primitive. `target` is what a `cast` converts to."""
        return self.cast(args[0], target) if primitive == "cast" else self.apply(primitive, *args)


def trace(
    tracer: Tracer,
    formula: Callable[..., object],
    inputs: Sequence[Traced | None],
    members: Mapping[str, object],
    dtype: DType,
) -> Traced:
    """Add an op's `compute`, whose result is of `dtype`. An absent input is None."""
    dtypes = [each and each.dtype for each in inputs]

    def run(**options: DType) -> tuple[list[Traced], Sequence[int]]:
        try:
            steps, unsafe = typed_formula(formula, dtypes, members, dtype, **options)
        except FORMULA_ERRORS:
            raise FaultyFormula from None
        values = [each for each in inputs if each is not None]
        for step in steps:
            if any(not isinstance(each, int) and each.ndim for each in step.arguments):
                raise FaultyFormula
            args = [values[a] if isinstance(a, int) else number(a, a.dtype) for a in step.arguments]
            values.append(tracer.step(step.primitive, args, step.dtype))
        return values, unsafe

    values, unsafe = run()
    if not unsafe:
        return values[-1]
    # An element whose integers float64 cannot hold is worked out in long double.
    is_beyond = number(False, TRUTH)
    for integer in (values[index] for index in unsafe):
        tests = [("gt", _FLOAT64_EXACT), ("lt", -_FLOAT64_EXACT)]
        for test, end in tests if integer.dtype.kind == "i" else tests[:1]:
            is_past = tracer.apply(test, integer, number(end, integer.dtype))
            is_beyond = tracer.apply("logical_or", is_beyond, is_past)
    exact = run(widest=LONG_DOUBLE)[0][-1]
    sides = [tracer.cast(each, working_dtype(dtype)) for each in (exact, values[-1])]
    return tracer.cast(tracer.apply("where", is_beyond, *sides), dtype)


def activated(tracer: Tracer, sums: Traced, op: Node | Instruction) -> Traced:
    """Add the op's fused activation, if it has one."""
    activation = fused_activation(op)
    if activation is None:
        return sums
    return trace(tracer, activation.instruction.formula, [sums], activation.members, sums.dtype)
