"""Works out the formulas on sizes and members, to steer the drawing of cases."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from nodegen.formula.expr import Const, Expr, Form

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
    **{function.__name__: function for function in (len, abs, int, float, sum, min, max)},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "prod", "floor", "ceil")},
}


def value_of(expr: Expr, names: Mapping[str, Any]) -> Any:
    """Raises one of FORMULA_ERRORS, also for what it does not know, such as a user's function."""
    if isinstance(expr, Const):
        return expr.value
    if expr.form in (Form.FIELD, Form.BOUND):
        return names[expr.name]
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
