"""Recognises the last steps of quantizing, for which `functions.h` has a faster form."""

from collections.abc import Sequence

import numpy as np

from nodegen_c_reference.scalar import FLOAT32, Argument, Earlier, Number, ScalarProgram, Step
from nodegen_runtime.opdef import DType
from nodegen_toolkit.c_backend.formulas.expressions import literal
from nodegen_toolkit.c_backend.formulas.reciprocals import reciprocal_parts


def nearest_level(program: ScalarProgram, last: Step, inputs: Sequence[DType]) -> str | None:
    """The call for `cast(minimum(maximum(round(x) + zero, low), high))`, if the step is that."""
    if last.primitive != "cast" or not _is_short_integer(last.dtype):
        return None
    capped = _arguments(program, last.arguments[0], "minimum")
    raised = capped and _arguments(program, capped[0], "maximum")
    added = raised and _arguments(program, raised[0], "add")
    if not added:
        return None
    limits = np.iinfo(last.dtype)
    operands = [
        _unrounded(program, added[0], _most_steps(added[1], last.dtype)),
        _zero_point(program, added[1], inputs),
        *(_whole_number(each[1], limits.min, limits.max) for each in (raised, capped)),
    ]
    return None if None in operands else f"nearest_level({', '.join(map(str, operands))})"


def _is_short_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def _arguments(program: ScalarProgram, value: Argument, primitive: str) -> tuple[Argument, ...]:
    """The arguments of the step that gives `value`, if that is this primitive in float32."""
    if not isinstance(value, Earlier):
        return ()
    step = program.steps[value.index]
    return step.arguments if step.primitive == primitive and step.dtype == FLOAT32 else ()


def _variable(arguments: tuple[Argument, ...]) -> Argument | None:
    """The first argument, if there is one and it is no number."""
    return arguments[0] if arguments and not isinstance(arguments[0], Number) else None


def _most_steps(zero_point: Argument, dtype: DType) -> int | None:
    """How far a byte can be from its zero point, if that is known."""
    if dtype.itemsize > 1 or _whole_number(zero_point, -128, 255) is None:
        return None
    return 255 + 128


def _quotient(program: ScalarProgram, value: Argument, most_steps: int | None) -> str:
    """The value, or a faster form that rounds alike if it is a division by a number."""
    divided = _arguments(program, value, "div")
    if most_steps is not None and _variable(divided) and isinstance(divided[1], Number):
        divisor = divided[1].array(FLOAT32)
        if parts := reciprocal_parts(float(divisor), most_steps):
            numbers = ", ".join(literal(np.asarray(each)) for each in (divisor, *parts))
            return f"rough_quotient({divided[0]}, {numbers})"
    return str(value)


def _unrounded(program: ScalarProgram, value: Argument, most_steps: int | None) -> str | None:
    """The `x` of `round(x)`, or of `where(is_nan, 0, round(x))`."""
    if rounded := _variable(_arguments(program, value, "round")):
        return _quotient(program, rounded, most_steps)
    choice = _arguments(program, value, "where")
    if _variable(choice) and choice[1] == Number.of(0, FLOAT32):
        rounded = _variable(_arguments(program, choice[2], "round"))
    if rounded is None:
        return None
    quotient = _quotient(program, rounded, most_steps)
    if _arguments(program, choice[0], "isnan") == (rounded,):
        return f"without_nan({quotient})"
    return f"pick({choice[0]}, splat(0), {quotient})"


def _whole_number(value: Argument, low: int, high: int) -> str | None:
    """The value as a C vector of integers, if it is a whole number from `low` to `high`."""
    if not isinstance(value, Number):
        return None
    number = float(value.digits)
    return f"splat_int32({number:.0f})" if number.is_integer() and low <= number <= high else None


def _zero_point(program: ScalarProgram, value: Argument, inputs: Sequence[DType]) -> str | None:
    """The value as a C vector of integers, if it is a whole number or a cast short integer."""
    source = _variable(_arguments(program, value, "cast"))
    if source is None or not isinstance(value, Earlier):
        return _whole_number(value, -(1 << 16), 1 << 16)
    (dtype,) = program.argument_dtypes(program.steps[value.index], inputs)
    return str(source) if _is_short_integer(dtype) else None
