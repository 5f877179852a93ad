"""Works out the types in a `compute` formula, once for all targets.

docs/reference/precision.md states the rules. A target gets steps whose operands have one type,
with every conversion written out, and so has no promotion of its own to do.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.members import members_key
from nodegen_runtime.tensor import FLOAT, NARROW, Array, DType, DTypeLike, as_dtype, working_dtype

_BOOL, _INT64 = np.dtype(np.bool_), np.dtype(np.int64)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_CONNECTIVES = {"logical_and", "logical_or", "logical_xor", "logical_not"}
TESTS = {*COMPARISONS, *_CONNECTIVES, "isnan", "isinf"}
"""The names of the primitives that give a bool."""
_CHOICES = {*COMPARISONS, "maximum", "minimum", "where"}
"""These make no new number, so a type that holds all their operands changes nothing else."""
_COUNTING = {"add", "sub", "neg", "sign", "div", "floor_div", "pow", "remainder", "fmod"}
"""On bools, these count them as 0 and 1."""
_CURVES = {f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")}
_REAL = {*_CURVES, "sqrt", "exp", "expm1", "log", "log1p", "erf", "round"}

_MEMO_SIZE = 1024

Argument: TypeAlias = int | Array
"""A constant, or the number of a value: the inputs come first, and then the steps."""


class TypedStep(NamedTuple):
    """A primitive with the type of its result. `cast` has one argument, and converts to that."""

    primitive: str
    arguments: tuple[Argument, ...]
    dtype: DType


class TypedFormula(NamedTuple):
    """A formula as steps, of which the last gives the result.

    `unsafe` lists the 64-bit integer values that the formula turns into float64 by itself.
    """

    steps: tuple[TypedStep, ...]
    unsafe: tuple[int, ...]


class Operand(NamedTuple):
    """A tensor, as a formula sees it."""

    argument: Argument
    dtype: DType


_memo: dict[Hashable, TypedFormula] = {}


def typed_formula(
    formula: Callable[..., Any],
    dtypes: Sequence[DType | None],
    members: Mapping[str, Any],
    result: DType,
    *,
    widest: DType = _FLOAT64,
) -> TypedFormula:
    """Work out the `steps` of an `Instruction.formula`, with every conversion written out.

    `dtypes` has the element type of each input, or None for an absent one, and `result` that of the
    result. `widest` is the float type in which 64-bit integers meet floats.

    Each step has a `primitive`, a `dtype` and `arguments`. An argument is a constant array, or the
    number of a value: the inputs that are present come first, and then the steps. The last step
    gives the result.
    """
    key = (formula, *dtypes, members_key(members.values()) if members else None, result, widest)
    found = _memo.get(key)
    if found is None:
        if len(_memo) >= _MEMO_SIZE:
            _memo.clear()
        numbers = count()
        inputs = [None if dtype is None else Operand(next(numbers), dtype) for dtype in dtypes]
        typer = Typer(next(numbers), result, widest)
        found = _memo[key] = typer.finish(formula(typer, *inputs, **members))
    return found


def number(prims: Any, value: float, dtype: DTypeLike) -> Any:
    """Give an element type to a literal that a formula does not combine with any tensor.

    It gets the type in which ops compute on `dtype`, such as float32 for float16, if that can hold
    it. `prims` is the formula's first argument.
    """
    own = working_dtype(as_dtype(dtype))
    if own not in FLOAT and not _holds(own, value):
        own = np.result_type(value)
    return prims.cast(value, own)


def _holds(dtype: DType, value: float) -> bool:
    """Whether an integer or bool type holds a number."""
    if isinstance(value, bool):
        return True
    is_integer = isinstance(value, int) and dtype.kind in "iu"
    return is_integer and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def chained(prims: Any, outer: Any, inner: Any) -> Any:
    """The product of two slopes in a derived gradient, built with the primitives `prims`.

    Where one slope is zero, so is the product, even if the other is infinite or NaN.
    """
    is_flat = prims.logical_or(prims.eq(outer, 0), prims.eq(inner, 0))
    return prims.where(is_flat, 0, prims.mul(outer, inner))


def operand_dtype(
    primitive: str,
    tensors: Sequence[DType],
    numbers: Sequence[float],
    least_float: DType,
    widest: DType,
) -> DType:
    """The type that a primitive works in. Integers alone take `least_float` if they need one."""
    if primitive in _CONNECTIVES:
        return _BOOL
    tensors = [working_dtype(each) for each in tensors]
    dtype = np.result_type(*tensors, *numbers)
    if dtype.kind in "iu" and primitive in _CHOICES:
        beyond = [np.min_scalar_type(each) for each in numbers if not _holds(dtype, each)]
        dtype = np.result_type(dtype, *beyond)
    if dtype.kind == "f" or primitive in _REAL:
        has_float = any(each.kind == "f" for each in tensors)
        dtype = np.result_type(_FLOAT32 if has_float else least_float, *tensors)
        if any(each.kind in "iu" and each.itemsize == 8 for each in tensors):
            dtype = np.result_type(dtype, widest)
    return _INT64 if dtype == _BOOL and primitive in _COUNTING else dtype


class Typer:
    """Stands in for the `prims` of a formula, and records a typed step for each call."""

    def __init__(self, inputs: int, result: DType, widest: DType) -> None:
        self._inputs, self._result, self._widest = inputs, result, widest
        self._least_float = working_dtype(result) if result in FLOAT else _FLOAT64
        self._steps: list[TypedStep] = []
        self._conversions: dict[tuple[int, DType], Operand] = {}
        self._unsafe: list[int] = []

    def __getattr__(self, primitive: str) -> Callable[..., Operand]:
        return partial(self._apply, primitive)

    def finish(self, value: Any) -> TypedFormula:
        last = self.cast(value, self._result)
        is_newest = bool(self._steps) and type(last.argument) is int
        if not is_newest or last.argument != self._inputs + len(self._steps) - 1:
            self._record("cast", [last], self._result)
        return TypedFormula(tuple(self._steps), tuple(dict.fromkeys(self._unsafe)))

    def cast(self, given: Any, to: DTypeLike) -> Operand:
        value = self._operand(given)
        if not isinstance(value, Operand):
            value = Operand(np.asarray(value), np.asarray(value).dtype)
        return self._converted(value, as_dtype(to))

    def _apply(self, primitive: str, *given: Any) -> Operand:
        conditions = [self.cast(given[0], _BOOL)] if primitive == "where" else []
        operands = [self._operand(each) for each in given[len(conditions) :]]
        tensors = [each.dtype for each in operands if isinstance(each, Operand)]
        numbers = [each for each in operands if not isinstance(each, Operand)]
        dtype = operand_dtype(primitive, tensors, numbers, self._least_float, self._widest)
        arguments = [*conditions, *(self._promoted(each, dtype) for each in operands)]
        return self._record(primitive, arguments, _BOOL if primitive in TESTS else dtype)

    def _operand(self, given: Any) -> Operand | float:
        """Python's numbers have no type of their own. What a spec's function gives may have one."""
        if isinstance(given, Operand) or type(given) in (bool, int, float):
            found: Operand | float = given
            return found
        if given is None:
            raise GraphError("the formula reads an optional input that is absent")
        array = np.asarray(given)
        return Operand(array, as_dtype(array.dtype))

    def _promoted(self, value: Operand | float, dtype: DType) -> Operand:
        if not isinstance(value, Operand):
            # NumPy refuses an integer that the type cannot hold.
            with np.errstate(over="ignore"):
                return Operand(np.array(value, dtype), dtype)
        is_long = value.dtype.kind in "iu" and value.dtype.itemsize == 8
        if is_long and dtype == _FLOAT64 and isinstance(value.argument, int):
            self._unsafe.append(value.argument)
        return self._converted(value, dtype)

    def _converted(self, value: Operand, dtype: DType) -> Operand:
        if value.dtype == dtype:
            return value
        # Few other types convert to and from a narrow one, but its working type always does.
        if value.dtype in NARROW and dtype != working_dtype(value.dtype):
            return self._converted(self._converted(value, working_dtype(value.dtype)), dtype)
        if not isinstance(value.argument, int):
            with np.errstate(all="ignore"):
                return Operand(value.argument.astype(dtype), dtype)
        key = value.argument, dtype
        if key not in self._conversions:
            self._conversions[key] = self._record("cast", [value], dtype)
        return self._conversions[key]

    def _record(self, primitive: str, operands: list[Operand], dtype: DType) -> Operand:
        self._steps.append(TypedStep(primitive, tuple(each.argument for each in operands), dtype))
        return Operand(self._inputs + len(self._steps) - 1, dtype)
