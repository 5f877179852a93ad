"""Works out a formula over `params`, which may stand wherever a spec has a number."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from nodegen.diagnostics import SpecError, unknown
from nodegen.formula.parse import Parsed
from nodegen.spec import scalars
from nodegen.spec.tree import Text

_MOST_BITS = 128
"""No step may give a larger integer, so that a formula cannot take long."""
_NUMERAL = re.compile(r"\s*[-+\N{MINUS SIGN}]?[\d.][\w.,]*(?:(?<=[\d.][eE])[-+]\d+)?\s*")
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: base ** min(exponent, _MOST_BITS + 1),
    ast.LShift: lambda bits, count: bits << min(count, _MOST_BITS + 1),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def _bits_to_count(number: float) -> int:
    """The base 2 logarithm, rounded up: how many bits tell that many things apart."""
    if number <= 0:
        raise ValueError(f"{number} has no logarithm")
    return (math.ceil(number) - 1).bit_length()


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log2": _bits_to_count,
    "ceil": math.ceil,
    "floor": math.floor,
    "min": min,
    "max": max,
    "abs": abs,
}


def number(text: Text, params: Mapping[str, float]) -> float:
    """The value of a number in any spelling, or of a formula over `params`."""
    if _NUMERAL.fullmatch(text.value):
        return scalars.as_number(text)
    parsed = Parsed(text)
    return value_of(parsed, parsed.tree, params)


def integer(text: Text, params: Mapping[str, float]) -> int:
    """Like `number`, where the value must be whole."""
    return whole(number(text, params), text)


def whole(value: float, text: Text) -> int:
    if isinstance(value, float) and not value.is_integer():
        found = text.value.strip()
        shown = repr(found) if _NUMERAL.fullmatch(found) else f"{found} = {value}"
        raise SpecError(text.at, f"expected an integer, found {shown}")
    if not -(1 << 63) <= value < 1 << 64:
        raise SpecError(text.at, f"{text.value} does not fit in 64 bits")
    return int(value)


def value_of(parsed: Parsed, node: ast.expr, params: Mapping[str, float]) -> float:
    """The value of a part of a formula."""
    try:
        value = _step(parsed, node, params)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise parsed.error(node, f"cannot work this out: {error}") from None
    if isinstance(value, complex) or not abs(value) < 1 << _MOST_BITS:
        raise parsed.error(node, "this is too large, or no real number")
    return int(value) if isinstance(value, bool) else value


def _step(parsed: Parsed, node: ast.expr, params: Mapping[str, float]) -> float:
    def of(part: ast.expr) -> float:
        return value_of(parsed, part, params)

    value: float
    match node:
        case ast.Constant(value=int() | float() as literal):
            value = literal
        case ast.Name(id=name):
            if name not in params:
                raise unknown(parsed.at(node), "param", name, params)
            value = params[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](of(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](of(left), of(right))
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](of(left), of(right))
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            value = of(then if of(test) else otherwise)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            if name not in _FUNCTIONS:
                raise unknown(parsed.at(node), "function", name, _FUNCTIONS)
            value = _FUNCTIONS[name](*map(of, args))
        case _:
            raise parsed.error(node, "expected a number, or arithmetic on numbers and `params`")
    return value
