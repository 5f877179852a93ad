"""Works out the types in a `compute` formula, once for all targets.

docs/precision.md states the rules. A target gets steps whose operands have one type, with every
conversion written out, and so has no promotion of its own to do.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.members import members_key
from nodegen_runtime.tensor import FLOAT, Array, DType, DTypeLike, as_dtype, working_dtype

_BOOL, _INT64 = np.dtype(np.bool_), np.dtype(np.int64)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_CONNECTIVES = {"logical_and", "logical_or", "logical_xor", "logical_not"}
_TESTS = {*_COMPARISONS, *_CONNECTIVES, "isnan", "isinf"}
_CHOICES = {*_COMPARISONS, "maximum", "minimum", "where"}
"""These make no new number, so a type that holds all their operands changes nothing else."""
_COUNTING = {"add", "sub", "neg", "sign", "div", "pow", "remainder", "fmod"}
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
    """The last step gives the result.

    `unsafe` lists the 64-bit integer values that the formula turns into float64 by itself.
    """

    steps: tuple[TypedStep, ...]
    unsafe: tuple[int, ...]


class _Tensor(NamedTuple):
    argument: Argument
    dtype: DType


_memo: dict[Hashable, TypedFormula] = {}


def typed_formula(
    formula: Callable[..., Any],
    dtypes: Sequence[DType],
    members: Mapping[str, Any],
    result: DType,
    *,
    widest: DType = _FLOAT64,
) -> TypedFormula:
    """The steps of an `Instruction.formula`. `widest` is the float for 64-bit integers."""
    key = (formula, *dtypes, members_key(members.values()) if members else None, result, widest)
    found = _memo.get(key)
    if found is None:
        if len(_memo) >= _MEMO_SIZE:
            _memo.clear()
        typer = _Typer(len(dtypes), result, widest)
        inputs = [_Tensor(index, dtype) for index, dtype in enumerate(dtypes)]
        found = _memo[key] = typer.finish(formula(typer, *inputs, **members))
    return found


def number(prims: Any, value: float, dtype: DTypeLike) -> Any:
    """A number that meets no tensor, in the type that the op works in if that can hold it."""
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


def _operand(given: Any) -> _Tensor | float:
    """Python's numbers have no type of their own. What a spec's function gives may have one."""
    if isinstance(given, _Tensor) or type(given) in (bool, int, float):
        found: _Tensor | float = given
        return found
    array = np.asarray(given)
    return _Tensor(array, as_dtype(array.dtype))


class _Typer:
    """The `prims` of a formula."""

    def __init__(self, inputs: int, result: DType, widest: DType) -> None:
        self._inputs, self._result, self._widest = inputs, result, widest
        self._least_float = working_dtype(result) if result in FLOAT else _FLOAT64
        self._steps: list[TypedStep] = []
        self._conversions: dict[tuple[int, DType], _Tensor] = {}
        self._unsafe: list[int] = []

    def __getattr__(self, primitive: str) -> Callable[..., _Tensor]:
        return partial(self._apply, primitive)

    def finish(self, value: Any) -> TypedFormula:
        last = self.cast(value, self._result)
        is_newest = bool(self._steps) and type(last.argument) is int
        if not is_newest or last.argument != self._inputs + len(self._steps) - 1:
            self._record("cast", [last], self._result)
        return TypedFormula(tuple(self._steps), tuple(dict.fromkeys(self._unsafe)))

    def cast(self, given: Any, to: DTypeLike) -> _Tensor:
        value = _operand(given)
        if not isinstance(value, _Tensor):
            value = _Tensor(np.asarray(value), np.asarray(value).dtype)
        return self._converted(value, as_dtype(to))

    def _apply(self, primitive: str, *given: Any) -> _Tensor:
        conditions = [self.cast(given[0], _BOOL)] if primitive == "where" else []
        operands = [_operand(each) for each in given[len(conditions) :]]
        dtype = self._operand_dtype(primitive, operands)
        arguments = [*conditions, *(self._promoted(each, dtype) for each in operands)]
        return self._record(primitive, arguments, _BOOL if primitive in _TESTS else dtype)

    def _operand_dtype(self, primitive: str, operands: list[_Tensor | float]) -> DType:
        if primitive in _CONNECTIVES:
            return _BOOL
        tensors = [working_dtype(each.dtype) for each in operands if isinstance(each, _Tensor)]
        numbers = [each for each in operands if not isinstance(each, _Tensor)]
        dtype = np.result_type(*tensors, *numbers)
        if dtype.kind in "iu" and primitive in _CHOICES:
            beyond = [np.min_scalar_type(each) for each in numbers if not _holds(dtype, each)]
            dtype = np.result_type(dtype, *beyond)
        if dtype.kind == "f" or primitive in _REAL:
            has_float = any(each.kind == "f" for each in tensors)
            dtype = np.result_type(_FLOAT32 if has_float else self._least_float, *tensors)
            if any(each.kind in "iu" and each.itemsize == 8 for each in tensors):
                dtype = np.result_type(dtype, self._widest)
        return _INT64 if dtype == _BOOL and primitive in _COUNTING else dtype

    def _promoted(self, value: _Tensor | float, dtype: DType) -> _Tensor:
        if not isinstance(value, _Tensor):
            # NumPy refuses an integer that the type cannot hold.
            with np.errstate(over="ignore"):
                return _Tensor(np.array(value, dtype), dtype)
        is_long = value.dtype.kind in "iu" and value.dtype.itemsize == 8
        if is_long and dtype == _FLOAT64 and isinstance(value.argument, int):
            self._unsafe.append(value.argument)
        return self._converted(value, dtype)

    def _converted(self, value: _Tensor, dtype: DType) -> _Tensor:
        if value.dtype == dtype:
            return value
        if not isinstance(value.argument, int):
            with np.errstate(all="ignore"):
                return _Tensor(value.argument.astype(dtype), dtype)
        key = value.argument, dtype
        if key not in self._conversions:
            self._conversions[key] = self._record("cast", [value], dtype)
        return self._conversions[key]

    def _record(self, primitive: str, operands: list[_Tensor], dtype: DType) -> _Tensor:
        self._steps.append(TypedStep(primitive, tuple(each.argument for each in operands), dtype))
        return _Tensor(self._inputs + len(self._steps) - 1, dtype)
