"""Fused formulas: straight-line programs over the primitives that have a vector form in C.

As a member, one reads `t0 = mul(x0, 0.5); t1 = erf(t0)`. `x0`, `x1`, ... are the inputs, and the
last step is the result; with no steps it is `x0`. Every value is a float32, and truth is 0 or 1.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime import elementwise
from nodegen_runtime.errors import FORMULA_ERRORS, GraphError
from nodegen_runtime.tensor import Array, DType, as_dtype

FLOAT32, TRUTH, _WHOLE = np.dtype(np.float32), np.dtype(np.bool_), np.dtype(np.int64)

_ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "round": np.rint,
    "erf": elementwise.erf,
} | {
    name: getattr(np, name)
    for name in (
        *("abs", "sign", "floor", "ceil", "trunc", "sqrt", "maximum", "minimum"),
        *("exp", "expm1", "log", "log1p", "tanh"),
    )
}
_TESTS: dict[str, Any] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
} | {
    name: getattr(np, name)
    for name in ("isnan", "isinf", "logical_not", "logical_and", "logical_or", "logical_xor")
}
_NUMPY = _ARITHMETIC | _TESTS | {"where": np.where}
_STEP = r"t(\d+) = (\w+)\((.*)\)"
_NUMBER = r"-?(inf|nan|[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?)"


class Step(NamedTuple):
    """Each argument is the name of an input or an earlier step, or a number."""

    primitive: str
    args: tuple[str, ...]


class NoVectorForm(Exception):
    """The formula has to run in NumPy."""


class Traced(NamedTuple):
    """A value while a formula is traced. `dtype` is what NumPy would give it."""

    text: str
    dtype: DType


def is_number(text: str) -> bool:
    return text[0] not in "xt"


def number(value: float, dtype: DType = FLOAT32) -> Traced:
    with np.errstate(over="ignore"):
        return Traced(str(np.float32(value)), dtype)


def can_load(dtype: DType) -> bool:
    return dtype == FLOAT32 or dtype.kind in "biu"


class Tracer:
    """The `prims` of `Instruction.formula`. It records the steps."""

    def __init__(self) -> None:
        self._steps: dict[Step, str] = {}

    def __getattr__(self, primitive: str) -> Callable[..., Traced]:
        return partial(self._apply, primitive)

    def _apply(self, primitive: str, *given: Any) -> Traced:
        args = [_traced(arg) for arg in given]
        dtypes = {arg.dtype for arg in given if isinstance(arg, Traced)}
        # Integers are rounded when they are loaded, so only arithmetic with a float may use them.
        if primitive in _ARITHMETIC and FLOAT32 in {arg.dtype for arg in args}:
            return self._record(primitive, args, FLOAT32)
        if primitive in _TESTS and dtypes <= {FLOAT32, TRUTH}:
            return self._record(primitive, args, TRUTH)
        raise NoVectorForm

    def _record(self, primitive: str, args: Sequence[Traced], dtype: DType) -> Traced:
        step = Step(primitive, tuple(arg.text for arg in args))
        return Traced(self._steps.setdefault(step, f"t{len(self._steps)}"), dtype)

    def where(self, *given: Any) -> Traced:
        args = [_traced(arg) for arg in given]
        dtypes = {arg.dtype for arg in args[1:]}
        dtype = FLOAT32 if FLOAT32 in dtypes else TRUTH if dtypes == {TRUTH} else _WHOLE
        return self._record("where", args, dtype)

    def cast(self, given: Any, dtype: Any) -> Traced:
        value, dtype = _traced(given), as_dtype(dtype)
        if dtype == TRUTH and value.dtype != TRUTH:
            return self._record("ne", [value, number(0)], TRUTH)
        if dtype not in (FLOAT32, TRUTH):
            raise NoVectorForm
        return Traced(value.text, dtype)

    def pow(self, base: Any, exponent: Any) -> Traced:
        power = _traced(exponent).text
        if _traced(base).dtype == FLOAT32 and power in ("2.0", "3.0"):
            square = self._apply("mul", base, base)
            return square if power == "2.0" else self._apply("mul", square, base)
        raise NoVectorForm

    def activation(self, x: Traced, name: str, args: Sequence[float]) -> Traced:
        """A convolution's `fused_activation`."""
        match name:
            case "relu":
                return self.maximum(x, 0)
            case "clip":
                return self.minimum(self.maximum(x, args[0]), args[1])
            case "tanh":
                return self.tanh(x)
            case "sigmoid":
                return self.div(1, self.add(self.exp(self.neg(x)), 1))
            case "leaky_relu":
                return self.where(self.lt(x, 0), self.mul(x, args[0]), x)
        return x

    def text(self, result: Traced) -> str:
        """The formula that yields `result`."""
        steps = list(self._steps)
        if result.text != (f"t{len(steps) - 1}" if steps else "x0"):
            steps.append(Step("mul", (result.text, "1.0")))
        return "; ".join(f"t{i} = {s.primitive}({', '.join(s.args)})" for i, s in enumerate(steps))


def _traced(arg: Any) -> Traced:
    if isinstance(arg, Traced):
        return arg
    if not isinstance(arg, int | float):
        raise NoVectorForm
    return number(arg, {bool: TRUTH, int: _WHOLE}.get(type(arg), FLOAT32))


def trace(tracer: Tracer, formula: Any, inputs: Sequence[Traced], op: Any, dtype: DType) -> Traced:
    """Add the `compute` of a node or an instruction, whose result is of `dtype`."""
    if not all(can_load(each.dtype) for each in inputs):
        raise NoVectorForm
    try:
        return tracer.cast(formula(tracer, *inputs, **op.members), dtype)
    except FORMULA_ERRORS:
        # Its NumPy kernel fails in the same way, and names the instruction.
        raise NoVectorForm from None


@lru_cache(maxsize=1024)
def parse(text: str, inputs: int) -> tuple[Step, ...]:
    """The steps of a formula. Nothing but known names and numbers gets through, and so into C."""
    steps: list[Step] = []
    known = {f"x{i}" for i in range(inputs)}
    if not text and not inputs:
        raise GraphError("expected a formula with a step or an input")
    for part in text.split("; ") if text else ():
        found = re.fullmatch(_STEP, part)
        if found is None or found[1] != str(len(steps)) or found[2] not in _NUMPY:
            raise GraphError(f"expected `t{len(steps)} = primitive(...)`, found {part!r}")
        args = tuple(found[3].split(", "))
        count = getattr(_NUMPY[found[2]], "nin", 3 if found[2] == "where" else 1)
        if len(args) != count or not all(a in known or re.fullmatch(_NUMBER, a) for a in args):
            raise GraphError(f"expected {count} inputs, earlier steps or numbers in {part!r}")
        known.add(f"t{len(steps)}")
        steps.append(Step(found[2], args))
    return tuple(steps)


def evaluate(text: str, inputs: Sequence[Array]) -> Array:
    """A formula's value by NumPy."""
    values = {f"x{i}": array.astype(FLOAT32, copy=False) for i, array in enumerate(inputs)}
    last = "x0"
    for index, (primitive, args) in enumerate(parse(text, len(inputs))):
        last = f"t{index}"
        given = [np.float32(arg) if is_number(arg) else values[arg] for arg in args]
        values[last] = np.asarray(_NUMPY[primitive](*given), FLOAT32)
    return values[last]
