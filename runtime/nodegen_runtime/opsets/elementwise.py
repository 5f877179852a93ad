"""Runs `compute` formulas in NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.fields import grouped
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.opsets.checks import broadcast_to_first
from nodegen_runtime.opsets.formulas import Argument, TypedStep, typed_formula
from nodegen_runtime.opsets.primitives import numpy_function
from nodegen_runtime.tensor import Array, DType

_CHUNK = 1 << 15
_LONG_DOUBLE = np.dtype(np.longdouble)
_FLOAT64_EXACT = 1 << 53


class ComputeInstruction(Instruction):
    """The base of instructions that come from a `compute` formula.

    The first operand is the result, and the others are the inputs.
    """

    __slots__ = ()
    is_data_parallel = True

    def check(self) -> None:
        """Raise GraphError unless every input broadcasts to the shape of the result."""
        broadcast_to_first(self)

    @classmethod
    def numpy_kernel(cls, *arrays: Array | None, **members: Any) -> None:
        """Run the formula on the result's array and one array, or None, for each input."""
        _bound(cls.formula, arrays, members)()

    def bind(self, arrays: Sequence[Array]) -> Step:
        """A call that runs the formula on one array for each operand."""
        if self.formula is None:
            return in_chunks(partial(self.numpy_kernel, **self.members), arrays)
        entries = arrays
        if self.operand_groups is not None:
            entries = grouped(self.operand_fields, arrays, self.operand_groups)
        try:
            return _bound(self.formula, entries, self.members)
        except FORMULA_ERRORS:
            # It fails again when the program runs, with the instruction's name.
            return lambda: _bound(self.formula, entries, self.members)


def _bound(
    formula: Callable[..., Any], entries: Sequence[Array | None], members: dict[str, Any]
) -> Step:
    result, *inputs = arrays = [array for array in entries if array is not None]
    dtypes = [None if array is None else array.dtype for array in entries[1:]]
    steps, unsafe = typed_formula(formula, dtypes, members, result.dtype)
    if unsafe:
        exact = typed_formula(formula, dtypes, members, result.dtype, widest=_LONG_DOUBLE)
        return in_chunks(partial(_run_with_long_integers, steps, unsafe, exact.steps), arrays)
    primitive, arguments, dtype = steps[0]
    function = numpy_function(primitive, dtype)
    if len(steps) > 1 or not isinstance(function, np.ufunc):
        return in_chunks(partial(_run, _calls(steps, len(inputs))), arrays)
    if primitive in ("maximum", "minimum"):
        operands = [inputs[a] if type(a) is int else tiled(a, result) for a in arguments]
        return partial(function, *operands, out=result)
    # A positional output is faster, and NumPy takes one for all but the two above.
    return partial(function, *[inputs[a] if type(a) is int else a for a in arguments], result)


class _Call(NamedTuple):
    """One step of a formula in NumPy. `spent` has the temporaries that no later step reads."""

    function: Callable[..., Any]
    arguments: tuple[Argument, ...]
    dtype: DType
    spent: list[int]


def _calls(steps: Sequence[TypedStep], inputs: int) -> list[_Call]:
    calls: list[_Call] = []
    still_needed = set(range(inputs))
    for primitive, arguments, dtype in reversed(steps):
        read = {each for each in arguments if isinstance(each, int)}
        function = numpy_function(primitive, dtype)
        calls.append(_Call(function, arguments, dtype, list(read - still_needed)))
        still_needed |= read
    return calls[::-1]


def _run(calls: list[_Call], result: Array, *inputs: Array) -> None:
    values: list[Any] = [*inputs]
    for call in calls:
        operands = [values[each] if type(each) is int else each for each in call.arguments]
        out = result if call is calls[-1] else None
        # Memory that was just read is still in cache.
        for index in call.spent:
            spare, values[index] = values[index], None
            fits = spare.dtype == call.dtype and spare.shape == result.shape
            if out is None and fits and spare.ndim:
                out = spare
        values.append(call.function(*operands, out=out))


def _values(steps: Sequence[TypedStep], inputs: Sequence[Array]) -> list[Array]:
    values = [*inputs]
    for primitive, arguments, dtype in steps:
        operands = [values[each] if type(each) is int else each for each in arguments]
        values.append(numpy_function(primitive, dtype)(*operands))
    return values


def _run_with_long_integers(
    steps: Sequence[TypedStep],
    unsafe: Sequence[int],
    exact_steps: Sequence[TypedStep],
    result: Array,
    *inputs: Array,
) -> None:
    """An element whose integers float64 cannot hold is worked out again in long double."""
    values = _values(steps, inputs)
    is_beyond = np.zeros(result.shape, bool)
    for index in unsafe:
        is_beyond |= (values[index] > _FLOAT64_EXACT) | (values[index] < -_FLOAT64_EXACT)
    if is_beyond.any():
        values[-1] = np.where(is_beyond, _values(exact_steps, inputs)[-1], values[-1])
    result[...] = values[-1]


def in_chunks(kernel: Callable[..., object], arrays: Sequence[Array]) -> Step:
    """Bind an element-wise kernel piece by piece, so that its temporaries stay in cache."""
    result = arrays[0]
    if result.size <= 2 * _CHUNK:
        return partial(kernel, *arrays)
    # Leading axes merge as far as each operand has all of them or none.
    shapes = [(1,) * (result.ndim - array.ndim) + array.shape for array in arrays]
    axes = max(
        count
        for count in range(1, result.ndim + 1)
        if all(shape[:count] in (result.shape[:count], (1,) * count) for shape in shapes)
    )
    rows = [array.reshape(-1, *shape[axes:]) for array, shape in zip(arrays, shapes, strict=True)]
    height = max(_CHUNK // (result.size // len(rows[0])), 1)
    if len(rows[0]) > height << 16:
        return partial(kernel, *arrays)
    pieces = [
        [row if len(row) == 1 else row[start : start + height] for row in rows]
        for start in range(0, len(rows[0]), height)
    ]

    def step() -> None:
        for piece in pieces:
            kernel(*piece)

    return step


def tiled(small: Any, like: Array) -> Array:
    """A number or a row, repeated over as many of the last axes of `like` as stay in cache.

    NumPy is slow over short rows, and has no vector loop for the maximum with one number.
    """
    shape = like.shape
    while len(shape) > np.ndim(small) and math.prod(shape) > _CHUNK // 2:
        shape = shape[1:]
    return np.full(shape, small, like.dtype)
