"""Reduces a `compute` formula to primitives, by writing out the ops that it calls."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from nodegen.diagnostics import FollowOnError
from nodegen.formula.expr import Expr, Form
from nodegen.model import Default, OpCall


def inline(expr: Expr, computes: Mapping[tuple[str, str], Expr]) -> Expr:
    """`computes` holds the reduced formula of each op, by package and name."""

    def expand(call: Expr) -> Expr:
        if not isinstance(call, OpCall):
            return call
        op = call.op
        body = computes.get((op.package, op.name))
        if body is None:
            raise FollowOnError
        values: dict[str, Expr] = {
            member.name: Default(Form.DEFAULT, member=member) for member in op.members
        }
        uses = [arg.name for e in body.walk() for arg in e.args if arg.form is Form.FIELD]
        for name, arg in zip(call.keywords, call.args, strict=True):
            is_shared = uses.count(name) > 1 and arg.args and arg.form is not Form.LET
            values[name] = Expr(Form.LET, name, (arg,), arg.sort) if is_shared else arg
        return _mapped(body, lambda e: values[e.name] if e.form is Form.FIELD else e, {})

    return _mapped(expr, expand, {})


def _mapped(expr: Expr, change: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    """Rebuild from the leaves up, keeping what is shared shared."""
    if expr not in done:
        args = tuple(_mapped(arg, change, done) for arg in expr.args)
        done[expr] = change(replace(expr, args=args))
    return done[expr]
