"""Turns a term over symbols into a Python function, since the search works each out very often."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.formulas.numpy_primitives import cast, numpy_function
from nodegen_runtime.formulas.terms import FLOAT64, INDEX, Term, identity
from nodegen_runtime.primitives import COMPARISONS, REDUCTIONS

Function: TypeAlias = Callable[[Mapping[Any, Any]], Any]
_IN_PYTHON: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *COMPARISONS)},
    "maximum": max,
    "minimum": min,
    "ceil": math.ceil,
}
"""These are far quicker than NumPy's, and give the same for 64 bits."""


class Formula(NamedTuple):
    """A term that `value` works out, given the values of its `symbols`."""

    symbols: tuple[str, ...]
    value: Function


def formula_of(root: Term, symbols: Mapping[Term, str]) -> Formula:
    functions: dict[Term, Function] = {}
    for term in root.ordered():
        parts = [functions[each] for each in term.arguments]
        if term in symbols or term.kind == "counter":
            functions[term] = operator.itemgetter(symbols.get(term, term))
        elif term.kind in REDUCTIONS:
            functions[term] = _reduction(term, functions[term.arguments[0].arguments[0]], parts[1])
        else:
            functions[term] = _of(term, parts)
    return Formula(tuple(symbols[each] for each in functions if each in symbols), functions[root])


def _reduction(term: Term, length: Function, element: Function) -> Function:
    combine, start = _IN_PYTHON[REDUCTIONS[term.kind]], identity(term.kind, term.dtype)
    return lambda values: reduce(
        combine, (element({**values, term.arguments[0]: i}) for i in range(length(values))), start
    )


def _of(term: Term, parts: list[Function]) -> Function:
    if term.kind == "constant":
        number = term.number
        return lambda values: number
    if term.kind in ("choose", "where"):
        condition, then, otherwise = parts
        return lambda values: then(values) if condition(values) else otherwise(values)
    function, first, last = _primitive(term), parts[0], parts[-1]
    if len(parts) == 1:
        return lambda values: function(first(values))
    return lambda values: function(first(values), last(values))


def _primitive(term: Term) -> Callable[..., Any]:
    given = term.arguments[0].dtype
    if term.kind == "cast" and term.dtype == FLOAT64:
        return float
    if term.kind == "cast":
        is_whole = term.dtype == INDEX and term.arguments[0].kind == "ceil"
        return int if is_whole else lambda value: cast(value, term.dtype).item()
    if term.kind in _IN_PYTHON and given in (INDEX, FLOAT64):
        return _IN_PYTHON[term.kind]
    if term.kind in ("div", "floor_div") and given == (FLOAT64 if term.kind == "div" else INDEX):
        divide = operator.truediv if term.kind == "div" else operator.floordiv
        return lambda left, right: divide(left, right) if right else 0
    function = numpy_function(term.kind, term.dtype)
    return lambda *operands: function(*(np.array(each, given) for each in operands)).item()
