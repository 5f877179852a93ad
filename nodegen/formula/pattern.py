"""Compiles a rewrite's `match` into the steps of a matcher."""

import ast
from collections.abc import Iterator

from nodegen.diagnostics import FollowOnError, unknown
from nodegen.formula import calls
from nodegen.formula.expr import Const, Expr, Form, Sort, builtin, const, operator
from nodegen.formula.parse import Parsed
from nodegen.formula.resolve import Resolver, Scope
from nodegen.formula.vocabulary import CONSTANTS, OPERATORS
from nodegen.model import (
    Default,
    EitherOrder,
    Field,
    Formula,
    MadeBy,
    MatchStep,
    MemberDef,
    Namespace,
    NodeDef,
    OpCall,
    Test,
    op_call,
)
from nodegen.spec.schema import NARROW
from nodegen.spec.tree import Text

ROOT = "_root"
_MAX_COMMUTATIVE = 12


class Pattern:
    """A pattern as an expression (`formula`) and as `steps` after which `places` hold.

    `names` has each variable, and `places` where its value is found.
    In the expression, `_` is a VARIABLE without a name, and `constant(x)` and `number(x)` are
    BUILTINs around a VARIABLE.
    """

    def __init__(self, text: Text, space: Namespace) -> None:
        self._parsed, self._space = Parsed(text), space
        self._literals = Resolver(self._parsed, Scope({}, space, allow_ops=False))
        self._count = 0
        self.steps: list[MatchStep] = []
        self.names: dict[str, Expr] = {}
        self.places: dict[str, Expr] = {}
        self.fields: dict[str, Field] = {}
        self.inner: list[Expr] = []
        tree = self._parsed.tree
        found = self._site(tree)
        if found is None:
            raise self._parsed.error(tree, "a pattern starts with an op")
        self.root = found[0]
        expr = self._node(*found, Expr(Form.VARIABLE, ROOT))
        self.formula = Formula(" ".join(text.value.split()), expr, text.at)

    def _fresh(self, word: str, sort: Sort = Sort.PLAIN) -> Expr:
        self._count += 1
        return Expr(Form.VARIABLE, f"_{word}.{self._count}", sort=sort)

    def _test(self, condition: Expr) -> None:
        self.steps.append(Test(condition))

    def _equals(self, member: Expr, value: Expr) -> None:
        if isinstance(value, Const) and isinstance(value.value, bool):
            self._test(member if value.value else operator("not", member))
        else:
            self._test(operator("==", member, value))

    def _site(self, node: ast.expr) -> tuple[NodeDef, calls.Site[ast.expr]] | None:
        """The op and arguments of a call or an operator."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                given = [calls.Argument("", arg, arg) for arg in node.args]
                given += [calls.Argument(k.arg or "**", k.value, k) for k in node.keywords]
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
                name = OPERATORS.get(type(op), ("", ""))[1] or ""
                given = [calls.Argument("", a, a), calls.Argument("", b, b)]
                if any(type(getattr(each, "value", None)) is int for each in (a, b)):
                    name = name.replace("logical", "bitwise")
            case ast.UnaryOp(op=op, operand=a):
                name, given = OPERATORS[type(op)][1] or "", [calls.Argument("", a, a)]
            case _:
                return None
        if name in self._space.broken:
            raise FollowOnError
        if name not in self._space.ops:
            raise unknown(self._parsed.at(node), "op", name or "operator", self._space.ops)
        return self._space.ops[name], calls.Site(self._parsed, node, name, given)

    def _node(self, op: NodeDef, site: calls.Site[ast.expr], node: Expr) -> Expr:
        bound = dict(site.bind(op))
        places = {each: node.attribute(each.name, each.sort) for each in (*op.inputs, *op.members)}
        if op.commutative:
            if sum(isinstance(step, EitherOrder) for step in self.steps) == _MAX_COMMUTATIVE:
                message = f"a pattern may have at most {_MAX_COMMUTATIVE} commutative ops"
                raise self._parsed.error(site.syntax, message)
            first, second = op.inputs[:2]
            sides = [
                self._fresh(f"{op.method}_{each.name}", Sort.TENSOR) for each in (first, second)
            ]
            names = sides[0].name, sides[1].name
            self.steps.append(EitherOrder(names, (places[first], places[second])))
            places[first], places[second] = sides
        args = {}
        for each, place in places.items():
            if each in bound and isinstance(each, MemberDef):
                args[each.name] = self._member(each, site, bound[each], place)
            elif each in bound:
                args[each.name] = self._input(each, bound[each].expr, place)
            elif isinstance(each, MemberDef):
                is_flag = each.type == "bool"
                self._equals(
                    place, const(each.default) if is_flag else Default(Form.DEFAULT, member=each)
                )
            elif each.variadic:
                self._test(operator("not", place))
            else:
                self._test(operator("is", place, const(None)))
        return op_call(op, args)

    def _variable(self, node: ast.Name, field: Field, place: Expr) -> Expr:
        name = node.id
        if name == "_":
            return Expr(Form.VARIABLE, "", sort=place.sort)
        if name.startswith("_") or not name.isascii():
            raise self._parsed.error(node, "a variable's name starts with an ASCII letter")
        if name not in self.names:
            self.names[name] = Expr(Form.VARIABLE, name, sort=place.sort, cases=field.words)
            self.fields[name] = field
            self.places[name] = place
        elif self.names[name].sort is not place.sort:
            message = f"{name!r} is {self.names[name].sort.value} elsewhere in the pattern"
            raise self._parsed.error(node, message)
        else:
            self._test(operator("==", place, self.places[name]))
        return self.names[name]

    def _member(
        self, member: MemberDef, site: calls.Site[ast.expr], arg: calls.Argument[ast.expr], at: Expr
    ) -> Expr:
        words = (*CONSTANTS, *NARROW) if member.type == "dtype" else CONSTANTS
        if isinstance(arg.expr, ast.Name) and arg.expr.id not in words:
            return self._variable(arg.expr, member, at)
        literal = self._literals.plain(arg.expr)
        site.check_member(member, calls.Argument(arg.keyword, literal, arg.syntax))
        self._equals(at, literal)
        return literal

    def _input(self, field: Field, node: ast.expr, place: Expr) -> Expr:
        match node:
            case ast.Name(id=name) if name not in CONSTANTS:
                return self._variable(node, field, place)
            case ast.List(elts=items) if place.sort is Sort.TENSORS:
                self._test(operator("==", builtin("len", place), const(len(items))))
                each = [
                    Expr(Form.INDEX, "", (place, const(i)), Sort.TENSOR) for i in range(len(items))
                ]
                inner = [self._input(field, *pair) for pair in zip(items, each, strict=True)]
                return Expr(Form.LIST, "", tuple(inner), Sort.TENSORS)
            case _ if place.sort is Sort.TENSORS:
                raise self._parsed.error(node, f"{field.name!r} is a list: give a name or [...]")
            case ast.NamedExpr(target=target, value=value):
                expr = self._input(field, value, place)
                return Expr(
                    Form.VARIABLE, self._variable(target, field, place).name, (expr,), expr.sort
                )
            case ast.Call(
                func=ast.Name(id="constant" | "number" as kind), args=[ast.Name() as name]
            ):
                if kind == "constant":
                    self._test(builtin("is_constant", place))
                    variable = self._variable(name, field, place)
                else:
                    variable = self._variable(name, field, builtin("uniform", place))
                    self._test(operator("is not", builtin("uniform", place), const(None)))
                return Expr(Form.BUILTIN, kind, (variable,), Sort.TENSOR)
        if _is_literal(node):
            number = self._literals.plain(node)
            if isinstance(number, Const) and not isinstance(number.value, int | float):
                raise self._parsed.error(
                    node, f"{field.name!r} is a tensor, found {number.value!r}"
                )
            self._test(builtin("is_number", place, number))
            return number
        return self._inner(field, node, place)

    def _inner(self, field: Field, node: ast.expr, place: Expr) -> Expr:
        result = node.attr if isinstance(node, ast.Attribute) else ""
        found = self._site(node.value if isinstance(node, ast.Attribute) else node)
        if found is None:
            raise self._parsed.error(node, "a pattern holds ops, names and numbers alone")
        op, site = found
        known = [each.name for each in op.results if not each.variadic]
        if op_call(op, {}).sort is not Sort.TENSOR and result not in known:
            raise self._parsed.error(node, f"choose a result of {site.name}: .{', .'.join(known)}")
        if field.optional and not field.variadic:
            self._test(operator("is not", place, const(None)))
        matched = self._fresh(f"{op.method}_node")
        self.inner.append(matched)
        self.steps.append(MadeBy(matched.name, place, op))
        if len(op.results) == 1:
            return self._node(op, site, matched)
        self._test(operator("is", place, matched.attribute(result)))
        return self._node(op, site, matched).attribute(result, Sort.TENSOR)


def kept_ops(pattern: Expr) -> tuple[tuple[NodeDef, NodeDef], ...]:
    """The inner ops that have a `constant(...)` below them, each with the op above it."""
    pairs = []
    for outer in pattern.walk():
        if isinstance(outer, OpCall):
            for inner in _next_ops(outer):
                if any(e.form is Form.BUILTIN and e.name == "constant" for e in inner.walk()):
                    pairs.append((inner.op, outer.op))
    return tuple(dict.fromkeys(pairs))


def _next_ops(expr: Expr) -> Iterator[OpCall]:
    for arg in expr.args:
        yield from [arg] if isinstance(arg, OpCall) else _next_ops(arg)


def _is_literal(node: ast.expr) -> bool:
    """Whether an expression is made of numbers alone, such as `1 / sqrt(2)`."""
    called = {id(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
    return all(
        each.id in (("sqrt", "exp", "log") if id(each) in called else CONSTANTS)
        for each in ast.walk(node)
        if isinstance(each, ast.Name)
    )
