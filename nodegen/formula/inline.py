"""Reduces a formula on elements to primitives, by writing out the ops that it calls."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from nodegen.diagnostics import FollowOnError
from nodegen.formula.expr import Const, Expr, Form, Sort, const, is_none
from nodegen.formula.vocabulary import NUMBER_TYPES
from nodegen.model import Default, OpCall


def inline(expr: Expr, computes: Mapping[tuple[str, str], Expr]) -> Expr:
    """The formula with each call of an op replaced by that op's own formula.

    `computes` holds those, in primitives alone, by package and name.
    """

    def expand(call: Expr) -> Expr:
        if not isinstance(call, OpCall):
            return call
        body = computes.get((call.op.package, call.op.name))
        if body is None:
            raise FollowOnError
        return substituted(body, call)

    return mapped(expr, expand)


def substituted(
    body: Expr,
    call: Expr,
    others: Mapping[str, Expr] | None = None,
    simplify: Callable[[Expr], Expr] = lambda part: part,
) -> Expr:
    """A formula of an op, with a call's arguments and some `others` in place of its fields."""
    values = dict(others or {})
    if isinstance(call, OpCall):
        values |= {each.name: const(None) for each in call.op.inputs}
        values |= {each.name: Default(Form.DEFAULT, member=each) for each in call.op.members}
        uses = [arg.name for e in body.walk() for arg in e.args if arg.form is Form.FIELD]
        for name, arg in zip(call.keywords, call.args, strict=True):
            is_shared = uses.count(name) > 1 and arg.args and arg.form is not Form.LET
            values[name] = Expr(Form.LET, name, (arg,), arg.sort) if is_shared else arg
        body = mapped(body, lambda part: _dtype_of_number(part, call, values))
    return mapped(body, lambda e: values[e.name] if e.form is Form.FIELD else _settled(simplify(e)))


def _dtype_of_number(part: Expr, call: OpCall, values: Mapping[str, Expr]) -> Expr:
    """What `input.dtype` is where a call gives that input a number, which has no type.

    It is that of a tensor with the same type variable, or else the widest that the op allows.
    """
    inputs = {each.name: each for each in call.op.inputs}
    is_dtype = part.form is Form.ATTRIBUTE and part.name == "dtype"
    field = inputs.get(part.args[0].name) if is_dtype and part.args[0].form is Form.FIELD else None
    if field is None or values[field.name].sort is not Sort.PLAIN:
        return part
    for each in inputs.values():
        if each.dtype == field.dtype and values[each.name].sort is Sort.TENSOR:
            return Expr(Form.FIELD, each.name, sort=Sort.TENSOR).attribute("dtype")
    allowed = call.op.dtypes(field.dtype)
    return const(next((each for each in NUMBER_TYPES if each in allowed), allowed[0]))


def _settled(expr: Expr) -> Expr:
    """Work out the tests that a call's arguments decide, such as `bias is None`."""
    if expr.form is Form.OPERATOR and expr.name in ("is", "is not"):
        if isinstance(expr.args[0], Const):
            return const(is_none(expr.args[0]) == (expr.name == "is"))
    elif expr.form is Form.OPERATOR and expr.name in ("==", "!="):
        words = [
            a.member.default if isinstance(a, Default) else getattr(a, "value", 0)
            for a in expr.args
        ]
        if all(isinstance(word, str) for word in words):
            return const((words[0] == words[1]) == (expr.name == "=="))
    elif expr.form is Form.CHOICE and isinstance(test := expr.args[0], Const):
        return expr.args[1 if test.value else 2]
    return expr


def mapped(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild from the leaves up. What is shared stays shared, and what is unchanged stays."""
    done: dict[Expr, Expr] = {}

    def rebuilt(expr: Expr) -> Expr:
        if expr not in done:
            args = tuple(map(rebuilt, expr.args))
            done[expr] = change(expr if args == expr.args else replace(expr, args=args))
        return done[expr]

    return rebuilt(root)
