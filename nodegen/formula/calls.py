"""Matches the arguments of a call in a formula or a pattern to an op's inputs and members."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nodegen.diagnostics import unknown
from nodegen.formula.expr import Expr, Form, Sort
from nodegen.formula.parse import Parsed
from nodegen.model import Field, InputDef, MemberDef, NodeDef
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


class Argument(NamedTuple):
    keyword: str
    expr: Any
    syntax: Any


def as_tensor(number: Expr, dtype: Expr, elementwise: bool) -> Expr:
    form, name = (Form.PRIMITIVE, "cast") if elementwise else (Form.METHOD, "scalar")
    return Expr(form, name, (number, dtype), Sort.TENSOR)


def result_sort(op: NodeDef) -> Sort:
    return op.results[0].sort if len(op.results) == 1 else Sort.RESULTS


@dataclass(frozen=True)
class Site:
    """One call."""

    parsed: Parsed
    syntax: Any
    name: str
    given: list[Argument]

    def check_count(self, least: int, most: int) -> None:
        if not least <= len(self.given) <= most or any(arg.keyword for arg in self.given):
            count = str(least) if least == most else f"{least} to {most}"
            raise self.parsed.error(self.syntax, f"{self.name} takes {count} positional arguments")

    def bind(self, op: NodeDef) -> list[tuple[Field, Argument]]:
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

    def op_call(self, op: NodeDef, dtype: Expr | None, elementwise: bool) -> Expr:
        bound = self.bind(op)
        typed = {f.dtype for f, a in bound if isinstance(f, InputDef) and a.expr.sort is f.sort}
        args = []
        for each, arg in bound:
            expr = arg.expr
            if isinstance(each, MemberDef):
                self.check_member(each, arg)
            elif isinstance(each, InputDef) and expr.sort is not each.sort:
                is_const = expr.form is Form.CONST
                if is_const and expr.head is None and each.optional:
                    continue
                is_number = expr.sort is Sort.PLAIN and not each.variadic
                if not is_number or (is_const and not isinstance(expr.head, int | float)):
                    raise self._wrong(each, arg, each.sort.value)
                if dtype and each.dtype in op.types and each.dtype not in typed:
                    expr = as_tensor(expr, dtype, elementwise)
                    typed.add(each.dtype)
            args.append((each.name, expr))
        names, exprs = tuple(name for name, _ in args), tuple(expr for _, expr in args)
        return Expr(Form.OP, op, exprs, result_sort(op), names)

    def check_member(self, member: MemberDef, arg: Argument) -> None:
        """Refuse what can never be a value of the member."""
        expr = arg.expr
        wrong = expr.sort is not Sort.PLAIN or (expr.form is Form.LIST and member.type in _LITERALS)
        if expr.form is Form.CONST:
            wrong = type(expr.head) not in _LITERALS.get(member.type, ())
            cases = DTYPES if member.type == "dtype" else member.cases
            if cases and not wrong and expr.head not in cases:
                raise unknown(self.parsed.at(arg.syntax), member.name, expr.head, cases)
        if wrong:
            raise self._wrong(member, arg, f"a member of type {member.type}")

    def _wrong(self, field: Field, arg: Argument, expected: str) -> Exception:
        found = repr(arg.expr.head) if arg.expr.form is Form.CONST else arg.expr.sort.value
        message = f"{field.name!r} of {self.name} is {expected}, found {found}"
        return self.parsed.error(arg.syntax, message)
