"""PyTorch's symbolic numbers as sizes, and sizes as symbolic numbers."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from nodegen_runtime import ModelError, Size, TensorType
from nodegen_runtime.sizes.size import larger, smaller
from nodegen_toolkit.torch.tensors import their_dtype

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_FOLDED: Mapping[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": larger,
    "Min": smaller,
    "And": lambda left, right: left and right,
    "Or": lambda left, right: left or right,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}
_APPLIED: Mapping[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["ToFloat", "Identity"], lambda number: number),
    **dict.fromkeys(["TruncToInt", "TruncToFloat"], math.trunc),
    **dict.fromkeys(["FloorToInt", "floor"], math.floor),
    **dict.fromkeys(["CeilToInt", "ceiling"], math.ceil),
    "OpaqueUnaryFn_sqrt": lambda number: number**0.5,
    "Not": operator.not_,
    "Abs": abs,
}
FUNCTIONS = (*_FOLDED, *_APPLIED)
"""SymPy's names for all that a size may use."""


def expression_of(number: Any) -> Any:
    """The SymPy expression of a symbolic number, and None for any other."""
    return number.node.expr if isinstance(number, SYMBOLIC) else None


def evaluated(expression: Any, symbol: Callable[[Any], Any]) -> Any:
    """The value of a SymPy expression, given a function for that of each symbol."""
    if expression.is_Symbol:
        return symbol(expression)
    if expression.is_Number:
        # A whole float keeps a size whole, as when an image is scaled by 2.0.
        is_whole = expression.is_Integer or float(expression).is_integer()
        return int(expression) if is_whole else float(expression)
    kind, arguments = type(expression).__name__, [evaluated(e, symbol) for e in expression.args]
    if kind in _FOLDED:
        return functools.reduce(_FOLDED[kind], arguments)
    if kind in _APPLIED:
        return _APPLIED[kind](*arguments)
    if kind in ("BooleanTrue", "BooleanFalse"):
        return bool(expression)
    raise ModelError(f"the size {expression} is not supported")


class Fakes:
    """Makes tensors without data, for PyTorch to trace. `sizes` has the size for each symbol."""

    def __init__(self) -> None:
        self.environment = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.environment, allow_non_fake_inputs=True)
        self.sizes: dict[Any, int] = {}
        self._numbers: dict[str, torch.SymInt] = {}

    def number(self, size: Any) -> Any:
        if not isinstance(size, Size):
            return size
        if size.key not in self._numbers:
            # PyTorch takes a size of 0 or 1 for a fixed one.
            source, hint = ConstantSource(f"size{len(self._numbers)}"), max(size.example, 2)
            symbol = self.environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
            self._numbers[size.key] = self.environment.create_symintnode(symbol, hint=hint)
            self.sizes[symbol] = size
        return self._numbers[size.key]

    def tensor(self, type: TensorType) -> torch.Tensor:
        with self.mode:
            return torch.empty(list(map(self.number, type.shape)), dtype=their_dtype(type.dtype))
