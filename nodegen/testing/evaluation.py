"""Works out the formulas on sizes and members, to steer the drawing of cases."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from nodegen.formula.expr import Const, Expr, Form
from nodegen.model import Field, InputDef, NodeDef
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.graph.signature import Matcher
from nodegen_runtime.tensor import dtype_max, dtype_min

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": lambda a, b=None: a if b is None else a + b,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "&": operator.and_,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "is": operator.is_,
    "is not": operator.is_not,
    "in": lambda item, items: item in items,
    "not in": lambda item, items: item not in items,
    "not": operator.not_,
    "and": lambda *terms: all(terms),
    "or": lambda *terms: any(terms),
    "range": lambda *ends: tuple(range(*ends)),
    "zip": lambda *lists: tuple(zip(*lists, strict=True)),
    "dtype_min": dtype_min,
    "dtype_max": dtype_max,
    **{function.__name__: function for function in (len, abs, int, float, sum, min, max, all, any)},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "prod", "floor", "ceil")},
}


def value_of(expr: Expr, names: Mapping[Any, Any]) -> Any:
    """The value of a formula, given those of its names.

    Raises one of FORMULA_ERRORS, also for what it does not know, such as a user's function.
    """
    if isinstance(expr, Const):
        return expr.value
    if expr.form in (Form.FIELD, Form.BOUND):
        return names[expr.name]
    if expr.form is Form.ITEM:
        return names[expr]
    if expr.form is Form.COMPREHENSION:
        return tuple(_items(expr.args[0], expr.args[1:], names))
    if expr.form is Form.CHOICE:
        return value_of(expr.args[1 if value_of(expr.args[0], names) else 2], names)
    values = tuple(value_of(arg, names) for arg in expr.args)
    match expr.form:
        case Form.LET:
            return values[0]
        case Form.LIST:
            return values
        case Form.INDEX:
            return values[0][values[1]]
        case Form.SLICE:
            return slice(*values)
        case Form.ATTRIBUTE if hasattr(values[0], expr.name):
            return getattr(values[0], expr.name)
        case Form.OPERATOR | Form.BUILTIN if expr.name in _FUNCTIONS:
            return _FUNCTIONS[expr.name](*values)
    raise LookupError(f"cannot work out {expr.name!r}")


def _items(item: Expr, clauses: Sequence[Expr], names: Mapping[Any, Any]) -> Iterator[Any]:
    if not clauses:
        yield value_of(item, names)
        return
    target, items, *tests = clauses[0].args
    for each in value_of(items, names):
        bound = dict(zip(target.args, each, strict=True)) if target.args else {target: each}
        inner = {**names, **bound}
        if all(value_of(test, inner) for test in tests):
            yield from _items(item, clauses[1:], inner)


def names_of(op: NodeDef, draft: Mapping[str, Any]) -> dict[str, Any]:
    """What an op's formulas can name, given the type of each input and the value of each member."""
    matcher = Matcher(op.types, op.broadcast, checks=False)
    for each in op.inputs:
        entry = draft[each.name]
        for type_ in entry if isinstance(entry, list) else filter(None, [entry]):
            matcher.match(each.name, each.dtype, each.dims, type_)
    return matcher.sig | dict(draft)


def domain_of(op: NodeDef, field: Field, draft: Mapping[str, Any]) -> tuple[float, float] | None:
    """The range to draw a field from, or None if it has none that can be worked out."""
    if field.name not in op.domains:
        return field.domain if isinstance(field, InputDef) else None
    try:
        low, high = (value_of(end, names_of(op, draft)) for end in op.domains[field.name])
    except FORMULA_ERRORS:
        return None
    return low, max(low, high)
