"""Scalar programs: straight lines of typed primitives, which fused ops carry as their formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime import GraphError
from nodegen_runtime.opdef import Array, DType, as_dtype, require
from nodegen_runtime.tooling import TESTS, numpy_function, working_dtype

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
TRUTH = np.dtype(np.bool_)
LONG_DOUBLE = np.dtype(np.longdouble)


class Primitive(NamedTuple):
    """`kinds` has NumPy's letter for each kind of type that it works in."""

    arity: int
    kinds: str


def _family(arity: int, kinds: str, names: str) -> dict[str, Primitive]:
    return dict.fromkeys(names.split(), Primitive(arity, kinds))


PRIMITIVES = {
    **_family(1, "f", "floor ceil round trunc sqrt exp expm1 log log1p erf isnan isinf"),
    **_family(1, "f", "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    **_family(1, "fiu", "neg sign"),
    **_family(1, "fiub", "abs"),
    **_family(1, "iub", "bitwise_not"),
    **_family(1, "b", "logical_not"),
    **_family(2, "fiu", "add sub div floor_div pow remainder fmod"),
    **_family(2, "fiub", "mul maximum minimum lt le gt ge eq ne"),
    **_family(2, "iub", "bitwise_and bitwise_or bitwise_xor"),
    **_family(2, "iu", "left_shift right_shift"),
    **_family(2, "b", "logical_and logical_or logical_xor"),
    **_family(3, "fiub", "where"),
}
"""There is also `cast`, which leads from any type to any other."""


@dataclass(frozen=True)
class Input:
    index: int

    def __str__(self) -> str:
        return f"x{self.index}"


@dataclass(frozen=True)
class Earlier:
    """The value of an earlier step."""

    index: int

    def __str__(self) -> str:
        return f"t{self.index}"


@dataclass(frozen=True)
class Number:
    """A number by its digits, so that a NaN equals itself and the two zeros differ."""

    digits: str

    @staticmethod
    def of(value: Any, dtype: DType) -> Number:
        """The number nearest to `value` that the type has, in the fewest digits."""
        with np.errstate(over="ignore"):
            array = np.array(value, dtype).astype(working_dtype(dtype))
        if array.dtype.kind != "f":
            return Number(str(int(array)))
        digits = str(array[()])
        # Digits are read as a float64 first, and rounding that again can give a neighbour.
        if array.dtype == FLOAT32 and np.array(digits, FLOAT32) != array:
            digits = repr(float(array))
        return Number(digits)

    def array(self, dtype: DType) -> Array:
        own = working_dtype(dtype)
        return np.array(self.digits if own.kind == "f" else int(self.digits), own).astype(dtype)


Argument: TypeAlias = Input | Earlier | Number


class Step(NamedTuple):
    """One primitive and its arguments.

    `dtype` is the type of the arguments, except for the condition of a `where`. For a `cast` it is
    the type to convert to.
    """

    primitive: str
    arguments: tuple[Argument, ...]
    dtype: DType

    @property
    def result(self) -> DType:
        return TRUTH if self.primitive in TESTS else self.dtype

    def dtype_at(self, place: int) -> DType:
        """The type of a number among the arguments."""
        return TRUTH if self.primitive == "where" and place == 0 else self.dtype


def has_primitive(primitive: str, dtype: DType) -> bool:
    is_worked_in = working_dtype(dtype) == dtype
    return is_worked_in and primitive in PRIMITIVES and dtype.kind in PRIMITIVES[primitive].kinds


@dataclass(frozen=True)
class ScalarProgram:
    """The last step is the result. With no steps it is the first input.

    As data it reads `[["mul", "x0", 0.5], ["cast.int8", "t0"]]`, where no suffix means float32.
    Nothing but known primitives and numbers can be in one, and so get into C.
    """

    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for index, (primitive, arguments, dtype) in enumerate(self.steps):
            is_known = primitive == "cast" or has_primitive(primitive, dtype)
            require(is_known, f"a primitive in step {index}, found {primitive!r} of {dtype}")
            arity = 1 if primitive == "cast" else PRIMITIVES[primitive].arity
            require(len(arguments) == arity, f"{arity} arguments in step {index}")
            earlier = [each.index for each in arguments if isinstance(each, Earlier)]
            require(max(earlier, default=-1) < index, f"only earlier steps in step {index}")

    def argument_dtypes(self, step: Step, inputs: Sequence[DType]) -> list[DType]:
        found = []
        for place, argument in enumerate(step.arguments):
            if isinstance(argument, Input):
                require(argument.index < len(inputs), "a formula over the given inputs")
                found.append(inputs[argument.index])
            elif isinstance(argument, Earlier):
                found.append(self.steps[argument.index].result)
            else:
                found.append(step.dtype_at(place))
        return found

    def result_dtype(self, inputs: Sequence[DType]) -> DType:
        """The type of the result. Raises GraphError unless the steps suit inputs of these types."""
        for index, step in enumerate(self.steps):
            found = self.argument_dtypes(step, inputs)
            fits = all(dtype == step.dtype_at(place) for place, dtype in enumerate(found))
            require(fits or step.primitive == "cast", f"{step.dtype} arguments in step {index}")
        require(bool(self.steps or inputs), "a formula over the given inputs")
        return self.steps[-1].result if self.steps else inputs[0]

    @classmethod
    def from_data(cls, data: Sequence[Sequence[Any]]) -> ScalarProgram:
        steps = []
        for name, *arguments in data:
            primitive, _, suffix = name.partition(".")
            dtype = LONG_DOUBLE if suffix == LONG_DOUBLE.name else as_dtype(suffix or FLOAT32)
            bare = Step(primitive, (), dtype)
            found = [_argument(each, bare.dtype_at(place)) for place, each in enumerate(arguments)]
            steps.append(Step(primitive, tuple(found), dtype))
        return cls(tuple(steps))

    def to_data(self) -> list[list[str | float]]:
        return [
            [primitive if dtype == FLOAT32 else f"{primitive}.{dtype.name}", *map(_datum, given)]
            for primitive, given, dtype in self.steps
        ]

    def __repr__(self) -> str:
        return repr(self.to_data())

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The value by NumPy."""
        results: list[Array] = []

        def read(argument: Argument, dtype: DType) -> Array:
            if isinstance(argument, Number):
                return argument.array(dtype)
            return (inputs if isinstance(argument, Input) else results)[argument.index]

        for step in self.steps:
            arrays = [read(each, step.dtype_at(place)) for place, each in enumerate(step.arguments)]
            results.append(np.asarray(numpy_function(step.primitive, step.result)(*arrays)))
        return results[-1] if results else inputs[0]


def _argument(datum: str | float, dtype: DType) -> Argument:
    if not isinstance(datum, str):
        return Number.of(datum, dtype)
    if datum[:1] not in ("x", "t") or not datum[1:].isdecimal():
        raise GraphError(f"expected an input, an earlier step or a number, found {datum!r}")
    return Input(int(datum[1:])) if datum[0] == "x" else Earlier(int(datum[1:]))


def _datum(argument: Argument) -> str | float:
    if not isinstance(argument, Number):
        return str(argument)
    digits = argument.digits
    return int(digits) if digits.lstrip("-").isdecimal() else float(digits)
