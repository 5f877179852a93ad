"""Matches the arguments of a call in a formula or a pattern to an op's inputs and members."""

import ast
from dataclasses import dataclass
from typing import Generic, TypeVar

from nodegen.diagnostics import unknown
from nodegen.formula.expr import Const, Expr, Form, Sort, is_none
from nodegen.formula.parse import Parsed
from nodegen.formula.vocabulary import NUMBER_TYPES
from nodegen.model import Field, InputDef, MemberDef, NodeDef, op_call
from nodegen.spec.schema import DTYPES

_LITERALS: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "unsigned": (int,),
    "float": (int, float),
    "string": (str,),
    "enum": (str,),
    "dtype": (str,),
}


A = TypeVar("A", Expr, ast.expr)
"""An argument is resolved in a formula, and is still syntax in a pattern."""


@dataclass(frozen=True)
class Argument(Generic[A]):
    """One argument of a call. `keyword` is empty if it is given by position."""

    keyword: str
    expr: A
    syntax: ast.expr | ast.keyword


def as_tensor(number: Expr, dtype: Expr, elementwise: bool) -> Expr:
    form, name = (Form.PRIMITIVE, "number") if elementwise else (Form.METHOD, "scalar")
    return Expr(form, name, (number, dtype), Sort.TENSOR)


@dataclass(frozen=True)
class Site(Generic[A]):
    """One call in a formula or a pattern, with its arguments as they were written."""

    parsed: Parsed
    syntax: ast.expr
    name: str
    given: list[Argument[A]]

    def check_count(self, least: int, most: int) -> None:
        if not least <= len(self.given) <= most or any(arg.keyword for arg in self.given):
            count = str(least) if least == most else f"{least} to {most}"
            raise self.parsed.error(self.syntax, f"{self.name} takes {count} positional arguments")

    def bind(self, op: NodeDef) -> list[tuple[Field, Argument[A]]]:
        """The given arguments, in the order of the op's parameters."""
        fields = {each.name: each for each in (*op.inputs, *op.members)}
        names, bound = list(fields), {}
        for position, arg in enumerate(self.given):
            if not arg.keyword and position >= len(names):
                message = f"{self.name} takes {len(names)} arguments: {', '.join(names)}"
                raise self.parsed.error(arg.syntax, message)
            name = arg.keyword or names[position]
            if name not in fields:
                raise unknown(self.parsed.at(arg.syntax), f"argument of {self.name}", name, names)
            if name in bound:
                raise self.parsed.error(arg.syntax, f"{self.name} is given {name!r} twice")
            bound[name] = arg
        for name, each in fields.items():
            if name not in bound and not each.optional and getattr(each, "default", None) is None:
                raise self.parsed.error(self.syntax, f"{self.name} needs the argument {name!r}")
        return [(each, bound[name]) for name, each in fields.items() if name in bound]

    def op_call(self: "Site[Expr]", op: NodeDef, dtype: Expr | None, elementwise: bool) -> Expr:
        bound = self.bind(op)
        typed = {f.dtype for f, a in bound if isinstance(f, InputDef) and a.expr.sort is f.sort}
        args = {}
        for each, arg in bound:
            expr = arg.expr
            if isinstance(each, MemberDef):
                self.check_member(each, arg)
            elif isinstance(each, InputDef) and expr.sort is not each.sort:
                if is_none(expr) and each.optional:
                    continue
                is_number = expr.sort is Sort.PLAIN and not each.variadic
                if not is_number or (
                    isinstance(expr, Const) and not isinstance(expr.value, int | float)
                ):
                    raise self._wrong(each, arg, each.sort.value)
                if each.dtype in op.types and each.dtype not in typed:
                    self._check_lone_number(op, each, arg, dtype)
                    if dtype:
                        expr = as_tensor(expr, dtype, elementwise)
                        typed.add(each.dtype)
            args[each.name] = expr
        return op_call(op, args)

    def _check_lone_number(
        self, op: NodeDef, field: InputDef, arg: Argument[Expr], dtype: Expr | None
    ) -> None:
        """Refuse a number that alone decides the result's type, where no type suggests itself.

        `dtype` is the type that the formula gives to such numbers, if it has one.
        """
        allowed = op.types[field.dtype]
        own: tuple[str, ...] = dtype.args[0].dtypes if dtype and dtype.args else ()
        decides = any(result.dtype == field.dtype for result in op.results)
        is_open = set(allowed).isdisjoint([*NUMBER_TYPES, *own])
        if decides and is_open and (own or not dtype):
            raise self.parsed.error(
                arg.syntax,
                f"{field.name!r} decides the element type that {self.name} gives, and a number has"
                f" none; give it one, as in `cast(0, {allowed[0]})`",
            )

    def check_member(self, member: MemberDef, arg: Argument[Expr]) -> None:
        """Refuse what can never be a value of the member."""
        expr = arg.expr
        wrong = expr.sort is not Sort.PLAIN or (expr.form is Form.LIST and member.type in _LITERALS)
        if isinstance(expr, Const):
            wrong = type(expr.value) not in _LITERALS.get(member.type, ())
            cases = DTYPES if member.type == "dtype" else member.cases
            if cases and not wrong and expr.value not in cases:
                raise unknown(self.parsed.at(arg.syntax), member.name, str(expr.value), cases)
        if wrong:
            raise self._wrong(member, arg, f"a member of type {member.type}")

    def _wrong(self, field: Field, arg: Argument[Expr], expected: str) -> Exception:
        found = repr(arg.expr.value) if isinstance(arg.expr, Const) else arg.expr.sort.value
        message = f"{field.name!r} of {self.name} is {expected}, found {found}"
        return self.parsed.error(arg.syntax, message)
