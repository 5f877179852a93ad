"""Works out small tensors of whole numbers whose elements may be sizes that vary."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import nodegen_ops as ops
from nodegen_runtime import Node, Size, Value
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.inferred import position
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.standard import larger, smaller
from nodegen_runtime.tensor import BOOL, INT, Array, DType, Shape, dtype_max

MOST_ELEMENTS = 64
GUESS = 24
"""Without feeds, sizes that depend on data have this example, so that equal ones seem equal."""


class Unknown:
    """An element of a value that only a run can tell. `guess` is its example if there is no run."""

    def __init__(self, value: Value, index: int, guess: int = GUESS) -> None:
        self.value, self.index, self.guess = value, index, guess


def unknowns(value: Value) -> Array:
    return as_objects((Unknown(value, index) for index in range(value.size)), value.shape)


def as_value(g: ops.GraphBuilder, number: int | Unknown) -> Value:
    """An int64 of rank 0 that holds the number in each run."""
    if not isinstance(number, Unknown):
        return g.scalar(number, "int64")
    flat = g.reshape(g.convert_to(number.value, "int64"), [number.value.size])
    return g.reshape(g.slice(flat, [number.index], [number.index + 1]), ())


def has_unknowns(array: Array) -> bool:
    return any(isinstance(item, Unknown) for item in array.flat)


def is_small(value: Value) -> bool:
    return not dims_in([value.shape]) and value.size <= MOST_ELEMENTS


def as_objects(items: Iterable[Any], shape: Shape) -> Array:
    """An array of Python's own integers, truths and sizes."""
    return np.fromiter(items, object).reshape(shape)


def whole_numbers(array: Array) -> Array | None:
    """The array as Python's own integers, or None if some element is a fraction."""
    numbers = array.reshape(-1).tolist()
    if not all(float(number).is_integer() for number in numbers):
        return None
    return as_objects((n if isinstance(n, int) else int(n) for n in numbers), array.shape)


def _truncated_quotient(dividend: int, divisor: int) -> int:
    if not isinstance(divisor, Size) and divisor > 0:
        return position(dividend, divisor - 1) // divisor
    return dividend // divisor if (dividend >= 0) == (divisor > 0) else -(-dividend // divisor)


_ELEMENTWISE: dict[type[Node], Callable[..., Any]] = {
    ops.AddNode: operator.add,
    ops.SubNode: operator.sub,
    ops.MulNode: operator.mul,
    ops.DivNode: _truncated_quotient,
    ops.RemainderNode: operator.mod,
    ops.NegNode: operator.neg,
    ops.AbsNode: abs,
    ops.MaxNode: larger,
    ops.MinNode: smaller,
    ops.CmpEQNode: operator.eq,
    ops.CmpNEQNode: operator.ne,
    ops.CmpLTNode: operator.lt,
    ops.CmpLTENode: operator.le,
    ops.GreaterNode: operator.gt,
    ops.GreaterOrEqualNode: operator.ge,
    ops.NotNode: operator.not_,
    ops.AndNode: lambda first, second: first and second,
    ops.OrNode: lambda first, second: first or second,
    ops.SelectNode: lambda condition, first, second: first if condition else second,
}


def _is_less(first: int, second: int) -> int:
    """1 or 0, as a size. Each variant of a program makes the comparison for itself."""
    return smaller(larger(position(first - second, 1) - first + second, 0), 1)


_WITHOUT_GUARDS: dict[type[Node], Callable[..., Any]] = {
    **_ELEMENTWISE,
    ops.CmpEQNode: lambda first, second: 1 - _is_less(first, second) - _is_less(second, first),
    ops.CmpNEQNode: lambda first, second: _is_less(first, second) + _is_less(second, first),
    ops.CmpLTNode: _is_less,
    ops.CmpLTENode: lambda first, second: 1 - _is_less(second, first),
    ops.GreaterNode: lambda first, second: _is_less(second, first),
    ops.GreaterOrEqualNode: lambda first, second: 1 - _is_less(first, second),
    ops.NotNode: lambda truth: 1 - truth,
    ops.AndNode: smaller,
    ops.OrNode: larger,
    ops.SelectNode: lambda truth, first, second: second + truth * (first - second),
}
"""The same, with a size that is 1 or 0 for a truth that varies."""
_OTHERS: dict[type[Node], Callable[..., Any]] = {
    ops.SizesNode: lambda node: as_objects(node.values, node.result.shape),
    ops.SplatNode: lambda node: as_objects([node.value] * node.result.size, node.shape),
    ops.ReshapeNode: lambda node, x: x.reshape(node.result.shape),
    ops.TransposeNode: lambda node, x: x.transpose(node.perm),
    ops.BroadcastNode: lambda node, x: np.broadcast_to(x, node.shape),
    ops.ConcatNode: lambda node, *parts: np.concatenate(parts, node.axis),
    ops.GatherNode: lambda node, x, picks: x.take(picks.astype(np.int64), node.axis),
    ops.SliceNode: lambda node, x: x[
        *map(slice, node.starts, node.ends, node.steps or [1] * x.ndim)
    ],
    ops.BatchedReduceAddNode: lambda node, x: x.sum(node.axes, keepdims=node.keepdims),
    ops.BatchedReduceProdNode: lambda node, x: x.prod(node.axes, keepdims=node.keepdims),
    ops.ConvertToNode: lambda node, x: _converted(node, x),
}


def is_followed(node: Node) -> bool:
    """Whether `worked_out` takes the node.

    It must be small, and its type so wide that sizes seldom wrap or round in it.
    """
    if type(node) not in _ELEMENTWISE and type(node) not in _OTHERS:
        return False
    (result,) = node.results
    if isinstance(node, ops.SplatNode) and not (dims_in([node.value]) or node.value % 1 == 0):
        return False
    is_exact = result.dtype in INT or not isinstance(node, ops.DivNode | ops.RemainderNode)
    is_wide = result.dtype in BOOL or (result.dtype.itemsize >= 4 and result.dtype.kind != "u")
    return is_exact and is_wide and all(map(is_small, [result, *node.inputs]))


def worked_out(node: Node, operands: list[Array | None], *, compares: bool = True) -> Array:
    """The elements of a node's result, from those of its inputs, or None for one with fractions.

    A comparison that the bounds of the sizes do not decide leaves a guard if it `compares`, and
    otherwise gives a size. A size that might wrap or round in the result's type leaves a guard,
    and one that does so is unknown.
    """
    (value,) = node.results
    elements = _unbounded(node, operands, _ELEMENTWISE if compares else _WITHOUT_GUARDS)
    checked = (
        item if _is_exact(item, value.dtype) else Unknown(value, index)
        for index, item in enumerate(elements)
    )
    return as_objects(checked, value.shape)


def _is_exact(number: Any, dtype: DType) -> bool:
    if (
        isinstance(number, Unknown)
        or dtype in BOOL
        or (isinstance(number, Size) and dtype == np.int64)
    ):
        return True
    most = dtype_max(dtype) if dtype in INT else 2 << np.finfo(dtype).nmant
    least = -most - (dtype in INT)
    # An unknown is right for all sizes, so it needs no guard.
    return bool(least <= example_of(number) <= most and least <= number <= most)


def _unbounded(
    node: Node, operands: list[Array | None], functions: Mapping[type[Node], Callable[..., Any]]
) -> Iterable[Any]:
    """The elements of the result in order, as Python's integers give them."""
    (value,) = node.results
    inputs = [each for each in operands if each is not None]
    if len(inputs) < len(operands):
        return unknowns(value).flat
    if type(node) in _ELEMENTWISE:
        rows = enumerate(np.broadcast(*inputs))
        return [_element(value, index, functions[type(node)], row) for index, row in rows]
    if not _only_moves_unknowns(node, inputs):
        return unknowns(value).flat
    result = _OTHERS[type(node)](node, *inputs)
    items = result.flat if isinstance(result, np.ndarray) else [result]
    return [int(item) if isinstance(item, float) else item for item in items]


def _only_moves_unknowns(node: Node, inputs: list[Array]) -> bool:
    if isinstance(node, ops.GatherNode):
        return not has_unknowns(inputs[1])
    if isinstance(node, ops.ConvertToNode) and node.input.dtype in INT and node.dtype in INT:
        return np.can_cast(node.input.dtype, node.dtype) or not has_unknowns(inputs[0])
    computes = ops.ConvertToNode | ops.BatchedReduceAddNode | ops.BatchedReduceProdNode
    return not (isinstance(node, computes) and has_unknowns(inputs[0]))


def _element(
    value: Value, index: int, function: Callable[..., Any], operands: tuple[Any, ...]
) -> Any:
    """One element of an element-wise node's result, from those of its operands.

    An unknown result is measured itself, since its operands may well be negative.
    """
    node = value.node
    unknown = [each for each in operands if isinstance(each, Unknown)]
    if not unknown:
        return function(*operands)
    if isinstance(node, ops.SelectNode) and not isinstance(operands[0], Unknown | Size):
        return operands[1 if operands[0] else 2]
    guesses = [each.guess if isinstance(each, Unknown) else example_of(each) for each in operands]
    is_formula = isinstance(node, ops.AddNode | ops.SubNode | ops.MulNode | ops.NegNode)
    guess = function(*guesses) if is_formula and len(unknown) == 1 else unknown[-1].guess
    return Unknown(value, index, guess if guess > 1 else GUESS)


def _converted(node: ops.ConvertToNode, x: Array) -> Array:
    return as_objects(map(bool, x.flat), x.shape) if node.dtype in BOOL else x
