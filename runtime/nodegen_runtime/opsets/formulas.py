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
from nodegen_runtime.opsets.integer_ranges import Range, holding, holds, range_of, result_range
from nodegen_runtime.opsets.primitives import cast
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
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}
BIT_OPERATIONS = {*_BITWISE, "left_shift", "right_shift"}
_MODULAR = {"add", "sub", "mul", "neg", "where", *_BITWISE}
"""The low bits of their results depend only on the low bits of their operands."""

_FLOAT64_EXACT = 1 << 53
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
    """A tensor, as a formula sees it.

    An integer may have a `range` that is tighter than its type's. If it may have wrapped around,
    `exact` is the true value in a wider type. `is_shifted` marks bits that were shifted left.
    """

    argument: Argument
    dtype: DType
    range: Range | None = None
    exact: "Operand | None" = None
    is_shifted: bool = False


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
    if dtype.kind == "f" and primitive in BIT_OPERATIONS:
        raise GraphError(f"{primitive} works on integers and bools, but its operands are {dtype}")
    return _INT64 if dtype == _BOOL and primitive in _COUNTING else dtype


def works_at_own_width(primitive: str, dtype: DType, is_shifted: bool) -> bool:
    """Whether a step on short integers reads and gives values that have wrapped around.

    Hashes count on that for the bits of uint32, and so does shifting bits out and back again.
    """
    if primitive == "bitwise_not" and dtype.kind == "u":
        return True
    if dtype == np.uint32:
        return primitive in BIT_OPERATIONS
    return primitive == "right_shift" and is_shifted


def on_bools(primitive: str) -> str:
    """The primitive to use on bools, where the bitwise operations are the logical ones."""
    return primitive.replace("bitwise", "logical")


def _range(value: Operand | float) -> Range:
    if not isinstance(value, Operand):
        return int(value), int(value)
    if isinstance(value.argument, int) or not value.argument.size:
        return value.range or range_of(value.dtype)
    return int(value.argument.min()), int(value.argument.max())


def _exact(value: Operand | float) -> Operand | float:
    return value.exact if isinstance(value, Operand) and value.exact else value


def _wrapped(value: Operand | float) -> Operand | float:
    return value._replace(exact=None) if isinstance(value, Operand) else value


def _without_dead_steps(formula: TypedFormula, inputs: int) -> TypedFormula:
    """The formula with just the steps that its last one needs, numbered again."""
    steps = dict(enumerate(formula.steps, inputs))
    needed = {*range(inputs), max(steps)}
    for value, step in reversed(steps.items()):
        if value in needed:
            needed.update(each for each in step.arguments if isinstance(each, int))
    numbers = {old: new for new, old in enumerate(sorted(needed))}

    def renumbered(step: TypedStep) -> TypedStep:
        arguments = (numbers[each] if isinstance(each, int) else each for each in step.arguments)
        return step._replace(arguments=tuple(arguments))

    return TypedFormula(
        tuple(renumbered(step) for value, step in steps.items() if value in needed),
        tuple(numbers[value] for value in formula.unsafe if value in needed),
    )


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
        formula = TypedFormula(tuple(self._steps), tuple(dict.fromkeys(self._unsafe)))
        return _without_dead_steps(formula, self._inputs)

    def cast(self, given: Any, to: DTypeLike) -> Operand:
        value = self._operand(given)
        if not isinstance(value, Operand):
            value = Operand(np.asarray(value), np.asarray(value).dtype)
        return self._converted(value, as_dtype(to))

    def _apply(self, primitive: str, *given: Any) -> Operand:
        conditions = [self.cast(given[0], _BOOL)] if primitive == "where" else []
        operands = [self._operand(each) for each in given[len(conditions) :]]
        dtype = self._working_dtype(primitive, operands)
        if dtype.kind in "iu" and dtype.itemsize < 8:
            return self._on_short_integers(primitive, conditions, operands, dtype)
        if dtype.kind == "f":
            dtype = self._working_dtype(primitive, list(map(_exact, operands)))
        return self._step(primitive, conditions, operands, dtype)

    def _working_dtype(self, primitive: str, operands: list[Operand | float]) -> DType:
        tensors = [each.dtype for each in operands if isinstance(each, Operand)]
        numbers = [each for each in operands if not isinstance(each, Operand)]
        return operand_dtype(primitive, tensors, numbers, self._least_float, self._widest)

    def _step(
        self, name: str, conditions: list[Operand], operands: list[Operand | float], dtype: DType
    ) -> Operand:
        arguments = [*conditions, *(self._promoted(each, dtype) for each in operands)]
        name = on_bools(name) if dtype == _BOOL else name
        return self._record(name, arguments, _BOOL if name in TESTS else dtype)

    def _on_short_integers(
        self, name: str, conditions: list[Operand], operands: list[Operand | float], dtype: DType
    ) -> Operand:
        """A step whose operands have an integer type of fewer than 64 bits.

        If it can overflow, it is recorded both in that type and in one that holds its value. Each
        user takes the one that it needs, and `finish` drops the other.
        """
        is_shifted = any(isinstance(each, Operand) and each.is_shifted for each in operands)
        keeps_width = works_at_own_width(name, dtype, is_shifted)
        operands = list(map(_wrapped, operands)) if keeps_width else operands
        exact_operands = list(map(_exact, operands))
        ranges = list(map(_range, exact_operands))
        if name in TESTS:
            wide = dtype if holds(dtype, *ranges) else holding(*ranges)
            return self._step(name, conditions, exact_operands, wide)
        whole = result_range(name, ranges)
        wide = holding(whole, *ranges)

        def exactly() -> Operand:
            step = self._step(name, conditions, exact_operands, wide)
            return step._replace(range=whole if holds(wide, whole) else None)

        if name in _MODULAR or holds(dtype, *ranges):
            low_bits = [
                each if isinstance(each, Operand) else self.cast(each, dtype) for each in operands
            ]
            value = self._step(name, conditions, [*low_bits], dtype)
        else:
            value = self._converted(exactly(), dtype)
        is_shifted = name == "left_shift" or (is_shifted and name in _BITWISE)
        if holds(dtype, whole):
            return value._replace(range=whole, is_shifted=is_shifted)
        return value._replace(exact=None if keeps_width else exactly(), is_shifted=is_shifted)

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
        value = value.exact if value.exact and dtype.kind == "f" else value
        is_long = value.dtype.kind in "iu" and value.dtype.itemsize == 8
        is_unsafe = is_long and dtype == _FLOAT64 and max(map(abs, _range(value))) > _FLOAT64_EXACT
        if is_unsafe and isinstance(value.argument, int):
            self._unsafe.append(value.argument)
        return self._converted(value, dtype)

    def _converted(self, value: Operand, dtype: DType) -> Operand:
        is_integer = working_dtype(dtype).kind in "iu"
        if value.exact and (not is_integer or dtype.itemsize > value.dtype.itemsize):
            value = value.exact
        if value.dtype == dtype:
            return value._replace(exact=None)
        # Few other types convert to and from a narrow one, but its working type always does.
        if value.dtype in NARROW and dtype != working_dtype(value.dtype):
            return self._converted(self._converted(value, working_dtype(value.dtype)), dtype)
        if not isinstance(value.argument, int):
            with np.errstate(all="ignore"):
                return Operand(cast(value.argument, dtype), dtype)
        key = value.argument, dtype
        if key not in self._conversions:
            self._conversions[key] = self._record("cast", [value], dtype)
        is_kept = is_integer and value.dtype.kind in "biu" and holds(dtype, _range(value))
        return self._conversions[key]._replace(range=_range(value) if is_kept else None)

    def _record(self, primitive: str, operands: list[Operand], dtype: DType) -> Operand:
        self._steps.append(TypedStep(primitive, tuple(each.argument for each in operands), dtype))
        return Operand(self._inputs + len(self._steps) - 1, dtype)
