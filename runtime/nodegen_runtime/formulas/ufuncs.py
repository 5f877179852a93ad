"""Runs a term without loops in NumPy, on whole arrays that broadcast against each other."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.formulas.numpy_primitives import numpy_function, store, where
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import Array

_CHUNK = 1 << 15


def evaluate_term(root: Term, inputs: Sequence[Array]) -> Array:
    """The value of a term, given an array for each input."""
    values: dict[Term, Any] = {}
    for term in root.ordered():
        operands = [values[each] for each in term.arguments]
        function = numpy_function(term.kind, term.dtype) if operands else None
        values[term] = np.asarray(function(*operands)) if function else _leaf(term, inputs)
    found: Array = values[root]
    return found


def _leaf(term: Term, inputs: Sequence[Array]) -> Any:
    return inputs[term.detail] if term.kind == "input" else term.detail


def bind_term(root: Term, arrays: Sequence[Array]) -> Callable[[], object]:
    """A call that stores a term's value in the first array. The others are its inputs."""
    result, *inputs = arrays
    calls = _calls(root)
    if not calls:
        return partial(store, result, _leaf(root, inputs))
    function = calls[0].function
    if len(calls) > 1 or not isinstance(function, np.ufunc):
        return _in_chunks(partial(_run, calls), arrays)
    operands = [_leaf(each, inputs) for each in root.arguments]
    if root.kind in ("maximum", "minimum"):
        pairs = zip(root.arguments, operands, strict=True)
        operands = [each if term.kind == "input" else tiled(each, result) for term, each in pairs]
        return partial(function, *operands, out=result)
    # A positional output is faster, and NumPy takes one for all but the two above.
    return partial(function, *operands, result)


class _Call(NamedTuple):
    """One term in NumPy. `spent` has the temporaries that no later call reads."""

    term: Term
    function: Callable[..., Any]
    spent: set[Term]


def _usual_parts(term: Term) -> Sequence[Term]:
    """The arguments but for the first side of a `choose`, which is the rare one in long double."""
    return term.arguments[::2] if term.kind == "choose" else term.arguments


@lru_cache(maxsize=1024)
def _calls(root: Term) -> list[_Call]:
    calls: list[_Call] = []
    still_needed: set[Term] = set()
    for term in reversed(root.ordered(_usual_parts)):
        if term.arguments:
            read = {each for each in _usual_parts(term) if each.arguments}
            calls.append(_Call(term, numpy_function(term.kind, term.dtype), read - still_needed))
            still_needed |= read
    return calls[::-1]


def _run(calls: list[_Call], result: Array, *inputs: Array) -> None:
    values: dict[Term, Any] = {}
    for term, function, spent in calls:
        operands = [values[a] if a.arguments else _leaf(a, inputs) for a in _usual_parts(term)]
        out = result if term is calls[-1].term else None
        # Memory that was just read is still in cache, so the result goes there.
        for spare in map(values.pop, spent):
            fits = spare.dtype == term.dtype and spare.shape == result.shape
            if out is None and fits and spare.ndim:
                out = spare
        if term.kind == "choose":
            condition, usual = operands
            rare = evaluate_term(term.arguments[1], inputs) if condition.any() else usual
            values[term] = where(condition, rare, usual, out)
        else:
            values[term] = function(*operands, out=out)


def _in_chunks(kernel: Callable[..., object], arrays: Sequence[Array]) -> Callable[[], object]:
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
