"""Scalar programs: straight lines of the primitives that have a vector form in C.

Every value is a float32, and truth is 0 or 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import GraphError, Instruction
from nodegen_runtime.opdef import Array, DType, require

FLOAT32 = np.dtype(np.float32)
TRUTH = np.dtype(np.bool_)


class Primitive(NamedTuple):
    """The standard instruction that says what it means. A test gives a truth."""

    instruction: type[Instruction]
    is_test: bool = False

    @property
    def arity(self) -> int:
        return len(self.instruction.operand_fields) - 1


PRIMITIVES = {
    "add": Primitive(ops.AddInst),
    "sub": Primitive(ops.SubInst),
    "mul": Primitive(ops.MulInst),
    "div": Primitive(ops.DivInst),
    "neg": Primitive(ops.NegInst),
    "abs": Primitive(ops.AbsInst),
    "sign": Primitive(ops.SignInst),
    "floor": Primitive(ops.FloorInst),
    "ceil": Primitive(ops.CeilInst),
    "round": Primitive(ops.RoundInst),
    "trunc": Primitive(ops.TruncateInst),
    "sqrt": Primitive(ops.SqrtInst),
    "maximum": Primitive(ops.MaxInst),
    "minimum": Primitive(ops.MinInst),
    "exp": Primitive(ops.ExpInst),
    "expm1": Primitive(ops.Expm1Inst),
    "log": Primitive(ops.LogInst),
    "log1p": Primitive(ops.Log1pInst),
    "tanh": Primitive(ops.TanhInst),
    "erf": Primitive(ops.ErfInst),
    "where": Primitive(ops.SelectInst),
    "lt": Primitive(ops.CmpLTInst, is_test=True),
    "le": Primitive(ops.CmpLTEInst, is_test=True),
    "gt": Primitive(ops.GreaterInst, is_test=True),
    "ge": Primitive(ops.GreaterOrEqualInst, is_test=True),
    "eq": Primitive(ops.CmpEQInst, is_test=True),
    "ne": Primitive(ops.CmpNEQInst, is_test=True),
    "isnan": Primitive(ops.IsNaNInst, is_test=True),
    "isinf": Primitive(ops.IsInfInst, is_test=True),
    "logical_not": Primitive(ops.NotInst, is_test=True),
    "logical_and": Primitive(ops.AndInst, is_test=True),
    "logical_or": Primitive(ops.OrInst, is_test=True),
    "logical_xor": Primitive(ops.XorInst, is_test=True),
}
"""`vector.h` has a function `v_<name>` for each."""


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
    """A float32 by its bits, so that a NaN equals itself and the two zeros differ."""

    bits: int

    @staticmethod
    def of(value: float) -> Number:
        with np.errstate(over="ignore"):
            return Number(int(np.float32(value).view(np.uint32)))

    @property
    def value(self) -> np.float32:
        return np.uint32(self.bits).view(np.float32)


Argument: TypeAlias = Input | Earlier | Number


class Step(NamedTuple):
    primitive: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class ScalarProgram:
    """The last step is the result. With no steps it is the first input.

    As data it reads `[["mul", "x0", 0.5], ["erf", "t0"]]`. Nothing but known primitives and
    numbers can be in one, and so get into C.
    """

    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for index, (primitive, arguments) in enumerate(self.steps):
            require(primitive in PRIMITIVES, f"a primitive in step {index}, found {primitive!r}")
            arity = PRIMITIVES[primitive].arity
            require(len(arguments) == arity, f"{arity} arguments in step {index}")
            earlier = [each.index for each in arguments if isinstance(each, Earlier)]
            require(max(earlier, default=-1) < index, f"only earlier steps in step {index}")

    @property
    def input_count(self) -> int:
        """How many inputs it needs."""
        if not self.steps:
            return 1
        arguments = [each for step in self.steps for each in step.arguments]
        return 1 + max((each.index for each in arguments if isinstance(each, Input)), default=-1)

    @classmethod
    def from_data(cls, data: Sequence[Sequence[Any]]) -> ScalarProgram:
        return cls(tuple(Step(name, tuple(map(_argument, rest))) for name, *rest in data))

    def to_data(self) -> list[list[str | float]]:
        return [[primitive, *map(_datum, arguments)] for primitive, arguments in self.steps]

    def __repr__(self) -> str:
        return repr(self.to_data())

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The value by NumPy."""
        given = [array.astype(FLOAT32, copy=False) for array in inputs]
        results: list[Array] = []

        def read(argument: Argument) -> Array:
            if isinstance(argument, Number):
                return np.array(argument.value)
            return (given if isinstance(argument, Input) else results)[argument.index]

        for primitive, arguments in self.steps:
            arrays = [read(each) for each in arguments]
            results.append(np.empty(np.broadcast_shapes(*(a.shape for a in arrays)), FLOAT32))
            PRIMITIVES[primitive].instruction.numpy_kernel(results[-1], *arrays)
        return results[-1] if results else given[0]


def _argument(datum: str | float) -> Argument:
    if not isinstance(datum, str):
        return Number.of(datum)
    if datum[:1] not in ("x", "t") or not datum[1:].isdecimal():
        raise GraphError(f"expected an input, an earlier step or a number, found {datum!r}")
    return Input(int(datum[1:])) if datum[0] == "x" else Earlier(int(datum[1:]))


def _datum(argument: Argument) -> str | float:
    # The shortest digits that give the same float32.
    return float(str(argument.value)) if isinstance(argument, Number) else str(argument)


def can_load(dtype: DType) -> bool:
    return dtype == FLOAT32 or dtype.kind in "biu"
