"""Resolves `element` formulas, in which a tensor stands for one element and an index varies."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import NamedTuple, Self

from nodegen.diagnostics import SpecError, unknown
from nodegen.formula import calls, reductions
from nodegen.formula.expr import (
    Expr,
    Form,
    Sort,
    between,
    builtin,
    const,
    is_primitive,
    item_of,
    number_of,
    operator,
    primitive,
)
from nodegen.formula.limits import checked_size
from nodegen.formula.parse import Parsed
from nodegen.formula.reductions import range_arguments, targets_of
from nodegen.formula.resolve import Resolver, Scope
from nodegen.formula.vocabulary import REDUCTIONS, TENSOR_ATTRIBUTES
from nodegen.model import Field, Formula
from nodegen.spec.tree import Text

MAX_LOOPS = 16
"""NumPy gives each loop an axis, after those of the result, and has 64."""

_QUANTIFIERS = {"all": ("min", "logical_and", True), "any": ("max", "logical_or", False)}
_FRACTIONAL = ("sqrt", "exp", "log", "float")
_LEFT_SIDE = r"\w+\s*(?:\[[^\]]*\]\s*)?(\+?=)(?!=)"


class Tensor(NamedTuple):
    """An input or a result of an `element` formula.

    `rank` is None unless its signature fixes it. If it broadcasts, `fixed_axes` says how many of
    its first and of its last axes do not. An `inout` operand is a result that `is_updated`.
    """

    field: Field
    rank: int | None
    fixed_axes: tuple[int, int] | None = None
    is_updated: bool = False


class _Assignment(NamedTuple):
    """One line of `element`. `indices` has the names on the left, of which one may have a `*`."""

    indices: list[str]
    value: Parsed
    adds: bool


class ElementFormulas:
    """The assignments of one entry, which may read each other's results."""

    def __init__(
        self, scope: Scope, inputs: Sequence[Tensor], results: Sequence[Tensor], at: Text
    ) -> None:
        self.tensors = {each.field.name: each for each in (*inputs, *results)}
        self.results = [each.field.name for each in results]
        self._scope = replace(
            scope, elementwise=True, dtype=None, resolver=partial(ElementResolver, self)
        )
        self._at, self._loops = at, count(1)
        self._assignments: dict[str, _Assignment] = {}
        self._open: list[str] = []

    def resolve(self, texts: Sequence[Text]) -> tuple[Formula, ...]:
        """A formula for each result, in their order."""
        lines = {self._read(line): line for text in texts for line in _statements(text)}
        if missing := [name for name in self.results if name not in lines]:
            raise SpecError(self._at.at, f"no `element` assigns to the result {missing[0]!r}")
        formulas = []
        for name in self.results:
            names = self._assignments[name].indices
            call = primitive("indices", Expr(Form.FIELD, name), *map(const, names))
            groups = Expr(Form.LET, "indices", (call,), Sort.TENSORS)
            indices = [
                item_of(groups, place, Sort.TENSORS if index[0] == "*" else Sort.TENSOR)
                for place, index in enumerate(names)
            ]
            text = lines[name]
            value = checked_size(self.value(name, indices), text, defines_functions=True)
            formulas.append(Formula(" ".join(text.value.split()), value, text.at))
        return tuple(formulas)

    def _read(self, text: Text) -> str:
        found = re.match(rf"\s*{_LEFT_SIDE}", text.value)
        if found is None:
            example = f"{self.results[0]}[*b, i] = ..."
            raise SpecError(text.at, f"expected an assignment such as `{example}`")
        left = Parsed(text, end=found.start(1))
        target = left.tree.value if isinstance(left.tree, ast.Subscript) else left.tree
        name = getattr(target, "id", "")
        if name not in self.results:
            raise unknown(left.at(target), "result", name, self.results)
        if name in self._assignments:
            raise left.error(target, f"{name} is assigned to twice")
        if found[1] == "+=" and not self.tensors[name].is_updated:
            raise left.error(target, f"`+=` adds to an `inout` operand, and {name} is none")
        parts = _parts(left.tree) if isinstance(left.tree, ast.Subscript) else []
        indices: list[str] = []
        for part in parts:
            star, inner = ("*", part.value) if isinstance(part, ast.Starred) else ("", part)
            if not isinstance(inner, ast.Name) or inner.id in [i.lstrip("*") for i in indices]:
                raise left.error(part, "each index on the left side is a name of its own")
            if star and any(index[0] == "*" for index in indices):
                raise left.error(part, "the left side may have only one *name")
            Resolver(left, self._scope).check_fresh(inner)
            indices.append(star + inner.id)
        _check_rank(left, target, self.tensors[name], parts)
        self._assignments[name] = _Assignment(indices, Parsed(text, found.end()), found[1] == "+=")
        return name

    def value(self, result: str, indices: Sequence[Expr]) -> Expr:
        """A result's element, given what each name on its left side stands for."""
        names, parsed, adds = self._assignments[result]
        if result in self._open:
            raise parsed.error(parsed.tree, f"{result!r} is defined in terms of itself")
        bound = {
            name.lstrip("*"): Expr(Form.LET, name.lstrip("*"), (index,), index.sort)
            for name, index in zip(names, indices, strict=True)
        }
        self._open.append(result)
        try:
            value = ElementResolver(self, parsed, self._scope.within(bound)).element(parsed.tree)
        finally:
            self._open.pop()
        if not adds:
            return value
        place = [_unpacked(each) for each in bound.values()]
        return primitive("add", primitive("load", Expr(Form.FIELD, result), *place), value)

    def value_at(self, result: str, place: Expr) -> Expr:
        """A result's element, given one list of all its indices."""
        names = self._assignments[result].indices
        star = next((at for at, name in enumerate(names) if name[0] == "*"), len(names))
        place = Expr(Form.LET, "place", (place,), Sort.TENSORS)
        indices = []
        for at in range(len(names)):
            if at == star:
                indices.append(item_of(place, between(at, len(names) - at - 1), Sort.TENSORS))
            else:
                indices.append(item_of(place, at if at < star else at - len(names), Sort.TENSOR))
        return self.value(result, indices)

    def loop(self, name: str, *ends: Expr) -> Expr:
        """A new loop's variable."""
        start = () if len(ends) > 1 else (const(0),)
        call = primitive("range", const(f"{name}.{next(self._loops)}"), *start, *ends)
        return Expr(Form.LET, name, (call,), Sort.TENSOR)

    def nested_loops(self, name: str, extents: Expr) -> Expr:
        """The variables of new nested loops, as a list."""
        call = primitive("ndindex", const(f"{name}.{next(self._loops)}"), extents)
        return Expr(Form.LET, name, (call,), Sort.TENSORS)


def _unpacked(index: Expr) -> Expr:
    return Expr(Form.STAR, "", (index,), index.sort) if index.sort is Sort.TENSORS else index


def _statements(text: Text) -> Iterator[Text]:
    """The assignments of a block of lines, each with its own place."""
    starts = [found.start() for found in re.finditer(f"(?m)^{_LEFT_SIDE}", text.value)]
    starts = [0, *(start for start in starts if start)]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        yield (
            replace(text, value=text.value[start:end], at=text.locate(start), style="")
            if len(starts) > 1
            else text
        )


def _parts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _check_rank(parsed: Parsed, at: ast.expr, tensor: Tensor, parts: Sequence[ast.expr]) -> None:
    least = sum(not isinstance(part, ast.Starred) for part in parts)
    if tensor.rank is not None and (least > tensor.rank or least == len(parts) < tensor.rank):
        name = tensor.field.name
        raise parsed.error(at, f"{name} has rank {tensor.rank}, but is given {least} indices")


class ElementResolver(Resolver):
    """Resolves the right side of an assignment, where tensors are read element by element."""

    def __init__(self, formulas: ElementFormulas, parsed: Parsed, scope: Scope) -> None:
        super().__init__(parsed, scope)
        self._formulas = formulas

    def within(self, names: Mapping[str, Expr]) -> Self:
        return type(self)(self._formulas, self.parsed, self.scope.within(names))

    def element(self, node: ast.expr) -> Expr:
        expr = self.visit(node)
        if expr.sort is Sort.TENSORS or expr.form in (Form.LIST, Form.COMPREHENSION):
            raise self.parsed.error(node, "expected one element or number, found a list")
        return expr

    def _tensor(self, node: ast.expr) -> Tensor | None:
        """The tensor that some syntax names: `input`, or `tensors[k]` if that input is variadic."""
        named = node.value if isinstance(node, ast.Subscript) else node
        if not isinstance(named, ast.Name) or named.id in self.scope.variables:
            return None
        tensor = self._formulas.tensors.get(named.id)
        return tensor if tensor and tensor.field.variadic == (named is not node) else None

    def _whole(self, node: ast.expr, tensor: Tensor) -> Expr:
        named = self.scope.names.get(tensor.field.name)
        whole = Expr(Form.FIELD, tensor.field.name, dtypes=named.dtypes if named else ())
        return item_of(whole, self.plain(node.slice)) if isinstance(node, ast.Subscript) else whole

    def visit(self, node: ast.expr) -> Expr:
        match node:
            case ast.Compare(left=a, ops=[ast.Is() | ast.IsNot()]) if tensor := self._tensor(a):
                whole = self._whole(a, tensor)
                return super().operator(node, node.ops[0], [whole, self.visit(node.comparators[0])])
            case ast.Attribute(value=owner, attr=name) if tensor := self._tensor(owner):
                if name not in TENSOR_ATTRIBUTES:
                    raise unknown(self.parsed.at(node), "attribute", name, TENSOR_ATTRIBUTES)
                return self._whole(owner, tensor).attribute(name)
            case ast.Subscript(value=owner) if tensor := self._tensor(owner):
                return self._load(owner, tensor, _parts(node))
            case ast.Name() | ast.Subscript() if tensor := self._tensor(node):
                if tensor.rank != 0:
                    name = ast.unparse(node)
                    message = (
                        f"`element` reads one element at a time; write {name}[...] with indices"
                    )
                    raise self.parsed.error(node, message)
                return self._load(node, tensor, [])
            case ast.Call(
                func=ast.Name(id=name),
                args=[ast.GeneratorExp() | ast.ListComp() as each],
                keywords=[],
            ) if (
                name in REDUCTIONS or name in _QUANTIFIERS
            ):
                if loop := self._loop_if_due(name, each):
                    return loop
        return super().visit(node)

    def _load(self, node: ast.expr, tensor: Tensor, parts: Sequence[ast.expr]) -> Expr:
        _check_rank(self.parsed, node, tensor, parts)
        whole = self._whole(node, tensor)
        if odd := [p for p in parts if isinstance(p, ast.Slice) or getattr(p, "value", 0) is ...]:
            message = "`element` reads one element at a time; use `sum(... for k in range(n))`"
            raise self.parsed.error(odd[0], message)
        indices = list(self.items(parts).args)
        for at, (part, index) in enumerate(zip(parts, indices, strict=True)):
            if is_fraction(index):
                message = "an index is an integer, and this is a float; write `//` or `int(...)`"
                raise self.parsed.error(part, message)
            if (number := number_of(index)) is not None and number < 0:
                before = Expr(Form.LIST, "", tuple(indices[:at]))
                has_star = any(each.form is Form.STAR for each in before.args)
                size = item_of(
                    whole.attribute("shape"), builtin("len", before) if has_star else const(at)
                )
                indices[at] = operator("-", size, const(-number))
        if tensor.fixed_axes is not None:
            stretched = primitive("broadcast", whole, *map(const, tensor.fixed_axes), *indices)
            indices = [Expr(Form.STAR, "", (stretched,), Sort.TENSORS)]
        if tensor.field.name in self._formulas.results and not tensor.is_updated:
            place = Expr(Form.LIST, "", tuple(indices), Sort.TENSORS)
            return self._formulas.value_at(tensor.field.name, place)
        return primitive("load", whole, *indices)

    def item_at(self, items: Expr, index: ast.expr) -> Expr:
        place = self.element(index)
        if place.sort is Sort.TENSOR:
            return primitive("pick", items, place)
        return item_of(items, place, Sort.TENSOR if items.sort is Sort.TENSORS else Sort.PLAIN)

    def operator(self, node: ast.expr, op: ast.AST, args: list[Expr]) -> Expr:
        if any(arg.sort is Sort.TENSOR for arg in args):
            match op:
                case ast.FloorDiv():
                    return primitive("floor_div", *args)
                case ast.Not():
                    return primitive("logical_not", *args)
                case ast.And():
                    return reduce(lambda a, b: _chosen(a, _truth(b), const(False)), args)
                case ast.Or():
                    return reduce(lambda a, b: _chosen(a, const(True), _truth(b)), args)
                case ast.In() | ast.NotIn() if args[1].sort is not Sort.TENSOR:
                    item = Expr(Form.ITEM, "item")
                    clause = Expr(Form.CLAUSE, "", (item, args[1]))
                    tests = Expr(Form.COMPREHENSION, "", (primitive("eq", args[0], item), clause))
                    is_in = primitive("fold", const("logical_or"), tests, const(False))
                    return is_in if isinstance(op, ast.In) else primitive("logical_not", is_in)
        return super().operator(node, op, args)

    def choice(self, node: ast.IfExp) -> Expr:
        test, sides = self.element(node.test), [self.visit(node.body), self.visit(node.orelse)]
        if test.sort is Sort.TENSOR and any(side.sort is Sort.TENSORS for side in sides):
            raise self.parsed.error(node, "an `if` on indices chooses between single elements")
        return _chosen(test, *sides)

    def call(self, node: ast.expr, name: str, given: list[calls.Argument[Expr]]) -> Expr:
        args = [each.expr for each in given]
        is_positional = not any(each.keyword for each in given)
        if is_positional and any(arg.sort is not Sort.PLAIN for arg in args):
            is_list = len(args) == 1 and args[0].sort is Sort.TENSORS
            if name in _QUANTIFIERS and is_list:
                _, connective, empty = _QUANTIFIERS[name]
                return primitive("fold", const(connective), args[0], const(empty))
            if name in REDUCTIONS and is_list:
                empty_value = {"sum": [const(0)], "prod": [const(1)]}.get(name, [])
                return primitive("fold", const(REDUCTIONS[name]), args[0], *empty_value)
            if name in ("min", "max") and len(args) > 1:
                return reduce(partial(primitive, REDUCTIONS[name]), args)
            if name in ("int", "float") and len(args) == 1 and not is_list:
                return primitive("untyped", args[0], const(f"{name}64"))
            if name == "reversed" and is_list:
                return replace(builtin(name, *args), sort=Sort.TENSORS)
            if name in (*REDUCTIONS, "range"):
                example = "sum(input[k] for k in range(n))"
                raise self.parsed.error(node, f"here {name} goes with a loop, as in `{example}`")
        if name == "ndindex" and name not in self.scope.space.functions:
            example = "sum(input[*k] for k in ndindex(shape))"
            raise self.parsed.error(node, f"ndindex goes with a reduction, as in `{example}`")
        return super().call(node, name, given)

    def _loop_if_due(self, name: str, node: reductions.Reduction) -> Expr | None:
        """A reduction as a loop, or None if it is to be written out."""
        if self._reads_or_varies(node):
            return self._loops(name, node.elt, node.generators)
        scope = self.scope
        if reductions.has_varying_condition(node, scope) or reductions.suits_loop(node, scope):
            # It is written out after all if a variable stands where only a constant can.
            with suppress(SpecError):
                return self._loops(name, node.elt, node.generators)
        return None

    def _reads_or_varies(self, node: reductions.Reduction) -> bool:
        """Whether a reduction reads tensors, has a length that varies, or has an `ndindex`."""
        for each in node.generators:
            if reductions.ndindex_argument(each.iter):
                return True
            ends = range_arguments(each.iter) or []
            if reductions.variables_in(node).isdisjoint(self.scope.read_by(ends)) and any(
                self.visit(end).sort is Sort.TENSOR for end in ends
            ):
                return True
        parts = reductions.body_of(node, self.scope)
        read = [self._tensor(part.value) for part in parts if isinstance(part, ast.Subscript)]
        return any(tensor and not tensor.field.variadic for tensor in read)

    def _loops(self, name: str, body: ast.expr, clauses: Sequence[ast.comprehension]) -> Expr:
        if not clauses:
            element = self.element(body)
            return _truth(element) if name in _QUANTIFIERS else element
        clause = clauses[0]
        if self.scope.depth > MAX_LOOPS:
            raise self.parsed.error(clause.iter, f"loops nest past the limit of {MAX_LOOPS}")
        targets = targets_of(clause.target)
        if (arguments := range_arguments(clause.iter)) and isinstance(clause.target, ast.Name):
            ends = [*map(self.element, arguments[:2]), *map(self.plain, arguments[2:3])]
            if odd := [a for a, end in zip(arguments, ends, strict=False) if is_fraction(end)]:
                raise self.parsed.error(odd[0], "a range takes integers; write `//` or `int(...)`")
            self.check_fresh(clause.target)
            variable = self._formulas.loop(targets[0].id, *ends)
            items = [variable]
        elif (shape := reductions.ndindex_argument(clause.iter)) and len(targets) == 1:
            extents = self.visit(shape)
            if extents.sort is Sort.TENSOR or extents.form is Form.CONST:
                raise self.parsed.error(shape, "ndindex takes a list of extents")
            self.check_fresh(clause.target)
            variable = self._formulas.nested_loops(targets[0].id, extents)
            items = [variable]
        else:
            lists = self.iterated(clause)
            length = builtin("len", lists[-1])
            variable = self._formulas.loop("position", length)
            items = [primitive("pick", each, variable) for each in lists]
        inner = self.within({target.id: item for target, item in zip(targets, items, strict=True)})
        tests = [inner.element(test) for test in clause.ifs]
        condition = (
            [reduce(lambda a, b: _chosen(a, _truth(b), const(False)), tests)] if tests else []
        )
        kind = _QUANTIFIERS[name][0] if name in _QUANTIFIERS else name
        element = inner._loops(name, body, clauses[1:])
        return primitive("reduce", const(kind), variable, element, *condition)


def _truth(value: Expr) -> Expr:
    return primitive("cast", value, const("bool"))


def _chosen(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`then if test else otherwise`. A test of members alone is settled before any loop runs."""
    if test.sort is Sort.TENSOR:
        return primitive("choose", test, then, otherwise)
    sort = next((s.sort for s in (then, otherwise) if s.sort is not Sort.PLAIN), Sort.PLAIN)
    return Expr(Form.CHOICE, "", (test, then, otherwise), sort)


def is_fraction(expr: Expr) -> bool:
    """Whether a value is sure to be a float. The others are checked when the types are known."""
    name = expr.name if expr.form in (Form.OPERATOR, Form.BUILTIN, Form.OP) else ""
    if expr.form is Form.LET or name in ("+", "-", "*", "add", "sub", "mul"):
        return any(map(is_fraction, expr.args))
    if is_primitive(expr, "divide"):
        return True
    if name == "div":
        return not any(is_primitive(part, "load", "cast") for part in expr.walk())
    return isinstance(number_of(expr), float) or name in ("/", *_FRACTIONAL)
